"""Writing the report on the paper's models: data files, tables, figures and an HTML page."""

import base64
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from predseg.errors import warn
from predseg.io.files import write_json
from predseg.report import figures, tables
from predseg.report.filter_figure import draw_figure2
from predseg.report.markup import escape_markdown, to_latex, to_markdown, to_markdown_sections
from predseg.report.results import PaperResults
from predseg.report.style import save_figure


def write_paper_report(
    source_directory: Path,
    output_directory: Path,
    extensions_directory: Path | None = None,
    examples_directory: Path | None = None,
) -> None:
    """Write the report on the results in `source_directory` into `output_directory`.

    `extensions_directory` is the source directory of the extensions, whose rows are added to
    Table 1. `examples_directory` replaces the example images of Figure 3.
    """
    results = PaperResults(source_directory, extensions_directory)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name in "grid.csv", "provenance.json":
        shutil.copyfile(source_directory / name, output_directory / name)
    _write_csv_files(results, output_directory)
    write_json(output_directory / "metrics.json", _collect_metrics(results))
    figure_stems = _write_figures(results, output_directory, examples_directory)
    results.custom_benchmarks.write_report(output_directory)
    _write_documents(results, output_directory, figure_stems | results.custom_benchmarks.plot_stems)


def _write_csv_files(results: PaperResults, output_directory: Path) -> None:
    tables.build_table1(results).to_csv(output_directory / "table1.csv", index=False)
    if results.proximity_scores:
        proximity_table = tables.build_proximity_table(results)
        proximity_table.to_csv(output_directory / "table1-proximity.csv", index=False)

    losses = results.selected_configs.merge(results.losses, on="member")
    losses.to_csv(output_directory / "losses.csv", index=False)

    columns = ["threshold", "recall", "precision", "f"]
    curves = {
        model: pd.DataFrame(results.test_scores[model].curve, columns=columns)
        for model in results.models
    }
    curve_table = pd.concat(curves, names=["model", None]).droplevel(1).query("recall > 0")
    curve_table.to_csv(output_directory / "curves.csv", float_format="%.5f")


def _collect_metrics(results: PaperResults) -> dict[str, object]:
    """Return the content of `metrics.json`: every measured row's metrics and interval bounds."""
    rows = {}
    for label, scores in results.test_scores.items():
        rows[label] = scores.get_summary_metrics()
        for metric, (low, high) in results.intervals[label].items():
            rows[label] |= {f"{metric}_low": low, f"{metric}_high": high}
    for benchmark, comparison in results.custom_benchmarks.comparisons.items():
        rows |= {f"{model} on {benchmark}": row for model, row in comparison.headlines.items()}
    rounded_rows = {
        label: {metric: round(value, 5) for metric, value in row.items()}
        for label, row in rows.items()
    }
    return {"benchmark": results.describe_test_split(), **rounded_rows}


def _write_figures(
    results: PaperResults, output_directory: Path, examples_directory: Path | None
) -> dict[str, str]:
    """Save the figures, and return the file stem of each that the page shows, by title."""
    draw_figure3 = partial(figures.draw_figure3, examples_directory=examples_directory)
    page_figures: dict[str, tuple[str, Callable[[PaperResults], Figure]]] = {
        "fig1": ("Figure 1: the random field", figures.draw_figure1),
        "fig2": ("Figure 2: learned filters", draw_figure2),
        "fig3": ("Figure 3: contours and their scores", draw_figure3),
        "grid": ("The grid", figures.draw_grid_scores),
        "losses": ("Loss curves", figures.draw_loss_curves),
    }
    if not results.proximity_scores:
        warn(
            f"{results.source_directory} is from version 0.2.0, "
            "which had no Figure 1 and no proximity scores."
        )
        del page_figures["fig1"]
    for stem, (_, draw_figure) in page_figures.items():
        save_figure(draw_figure(results), output_directory / stem, pdf=stem.startswith("fig"))
    if (results.source_directory / "private").exists():
        figure = figures.draw_benchmark_examples(results)
        save_figure(figure, output_directory / "benchmark_examples")
    return {title: stem for stem, (title, _) in page_figures.items()}


def _write_documents(
    results: PaperResults, output_directory: Path, figure_stems: Mapping[str, str]
) -> None:
    """Write the Markdown, LaTeX and HTML files. The page embeds the PNG files `figure_stems`."""
    table1, caption = tables.format_table1(results), tables.build_table1_caption(results)
    study_tables = tables.build_study_tables(results)
    template = Path(__file__).with_name("page.jinja").read_text("utf-8")
    page = jinja2.Template(template, autoescape=True, trim_blocks=True).render(
        preset=results.params["name"],
        caption=caption,
        table1=table1,
        figures={
            title: base64.b64encode((output_directory / f"{stem}.png").read_bytes()).decode()
            for title, stem in figure_stems.items()
        },
        studies=results.custom_benchmarks.tables | study_tables,
        grid=results.grid.round(3),
    )
    introduction = f"{results.describe_test_split()}. {results.describe_training()}."
    documents = {
        "table1.md": f"{escape_markdown(caption)}\n\n{to_markdown(table1)}",
        "table1.tex": to_latex(table1, caption),
        "studies.md": f"{introduction}\n\n{to_markdown_sections(study_tables)}",
        "index.html": page,
    }
    for name, text in documents.items():
        (output_directory / name).write_text(text, "utf-8")
