"""Training hyperparameters, and the resources of a training job."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from predseg.config_model import ConfigModel
from predseg.model.params import UNetLevel


class BatchParams(ConfigModel):
    """The parameters that determine the sequence of training batches."""

    seed: NonNegativeInt
    steps: NonNegativeInt
    batch: PositiveInt  # the batch size
    patch: PositiveInt  # the side length of each sample, in pixels


class TrainParams(BatchParams):
    """The hyperparameters of self-supervised training."""

    optimiser: Literal["sgd", "adam"]
    rate: PositiveFloat  # the network's learning rate
    field_rate: PositiveFloat  # the fields' learning rate
    momentum: Annotated[float, Field(ge=0, lt=1)]  # β₁ for Adam
    weight_decay: NonNegativeFloat  # applies to the network only
    schedule: Literal["constant", "cosine"]
    whiten: bool  # whether the first convolution is trained in ZCA-whitened coordinates
    negatives: PositiveInt  # used by the position loss only
    repetitions: PositiveInt  # used by the position loss only


class MuonParams(BatchParams):
    """The hyperparameters of supervised training with Muon."""

    rate: PositiveFloat  # the peak learning rate
    weight_decay: NonNegativeFloat


class UNetParams(MuonParams):
    """The architecture of a U-Net, and the hyperparameters of its training."""

    levels: Annotated[list[UNetLevel], Field(min_length=1, max_length=6)]


class Resources(ConfigModel):
    """The resources that a job requests from the scheduler."""

    threads: PositiveInt
    mem_mb: PositiveInt
    minutes: PositiveInt


def apply_shared_defaults(sections: Any, names: Iterable[str]) -> dict[str, Any]:
    """Merge the defaults in `sections["all"]` into each other mapping of `sections`.

    Each of `names` that is missing from `sections` gets the defaults alone.
    """
    if not (
        isinstance(sections, dict)
        and all(isinstance(section, dict) for section in sections.values())
    ):
        raise ValueError("needs one mapping for `all` or for each name, and no other values")
    overrides_by_name: dict[str, Any] = {name: {} for name in names} | sections
    defaults = overrides_by_name.pop("all", {})
    return {name: defaults | overrides for name, overrides in overrides_by_name.items()}
