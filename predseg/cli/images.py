"""The commands that process images: `contours`, `segment`, `inspect` and `ownership`."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option

from predseg.cli.options import (
    Device,
    Factor,
    Granularity,
    Jobs,
    Layer,
    Megapixels,
    Network,
    Overwrite,
)
from predseg.detectors.bundled import DEFAULT_MODEL, REGION_THRESHOLD, WORKING_MEGAPIXELS
from predseg.errors import InputError, warn
from predseg.model.catalogue import MODEL_CLASSES

if TYPE_CHECKING:
    from predseg.io.images.batch import PageProcessor

Inputs = Annotated[list[Path], Argument(help="Read these image files or directories of images.")]
OutputDirectory = Annotated[
    Path, Option("--out", metavar="DIR", help="Write the results to this directory.")
]
ModelName = Annotated[
    str, Option(help="Use fast, best, one of the paper's models, or a weight file.")
]
Overlay = Annotated[bool, Option("--overlay", help="Also write <stem>.overlay.jpg.")]
Recursive = Annotated[
    bool, Option("--recursive", help="Search subdirectories too, and mirror them under --out.")
]


def contours(
    inputs: Inputs,
    output_directory: OutputDirectory,
    model: ModelName = DEFAULT_MODEL,
    granularity: Granularity = None,
    network: Network = None,
    factor: Factor = None,
    layer: Layer = None,
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    bits: Annotated[
        Literal[8, 16], Option(help="Write maps of this depth. Many image libraries need 8 bits.")
    ] = 16,
    overlay: Overlay = False,
    recursive: Recursive = False,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Detect the contours in images.

    For each image, DIR/<stem>.png is a map with bright contours, which `predseg score` accepts.
    """
    from predseg.detectors.outputs import CONTOURS_SUFFIX, OVERLAY_SUFFIX, write_contours
    from predseg.detectors.registry import list_model_inputs, load_detector

    def load_processor() -> PageProcessor:
        detector = load_detector(model, megapixels, device, network, layer, factor, granularity)
        return partial(write_contours, detector, bits=bits, overlay=overlay)

    model_inputs = list_model_inputs(model, network, layer, factor, granularity)
    settings = ["contours", model_inputs, megapixels, *([] if bits == 16 else [bits])]
    suffixes = [CONTOURS_SUFFIX, *[OVERLAY_SUFFIX] * overlay]
    _process_images(
        load_processor, settings, inputs, recursive, output_directory, suffixes, jobs, overwrite
    )


