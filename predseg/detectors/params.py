"""The sections `calibrate` and `extensions` of params.yaml. Field names are keys of that file."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from predseg.config_model import ConfigModel, ConfigOverride
from predseg.data.params import RescaleParams
from predseg.training.params import Resources, UNetParams


class CalibrateParams(ConfigModel):
    """The mapping from edge strength to the range 0–1; see `Calibration`."""

    quantile: Annotated[float, Field(gt=0, le=1)] = 0.97  # its mean over images is the scale
    soft: bool = True  # x / (x + scale); false: min(x / scale, 1)


class PretrainedModelParams(ConfigModel):
    """The source of a pretrained network."""

    name: str  # a Hugging Face repository, or a local directory
    revision: Annotated[str, Field(pattern="^[0-9a-f]{40}$")]  # a commit hash, as branches change


class BackboneParams(PretrainedModelParams):
    """The backbone of `best`."""

    enlarge: Annotated[float, Field(ge=0.25, le=3)]  # the scale factor of its input image
    components: Annotated[int, Field(ge=1, le=128)]  # principal components kept of its features


class ColourFieldParams(ConfigModel):
    """The training of the switched field on colour features."""

    seed: NonNegativeInt
    images: PositiveInt
    steps: PositiveInt


class BestParams(ConfigModel):
    """The spectral contours of `best`."""

    stride: Annotated[int, Field(ge=1, le=8)]  # pixels between cells
    backbone: bool  # false: the colour features replace the backbone's
    weighted: bool = False  # multiply each principal component by its standard deviation
    learned_field: bool  # false: equal precisions for the colour features
    quantile: Annotated[float, Field(gt=0, lt=1)]  # each offset's distances are divided by it
    diffusion_steps: NonNegativeInt
    diffusion_sharpness: NonNegativeFloat  # conductance = exp(−sharpness · √colour distance)
    colour_share: NonNegativeFloat  # the weight of the colour distance in the graph
    floor: PositiveFloat  # added to every edge weight of the graph


class FusionParams(ConfigModel):
    """The fusion of edge maps: a product of powers, followed by two optional corrections."""

    spectral_power: NonNegativeFloat = 0.4
    decoder_power: NonNegativeFloat = 0.3
    fast_power: NonNegativeFloat = 0
    fast_granularity: Annotated[float, Field(ge=0, le=1)] = 0  # at which `fast` enters the product
    closure: bool = True  # UCM reweighting, which favours contours that bound regions
    halo: bool = False  # false: surround suppression of weak edges next to strong ones
    power: PositiveFloat = 1  # of the result; below 1, it keeps weak edges above the thresholds


class BestConfig(ConfigModel):
    """The sections of `extensions` that an ablation may override."""

    backbone: BackboneParams
    best: BestParams
    mix: FusionParams = FusionParams()


class PseudoLabelParams(ConfigModel):
    """The distillation samples of one student."""

    power: PositiveFloat = 1  # the exponent of the teacher's odds; above 1, it sharpens edges
    # The minimum side length of a random crop, as a fraction of a stored tile's.
    least_share: Annotated[float, Field(gt=0, le=1)] = 0.85
    drawings: NonNegativeInt = 0  # the number of synthetic line-art samples


class FastPseudoLabelParams(PseudoLabelParams):
    """The distillation samples of `fast`."""

    collages: NonNegativeInt = 0  # the number of copy-paste samples per pass over the stored ones
    quantile: Annotated[float, Field(gt=0, le=1)] = 0.97  # of the teacher's maps; becomes odds of 1


class DistillationDataParams(ConfigModel):
    """The distillation samples of both students: the decoder of `best`, and `fast`."""

    sources: Annotated[list[Literal["photographs", "train"]], Field(min_length=1)]
    size: Annotated[int, Field(ge=32, le=1024)]  # the side length of a stored tile, in pixels
    per_image: PositiveInt  # the tiles that are stored of each image
    decoder: PseudoLabelParams = PseudoLabelParams()
    fast: FastPseudoLabelParams = FastPseudoLabelParams()


class AssistantParams(ConfigModel):
    """The assistant: an earlier generation of `fast`, which adds fine edges to its labels."""

    steps: PositiveInt  # its other settings are those of `fast`, which starts from its weights
    granularity: Annotated[float, Field(ge=0, le=1)]  # at which it labels the training images
    weight: Annotated[float, Field(ge=0, le=1)]  # of its log-odds, in the mean with the teacher's


class ExtensionsParams(ConfigModel):
    """The section `extensions`, which configures `best` and `fast`."""

    rescale: RescaleParams
    backbone: BackboneParams
    field: ColourFieldParams
    best: BestParams
    decoder: UNetParams | None = None  # None: `best` consists of its spectral contours alone
    teacher: FusionParams = FusionParams()  # produces the pseudo-labels of `fast`
    mix: FusionParams = FusionParams()  # produces the output of `best`
    calibrate: CalibrateParams
    lessons: DistillationDataParams
    assistant: AssistantParams | None = None  # None: `fast` learns from the teacher alone
    fast: UNetParams
    resources: Resources
    ablations: dict[str, ConfigOverride]

    @property
    def best_config(self) -> BestConfig:
        return BestConfig(backbone=self.backbone, best=self.best, mix=self.mix)

    @model_validator(mode="after")
    def _validate_across_sections(self) -> Self:
        for name, student in ("decoder", self.decoder), ("fast", self.fast):
            if student and student.patch > self.lessons.size:
                raise ValueError(
                    f"{name}.patch is {student.patch}, but must not exceed lessons.size, which is "
                    f"{self.lessons.size}"
                )
        if self.teacher.fast_power:
            raise ValueError(
                f"teacher.fast_power is {self.teacher.fast_power:g}, but must be 0, because fast "
                "is distilled from the teacher"
            )
        for ablation in self.ablations.values():
            ablation.apply(self.best_config)  # raises for an invalid name or value
        return self
