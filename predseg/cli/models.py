"""The commands that write a model file: `train` and `export`."""

import re
import uuid
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from predseg.cli.options import Device, Factor, Granularity, Jobs, Megapixels, Network, Overwrite
from predseg.detectors.bundled import WORKING_MEGAPIXELS
from predseg.errors import InputError
from predseg.model.catalogue import BUILT_IN_NAMES, MODEL_CLASSES
from predseg.model.neighbourhood import validate_neighbour_count

_DEFAULT_MODEL_CLASS = "predseg1-layer0"  # its training settings also apply to a custom network
_MAX_EXPORT_MEGAPIXELS = 16  # a graph has no tiles, so it needs several GB at this size
_MODEL_CLASS_NAMES = ", ".join(MODEL_CLASSES)


def train(
    images: Annotated[
        Path, Argument(help="Train on all images in this directory tree or zip file.")
    ],
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="Write the weights to this file.")
    ] = Path("model.safetensors"),
    model: Annotated[
        str | None,
        Option(help=f"Train one of {_MODEL_CLASS_NAMES}. The default is {_DEFAULT_MODEL_CLASS}."),
    ] = None,
    network: Network = None,
    factor: Factor = None,
    layer: Annotated[
        int, Option(min=0, help="Compute contours from this feature map of --network.")
    ] = 0,
    neighbours: Annotated[
        int,
        Option(
            help="Connect each position to this many neighbours. They must fill a disc, as 4, 8, "
            "12, 20, 24, 28 and 36 do."
        ),
    ] = 20,
    noise: Annotated[
        float, Option(min=0, max=0.99, help="Mix this much Gaussian noise into the features.")
    ] = 0,
    loss: Annotated[
        str, Option(help="Minimise the factor or position loss, or a custom FILE.py:CLASS.")
    ] = "factor",
    steps: Annotated[
        int | None,
        Option(min=1, help="Train for this many steps. The default is 300 to 1000, by model."),
    ] = None,
    patch: Annotated[
        int | None,
        Option(
            min=8,
            max=1024,
            help="Train on crops with this side length. The default is 64 or 128 pixels, by model.",
        ),
    ] = None,
    rate: Annotated[
        float | None,
        Option(min=1e-9, help="Set Adam's learning rate. The default is 0.02 or 0.03, by model."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seed the initialisation and the sampling.")] = 0,
    device: Device = "cpu",
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a contour detector on unlabelled images.

    `predseg contours` and `predseg segment` accept the weight file as --model. The form
    '{path: FILE.py:CLASS, args: {NAME: VALUE}}' passes arguments to a custom class.
    """
    validate_neighbour_count(neighbours)
    if model and network:
        raise InputError(f"--model {model} and --network {network} are mutually exclusive.")
    if layer and not network:
        raise InputError(f"--layer {layer} requires --network.")
    model = model or _DEFAULT_MODEL_CLASS
    if model not in MODEL_CLASSES:
        raise InputError(f"--model must be one of {_MODEL_CLASS_NAMES}, but is {model}.")
    is_custom_loss = loss not in BUILT_IN_NAMES["loss"]
    if is_custom_loss and ":" not in loss:
        raise InputError(f"--loss must be factor, position or FILE.py:CLASS, but is {loss}.")

    import torch

    from predseg.config import parse_custom_class
    from predseg.detectors.paper.training import (
        list_training_files,
        load_bundled_config,
        train_detector,
    )
    from predseg.io.outputs import Manifest, OutputSet, OverwriteError
    from predseg.model.devices import validate_device
    from predseg.model.params import Component, parse_class_reference
    from predseg.runtime import count_available_cores

    validate_device(device)
    thread_count = jobs or count_available_cores()
    torch.set_num_threads(thread_count)
    torch.set_flush_denormal(True)

    options: dict[Component, str | None] = {
        "network": network,
        "factor": factor,
        "loss": loss if is_custom_loss else None,
    }
    classes = {component: parse_custom_class(text) for component, text in options.items() if text}
    code = {component: custom_class.path for component, custom_class in classes.items()}
    model_params, train_params = load_bundled_config(
        model,
        classes,
        neighbours=neighbours,
        noise=noise,
        loss=loss,
        seed=seed,
        steps=steps,
        patch=patch,
        rate=rate,
    )
    layer = layer if network else MODEL_CLASSES[model].layer
    inputs = [
        "train",
        model_params.model_dump(mode="json"),
        train_params.model_dump(mode="json"),
        layer,
        megapixels,
        list(map(parse_class_reference, code.values())),
        list_training_files(images, train_params),
    ]
    outputs = OutputSet(Manifest(output_path.parent), output_path.name, inputs, overwrite)
    outputs.validate([output_path.name])
    detector, image_counts, losses = train_detector(
        images, model_params, layer, train_params, device, thread_count, megapixels, code
    )
    metadata = {"train": train_params.model_dump(), "device": device}
    try:
        with outputs.stage() as staging_directory:
            detector.save(staging_directory / output_path.name, metadata)
    except OverwriteError:
        fallback_path = output_path.with_stem(f"{output_path.stem}-{uuid.uuid4().hex[:8]}")
        detector.save(fallback_path, metadata)
        raise InputError(
            f"{output_path} changed during training, and replacing it needs --overwrite. "
            f"The model was saved as {fallback_path}."
        ) from None
    initial_loss = losses[:5, layer].mean()
    final_loss = losses[len(losses) * 9 // 10 :, layer].mean()
    print(image_counts)
    print(f"The loss went from {initial_loss:.2f} to {final_loss:.2f}. Wrote {output_path}.")


def export(
    output_path: Annotated[
        Path, Option("--out", metavar="FILE", help="Write the ONNX graph to this file.")
    ] = Path("fast.onnx"),
    model: Annotated[
        str, Option(help="Export the bundled fast model, or a weight file of that kind.")
    ] = "fast",
    size: Annotated[
        str | None,
        Option(metavar="HxW", help="Fix the input to one image of this size, as OpenCV needs."),
    ] = None,
    granularity: Granularity = None,
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    overwrite: Overwrite = False,
) -> None:
    """Export the fast model to ONNX.

    The graph maps [B, 3, H, W] images in the range 0-1 to [B, H, W] contours. Without --size, it
    accepts any B, H and W.
    """
    shape = None if size is None else _parse_size(size)

    from predseg.detectors.bundled import find_weights
    from predseg.detectors.fast.detector import FastDetector
    from predseg.detectors.fast.export import export_onnx
    from predseg.detectors.registry import list_model_inputs, load_detector
    from predseg.io.outputs import Manifest, OutputSet
    from predseg.io.weight_header import read_header

    weights_path = find_weights(model)
    if read_header(weights_path).get("kind") != "fast":
        raise InputError(f"Only fast can be exported: --model {model} needs an eigensolver.")
    model_inputs = list_model_inputs(weights_path, granularity=granularity)
    inputs = ["export", *model_inputs, megapixels, *(shape or [])]
    outputs = OutputSet(Manifest(output_path.parent), output_path.name, inputs, overwrite)
    outputs.validate([output_path.name])
    detector = load_detector(weights_path, megapixels, granularity=granularity)
    assert isinstance(detector, FastDetector)
    with outputs.stage() as staging_directory:
        export_onnx(detector, staging_directory / output_path.name, shape)
    print(f"Wrote {output_path}.")


def _parse_size(text: str) -> tuple[int, int]:
    """Return the height and width in `text`, the value of --size."""
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*[xX×]\s*(\d{1,9})\s*", text)):
        raise InputError(f"--size must be HEIGHTxWIDTH, such as 480x640, but is {text}.")
    height, width = map(int, match.groups())
    if not 0 < height * width <= _MAX_EXPORT_MEGAPIXELS * 1e6:
        raise InputError(
            f"--size is {text}, but its area must be 1 px to {_MAX_EXPORT_MEGAPIXELS} megapixels."
        )
    return height, width
