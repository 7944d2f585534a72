"""Rows of cells as text for a terminal, or as HTML. The first row is the header."""

import html
import unicodedata
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]


def as_text(rows: Rows) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(it + " " * (width - _width(it)) for it, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines)


def as_html(rows: Rows) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        cells = (f'<{tag} style="text-align:left">{html.escape(it)}</{tag}>' for it in row)
        return f"<tr>{''.join(cells)}</tr>"

    # The classes keep a notebook from reading the text between two $ as a formula.
    body = line(rows[0], "th") + "".join(line(row, "td") for row in rows[1:])
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def printable(text: str) -> str:
    """A case's control characters must not reach the terminal."""
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def share(value: float | None) -> str:
    return "" if value is None else f"{value:.1%}"


def span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.0%} to {interval[1]:.0%}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(it) in "WF" else 1 for it in text)
