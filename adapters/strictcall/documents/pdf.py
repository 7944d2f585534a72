"""Reads a PDF with PDFium."""

import contextlib
import functools
import math
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pypdfium2
from pypdfium2 import raw

from strictcall import cancellation
from strictcall.documents.document import (
    Document,
    UnreadableError,
    check_pages,
    joined,
    limited,
    page,
)
from strictcall.documents.images import image_url
from strictcall.documents.layout import GAP, Fragment, in_reading_order

# PDFium may be in one thread at a time, whatever the document.
_LOCK = threading.RLock()
_SCAN_PIXELS, _PREVIEW_PIXELS = 1600, 400
# A scanner or a fax adds a line of text to a page that is still a picture.
_STAMP_CHARACTERS, _SCAN_COVER = 80, 0.7
# What PDFium puts for a hyphen at the end of a line.
_HYPHENS = {2: "-", 0xFFFE: "-", 0xAD: "-"}
_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_PLAIN = _HYPHENS | _LIGATURES
_Box = tuple[float, float, float, float]


def read(data: bytes) -> Document:
    with _opened(data) as pdf:
        with _LOCK:
            count = len(pdf)
        check_pages(count)
        return joined(limited(_page(pdf, data, index) for index in range(count)))


def _render(data: bytes, index: int) -> str:
    with _opened(data) as pdf, _loaded(pdf, index) as loaded:
        picture = _picture(loaded, _SCAN_PIXELS)
    return image_url(picture)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    with _LOCK:
        try:
            pdf = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise UnreadableError("is encrypted. Save a copy without its password") from None
            raise
    try:
        with _LOCK:
            if pdf.get_formtype() == raw.FORMTYPE_XFA_FULL:
                raise UnreadableError("is an XFA form, which has no pages. Print it to a PDF")
            if pdf.get_formtype() == raw.FORMTYPE_ACRO_FORM:
                pdf.init_forms()
        yield pdf
    finally:
        with _LOCK:
            pdf.close()


@contextlib.contextmanager
def _loaded(pdf: Any, index: int) -> Iterator[Any]:
    """What was typed into a form is no part of a page's text until the page is flattened."""
    with _LOCK:
        with contextlib.closing(pdf[index]) as loaded:
            if raw.FPDFPage_Flatten(loaded, raw.FLAT_NORMALDISPLAY) != raw.FLATTEN_SUCCESS:
                yield loaded
                return
        with contextlib.closing(pdf[index]) as loaded:
            yield loaded


def _page(pdf: Any, data: bytes, index: int) -> Document:
    with _loaded(pdf, index) as loaded:
        with contextlib.closing(loaded.get_textpage()) as characters:
            by_direction = _fragments(characters)
        texts = sorted(map(in_reading_order, by_direction), key=len, reverse=True)
        text = "\n".join(texts).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        # A font that does not say which letters it draws gives control codes.
        if 2 * sum(it.isprintable() or it.isspace() for it in text) < len(text):
            text = ""
        is_scan = _is_scan(loaded, text)
    return page(index + 1, text, functools.partial(_render, data, index) if is_scan else None)


def _is_scan(loaded: Any, text: str) -> bool:
    if not text:
        darkest, lightest = _picture(loaded, _PREVIEW_PIXELS).convert("L").getextrema()
        return bool(darkest != lightest)
    if len(text) > _STAMP_CHARACTERS:
        return False
    boxes = (it.get_bounds() for it in loaded.get_objects([raw.FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in boxes)
    return bool(covered > _SCAN_COVER * math.prod(loaded.get_size()))


def _picture(loaded: Any, pixels: int) -> Any:
    with contextlib.closing(loaded.render(pixels / max(loaded.get_size()))) as bitmap:
        return bitmap.to_pil().copy()


def _fragments(characters: Any) -> list[list[Fragment]]:
    """Those of each direction of writing, turned upright."""
    found: dict[int, list[Fragment]] = defaultdict(list)
    handle, rectangle = characters.raw, raw.FS_RECTF()
    letters: list[str] = []
    turns, box = 0, (0.0, 0.0, 0.0, 0.0)

    def finish() -> None:
        if text := "".join(letters).strip():
            found[turns].append(Fragment(len(found[turns]), text, *box))
        letters.clear()

    for index in range(characters.count_chars()):
        code = raw.FPDFText_GetUnicode(handle, index)
        letter = _PLAIN.get(code) or chr(code if 0 < code < 0x110000 else 0xFFFD)
        if letter.isspace():
            cancellation.checkpoint()
            if letters and letters[-1] != " ":
                letters.append(" ")
            continue
        raw.FPDFText_GetLooseCharBox(handle, index, rectangle)
        turned = round(raw.FPDFText_GetCharAngle(handle, index) / (math.pi / 2)) % 4
        own = _upright(rectangle, turned)
        if letters and turned == turns and _goes_on(box, own):
            box = (min(box[0], own[0]), max(box[1], own[1]), box[2], box[3])
        else:
            finish()
            turns, box = turned, own
        letters.append(letter)
    finish()
    return list(found.values())


def _upright(rectangle: Any, turns: int) -> _Box:
    """Left, right, top and bottom, of a letter that is turned clockwise by so many quarters."""
    left, right, top, bottom = rectangle.left, rectangle.right, -rectangle.top, -rectangle.bottom
    for _ in range(turns):
        left, right, top, bottom = top, bottom, -right, -left
    return left, right, top, max(bottom, top + 1)


def _goes_on(fragment: _Box, letter: _Box) -> bool:
    left, right, top, bottom = fragment
    gap = GAP * (bottom - top)
    is_level = top < (letter[2] + letter[3]) / 2 < bottom
    return is_level and letter[0] < right + gap and letter[1] > left - gap
