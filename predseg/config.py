"""Loading and validating params.yaml.

In increasing precedence, the values come from the file's top level, from the selected preset, and
from the command line. Field names are keys of the file.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)
from ruamel.yaml import YAML, YAMLError

from predseg.config_model import ConfigModel, ThresholdCount
from predseg.config_overrides import (
    OPT_IN_SECTIONS,
    PER_NETWORK_SECTIONS,
    apply_overrides,
    format_key_path,
    merge_mappings,
    validate_precedence,
)
from predseg.config_studies import Ablation, NetworkConfig, StudiesParams
from predseg.data.params import BenchmarkParams, CropsParams, DataParams, ScenesParams
from predseg.detectors.params import CalibrateParams, ExtensionsParams
from predseg.errors import InputError
from predseg.model.catalogue import (
    BUILT_IN_NAMES,
    MODEL_CLASSES,
    NETWORK_NAMES,
    TEMPLATE_NETWORK,
    ModelClass,
    get_min_patch_size,
    parse_model_name,
)
from predseg.model.neighbourhood import get_radius
from predseg.model.params import COMPONENTS, Architecture, Component, CustomClass, GridParams
from predseg.ownership.params import OwnershipParams
from predseg.spectral.params import GlobalizeParams
from predseg.training.params import Resources, TrainParams, apply_shared_defaults

Device = Literal["cpu", "cuda"]

# The key of each component, both for its custom classes and for its axis of the grid.
_COMPONENT_KEYS: dict[Component, str] = {
    "network": "networks",
    "factor": "factors",
    "loss": "losses",
}
# These have another meaning in reports or in params.yaml, so no custom network may have them.
_RESERVED_NAMES = "all", "annotators", "benchmark", "best", "best-no-backbone", "fast"


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w-]{0,39}", name, re.ASCII):
        raise ValueError("a name must be a letter followed by at most 39 letters, digits, _ or -")
    return name


Name = Annotated[str, AfterValidator(_validate_name)]


class SelectParams(ConfigModel):
    """The scoring on the train split that selects one grid configuration for each model."""

    images: PositiveInt | None  # None: all
    thresholds: ThresholdCount


class ScoreParams(ConfigModel):
    """The scoring on the test split."""

    thresholds: ThresholdCount


class Preset(ConfigModel):
    """All parameters of one run, after merging and validation."""

    name: Annotated[str, Field(pattern=r"^[\w-]+$")]
    device: Device
    contour_device: Device
    compile: bool | None = None  # None: depends on the device and the step count
    loader_workers: NonNegativeInt | None = None  # None: depends on the device
    checkpoint_seconds: NonNegativeFloat
    max_minutes: PositiveInt = 1440  # the longest time limit that a retried cluster job requests
    data: DataParams
    scenes: ScenesParams | None = None
    crops: CropsParams
    literal: bool = False  # whether `load_preset` has applied `studies.literal`
    networks: dict[Name, CustomClass] = Field({})
    factors: dict[Name, CustomClass] = Field({})
    losses: dict[Name, CustomClass] = Field({})
    compare: list[str] = Field([])  # pretrained models, by name or by path
    benchmarks: dict[Name, BenchmarkParams] = Field({})
    grid: GridParams
    architecture: dict[str, Architecture]
    train: dict[str, TrainParams]
    globalize: GlobalizeParams
    calibrate: CalibrateParams
    select: SelectParams
    score: ScoreParams
    studies: StudiesParams
    resources: dict[str, Resources]
    extensions: ExtensionsParams | None = None
    ownership: OwnershipParams | None = None

    def get_network_config(self, network: str) -> NetworkConfig:
        """Return the sections that apply to the network named `network`."""
        return NetworkConfig(
            architecture=self.architecture.get(network),
            train=self.train[network],
            globalize=self.globalize,
            calibrate=self.calibrate,
        )

    def get_model_class(self, model: str) -> ModelClass:
        """Return the network and the layer of `model`, a name such as `predseg1-layer0`."""
        model_class = parse_model_name(model)
        if model not in MODEL_CLASSES and model_class.network not in self.networks:
            known_models = ", ".join([*MODEL_CLASSES, *self.networks])
            raise ValueError(f"there is no model {model}, only {known_models}")
        return model_class

    def get_custom_classes(self, component: Component) -> dict[str, CustomClass]:
        return getattr(self, _COMPONENT_KEYS[component])

    def list_unused_classes(self) -> dict[str, list[str]]:
        """Return the names of the custom classes that are not in the grid, by the grid's axis."""
        unused_names = {
            key: sorted(getattr(self, key).keys() - getattr(self.grid, key))
            for key in _COMPONENT_KEYS.values()
        }
        return {key: names for key, names in unused_names.items() if names}

    def resolve_model_fields(self, network: str, config: NetworkConfig) -> dict[str, Any]:
        """Return the fields of `ModelParams` that `config` determines for `network`.

        They include the constructor arguments of each component that they name.
        """
        fields = config.model_dump(include={"architecture"}) | {"network": network}
        fields |= config.member.model_dump(exclude_none=True)
        for component in COMPONENTS:
            overrides = getattr(config, f"{component}_args")
            custom_class = self.get_custom_classes(component).get(fields.get(component, ""))
            if overrides and not custom_class:
                origin = "`models`" if component == "network" else f"member.{component}"
                raise ValueError(f"{component}_args needs a custom {component} in {origin}")
            if component in fields:
                self._validate_component_name(component, fields[component])
                fields[f"{component}_args"] = custom_class.args | overrides if custom_class else {}
        return fields

    @field_validator("networks", "factors", "losses", "compare", "benchmarks", mode="before")
    @classmethod
    def _normalise_collection(cls, value: Any, info: ValidationInfo) -> Any:
        """Accept null for an empty collection, and a single string for `compare`."""
        if info.field_name == "compare" and isinstance(value, str):
            return [value]
        return cls.model_fields[str(info.field_name)].default if value is None else value

    @field_validator(*_COMPONENT_KEYS.values())
    @classmethod
    def _reject_reserved_names(
        cls, classes: dict[str, Any], info: ValidationInfo
    ) -> dict[str, Any]:
        [component] = (name for name, key in _COMPONENT_KEYS.items() if key == info.field_name)
        for name in classes:
            is_model_name = name in _RESERVED_NAMES or parse_model_name(name).network != name
            if name in BUILT_IN_NAMES[component] or (component == "network" and is_model_name):
                raise ValueError(f"the name {name} is reserved; choose another")
        return classes

    @field_validator(*PER_NETWORK_SECTIONS, mode="before")
    @classmethod
    def _apply_defaults(cls, sections: Any, info: ValidationInfo) -> Any:
        """Complete each network's section from `all`, and a custom one's then from the template."""
        custom_names = info.data.get("networks", {})
        built_in_names = NETWORK_NAMES if info.field_name == "train" else ()
        sections = apply_shared_defaults(sections, [*built_in_names, *custom_names])
        template = sections.get(TEMPLATE_NETWORK, {})
        return sections | {name: template | sections[name] for name in custom_names}

    @model_validator(mode="after")
    def _validate_across_sections(self) -> Self:
        if self.data.benchmark == "scenes" and self.scenes is None:
            raise ValueError("the section `scenes` is required when data.benchmark is scenes")
        known_names = [*NETWORK_NAMES, *self.networks]
        if unknown_names := {*self.grid.networks, *self.train, *self.resources} - set(known_names):
            raise ValueError(
                f"there is no network {min(unknown_names)}, only {', '.join(known_names)}. Declare "
                "a custom network under `networks`, as in {mine: file.py:Class}"
            )
        if unknown_names := self.architecture.keys() - set(NETWORK_NAMES):
            raise ValueError(
                f"`architecture` has an entry for {min(unknown_names)}, but applies only to "
                f"{', '.join(NETWORK_NAMES)}"
            )
        for network in self.grid.networks:
            self._validate_network(network)
        for component in "factor", "loss":
            for name in getattr(self.grid, _COMPONENT_KEYS[component]):
                self._validate_component_name(component, name)
        for name, ablation in self.studies.ablations.items():
            self._validate_ablation(name, ablation)
        for model in self.studies.multiscale.models if self.studies.multiscale else ():
            self.get_model_class(model)
        return self

    def _validate_network(self, network: str) -> None:
        patch_size = self.train[network].patch
        min_patch_size = 1  # a custom network's limit is checked later, by running it
        if network not in self.networks:
            if network not in self.architecture or network not in self.resources:
                raise ValueError(f"`architecture` and `resources` need an entry for {network}")
            stride, radius = (
                self.architecture[network].stride,
                get_radius(max(self.grid.neighbours)),
            )
            min_patch_size = get_min_patch_size(network, stride, radius)
        if not min_patch_size <= patch_size <= self.crops.size:
            raise ValueError(
                f"train.{network}.patch is {patch_size}, but must be between {min_patch_size} and "
                f"crops.size, which is {self.crops.size}"
            )

    def _validate_component_name(self, component: Component, name: str) -> None:
        known_names = [*BUILT_IN_NAMES[component], *self.get_custom_classes(component)]
        if name not in known_names:
            raise ValueError(
                f"there is no {component} {name}, only {', '.join(known_names)}. Declare a custom "
                f"{component} under `{_COMPONENT_KEYS[component]}`, as in {{mine: file.py:Class}}"
            )

    def _validate_ablation(self, name: str, ablation: Ablation) -> None:
        networks = {self.get_model_class(model).network for model in ablation.models}
        # A sweep does not need the grid, but any other ablation applies only to the grid's models.
        for network in sorted(networks if ablation.axes else networks & set(self.grid.networks)):
            self._validate_network(network)
            if network in self.networks and hasattr(ablation, "architecture"):
                raise ValueError(
                    f"the ablation {name!r} overrides `architecture`, but the custom network "
                    f"{network} has none"
                )
            for override in ablation.expand():  # both calls raise for an invalid name or value
                self.resolve_model_fields(network, override.apply(self.get_network_config(network)))


