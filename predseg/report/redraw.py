"""Writing reports from `source/` directories, for the workflow and for `predseg redraw`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from predseg.io.files import create_temporary_directory
from predseg.io.outputs import OverwriteError, ReportOutputs, list_files

_PARTS = "paper", "extensions", "ownership"


def get_part_directory(part: str, results_directory: Path) -> Path:
    """Return the directory of `part` (one of `_PARTS`, or a sweep) in `results_directory`."""
    return results_directory if part == "paper" else results_directory / part


def write_report_part(
    part: str,
    source_directory: Path,
    results_directory: Path,
    extensions_directory: Path | None = None,
    examples_directory: Path | None = None,
) -> None:
    """Write the tables and figures of `part` from `source_directory` into `results_directory`.

    `extensions_directory` is the source directory of the extensions, whose rows are added to
    Table 1. `examples_directory` replaces the example images in `source_directory`.
    """
    output_directory = get_part_directory(part, results_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    if part == "paper":
        from predseg.report.paper import write_paper_report

        write_paper_report(
            source_directory, output_directory, extensions_directory, examples_directory
        )
    elif part == "extensions":
        from predseg.report.extensions import write_extensions_report

        write_extensions_report(source_directory, output_directory, examples_directory)
    elif part.startswith("sweep"):
        from predseg.report.sweep import write_sweep_report

        write_sweep_report(source_directory, output_directory)
    else:
        from predseg.report.ownership.figures import write_ownership_report

        write_ownership_report(source_directory, output_directory)


def redraw_reports(
    results_directory: Path,
    example_paths: Sequence[Path] = (),
    custom_code: Mapping[str, Sequence[str]] | None = None,
    overwrite: bool = False,
) -> None:
    """Rewrite every report in `results_directory` from its `source/` directory, which is unchanged.

    The images in `example_paths` replace the example images, and are processed with the run's
    weights. For `network` and `factor`, `custom_code` has a `NAME=FILE.py:CLASS` for each custom
    one that this needs. Unless `overwrite` is set, an edited file raises `OverwriteError` before
    any file is replaced.
    """
    parts = [*_PARTS, *sorted(path.name for path in results_directory.glob("sweep*"))]
    all_sources = {part: get_part_directory(part, results_directory) / "source" for part in parts}
    sources = {part: directory for part, directory in all_sources.items() if directory.exists()}
    with create_temporary_directory() as staging_directory:
        example_directories = {}
        if example_paths:
            from predseg.detectors.examples import write_custom_examples

            example_directories = write_custom_examples(
                staging_directory / "examples", sources, example_paths, custom_code or {}
            )
        staged_files = {}
        # If no source directory exists, the paper's report raises the error that says so.
        for part, source_directory in (sources or {"paper": all_sources["paper"]}).items():
            write_report_part(
                part,
                source_directory,
                staging_directory / part,
                sources.get("extensions"),
                example_directories.get(part),
            )
            outputs = ReportOutputs(results_directory, part, overwrite)
            staged_files[outputs] = list_files(staging_directory / part)
        if edited_paths := [
            path
            for outputs, files in staged_files.items()
            for path in outputs.find_edited_files(files)
        ]:
            raise OverwriteError(edited_paths)
        for outputs, files in staged_files.items():
            outputs.copy_files(files)