def segment(
    inputs: Inputs,
    output_directory: OutputDirectory,
    model: ModelName = DEFAULT_MODEL,
    granularity: Granularity = None,
    network: Network = None,
    factor: Factor = None,
    layer: Layer = None,
    threshold: Annotated[
        float,
        Option(min=0, max=1, help="Label the regions at this UCM level. Lower values are finer."),
    ] = REGION_THRESHOLD,
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    overlay: Overlay = False,
    recursive: Recursive = False,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Segment images into a hierarchy of regions.

    For each image, DIR/<stem>.mat contains the hierarchy as ucm2, and DIR/<stem>.labels.png
    contains the region labels at --threshold.
    """
    from predseg.detectors.outputs import LABELS_SUFFIX, OVERLAY_SUFFIX, UCM_SUFFIX, write_regions
    from predseg.detectors.registry import list_model_inputs, load_detector
    from predseg.spectral.hierarchy import import_higra

    def load_processor() -> PageProcessor:
        detector = load_detector(model, megapixels, device, network, layer, factor, granularity)
        return partial(write_regions, detector, threshold=threshold, overlay=overlay)

    import_higra()  # report a missing installation once, not for each image
    model_inputs = list_model_inputs(model, network, layer, factor, granularity)
    settings = ["segment", model_inputs, megapixels, threshold]
    suffixes = [UCM_SUFFIX, LABELS_SUFFIX, *[OVERLAY_SUFFIX] * overlay]
    _process_images(
        load_processor, settings, inputs, recursive, output_directory, suffixes, jobs, overwrite
    )


def inspect(
    inputs: Inputs,
    output_directory: OutputDirectory,
    model: Annotated[
        str, Option(help="Inspect one of the paper's models, or a weight file of that kind.")
    ] = "predseg1-layer0",
    network: Network = None,
    factor: Factor = None,
    layer: Layer = None,
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    recursive: Recursive = False,
    device: Device = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Show what a model has learned and infers.

    For each image, DIR/<stem>.filters.png and DIR/<stem>.field.png show the model's filters,
    precisions and priors. DIR/<stem>.switches.png and DIR/<stem>.eigenvectors.png show the
    probabilities of the switches over the image, and the eigenvectors of their graph.
    """
    from predseg.detectors.bundled import find_weights
    from predseg.detectors.paper.detector import Detector
    from predseg.detectors.paper.inspection import extract_parameters, infer_image
    from predseg.detectors.registry import list_model_inputs, load_detector
    from predseg.io.weight_header import read_header
    from predseg.report.inspection import SUFFIXES, write_figures

    if (kind := read_header(find_weights(model)).get("kind")) != "weights":
        raise InputError(
            f"--model {model} is of the kind {kind}, but only the paper's models "
            f"({', '.join(MODEL_CLASSES)}) and custom networks can be inspected."
        )

    def load_processor() -> PageProcessor:
        detector = load_detector(model, megapixels, device, network, layer, factor)
        assert isinstance(detector, Detector)
        parameters = extract_parameters(detector)
        if parameters.filters is None:
            warn(f"The network of {model} passes no gradient to its input, so it has no filters.")
        return lambda image, prefix: write_figures(parameters, infer_image(detector, image), prefix)

    settings = ["inspect", list_model_inputs(model, network, layer, factor), megapixels]
    thread_count = 1  # Matplotlib is not thread-safe
    _process_images(
        load_processor,
        settings,
        inputs,
        recursive,
        output_directory,
        list(SUFFIXES),
        thread_count,
        overwrite,
    )


def ownership(
    inputs: Inputs,
    output_directory: OutputDirectory = Path(),
    model: Annotated[str, Option(help="Use default, best, mixed, or a weight file.")] = "default",
    threshold: Annotated[
        float | None,
        Option(
            min=0,
            max=1,
            help="Draw the contours above this strength. The default is stored in the model.",
        ),
    ] = None,
    megapixels: Megapixels = WORKING_MEGAPIXELS,
    recursive: Recursive = False,
    device: Device = "cpu",
    jobs: Jobs = None,
    overwrite: Overwrite = False,
) -> None:
    """Predict which side of each contour is in front.

    For each image, DIR/<stem>.ownership.jpg highlights the nearer side of each contour, and
    DIR/<stem>.ownership.png contains the two-channel ownership coding.
    """
    from predseg.detectors.bundled import find_weights
    from predseg.ownership.inference import (
        BUNDLED_WEIGHTS_DIRECTORY,
        CODING_SUFFIX,
        OVERLAY_SUFFIX,
        load_tcnet,
        write_ownership,
    )

    def load_processor() -> PageProcessor:
        tcnet = load_tcnet(model, device, megapixels)
        return partial(write_ownership, tcnet, megapixels=megapixels, threshold=threshold)

    weights_path = find_weights(model or "default", BUNDLED_WEIGHTS_DIRECTORY)
    settings = ["ownership", weights_path, megapixels, threshold]
    suffixes = [OVERLAY_SUFFIX, CODING_SUFFIX]
    _process_images(
        load_processor, settings, inputs, recursive, output_directory, suffixes, jobs, overwrite
    )


def _process_images(
    load_processor: Callable[[], PageProcessor],
    settings: object,
    inputs: list[Path],
    recursive: bool,
    output_directory: Path,
    suffixes: list[str],
    jobs: int | None,
    overwrite: bool,
) -> None:
    """Process all images in `inputs`, print a summary, and exit with status 1 if any failed.

    Inputs and outputs are validated before `load_processor`, which may download a backbone.
    """
    from predseg.io.images.batch import assign_output_prefixes, find_images, plan_outputs, run_batch
    from predseg.runtime import count_available_cores

    thread_count = jobs or count_available_cores()
    prefixes = assign_output_prefixes(find_images(inputs, recursive), output_directory, suffixes)
    outputs = plan_outputs(prefixes, suffixes, settings, overwrite, thread_count)
    failures = run_batch(load_processor(), prefixes, outputs, thread_count)
    for message in failures:
        print(f"Error: {message}", file=sys.stderr)
    print(f"Wrote {len(prefixes) - len(failures)} of {len(prefixes)} images to {output_directory}.")
    if failures:
        raise Exit(1)
