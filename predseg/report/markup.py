"""Formatting tables as CSV, Markdown and LaTeX, with their cells escaped as plain text."""

import re
from collections.abc import Mapping

import pandas as pd

_LATEX_ESCAPES = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def to_csv(table: pd.DataFrame) -> str:
    """Return `table` as CSV. A cell that a spreadsheet would evaluate gets a leading apostrophe."""
    return table.replace(r"^(?=[=+@\t\r]|-(?![\d.]+$))", "'", regex=True).to_csv(index=False)


def to_markdown(table: pd.DataFrame) -> str:
    """Return `table` as a Markdown table, without its index."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(map(escape_markdown, row))} |\n" for row in rows)


def to_markdown_sections(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return each of `tables` as a Markdown section, with its key as the heading."""
    return "\n".join(
        f"## {escape_markdown(title)}\n\n{to_markdown(table)}" for title, table in tables.items()
    )


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    return re.sub(r"[\\`*_<>|&]|\](?=\()", r"\\\g<0>", " ".join(str(text).split()))


def to_latex(table: pd.DataFrame, caption: str) -> str:
    """Return `table` as a LaTeX float, which needs the packages booktabs and graphicx."""
    header, *body = (
        " & ".join(map(_escape_latex, row)) + r" \\" for row in [table.columns, *table.to_numpy()]
    )
    lines = [
        r"\begin{table}",
        rf"\caption{{{_escape_latex(caption)}}}",
        r"\resizebox{\linewidth}{!}{%",
        rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}",
        *(r"\toprule", header, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _escape_latex(text: object) -> str:
    return "".join(_LATEX_ESCAPES.get(character, character) for character in str(text))
