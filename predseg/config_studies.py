"""The section `studies` of params.yaml. Field names are keys of that file."""

import math
import re
from itertools import product
from typing import Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from predseg.config_model import ConfigModel, ConfigOverride
from predseg.detectors.params import CalibrateParams
from predseg.model.params import Architecture, Arguments, Neighbours, NoiseLevel
from predseg.spectral.params import GlobalizeParams, MultiscaleParams
from predseg.training.params import TrainParams

_MAX_SWEEP_POINTS = 1000


class GridOverride(ConfigModel):
    """Values that replace those of a grid configuration, unless they are None."""

    neighbours: Neighbours | None = None
    noise: NoiseLevel | None = None
    loss: str | None = None
    factor: str | None = None


class NetworkConfig(ConfigModel):
    """The sections of one network that a study may override."""

    member: GridOverride = GridOverride()
    architecture: Architecture | None  # None for a custom network
    # These are merged into the `args` of a custom class.
    network_args: Arguments = Field(default_factory=dict)
    factor_args: Arguments = Field(default_factory=dict)
    loss_args: Arguments = Field(default_factory=dict)
    train: TrainParams
    globalize: GlobalizeParams
    calibrate: CalibrateParams


class Ablation(ConfigOverride):
    """An override of the `NetworkConfig` of each of `models`. With a list, it is a sweep."""

    models: list[str]

    @property
    def axes(self) -> list[tuple[str, str]]:
        """The section and the name of each parameter whose value is a list."""
        return [
            (section, name)
            for section, values in self.__pydantic_extra__.items()
            for name, value in values.items()
            if isinstance(value, list)
        ]

    def expand(self) -> list[ConfigOverride]:
        """Return an override for each element of the product of the lists."""
        overrides = []
        for point in product(*self._list_axis_values()):
            sections = {name: dict(values) for name, values in self.__pydantic_extra__.items()}
            for (section, name), value in zip(self.axes, point, strict=True):
                sections[section][name] = value
            overrides.append(ConfigOverride.model_validate(sections))
        return overrides

    def _list_axis_values(self) -> list[list[Any]]:
        return [self.__pydantic_extra__[section][name] for section, name in self.axes]

    @model_validator(mode="after")
    def _validate_point_count(self) -> Self:
        point_count = math.prod(map(len, self._list_axis_values()))
        if not 1 <= point_count <= _MAX_SWEEP_POINTS:
            raise ValueError(
                f"the lists give {point_count} combinations, but must give 1 to {_MAX_SWEEP_POINTS}"
            )
        if self.axes and not self.models:
            raise ValueError("a sweep needs at least one name in `models`")
        return self


class LiteralParams(ConfigModel):
    """The overrides, by network, that remove this project's departures from the paper's text."""

    architecture: dict[str, dict[str, Any]]
    train: dict[str, dict[str, Any]] = Field({})


class MultiscaleStudyParams(MultiscaleParams):
    """The multi-scale detector, and the models that it is built from."""

    models: list[str]


class StudiesParams(ConfigModel):
    """The parameters of all studies."""

    seeds: list[NonNegativeInt]
    neighbours: list[Neighbours] = Field([])
    val_images: PositiveInt
    val_thresholds: PositiveInt
    calibration_images: PositiveInt
    literal: LiteralParams | None = None
    multiscale: MultiscaleStudyParams | None = None
    ablations: dict[str, Ablation]

    @property
    def sweeps(self) -> dict[str, str]:
        """The name of each ablation that is a sweep, by its directory in the results."""
        names = (name for name, ablation in self.ablations.items() if ablation.axes)
        return {_get_sweep_directory_name(name): name for name in names}

    @model_validator(mode="after")
    def _validate_sweep_names(self) -> Self:
        for name, ablation in self.ablations.items():
            directory_name = _get_sweep_directory_name(name)
            if ablation.axes and self.sweeps[directory_name] != name:
                raise ValueError(
                    f"the sweeps {name!r} and {self.sweeps[directory_name]!r} would share the "
                    f"directory {directory_name}; rename one"
                )
        return self


def _get_sweep_directory_name(name: str) -> str:
    return "-".join(["sweep", *re.findall(r"[^\W_]+", name.lower())])[:60]
