"""Reads HTML as a browser would show it, with no script run and nothing loaded."""

import re
from collections.abc import Mapping

from bs4.dammit import EncodingDetector, UnicodeDammit
from lxml import etree

from strictcall import cancellation
from strictcall.documents.document import Document

_UNSEEN = {"script", "style", "template", "datalist"}
_HIDING = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_BLOCKS = set(
    "address article aside blockquote br caption dd details div dl dt fieldset figcaption figure "
    "footer form h1 h2 h3 h4 h5 h6 header hr legend li main nav ol p pre section summary title "
    "ul".split()
)
# A cell with more characters than this lays out the page, and keeps its lines.
_LONGEST_CELL = 200
_SPACES = re.compile(r"[ \t\r\n\f]+")


def read(data: bytes, charset: str | None = None) -> Document:
    declared = EncodingDetector.find_declared_encoding(data, is_html=True)
    encodings = [name for name in (charset, declared, "utf-8", "windows-1252") if name]
    markup = UnicodeDammit(data, user_encodings=encodings).unicode_markup or ""
    text = _Text()
    parser = etree.HTMLParser(target=text, no_network=True, huge_tree=True)  # type: ignore[call-arg, arg-type, unused-ignore]
    parser.feed(markup or " ")
    parser.close()
    return Document(text.close())


class _Text:
    """Takes the parser's events."""

    def __init__(self) -> None:
        self._parts: list[str] = []
        # How deep the parser is within something unseen, and within <pre>.
        self._unseen = self._preformatted = 0
        # The characters of the current cell, if there is one.
        self._in_cell: int | None = None
        self._columns = 1

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        cancellation.checkpoint()
        is_hidden = "hidden" in attributes or _HIDING.search(attributes.get("style", ""))
        is_unchosen = tag == "option" and "selected" not in attributes
        if self._unseen or tag in _UNSEEN or is_hidden or is_unchosen:
            self._unseen += 1
            return
        self._preformatted += tag == "pre"
        if tag in ("td", "th"):
            span = attributes.get("colspan", "").strip()
            self._in_cell = 0
            self._columns = max(1, int(span)) if span.isdecimal() and len(span) < 3 else 1
        elif tag == "sup" and self._parts and self._parts[-1][-1:].isdigit():
            # Or ten squared would read as 102.
            self._parts.append("^")
        elif tag == "input":
            self.data(f" {_entered(attributes)} ")
        else:
            self._break(tag)

    def end(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= 1
            return
        self._preformatted -= tag == "pre"
        if tag in ("td", "th"):
            self._parts.append("\t" * self._columns)
            self._in_cell = None
        else:
            self._break(tag)

    def data(self, text: str) -> None:
        if not self._unseen:
            self._parts.append(text if self._preformatted else _SPACES.sub(" ", text))
            if self._in_cell is not None:
                self._in_cell += len(text.strip())

    def close(self) -> str:
        rows = (line.split("\t") for line in "".join(self._parts).split("\n"))
        lines = ("\t".join(" ".join(cell.split()) for cell in row).rstrip() for row in rows)
        return "\n".join(filter(None, lines))

    def _break(self, tag: str) -> None:
        if tag in ("tr", "table"):
            self._parts.append("\n")
        elif tag in _BLOCKS:
            in_row = self._in_cell is not None and self._in_cell < _LONGEST_CELL
            self._parts.append(" " if in_row else "\n")


def _entered(attributes: Mapping[str, str]) -> str:
    kind = attributes.get("type", "").lower()
    if kind in ("checkbox", "radio"):
        return "☒" if "checked" in attributes else "☐"
    return "" if kind in ("hidden", "password") else attributes.get("value", "")
