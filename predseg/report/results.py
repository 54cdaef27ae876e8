"""Reading the `source/` directories, whose small files are all that the reports need."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from predseg.errors import InputError
from predseg.io.files import read_json
from predseg.io.migrations import migrate_extension_params, migrate_summary
from predseg.model.catalogue import DEFAULT_FACTOR
from predseg.report.custom_benchmarks import CustomBenchmarks
from predseg.scoring.metrics import BoundaryScores, read_counts
from predseg.scoring.published import GPB
from predseg.scoring.statistics import bootstrap

BASELINE_NAMES = {
    "canny": "Canny",
    "mean-shift": "Mean Shift",
    "felzenszwalb": "Felzenszwalb",
    "normalized-cuts": "Normalized Cuts",
    GPB: GPB,
}
# The studies that add a row to Table 1 for each of their models.
STUDY_SUFFIXES = {"multiscale": "multi-scale", "literal": "literal", "controls": "untrained"}
# The paper's Table 1, as strings, so that each value keeps its number of decimals.
QUOTED_SCORES = pd.read_csv(Path(__file__).with_name("quoted.csv"), dtype=str, index_col="model")
_LITERAL_TITLE = "Literal: as in the paper's text"
_DEFAULT_TITLE = "With this project's departures from the text"


def format_baseline_label(method: str) -> str:
    """Return the row label of the baseline `method`, which is a key of `BASELINE_NAMES`."""
    origin = "published maps" if method == GPB else "re-implementation"
    return f"{BASELINE_NAMES[method]} ({origin})"


def format_study_label(study: str, model: str) -> str:
    """Return the row label of the variant of `model` in `study`, a key of `STUDY_SUFFIXES`."""
    return f"{model} ({STUDY_SUFFIXES[study]})"


def format_commits(provenance: dict[str, Any]) -> str:
    """Return " Commit <hashes>." for the jobs in `provenance`, or "" if none has a commit."""
    jobs = (job for step_jobs in provenance["steps"].values() for job in step_jobs)
    commits = sorted({job["commit"] for job in jobs if job["commit"]})
    return f" Commit {', '.join(commits)}." if commits else ""


class ExtensionResults:
    """The results of the detectors `best` and `fast`, read from `source_directory`."""

    def __init__(self, source_directory: Path) -> None:
        self.source_directory = source_directory
        self.summary = read_json(source_directory / "summary.json")
        self.provenance = read_json(source_directory / "provenance.json")
        self.params = migrate_extension_params(self.provenance["params"])
        self.is_bsds = self.params["benchmark"] == "BSDS500"
        self.test_scores = {
            row["model"]: read_counts(source_directory / f"counts/{row['model']}.npz")
            for row in self.summary["test"]
        }

    def describe_split(self, split: str) -> str:
        """Return the name and the image count of `split` (test or val), for a title."""
        image_count = self.summary[split][0]["images"]
        if self.is_bsds:
            return f"BSDS500 {split}, {image_count} images"
        return f"NOT BSDS500 results: {image_count} generated {split} scenes"

    def describe_training(self) -> str:
        """Return the backbone, the distillation data and the step count, for a caption."""
        backbone = self.params["backbone"]["name"] if self.params["best"]["backbone"] else "none"
        source_descriptions = {
            "photographs": f"{self.summary['photographs']} photographs",
            "train": "the train split's images",
        }
        data = " and ".join(source_descriptions[name] for name in self.params["lessons"]["sources"])
        synthetic_counts = self.params["lessons"]["fast"]
        if line_art_count := synthetic_counts.get("drawings"):
            data += f", and from {line_art_count} synthetic drawings"
        if synthetic_counts.get("collages"):
            data += ", with copy-paste augmentation"
        steps = f"{self.params['fast']['steps']} steps"
        if assistant := self.params.get("assistant"):
            steps += f" after its assistant's {assistant['steps']}"
        return (
            f"Backbone of best: {backbone}. fast learned from the rest of best on {data}, for "
            f"{steps}.{format_commits(self.provenance)}"
        )


class PaperResults:
    """The results of the paper's models, read from `source_directory`.

    The results in `extensions_directory` are included if they were computed on the same data.
    """

    def __init__(self, source_directory: Path, extensions_directory: Path | None = None) -> None:
        if not (source_directory / "summary.json").exists():
            raise InputError(
                f"{source_directory} is not the source/ directory of a run's results: "
                "summary.json is missing."
            )
        self.source_directory = source_directory
        self.summary = migrate_summary(read_json(source_directory / "summary.json"))
        self.provenance = read_json(source_directory / "provenance.json")
        self.params = self.provenance["params"]
        self.models: list[str] = self.summary["models"]
        self.pretrained_models: list[str] = self.summary["compared"]
        self.grid = _read_grid(source_directory)
        literal_directory = source_directory / "literal"
        self.literal_grid = _read_grid(literal_directory) if literal_directory.exists() else None
        self.is_literal: bool = self.params.get("literal", False)  # the main grid
        self.losses = pd.read_csv(source_directory / "losses.csv")
        self.is_bsds = self.params["data"]["benchmark"] == "BSDS500"
        self.extensions: ExtensionResults | None = None
        source_directories = [source_directory]
        if extensions_directory:
            extensions = ExtensionResults(extensions_directory)
            if extensions.provenance["data"] == self.provenance["data"]:
                self.extensions = extensions
                source_directories.append(extensions_directory)
        self.custom_benchmarks = CustomBenchmarks(*source_directories)

    @cached_property
    def test_scores(self) -> dict[str, BoundaryScores]:
        """The test scores of the measured rows of Table 1, by row label."""
        stems = {model: model for model in [*self.models, *self.pretrained_models]}
        for study in STUDY_SUFFIXES:
            for model in self.get_study(study).model:
                stems[format_study_label(study, model)] = f"{study}-{model}"
        return self._read_scores("counts", stems) | self.extension_scores

    @cached_property
    def proximity_scores(self) -> dict[str, BoundaryScores]:
        """The test scores of the models and baselines under proximity matching, if available."""
        if not (self.source_directory / "proximity").exists():
            return {}
        return self._read_scores("proximity", {model: model for model in self.models})

    @property
    def extension_scores(self) -> dict[str, BoundaryScores]:
        """The test scores of the extensions, if they are included."""
        return self.extensions.test_scores if self.extensions else {}

    @cached_property
    def intervals(self) -> dict[str, dict[str, list[float]]]:
        """The bootstrap intervals of `test_scores`, by row label and metric."""
        return {label: bootstrap(scores) for label, scores in self.test_scores.items()}

    @property
    def selected_configs(self) -> pd.DataFrame:
        """The grid configuration (column `member`) that was selected for each `model`."""
        return self.grid[self.grid.chosen][["model", "member"]]

    def get_study(self, name: str) -> pd.DataFrame:
        """Return the rows of the study `name`. The table is empty if it has not been run."""
        rows = [row for row in self.summary["studies"] if row["study"] == name]
        return pd.DataFrame(rows, columns=["model", "variant", "ods", "ois", "ap"])

    def list_study_labels(self, study: str) -> list[str]:
        """Return the row labels that `study`, a key of `STUDY_SUFFIXES`, adds to Table 1."""
        return [format_study_label(study, model) for model in self.get_study(study).model]

    @cached_property
    def filters(self) -> dict[str, dict[str, np.ndarray]]:
        """The filters of Figure 2, by the title of their grid and by `<panel>/<configuration>`."""
        directories = {}
        if self.literal_grid is not None:
            directories[_LITERAL_TITLE] = self.source_directory / "literal"
        directories[_LITERAL_TITLE if self.is_literal else _DEFAULT_TITLE] = self.source_directory
        filters = {}
        for title, directory in directories.items():
            with np.load(directory / "filters.npz") as file:
                filters[title] = dict(file)
        return filters

    def describe_test_split(self) -> str:
        """Return the name and the image count of the test split, for a title."""
        image_count = len(self.test_scores[self.models[0]].counts)
        if self.is_bsds:
            return f"BSDS500 test, {image_count} images"
        return f"NOT BSDS500 results: {image_count} generated scenes"

    def describe_training(self) -> str:
        """Return the preset, the training data, the devices and the step counts, for a caption."""
        description = (
            f"Preset {self.params['name']}: {self.grid.member.nunique()}"
            f"{' literal' * self.is_literal} models trained on "
            f"{self.summary['photographs']['used']} images, on "
            f"{' and '.join(self.summary['devices'])}; steps: {_format_step_counts(self.grid)}"
        )
        if self.literal_grid is not None:
            description += (
                f"; steps of the literal models: {_format_step_counts(self.literal_grid)}"
            )
        return description

    def _read_scores(self, subdirectory: str, stems: dict[str, str]) -> dict[str, BoundaryScores]:
        """Read the counts files with the given `stems` (by row label), and the baselines'."""
        baseline_stems = {
            format_baseline_label(method): f"baselines-{method}"
            for method in self.get_study("baselines").model
        }
        return {
            label: read_counts(self.source_directory / subdirectory / f"{stem}.npz")
            for label, stem in (stems | baseline_stems).items()
        }


def _read_grid(directory: Path) -> pd.DataFrame:
    """Read `grid.csv`. Files of earlier releases have no column `factor`."""
    # Only an empty cell is a missing value, because a custom network may be named "NA".
    grid = pd.read_csv(directory / "grid.csv", keep_default_na=False, na_values=[""])
    return grid if "factor" in grid else grid.assign(factor=DEFAULT_FACTOR)


def _format_step_counts(grid: pd.DataFrame) -> str:
    step_counts = grid.groupby("network", sort=False).steps.first()
    return ", ".join(f"{network} {count}" for network, count in step_counts.items())
