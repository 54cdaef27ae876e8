"""The commands that produce scores, tables and figures: `score` and `redraw`."""

import json
import os
from dataclasses import astuple
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from predseg.cli.options import Jobs, Overwrite
from predseg.errors import InputError, format_names
from predseg.scoring.protocol import DEFAULT_THRESHOLD_COUNT, DEFAULT_TOLERANCE, Matching

if TYPE_CHECKING:
    from predseg.scoring.metrics import Curve


def score(
    predictions: Annotated[
        list[Path], Argument(help="Score these directories of images, .npy files or .mat files.")
    ],
    ground_truth: Annotated[
        Path, Argument(help="Read the annotations from this directory, such as groundTruth/test.")
    ],
    output_directory: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="DIR",
            help="Write the eval_*.txt files, tables and a plot to this directory.",
        ),
    ] = None,
    thresholds: Annotated[
        int, Option(help="Use this many evenly spaced thresholds, up to 1000.")
    ] = DEFAULT_THRESHOLD_COUNT,
    tolerance: Annotated[
        float,
        Option(help="Match pixels within this fraction of the image diagonal. NYUD uses 0.011."),
    ] = DEFAULT_TOLERANCE,
    matching: Annotated[
        Matching,
        Option(
            help="Select the matching method. The lenient method, proximity, neither thins the "
            "maps nor matches pixels one to one."
        ),
    ] = "official",
    thin: Annotated[bool, Option(help="Thin each thresholded map.")] = True,
    nms: Annotated[bool, Option("--nms", help="Apply non-maximum suppression first.")] = False,
    nms_blur: Annotated[
        int, Option(help="Blur the maps with this radius before --nms. RCF and NYUD use 0.")
    ] = 1,
    nms_radius: Annotated[
        int, Option(help="Suppress non-maxima within this radius. RCF uses 2, and NYUD uses 4.")
    ] = 1,
    thin_truth: Annotated[bool, Option("--thin-truth", help="Thin the annotations.")] = False,
    regions: Annotated[
        bool, Option("--regions", help="Also score the regions by covering, PRI and VI.")
    ] = False,
    curve_paths: Annotated[
        list[Path] | None,
        Option(
            "--curve",
            help="Add the published curve in this *_bdry_thr.txt file. The option may be repeated.",
        ),
    ] = None,
    references: Annotated[
        bool, Option("--references", help="Add the human and gPb scores for BSDS500's test split.")
    ] = False,
    jobs: Jobs = None,
    as_json: Annotated[bool, Option("--json", help="Print the scores as JSON.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Score contour maps by the BSDS500 protocol.

    Each further directory of predictions is compared with the first.
    """
    from predseg.scoring.benchmark import score_folder
    from predseg.scoring.comparison import Comparison
    from predseg.scoring.pairing import pair_files
    from predseg.scoring.protocol import Protocol
    from predseg.scoring.published import load_reference_curves, validate_bsds_test_split
    from predseg.scoring.region_benchmark import score_boundaries_and_regions

    # Validate the options, the inputs and the output directory before scoring.
    protocol = Protocol(
        thresholds, tolerance, thin, nms, nms_blur, nms_radius, thin_truth, matching
    )
    curve_paths = curve_paths or []
    directories = _assign_unique_names(predictions)
    curves = _read_published_curves(curve_paths)
    pairs = {name: pair_files(directory, ground_truth) for name, directory in directories.items()}
    image_names = [annotation_path.stem for _, annotation_path in next(iter(pairs.values()))]
    if references:
        validate_bsds_test_split(image_names, ground_truth)
        if (tolerance, matching) != (DEFAULT_TOLERANCE, "official"):
            raise InputError(
                f"--references requires --matching official and --tolerance {DEFAULT_TOLERANCE}, "
                f"but they are {matching} and {tolerance}."
            )
        curves |= {f"{name} (reference)": curve for name, curve in load_reference_curves().items()}
    score_output = None
    if output_directory:
        from predseg.io.outputs import Manifest, OutputSet
        from predseg.report.score_output import ScoreOutput

        inputs = [pairs, image_names, astuple(protocol), regions, list(curves), curve_paths]
        outputs = OutputSet(Manifest(output_directory), "score", inputs, overwrite)
        score_output = ScoreOutput(outputs, list(directories), regions)

    boundary_scores, region_scores = {}, {}
    for name, directory in directories.items():
        if regions:
            boundary_scores[name], region_scores[name] = score_boundaries_and_regions(
                directory, ground_truth, protocol, jobs
            )
        else:
            boundary_scores[name] = score_folder(directory, ground_truth, protocol, jobs)
    comparison = Comparison(boundary_scores, region_scores, curves)
    summary: dict[str, Any] = dict(comparison.headlines)
    if len(directories) == 1:  # its metrics are top-level keys
        summary = {**summary.pop(*directories), **summary}
    try:
        if score_output:  # before printing, which fails on a closed pipe
            score_output.write(comparison, image_names)
    finally:
        print(json.dumps(summary) if as_json else comparison)


def _assign_unique_names(paths: list[Path]) -> dict[str, Path]:
    """Return `{name: path}`, named by the fewest trailing components that distinguish `paths`."""
    components = {path: Path(os.path.normpath(path.absolute())).parts[1:] for path in paths}
    for depth in range(1, max(map(len, components.values())) + 1):
        paths_by_name = {"/".join(components[path][-depth:]): path for path in paths}
        if len(paths_by_name) == len(paths):
            return paths_by_name
    raise InputError(f"The paths {format_names(paths)} contain a duplicate.")


def _read_published_curves(paths: list[Path]) -> dict[str, Curve]:
    """Return the curves in `paths` by method name, or by trailing path if that is ambiguous."""
    from predseg.scoring.published import get_curve_name, read_curve

    paths_by_name = _assign_unique_names(list(dict.fromkeys(paths))) if paths else {}
    method_names = list(map(get_curve_name, paths_by_name.values()))
    curves = {}
    for method_name, (unique_name, path) in zip(method_names, paths_by_name.items(), strict=True):
        name = method_name if method_names.count(method_name) == 1 else unique_name
        curves[f"{name} (published)"] = read_curve(path)
    return curves


def redraw(
    results: Annotated[Path, Argument(help="Redraw this results directory, such as results/cpu.")],
    example_paths: Annotated[
        list[Path] | None,
        Option(
            "--example",
            help="Show this image or directory of images in Figure 3A. The option may be repeated.",
        ),
    ] = None,
    networks: Annotated[
        list[str] | None,
        Option(
            "--network",
            help="Load a custom network's code for the examples, given as NAME=FILE.py:CLASS.",
        ),
    ] = None,
    factors: Annotated[
        list[str] | None,
        Option(
            "--factor",
            help="Load a custom factor's code for the examples, given as NAME=FILE.py:CLASS.",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Redraw the tables and figures of a run.

    This reads only the run's source/ directories, and needs neither data sets nor training.
    """
    from predseg.report.redraw import redraw_reports

    custom_code = {"network": networks or [], "factor": factors or []}
    redraw_reports(results, example_paths or [], custom_code, overwrite)
    print(f"Redrew {results}.")
