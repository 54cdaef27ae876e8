"""The section `ownership` of `params.yaml`: TcNet's data sets and training."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from predseg.config_model import ConfigModel, ThresholdCount
from predseg.data.params import RescaleParams
from predseg.detectors.params import PretrainedModelParams
from predseg.training.params import MuonParams, Resources, UNetParams, apply_shared_defaults

DatasetName = Literal["chairs", "leaves", "mixed", "synscapes", "faces"]
SideLength = Annotated[int, Field(ge=32, le=2048)]
Scales = Annotated[list[Annotated[float, Field(ge=0.25, le=3)]], Field(min_length=1)]

_PROCEDURAL_DATASETS = "chairs", "leaves", "mixed"


class DatasetParams(ConfigModel):
    """The scene size in pixels and the split sizes of one data set.

    `train`, `val` and `test` count generated scenes, or source images for Synscapes and faces.
    """

    seed: NonNegativeInt = 0
    height: SideLength
    width: SideLength
    test_width: SideLength | None = None  # defaults to `width`
    train: PositiveInt
    val: PositiveInt
    test: PositiveInt

    def get_shape(self, split: str) -> tuple[int, int]:
        """Return the (height, width) of the scenes in `split`."""
        return self.height, (split == "test" and self.test_width) or self.width


class DataDirectories(ConfigModel):
    """The directories of custom data.

    Without a directory, chairs and leaves are generated procedurally, and the others are skipped.
    """

    chairs: str | None = None  # RGBA cut-outs
    backgrounds: str | None = None  # background images for `chairs`
    leaves: str | None = None  # CVPPP
    synscapes: str | None = None
    faces: str | None = None  # CelebAMask-HQ

    @model_validator(mode="after")
    def _validate_backgrounds(self) -> Self:
        if self.backgrounds and not self.chairs:
            raise ValueError(
                f"`backgrounds` ({self.backgrounds}) requires cut-outs in `chairs`, "
                "which is not set"
            )
        return self


class NaturalImageModelParams(ConfigModel):
    """The settings that the models `best` and `default` have in common."""

    size: PositiveInt  # side length of a training sample: patches for best, pixels for default
    drawn: NonNegativeInt  # number of synthetic scenes in the training set
    train: MuonParams
    looks: Scales  # test-time scales; every second one is also flipped horizontally

    @model_validator(mode="after")
    def _validate_patch_size(self) -> Self:
        if self.train.patch > self.size:
            raise ValueError(f"train.patch is larger than size: {self.train.patch} > {self.size}")
        return self


class BestParams(NaturalImageModelParams):
    scales: Scales  # scales at which features are extracted from each labelled image


class DefaultParams(NaturalImageModelParams):
    encoder: PretrainedModelParams  # timm's mobilenetv3_large_100
    rescale: RescaleParams  # preprocessing of the unlabelled images
    per_photograph: PositiveInt  # training samples per unlabelled image
    per_labelled: NonNegativeInt  # training samples per labelled image


class NaturalImageParams(ConfigModel):
    """The training of the two models for natural images."""

    val: PositiveInt  # number of labelled training images that are held out from both models
    best: BestParams
    default: DefaultParams
    resources: Resources


class OwnershipParams(ConfigModel):
    folders: DataDirectories
    skip: list[DatasetName | Literal["figure-ground"]]
    scenes: dict[DatasetName, DatasetParams]
    train: dict[DatasetName, UNetParams]
    thresholds: ThresholdCount
    resources: Resources
    photographs: NaturalImageParams | None = None

    @property
    def datasets(self) -> list[DatasetName]:
        """The data sets that are procedural or have a directory, and are not in `skip`."""
        return [
            name
            for name in self.scenes
            if (name in _PROCEDURAL_DATASETS or getattr(self.folders, name))
            and name not in self.skip
        ]

    @field_validator("train", mode="before")
    @classmethod
    def _apply_shared_defaults(cls, train: Any) -> Any:
        return apply_shared_defaults(train, get_args(DatasetName))

    @model_validator(mode="after")
    def _validate_patch_sizes(self) -> Self:
        for name in self.datasets:
            patch_size = self.train[name].patch
            shorter_side = min(self.scenes[name].get_shape("train"))
            if patch_size > shorter_side:
                raise ValueError(
                    f"train.{name}.patch is larger than the shorter side of scenes.{name}: "
                    f"{patch_size} > {shorter_side}"
                )
        return self
