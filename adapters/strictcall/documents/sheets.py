"""Reads an XLSX file. A sheet counts as a page, and a formula as the value that was saved."""

import contextlib
import datetime
import io
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import openpyxl

from strictcall.documents.document import (
    Document,
    UnreadableError,
    check_pages,
    joined,
    limited,
    page,
)

MAX_CELLS = 5_000_000
_LITERAL = re.compile(r'"[^"]*"|\\.')
_CURRENCY = re.compile(r"\[\$([^\]-]*)[^\]]*\]|([$€£¥₹])")

# They are about what would be lost on saving, such as styles and drop-down lists.
warnings.filterwarnings("ignore", category=UserWarning, module=r"openpyxl\.")


def read(data: bytes) -> Document:
    with _opened(data, values=True) as values, _opened(data, values=False) as formulas:
        check_pages(len(values.worksheets))
        return joined(limited(_sheets(values, formulas)), "\n")


def _opened(data: bytes, *, values: bool) -> contextlib.closing[Any]:
    return contextlib.closing(
        openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False)
    )


def _sheets(values: Any, formulas: Any) -> Iterator[Document]:
    cells = 0
    for number, pair in enumerate(zip(values.worksheets, formulas.worksheets, strict=True), 1):
        yield page(number, f"Sheet: {pair[0].title}")
        for sheet in pair:
            # Some programs state too small a size, and the rest would be left out.
            sheet.reset_dimensions()
        for row, written in zip(*pair, strict=True):
            cells += len(row) or 1
            if cells > MAX_CELLS:
                raise UnreadableError(f"has over {MAX_CELLS:,} cells. Split it")
            if line := "\t".join(map(_shown, row, written)).rstrip():
                yield page(number, line)


def _shown(cell: Any, written: Any) -> str:
    value = cell.value
    if value is None:
        is_unsaved = written.data_type == "f" and cell.data_type == "n"
        return "[a formula with no saved value]" if is_unsaved else ""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _number(value, cell.number_format or "")
    return " ".join(str(value).split())


def _number(value: float, style: str) -> str:
    """Not rounded, but with what its format adds to its meaning."""
    number = Decimal(f"{value:.15g}" if isinstance(value, float) else value)
    if "%" in _LITERAL.sub("", style):
        return f"{number.scaleb(2):f}%"
    if style and not style.strip("0"):
        return f"{number:f}".zfill(len(style))
    currency = _CURRENCY.search(style)
    return f"{number:f} {(currency[1] or currency[2] or '') if currency else ''}".rstrip()
