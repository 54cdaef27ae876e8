"""The tables and plots of custom benchmarks."""

from pathlib import Path

import pandas as pd

from predseg.report.benchmark_files import read_benchmark_counts
from predseg.report.comparison import (
    build_comparison_table,
    draw_comparison,
    format_comparison_table,
)
from predseg.report.markup import to_csv, to_markdown_sections
from predseg.report.style import save_figure
from predseg.scoring.comparison import Comparison


class CustomBenchmarks:
    """A `Comparison` and a title for each custom benchmark in `source_directories`, by name."""

    def __init__(self, *source_directories: Path) -> None:
        self.comparisons, self._titles = {}, {}
        for name, (setting, scores_by_model) in read_benchmark_counts(*source_directories).items():
            self.comparisons[name] = Comparison(scores_by_model)
            image_count = len(next(iter(scores_by_model.values())).counts)
            title = f"{name}, {image_count} images, tolerance {setting['tolerance']:g}"
            if setting["thin_truth"]:
                title += ", truth thinned"
            if "granularity" in setting:
                title += f", granularity {setting['granularity']:g} for best and fast"
            self._titles[name] = title

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The formatted table of each benchmark, by title."""
        return {
            self._titles[name]: format_comparison_table(comparison)
            for name, comparison in self.comparisons.items()
        }

    @property
    def plot_stems(self) -> dict[str, str]:
        """The file stem of each benchmark's plot, by title."""
        return {title: f"benchmark-{name}" for name, title in self._titles.items()}

    def write_report(self, output_directory: Path) -> None:
        """Write `benchmarks.csv`, `benchmarks.md` and the plots, if there is any benchmark."""
        if not self.comparisons:
            return
        tables = {
            name: build_comparison_table(comparison)
            for name, comparison in self.comparisons.items()
        }
        table = pd.concat(tables, names=["benchmark"]).reset_index(0)
        (output_directory / "benchmarks.csv").write_text(to_csv(table), "utf-8")
        (output_directory / "benchmarks.md").write_text(to_markdown_sections(self.tables), "utf-8")
        for name, comparison in self.comparisons.items():
            title = self._titles[name]
            figure = draw_comparison(comparison, title)
            save_figure(figure, output_directory / self.plot_stems[title], pdf=True)
