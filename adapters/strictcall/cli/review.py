"""Writes one HTML file that shows each record beside its document, with the sources marked."""

import base64
import bisect
import hashlib
import itertools
import os
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from strictcall import exact_json
from strictcall.cli.records import Entry, Value, counted
from strictcall.documents.document import Document
from strictcall.errors import InvalidRequestError
from strictcall.extraction.disagreements import Disagreement
from strictcall.messages import Conflict

_OPENING = b'<!doctype html>\n<html lang="en" data-strictcall-review="1">'
_ORDER = {"failed": 0, "conflict": 1, "unsure": 2, "done": 3}


class _Source(NamedTuple):
    id: str
    start: int
    end: int
    # Whether it is a passage that disagrees with the record.
    is_rival: bool = False


class _Stretch(NamedTuple):
    """A part of the text within which no source and no page begins or ends."""

    text: str
    # The page that begins with it, the sources that do, and those that cover it.
    page: int | None
    begun: Sequence[_Source]
    covering: Sequence[_Source]


class Review:
    """Records wait on disk until their order is known, so memory does not grow with them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["shown"] = _shown
        self._page = environment.from_string(_asset("page.html"))
        self._record = environment.from_string(_asset("record.html"))
        # A database with no name is a temporary file, which goes when it is closed.
        self._waiting = sqlite3.connect("")
        self._waiting.execute("CREATE TABLE records (status, confidence, html)")
        self._waiting.execute("CREATE INDEX least_sure ON records (status, confidence)")

    def add(self, entry: Entry, document: Document | None) -> None:
        """`document` is None if the file could not be read."""
        name, sources = f"d{entry.source}", []
        values: list[tuple[Value, str | None]] = []
        for at, value in enumerate(entry.values):
            if (place := value.field) and place.start is not None and place.end is not None:
                sources.append(_Source(f"{name}-v{at}", place.start, place.end))
                values.append((value, sources[-1].id))
            else:
                values.append((value, None))
        conflicts: list[tuple[Conflict, str | None]] = []
        for at, conflict in enumerate(entry.conflicts):
            if isinstance(conflict, Disagreement):
                sources.append(_Source(f"{name}-c{at}", conflict.start, conflict.end, True))
                conflicts.append((conflict, sources[-1].id))
            else:
                conflicts.append((conflict, None))
        html = self._record.render(
            id=name,
            entry=entry,
            values=values,
            conflicts=conflicts,
            stretches=_stretches(document, sources) if document and document.text else None,
            scans=[scan.page for scan in document.scans] if document else [],
        )
        row = (_ORDER[entry.status], min(map(_sureness, entry.values), default=1), _encoded(html))
        self._waiting.execute("INSERT INTO records VALUES (?, ?, ?)", row)

    def write(self, counts: Counter[str]) -> None:
        style, script = _asset("page.css"), _asset("page.js")
        policy = (
            f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
            "img-src data:; base-uri 'none'; form-action 'none'"
        )
        rows = self._waiting.execute("SELECT html FROM records ORDER BY status, confidence, rowid")
        parts = self._page.generate(
            policy=policy,
            style=style,
            script=script,
            summary=counted(counts),
            records=(html.decode() for (html,) in rows),
        )
        # An earlier page stays until this one is whole.
        partial = self._path.with_name(f".{self._path.name}.{os.getpid()}")
        try:
            with partial.open("wb") as file:
                file.writelines(map(_encoded, parts))
            partial.replace(self._path)
        except OSError as error:
            raise InvalidRequestError(
                f"{self._path} cannot be written: {error.strerror}."
            ) from None
        finally:
            partial.unlink(missing_ok=True)

    def close(self) -> None:
        self._waiting.close()


def check_destination(path: Path) -> None:
    """Before the work, not after it. A document is never overwritten."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InvalidRequestError(
            f"--review needs a file in a folder that you can write to: {path}."
        )
    if path.exists() and not (path.is_file() and _is_empty_or_review(path)):
        raise InvalidRequestError(
            f"--review would overwrite {path}, which is no review page. Choose another name."
        )


def _is_empty_or_review(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_OPENING)) in (b"", _OPENING)
    except OSError:
        return False


def _stretches(document: Document, sources: Sequence[_Source]) -> Iterator[_Stretch]:
    """Sources may overlap, and elements cannot."""
    pages, latest = {}, None
    for at, number in document.starts:
        if number not in (None, latest):
            pages[at] = latest = number
    ends = (at for source in sources for at in (source.start, source.end))
    cuts = sorted({0, len(document.text), *pages, *ends})
    begun, covering = defaultdict(list), defaultdict(list)
    for source in sources:
        begun[source.start].append(source)
        first, last = (bisect.bisect_left(cuts, at) for at in (source.start, source.end))
        for at in cuts[first:last]:
            covering[at].append(source)
    for start, end in itertools.pairwise(cuts):
        yield _Stretch(document.text[start:end], pages.get(start), begun[start], covering[start])


def _sureness(value: Value) -> float:
    return value.field.confidence if value.field else 1


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value, ensure_ascii=False)


def _asset(name: str) -> str:
    return resources.files("strictcall.cli").joinpath("review_page", name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


def _encoded(html: str) -> bytes:
    """A file's name may not be Unicode."""
    return html.encode(errors="backslashreplace")
