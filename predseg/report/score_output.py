"""The files of `predseg score --out`: the official benchmark's text files, tables and a plot."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from predseg.io.outputs import OutputSet
from predseg.report.comparison import (
    build_comparison_table,
    build_per_image_table,
    draw_comparison,
    format_comparison_table,
)
from predseg.report.markup import to_csv, to_latex, to_markdown
from predseg.report.style import save_figure
from predseg.scoring.comparison import Comparison
from predseg.scoring.metrics import BoundaryScores
from predseg.scoring.region_benchmark import REGION_METRICS, RegionScores

_BOUNDARY_FILE_NAMES = ["eval_bdry.txt", "eval_bdry_thr.txt", "eval_bdry_img.txt"]
_REGION_FILE_NAMES = [
    f"eval_{name}.txt" for name in ("cover", "cover_th", "cover_img", "RI_VOI", "RI_VOI_thr")
]
_COMPARISON_FILE_NAMES = [
    *(f"scores.{suffix}" for suffix in ("csv", "md", "tex", "html")),
    *(f"precision_recall.{suffix}" for suffix in ("png", "pdf")),
    "scores_per_image.csv",
]
_EVAL_NUMBER_FORMAT = "%10g"


class ScoreOutput:
    """The output directory of `predseg score`, which may also contain unrelated files.

    Construct it before scoring: it validates the file names, so that an unusable directory is
    rejected at once. With several `model_names`, each model has a subdirectory for its text files.
    """

    def __init__(self, outputs: OutputSet, model_names: Sequence[str], has_regions: bool) -> None:
        self._outputs = outputs
        self._prefixes = {name: f"{name}/" if len(model_names) > 1 else "" for name in model_names}
        file_names = _BOUNDARY_FILE_NAMES + (_REGION_FILE_NAMES if has_regions else [])
        eval_paths = [prefix + name for prefix in self._prefixes.values() for name in file_names]
        outputs.validate([*_COMPARISON_FILE_NAMES, *eval_paths])

    def write(self, comparison: Comparison, image_names: Sequence[str]) -> None:
        """Write all files for `comparison`, whose images are in the order of `image_names`."""
        with self._outputs.stage() as staging_directory:
            _write_comparison_files(staging_directory, comparison, image_names)
            for model, prefix in self._prefixes.items():
                (directory := staging_directory / prefix).mkdir(parents=True, exist_ok=True)
                write_eval_files(directory, comparison.scores[model], comparison.regions.get(model))


def write_eval_files(
    output_directory: Path, boundaries: BoundaryScores, regions: RegionScores | None = None
) -> None:
    """Write `eval_*.txt` into `output_directory`, in the format of the official benchmark."""
    tables: dict[str, ArrayLike] = {
        "bdry": [[*boundaries.ods, *boundaries.ois, boundaries.ap]],
        "bdry_thr": boundaries.curve,
        "bdry_img": [[number, *point] for number, point in enumerate(boundaries.per_image, 1)],
    }
    if regions:
        tables |= _build_region_tables(regions)
    for name, rows in tables.items():
        np.savetxt(output_directory / f"eval_{name}.txt", rows, _EVAL_NUMBER_FORMAT)


def _build_region_tables(scores: RegionScores) -> dict[str, ArrayLike]:
    thresholds = scores.thresholds
    covering, pri, vi = (scores.compute_contributions(metric).sum(0) for metric in REGION_METRICS)
    image_rows = []
    for number, image in enumerate(scores.images, 1):
        best_index = image.covered_area.argmax()
        image_covering = image.covered_area[best_index] / image.annotated_area
        image_rows.append(
            [number, thresholds[best_index], image_covering, image.prediction_covering[best_index]]
        )
    return {
        "cover": [[*scores.find_optimum("covering"), scores.best_covering]],
        "cover_th": np.column_stack([thresholds, covering]),
        "cover_img": image_rows,
        "RI_VOI": [[*scores.find_optimum("pri"), *scores.find_optimum("vi")]],
        "RI_VOI_thr": np.column_stack([thresholds, pri, vi]),
    }


def _write_comparison_files(
    output_directory: Path, comparison: Comparison, image_names: Sequence[str]
) -> None:
    table = format_comparison_table(comparison)
    documents = {
        "scores.csv": to_csv(build_comparison_table(comparison)),
        "scores.md": to_markdown(table),
        "scores.tex": to_latex(table, "Boundary scores"),
        "scores.html": f'<meta charset="utf-8">\n{table.to_html(index=False, escape=True)}\n',
        "scores_per_image.csv": to_csv(build_per_image_table(comparison, image_names)),
    }
    for name, text in documents.items():
        (output_directory / name).write_text(text, "utf-8")
    save_figure(draw_comparison(comparison), output_directory / "precision_recall", pdf=True)