def load_preset(path: Path, overrides: Mapping[str, Any], on_cluster: bool = False) -> Preset:
    """Return the validated parameters of the file `path`, with the command line's `overrides`.

    The key `preset` selects the preset, in `overrides` or else in the file. With `on_cluster`, the
    file's `demo` is replaced by `paper`. An `InputError` lists the invalid parameters.
    """
    try:
        # DVC uses the same parser. Unlike PyYAML, it reads 1e-3 as a number and rejects duplicates.
        top_level = YAML(typ="safe").load(path)
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not (isinstance(top_level, dict) and isinstance(top_level.get("presets"), dict)):
        raise InputError(f"{path} needs a `presets` mapping.")
    presets = {str(name): values for name, values in top_level.pop("presets").items()}
    name, overrides = top_level.pop("preset", None), dict(overrides)
    if on_cluster and name == "demo":
        name = "paper"
    name = overrides.pop("preset", name)
    if not isinstance(presets.get(str(name)), dict):
        raise InputError(f"preset is {name!r}, but {path} defines only {', '.join(presets)}.")
    name = str(name)  # YAML reads a name such as 2024 as a number
    if "name" in overrides | top_level | presets[name]:
        raise InputError("name: there is no such parameter. Select a preset with preset=NAME.")
    for section in OPT_IN_SECTIONS - presets[name].keys() - overrides.keys():
        top_level.pop(section, None)
    validate_precedence(top_level, presets, name)
    file_values = merge_mappings(top_level, presets[name]) | {"name": name}
    preset = _validate_preset(apply_overrides(file_values, overrides))
    if not preset.literal:
        return preset
    literal_values = apply_overrides(file_values, _get_literal_overrides(preset))
    return _validate_preset(apply_overrides(literal_values, overrides))


