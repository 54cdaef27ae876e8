"""Saving and loading a `Model`: its parameters, its state dict and metadata on how to use it.

A weight file does not contain or name the source file of a custom network or factor. It stores
their responses to fixed probes instead, which verify the code that the user supplies.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from predseg.errors import InputError
from predseg.io.weight_header import Header, read_header
from predseg.io.weights import open_tensors, write_tensors
from predseg.model.custom import wrap_custom_errors
from predseg.model.model import Model
from predseg.model.params import (
    CLASS_KEYS,
    Component,
    CustomCode,
    ModelParams,
    parse_class_reference,
)
from predseg.model.probes import (
    matches_factor_probe,
    matches_network_probe,
    record_factor_probe,
    record_network_probe,
)

FORMAT_VERSION = 1


def save_weights(path: Path | str, model: Model, metadata: dict[str, Any]) -> None:
    """Write `model` to `path` atomically, with JSON-serialisable `metadata` as its `notes`."""
    header = {"model": model.params.model_dump(), "depth": len(model.fields), "notes": metadata}
    for component, key in CLASS_KEYS.items():
        if component in model.custom_code:
            header[key] = parse_class_reference(model.custom_code[component])[1]
    if "network" in model.custom_code:
        header |= {"layers": _serialise_layers(model), "probe": record_network_probe(model)}
    if "factor" in model.custom_code:
        header["factor_probe"] = record_factor_probe(model)
    write_tensors(Path(path), "weights", FORMAT_VERSION, header, model.state_dict())


def load_weights(
    path: Path | str, network: str | None = None, factor: str | None = None
) -> tuple[Model, dict[str, Any]]:
    """Load one of the paper's models, or a model with custom code, from a weight file.

    Parameters
    ----------
    path : Path or str
        A `.safetensors` file that `predseg train` or the pipeline wrote.
    network, factor : str, optional
        The code of a custom network or factor, as `file.py:Class`. It is required for such a model,
        because a weight file never causes an import, and is rejected for a built-in one. The
        constructor's arguments come from the file.

    Returns
    -------
    model : Model
        The network and its fields, on the CPU and in evaluation mode. `model(images, layer)` maps
        [B, 3, H, W] images in 0–1 to the [B, K, h, w] switch log-odds of that layer.
    metadata : dict
        The `notes` of the file's header.

    Raises
    ------
    InputError
        If the file is damaged or of another kind, or if the code is not the trained code.
    """
    with open_tensors(Path(path), "weights", FORMAT_VERSION) as (header, tensors):
        params = ModelParams(**header["model"])
        references: dict[Component, str | None] = {"network": network, "factor": factor}
        for component, reference in references.items():
            _validate_reference(Path(path), header, component, reference)
        code = {component: reference for component, reference in references.items() if reference}
        model = Model(params, header["depth"], code).eval()
        if network and (layers := _serialise_layers(model)) != header["layers"]:
            raise ValueError(
                f"the channels, strides and origins of {network} are {layers}, but were "
                f"{header['layers']} in training"
            )
        model.load_state_dict(tensors)
        _validate_probes(Path(path), header, model)
        return model, header["notes"]


def find_custom_code(path: Path, references: Mapping[str, str]) -> dict[str, Any]:
    """Return the arguments `network` and `factor` of `load_weights` for the weight file `path`.

    `references` maps component ids, such as `factor/student`, to `file.py:Class`.
    """
    if not references:
        return {}
    code: CustomCode = ModelParams(**read_header(path)["model"]).select_custom_code(references)
    return {component: code[component] for component in CLASS_KEYS if component in code}


def _validate_reference(
    path: Path, header: Header, component: Component, reference: str | None
) -> None:
    """Require a `reference` if and only if `header` has a custom `component`, of that class."""
    name = ModelParams(**header["model"]).get_name(component)
    class_name = header.get(CLASS_KEYS[component])
    if class_name and not reference:
        raise InputError(
            f"{path} contains the weights of the custom {component} {name}. Specify its code with "
            f"--{component} FILE.py:{class_name}."
        )
    if reference and not class_name:
        raise InputError(
            f"{path} contains the built-in {component} {name}, so it takes no --{component}."
        )
    if reference and parse_class_reference(reference)[1] != class_name:
        raise InputError(
            f"{path} contains the weights of the class {class_name}, but --{component} is "
            f"{reference}."
        )


def _validate_probes(path: Path, header: Header, model: Model) -> None:
    """Reject custom code in `model` that does not reproduce the responses in `header`."""
    checks: list[tuple[Component, str, Any, str]] = [
        ("network", "probe", matches_network_probe, "features"),
        ("factor", "factor_probe", matches_factor_probe, "log-odds"),
    ]
    for component, key, matches_probe, outputs in checks:
        if key in header:
            with wrap_custom_errors(model.custom_code[component]):
                if not matches_probe(model, header[key]):
                    raise InputError(
                        f"With the weights in {path}, the {outputs} differ from those of the "
                        f"trained {component}. Pass the code that was used in training, or retrain."
                    )


def _serialise_layers(model: Model) -> list[list[float]]:
    return [[layer.channels, *layer.stride, *layer.origin] for layer in model.layers]
