"""Publishing a report: copying it from the job store to `results/<preset>/`."""

import csv
from collections.abc import Iterator
from itertools import groupby, takewhile
from operator import itemgetter
from pathlib import Path
from typing import Any

from predseg.errors import InputError, format_names
from predseg.io.files import read_json
from predseg.io.migrations import migrate_summary
from predseg.io.outputs import ReportOutputs, hash_file, list_files
from predseg.report.redraw import get_part_directory
from workflow.lib.lifecycle import read_commit
from workflow.lib.plan.jobs import Job

# The main table of each part of the report, relative to `results/<preset>/`.
_SCORE_TABLES = {
    "paper": "table1.csv",
    "extensions": "extensions/scores.csv",
    "ownership": "ownership.csv",
}


def select_results_directory(preset: str, report: Job, confirmed: bool) -> tuple[Path, str]:
    """Return the directory in which to publish `report`, and a message if it is the fallback.

    It is `results/<preset>-local` if writing to `results/<preset>` would lose committed results or
    edited files, unless the user has `confirmed` that.
    """
    directory = Path("results", preset)
    if confirmed:
        return directory, ""
    outputs = ReportOutputs(directory, report.name, overwrite=False)
    source_directory = get_part_directory(report.name, directory) / "source"
    lost_names = sorted(set(_list_published_names(source_directory)) - _list_planned_names(report))
    if lost_names and _is_committed(source_directory, outputs):
        reason = f"this run is missing some of its committed results: {format_names(lost_names)}"
    elif edited_paths := _find_edited_files(report, outputs):
        reason = f"these files were edited or not written by predseg: {format_names(edited_paths)}"
    else:
        return directory, ""
    message = f"{directory}/ is unchanged, as {reason}. To replace them, add --config confirm=yes."
    return Path(f"{directory}-local"), message


def copy_report(report: Job, directory: Path, confirmed: bool) -> None:
    """Copy the changed files of `report` to `directory`, and delete obsolete unedited files."""
    outputs, files = ReportOutputs(directory, report.name, confirmed), _list_report_files(report)
    if edited_paths := outputs.find_edited_files(files):
        raise InputError(
            f"These files were edited or not written by predseg: {format_names(edited_paths)}. "
            "Move them, or add --config confirm=yes to replace them."
        )
    previous_names = set(filter(outputs.find_entries, outputs.manifest.list_names(outputs.result)))
    if confirmed:
        part_directory = get_part_directory(report.name, directory)
        previous_names |= _list_source_files(report.name, part_directory).keys()
    else:
        previous_names -= outputs.tracked_names
    outputs.delete(previous_names - files.keys())
    outputs.copy_files(files)


def is_published(report: Job, directory: Path, name: str) -> bool:
    """Return whether the file `name` in `directory` equals the one that `report` has written."""
    expected_hash = hash_file(report.directory / "report" / name)
    return expected_hash is not None and hash_file(directory / name) == expected_hash


def format_scores(part: str, directory: Path) -> str:
    """Format the measured scores of `part` in `directory`, then those on each custom benchmark."""
    if part not in _SCORE_TABLES:  # a sweep, whose parameters precede `member`
        rows = _read_csv(directory / part / "scores.csv")
        for row in rows:
            parameters = takewhile(lambda name: name != "member", list(row)[1:])
            row["model"] += "".join(f", {name} {row[name]}" for name in parameters)
        return "\n".join(_format_table(rows))
    rows = _read_csv(directory / _SCORE_TABLES[part])
    lines = [read_json(directory / "metrics.json")["benchmark"]] if part == "paper" else []
    lines += _format_table([row for row in rows if row.get("source") != "quoted" and row["ods"]])
    custom_rows = _read_csv(get_part_directory(part, directory) / "benchmarks.csv")
    for benchmark, benchmark_rows in groupby(custom_rows, itemgetter("benchmark")):
        lines += [benchmark, *_format_table(list(benchmark_rows))]
    return "\n".join(lines)


