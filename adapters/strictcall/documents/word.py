"""Reads a DOCX file, with its headers, footers, notes, text boxes and form fields."""

import io
import re
from collections.abc import Iterator
from typing import Any

from docx2python import docx2python

from strictcall.documents.document import Document, joined, limited

# What the library writes for a link, a picture and a note's mark.
_LINK = re.compile(r'<a href="[^"<]*">([^<]*)</a>')
_PICTURE = re.compile(r"----(?:media/[^\s-]+----|Image alt text---->[^<]*<)")
_NOTE = re.compile(r"----((?:foot|end)note\d+)----")


def read(data: bytes) -> Document:
    with docx2python(io.BytesIO(data), duplicate_merged_cells=False) as file:
        # It raises if the body is missing, which would otherwise pass as empty.
        file.docx_reader.file_of_type("officeDocument")
        header, footer = (dict.fromkeys(_lines(it)) for it in (file.header_pars, file.footer_pars))
        notes = [*_lines(file.footnotes_pars), *_lines(file.endnotes_pars)]
        lines = [*header, *_lines(file.body_pars), *notes, *footer]
    return joined(limited(map(Document, lines)), "\n")


def _lines(tables: Any) -> Iterator[str]:
    """The library gives what stands outside a table as a table of one cell."""
    for row in (row for table in tables for row in table):
        cells = [list(filter(None, map(_text, cell))) for cell in row]
        if len(cells) == 1:
            yield from cells[0]
        elif any(cells):
            yield "\t".join(" ".join(" ".join(cell).split()) for cell in cells)


def _text(paragraph: Any) -> str:
    text = _PICTURE.sub("", "".join(paragraph.run_strings))
    return _NOTE.sub(r"[\1]", _LINK.sub(r"\1", text)).strip()