def derive_literal_preset(preset: Preset, grid: GridParams) -> Preset:
    """Return `preset` with `studies.literal` applied, `grid` as its grid, and no ablations."""
    overrides = {"literal": True, "grid": grid.model_dump(), "studies": {"ablations": {}}}
    overrides |= _get_literal_overrides(preset)
    return _validate_preset(apply_overrides(preset.model_dump(), overrides))


def _get_literal_overrides(preset: Preset) -> dict[str, Any]:
    if not preset.studies.literal:
        raise InputError("The literal models need the section studies.literal in params.yaml.")
    return preset.studies.literal.model_dump()


def _validate_preset(values: Mapping[str, Any]) -> Preset:
    try:
        return Preset.model_validate(values)
    except ValidationError as error:
        details = "".join(f"\n  {_format_error(detail)}" for detail in error.errors())
        raise InputError(f"Invalid parameters for the preset {values['name']}:{details}") from None


def parse_custom_class(text: str) -> CustomClass:
    """Parse a command's option: `file.py:Class`, or the long form as a YAML flow mapping."""
    try:
        is_long_form = text.lstrip().startswith("{")
        return CustomClass.model_validate(YAML(typ="safe").load(text) if is_long_form else text)
    except YAMLError, ValidationError:
        raise InputError(
            f"{text} must have the form {{path: FILE.py:CLASS, args: {{NAME: VALUE}}}}."
        ) from None


def _format_error(detail: Mapping[str, Any]) -> str:
    """Format one item of pydantic's `ValidationError.errors()` as `key.path: message`."""
    location = format_key_path(detail["loc"]).removesuffix(".[key]")
    if detail["type"] == "extra_forbidden":
        return f"{location}: there is no such parameter"
    message = detail["msg"].removeprefix("Value error, ")
    # The input is omitted if it is a whole section, or if the message is already a full sentence.
    if not (isinstance(detail["input"], dict) or message.endswith(".")):
        message += f", not {detail['input']!r}"
    return f"{location}: {message}" if location else message
