"""Reads documents, and cuts them into overlapping pieces that fit a prompt."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from strictcall.documents.document import Document, DocumentText, as_document, excerpt, without_text
from strictcall.documents.sources import document_of, is_one_source
from strictcall.errors import InvalidRequestError

# Lines that follow each other, and the sign that they are wrapped prose, not rows or a list.
_PARAGRAPH = re.compile(r"[^\r\n]+(?:\r?\n[^\r\n]+)*")
_SENTENCE_END = re.compile(r"[^\W\d]{2}[.!?] +[^\W\d]")
_LINE_BREAKS = str.maketrans("\r\n", "  ")
_CHARACTERS_PER_TOKEN = 8


@dataclass(frozen=True)
class Piece:
    # The position of its document, and its offset in that.
    source: int
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Unread:
    """A document that is read when its turn comes, so that an error is that document's own."""

    read: Callable[[], Document]


class Splitter:
    def __init__(self, count_tokens: Callable[[str], int], size: int, overlap: int) -> None:
        """No piece has more than `size` tokens, of which up to `overlap` are the last one's too."""
        try:
            from semantic_text_splitter import TextSplitter
        except ImportError as error:
            raise InvalidRequestError("extract needs strictcall's `extract` extra.") from error
        self._overlap = overlap
        self._bodies = TextSplitter.from_callback(count_tokens, size - overlap)
        # The library's own overlap is empty after a paragraph that is longer than it. So these
        # slide over the end of each body, and the last of them begins the next piece.
        self._windows = TextSplitter.from_callback(count_tokens, overlap or 1, overlap * 3 // 4)

    def pieces(self, source: int, text: str) -> Iterator[Piece]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InvalidRequestError(
                f"The text has half of a surrogate pair at offset {error.start}."
            ) from None
        document, previous = as_document(text), None
        for start, body in self._bodies.chunk_indices(_PARAGRAPH.sub(_unwrapped, text)):
            first = self._tail(*previous) if previous and self._overlap else start
            yield Piece(source, first, excerpt(document, first, start + len(body)))
            previous = start, body

    def _tail(self, start: int, body: str) -> int:
        end = body[-self._overlap * _CHARACTERS_PER_TOKEN :]
        return start + len(body) - len(end) + self._windows.chunk_indices(end)[-1][0]


def checked_overlap(size: int, asked: int | None) -> int:
    overlap = min(size // 4, 64) if asked is None else asked
    if 2 * overlap > size:
        raise InvalidRequestError(f"overlap_tokens={overlap} is over half of a piece ({size}).")
    return overlap


def _unwrapped(paragraph: re.Match[str]) -> str:
    """Of the same length. The library would cut at a line's end sooner than at a sentence's."""
    text = paragraph[0]
    return text.translate(_LINE_BREAKS) if _SENTENCE_END.search(text) else text


def as_documents(given: Any) -> Iterable[Any]:
    """One document stands for a list of one."""
    if is_one_source(given):
        return [given]
    if isinstance(given, bytes | Mapping | set | frozenset) or not isinstance(given, Iterable):
        raise InvalidRequestError(
            f"documents must be texts, documents or paths, in order; not {type(given).__name__}."
        )
    return given


def text_of(given: Any, *, with_scans: bool = False) -> str:
    """It keeps its pages."""
    if isinstance(given, Unread):
        given = given.read()
    if (document := document_of(given)) is None:
        raise InvalidRequestError(
            f"It is a {type(given).__name__}, not a text, a document or a path."
        )
    if document.scans and not with_scans:
        raise InvalidRequestError(without_text(document))
    return DocumentText.of(document)
