"""The config models that select, preprocess and generate a run's data."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from predseg.config_model import ConfigModel


class CropsParams(ConfigModel):
    """The random square crops of the training images."""

    seed: NonNegativeInt
    size: PositiveInt  # side length in pixels
    per_photograph: PositiveInt  # crops per image
    max_photographs: PositiveInt | None  # None uses every image


class ScenesParams(ConfigModel):
    """The synthetic benchmark: its image size, and the number of images in each split."""

    seed: NonNegativeInt
    height: Annotated[int, Field(ge=48)]
    width: Annotated[int, Field(ge=48)]
    train: PositiveInt
    val: PositiveInt
    test: PositiveInt


class DataParams(ConfigModel):
    """The datasets for training and for evaluation."""

    photographs: Literal["samples", "val2017", "unlabeled2017"]
    benchmark: Literal["scenes", "BSDS500"]
    require_paper_data: bool


class BenchmarkParams(ConfigModel):
    """A custom benchmark."""

    images: str  # directory of images
    truth: str  # directory of annotations
    tolerance: Annotated[float, Field(ge=0, le=0.1)] = 0.0075  # fraction of the image diagonal
    thin_truth: bool = False
    granularity: Annotated[float, Field(ge=0, le=1)] | None = None  # of `fast` and `best`


class RescaleParams(ConfigModel):
    """The downsampling of training images to the resolution at which they are pseudo-labelled."""

    count: PositiveInt  # maximum number of images
    megapixels: Annotated[float, Field(gt=0, le=0.5)]  # maximum area
    smallest_side: Annotated[int, Field(ge=32)]  # minimum side length after downsampling