def _read_csv(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def _format_table(rows: list[dict[str, str]]) -> list[str]:
    table = [("", "ODS", "OIS", "AP")]
    table += [(r.get("model") or r["dataset"], r["ods"], r["ois"], r["ap"]) for r in rows]
    width = max(len(label) for label, *_ in table)
    return [f"{label:<{width}}{ods:>8}{ois:>8}{ap:>8}" for label, ods, ois, ap in table]


def _find_edited_files(report: Job, outputs: ReportOutputs) -> list[Path]:
    if (report.directory / "report").exists():
        return outputs.find_edited_files(_list_report_files(report))
    # Snakemake deletes a file that is named as a target, so check before the report exists too.
    part_directory = get_part_directory(report.name, Path())
    tracked_names = (name for name in outputs.tracked_names if Path(name).parent == part_directory)
    names = {*outputs.manifest.list_names(outputs.result), *tracked_names}
    return outputs.find_conflicts(sorted(names))


def _list_report_files(report: Job) -> dict[str, Path]:
    """Return the files to publish, by their names relative to `results/<preset>/`."""
    collect_directory = report.get_input_job("source").directory
    private_directory = collect_directory / "source/private"  # contains a data set's images
    files = list_files(report.directory / "report")
    files |= _list_source_files(report.name, collect_directory)
    return {
        name: path
        for name, path in files.items()
        if not path.name.startswith(".") and not path.is_relative_to(private_directory)
    }


def _list_source_files(part: str, directory: Path) -> dict[str, Path]:
    """Return the files in `directory`/source, by their names relative to `results/<preset>/`."""
    prefix = get_part_directory(part, Path()) / "source"
    files = list_files(directory / "source")
    return {(prefix / name).as_posix(): path for name, path in files.items()}


def _is_committed(source_directory: Path, outputs: ReportOutputs) -> bool:
    """Return whether `source_directory` is in Git's HEAD, and no run has replaced it since.

    Without Git, replaced results cannot be recovered, so all are protected like committed ones.
    """
    if not read_commit(Path()):
        return source_directory.exists()
    prefix = f"{source_directory.relative_to(outputs.directory).as_posix()}/"
    is_tracked = any(name.startswith(prefix) for name in outputs.tracked_names)
    modified_names = outputs.tracked_names - outputs.committed_names
    return is_tracked and f"{prefix}provenance.json" not in modified_names


def _list_published_names(source_directory: Path) -> Iterator[str]:
    """Yield the names of the models, studies and data sets in a published `source/` directory."""
    if (source_directory / "grid.csv").exists():
        yield from (row["member"] for row in _read_csv(source_directory / "grid.csv"))
        summary = migrate_summary(read_json(source_directory / "summary.json"))
        yield from (row["study"] for row in summary["studies"])
        yield from summary["compared"]
        yield _get_grid_name(read_json(source_directory / "provenance.json"))
        table_path = source_directory.with_name("table1.csv")
        if table_path.exists() and "(extension)" in table_path.read_text("utf-8"):
            yield "extensions"
    if (source_directory / "benchmarks.json").exists():
        yield from (row["benchmark"] for row in read_json(source_directory / "benchmarks.json"))
    if (source_directory / "scores.json").exists():
        yield from (path.stem for path in source_directory.glob("weights/*.safetensors"))


def _get_grid_name(provenance: dict[str, Any]) -> str:
    """Distinguish the literal grid from the default one, whose configurations have equal labels."""
    return "the literal grid" if provenance["params"].get("literal") else "the grid with departures"


def _list_planned_names(report: Job) -> set[str]:
    """Return what `_list_published_names` would yield once `report` is published."""
    settings = report.get_input_job("source").settings
    names = {"extensions"} if report.inputs["extensions"] else set()
    for setting in "labels", "pretrained_models", "figure_ground_models":
        names.update(settings.get(setting, []))
    for setting in "study_rows", "datasets":
        names.update(row[0] for row in settings.get(setting, []))
    if report.name == "paper":
        names.add(_get_grid_name(settings["provenance"]))
    return names | {row["benchmark"] for row in settings.get("benchmark_rows", [])}
