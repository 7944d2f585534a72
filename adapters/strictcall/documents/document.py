"""A document's text, with the page of each offset and the pages that are only pictures."""

import bisect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

from strictcall import cancellation
from strictcall._pickles import stored
from strictcall.documents.images import Image
from strictcall.errors import InvalidRequestError

MAX_PAGES = 2000
MAX_CHARACTERS = 20_000_000
# Of one message or one set of sources. Each is rendered before the model is known.
MAX_SHOWN_SCANS = 32
_PAGES_NAMED = 10


class UnreadableError(Exception):
    """Its message goes on from the file's name, as in "is encrypted"."""


@stored
@dataclass(frozen=True)
class Scan:
    """A page that shows something, but has no text."""

    page: int
    # Where it stands in the document's text.
    at: int
    # Gives a data URL. Pages are rendered only for a model that can see them.
    render: Callable[[], str] = field(repr=False, compare=False)


@dataclass(frozen=True)
class Document:
    """What `read_document` gives. `extract` and `sources=` take it as it is."""

    text: str = field(repr=False)
    """The whole text. A table's row is one line, with tabs between its cells."""
    name: str = ""
    """The path or the name of its file."""
    # The offset at which each page begins, and its number.
    starts: tuple[tuple[int, int | None], ...] = field(default=(), repr=False)
    scans: tuple[Scan, ...] = field(default=(), repr=False)

    def page_at(self, offset: int) -> int | None:
        """The page, slide or sheet, from 1, of an offset into `text`. None if it has no pages."""
        if not 0 <= offset <= len(self.text):
            raise InvalidRequestError(f"{offset} is no offset into {len(self.text)} characters.")
        index = bisect.bisect(self.starts, offset, key=lambda start: start[0])
        return self.starts[index - 1][1] if index else None


@stored
class DocumentText(str):
    """A document where texts are passed, so that a quote of it can be given its page."""

    document: Document

    @classmethod
    def of(cls, document: Document) -> Self | str:
        if not (document.starts or document.scans):
            return document.text
        text = cls(document.text)
        text.document = document
        return text


def as_document(text: str) -> Document:
    return text.document if isinstance(text, DocumentText) else Document(text)


def excerpt(document: Document, start: int, end: int) -> str:
    """A slice of its text that keeps its pages."""
    text = document.text[start:end]
    if not document.starts:
        return text
    first, last = (bisect.bisect(document.starts, at, key=lambda it: it[0]) for at in (start, end))
    later = ((at - start, number) for at, number in document.starts[first:last])
    return DocumentText.of(Document(text, starts=((0, document.page_at(start)), *later)))


def page(number: int, text: str, render: Callable[[], str] | None = None) -> Document:
    scans = (Scan(number, len(text), render),) if render else ()
    return Document(text, starts=((0, number),), scans=scans)


def joined(parts: Iterable[Document], separator: str = "\n\n") -> Document:
    texts: list[str] = []
    starts: list[tuple[int, int | None]] = []
    scans: list[Scan] = []
    length = 0
    for part in parts:
        length += len(separator) if texts else 0
        if starts:
            starts.append((length, None))
        starts += ((length + at, number) for at, number in part.starts)
        scans += (replace(scan, at=length + scan.at) for scan in part.scans)
        texts.append(part.text)
        length += len(part.text)
    return Document(separator.join(texts), "", tuple(dict(starts).items()), tuple(scans))


def limited(parts: Iterable[Document]) -> Iterable[Document]:
    """Stops reading at the limit, since a small file can unpack to any amount of text."""
    length = 0
    for part in parts:
        cancellation.checkpoint()
        length += len(part.text)
        if length > MAX_CHARACTERS:
            raise UnreadableError(f"has over {MAX_CHARACTERS:,} characters of text. Split it")
        yield part


def check_pages(count: int) -> None:
    if count > MAX_PAGES:
        raise UnreadableError(f"has {count:,} pages; the limit is {MAX_PAGES:,}. Split it")


def without_text(document: Document) -> str:
    """Names the pages that are scans, and the remedies."""
    numbers = [str(scan.page) for scan in document.scans]
    more = f" and {len(numbers) - _PAGES_NAMED} more" if len(numbers) > _PAGES_NAMED else ""
    pages = f"page{'s' * (len(numbers) > 1)} {', '.join(numbers[:_PAGES_NAMED])}{more}"
    skip = (
        ' To leave such pages out, use read_document(path, scans="skip") or '
        "`strictcall extract --skip-scans`."
    )
    return (
        f"{document.name or 'The file'} has a picture and no text on {pages}. Add the text by OCR "
        "(as with ocrmypdf), or give the file, in a message or with per='document', to a model "
        "that can see."
    ) + (skip if document.text.strip() else "")


def images_of(document: Document, offset: int = 0) -> tuple[Image, ...]:
    """Its scans, for a message in which its text begins at `offset`."""
    if not document.scans:
        return ()
    refusal = without_text(document)
    if len(document.scans) > MAX_SHOWN_SCANS:
        raise InvalidRequestError(f"{refusal} A message takes {MAX_SHOWN_SCANS} such pages.")
    return tuple(Image(scan.render(), offset + scan.at, refusal) for scan in document.scans)
