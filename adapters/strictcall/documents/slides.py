"""Reads a PPTX file. A slide counts as a page."""

import functools
import io
from collections.abc import Iterator
from typing import Any

import pptx
from pptx.shapes.group import GroupShape
from pptx.shapes.picture import Picture

from strictcall.documents.document import Document, check_pages, joined, limited, page
from strictcall.documents.images import image_url


def read(data: bytes) -> Document:
    slides = pptx.Presentation(io.BytesIO(data)).slides
    check_pages(len(slides))
    return joined(limited(_slide(*numbered) for numbered in enumerate(slides, 1)))


def _slide(number: int, slide: Any) -> Document:
    shapes = list(_shapes(slide.shapes))
    lines = [line for shape in shapes for line in _lines(shape) if line.strip()]
    pictures = [shape for shape in shapes if isinstance(shape, Picture)]
    render = None
    if pictures and not lines:
        largest = max(pictures, key=lambda picture: picture.width * picture.height)
        render = functools.partial(image_url, largest.image.blob)
    notes = slide.notes_slide.notes_text_frame if slide.has_notes_slide else None
    if notes is not None and notes.text.strip():
        lines.append(f"Notes: {notes.text}")
    return page(number, "\n".join(lines).replace("\v", "\n"), render)


def _shapes(shapes: Any) -> Iterator[Any]:
    for shape in sorted(shapes, key=lambda it: (it.top or 0, it.left or 0)):
        yield from _shapes(shape.shapes) if isinstance(shape, GroupShape) else [shape]


def _lines(shape: Any) -> Iterator[str]:
    if shape.has_text_frame:
        yield shape.text_frame.text
    elif getattr(shape, "has_table", False):
        for row in shape.table.rows:
            yield "\t".join(" ".join(cell.text.split()) for cell in row.cells)
    elif getattr(shape, "has_chart", False):
        if shape.chart.has_title:
            yield shape.chart.chart_title.text_frame.text
        for plot in shape.chart.plots:
            yield "\t".join(["", *plot.categories])
            for series in plot.series:
                values = ("" if it is None else f"{it:.15g}" for it in series.values)
                yield "\t".join([series.name, *values])
