"""The parameters of a model, and the grid of models that the pipeline trains."""

from collections.abc import Mapping
from operator import not_
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from predseg.config_model import ConfigModel
from predseg.errors import InputError
from predseg.model.catalogue import DEFAULT_FACTOR, get_min_patch_size
from predseg.model.neighbourhood import get_radius, validate_neighbour_count

# The replaceable parts of a model, in the order in which they are built.
type Component = Literal["network", "factor", "loss"]
COMPONENTS: tuple[Component, ...] = "network", "factor", "loss"
# The reference `file.py:Class` of each component of a model that is not built in.
type CustomCode = Mapping[Component, str]
NO_CUSTOM_CODE: CustomCode = {}
# For each component that inference needs, the key of its custom class's name in a weight file.
CLASS_KEYS: dict[Component, str] = {"network": "class", "factor": "factor_class"}

Arguments = dict[str, JsonValue]  # the keyword arguments of a constructor
Neighbours = Annotated[int, AfterValidator(validate_neighbour_count)]
NoiseLevel = Annotated[float, Field(ge=0, lt=1)]

# Sorted and unique, so that the order in params.yaml affects neither cache keys nor tie-breaking.
type GridAxis[Value] = Annotated[
    list[Value], Field(min_length=1), AfterValidator(lambda values: sorted(set(values)))
]


class Architecture(ConfigModel):
    """The hyperparameters of a built-in network that the paper does not specify."""

    stride: Annotated[int, Field(ge=1, le=8)]  # of the first layer, in pixels
    padding: Literal["replicate", "constant"]
    gamma: PositiveFloat  # the exponent applied to pixel values
    window: Annotated[float, Field(ge=0.6)] | None = None  # σ of the 11×11 filters' window, in taps
    layerwise: bool = False  # whether each layer is trained by its own loss only


class CustomClass(ConfigModel):
    """A custom network, factor or loss. The short form is its `path` alone."""

    path: str  # file.py:Class
    args: Arguments = Field({})

    @model_validator(mode="before")
    @classmethod
    def _expand_short_form(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class ModelParams(ConfigModel):
    """One configuration of the grid. Fields that have their default are not serialised."""

    network: str
    architecture: Architecture | None  # None for a custom network
    neighbours: Neighbours
    noise: NoiseLevel
    loss: str
    factor: str = Field(DEFAULT_FACTOR, exclude_if=lambda name: name == DEFAULT_FACTOR)
    network_args: Arguments = Field({}, exclude_if=not_)
    factor_args: Arguments = Field({}, exclude_if=not_)
    loss_args: Arguments = Field({}, exclude_if=not_)

    @property
    def label(self) -> str:
        """The configuration's name in paths and tables, such as `linear-n4-a0.1-position`."""
        suffix = "" if self.factor == DEFAULT_FACTOR else f"-{self.factor}"
        return f"{self.network}-n{self.neighbours}-a{self.noise:g}-{self.loss}{suffix}"

    def validate_patch_size(self, patch_size: int) -> None:
        """Reject a `patch_size` that is too small for a built-in network.

        The factor of an offset that has no pair within a patch would never be trained.
        """
        if self.architecture:
            radius = get_radius(self.neighbours)
            min_size = get_min_patch_size(self.network, self.architecture.stride, radius)
            if patch_size < min_size:
                raise InputError(
                    f"patch is {patch_size}, but must be at least {min_size} for {self.label}."
                )

    def get_name(self, component: Component) -> str:
        return getattr(self, component)

    def get_arguments(self, component: Component) -> Arguments:
        return getattr(self, f"{component}_args")

    def get_component_id(self, component: Component) -> str:
        """Return an identifier such as `loss/infonce`, which is unique across components."""
        return f"{component}/{self.get_name(component)}"

    def select_custom_code(self, references: Mapping[str, str]) -> CustomCode:
        """Return those of `references`, which are keyed by component id, that this model uses."""
        ids = {component: self.get_component_id(component) for component in COMPONENTS}
        return {component: references[id_] for component, id_ in ids.items() if id_ in references}


class GridParams(ConfigModel):
    """The axes of the grid search. Every combination of their values is trained."""

    networks: GridAxis[str]
    neighbours: GridAxis[Neighbours]
    noise: GridAxis[NoiseLevel]
    losses: GridAxis[str]
    factors: GridAxis[str] = Field([DEFAULT_FACTOR])


class UNetLevel(ConfigModel):
    """One level of a U-Net, at half the resolution of the previous level or of the image."""

    channels: PositiveInt
    blocks: NonNegativeInt


def parse_class_reference(reference: str) -> tuple[Path, str]:
    """Return the absolute path and the class name of a `reference` of the form `file.py:Class`."""
    file_name, _, class_name = (part.strip() for part in reference.rpartition(":"))
    if not (file_name and class_name.isidentifier()):
        raise InputError(f"A reference to custom code must be file.py:Class, not {reference}.")
    if not (path := Path(file_name).expanduser().resolve()).is_file():
        raise InputError(f"The class {reference} cannot be found: {path} is not a file.")
    return path, class_name
