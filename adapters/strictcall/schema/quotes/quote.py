"""`Quote`, a string that knows where it stands in a source."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import core_schema

from strictcall import pointer
from strictcall._pickles import stored
from strictcall.schema.quotes.search import single_spaced

FORMAT = "quote"


class Quote(str):
    """A passage of one of a call's sources: `sources[q.source][q.start:q.end] == q`.

    As the type of a field, it lets the model write nothing else. JSON Schema spells it
    `{"type": "string", "format": "quote"}`. Validated outside a call, as from saved JSON, a plain
    string becomes a `Quote` that has no offsets.
    """

    source: int
    """The index of the source that holds it."""
    start: int
    """The offset of its first character in that source."""
    end: int
    """The offset after its last character."""
    page: int | None = None
    """The page on which it begins, from 1. None where the source has no pages."""

    def __new__(
        cls, text: str, source: int | None = None, start: int = 0, page: int | None = None
    ) -> Self:
        """`text`, as it stands in source number `source` at offset `start`.

        A `Quote` that is given other offsets keeps its page.
        """
        if page is None and isinstance(text, Quote):
            page = text.page
        quote = super().__new__(cls, text)
        if source is not None:
            quote.source, quote.start, quote.end = source, start, start + len(text)
        if page is not None:
            quote.page = page
        return quote

    # For type checkers, it would make every attribute valid.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("source", "start", "end"):
                raise AttributeError(f"This Quote has no {name}: it was read without its sources.")
            raise AttributeError(f"'Quote' object has no attribute {name!r}")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(validate, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> dict[str, Any]:
        return {**handler(schema), "format": FORMAT}

    # The same two, for Pydantic 1.

    @classmethod
    def __get_validators__(cls) -> Iterator[Callable[[Any], "Quote"]]:
        yield lambda value: validate(value, _string)

    @classmethod
    def __modify_schema__(cls, schema: dict[str, Any]) -> None:
        schema.update(type="string", format=FORMAT)


@stored
@dataclass(frozen=True)
class Citation:
    """A quote of a reply, and where it stands in that reply."""

    # A JSON Pointer into the result, or into the arguments of call number `call`.
    path: str
    quote: Quote
    call: int | None = None

    def as_dict(self) -> dict[str, Any]:
        """As responses hold it: without `call` unless it is in one."""
        fields = {"path": self.path, "text": str(self.quote), **vars(self.quote)}
        return fields if self.call is None else fields | {"call": self.call}


Finder = Callable[[str], Quote | None]
Cited = Iterable[Mapping[str, Any]] | None

# Pydantic's own context would not reach a model that a user's code or a framework validates.
finder: ContextVar[Finder | None] = ContextVar("quote_finder", default=None)


@contextlib.contextmanager
def finding(find: Finder | None) -> Iterator[None]:
    """Within it, `find` places the quotes that are validated. None changes nothing."""
    token = finder.set(find or finder.get())
    try:
        yield
    finally:
        finder.reset(token)


def known_quotes(cited: Cited) -> contextlib.AbstractContextManager[None]:
    """Within it, a reply that is loaded again gets the offsets that its `quotes` list."""
    exact = {it["text"]: _quote(it) for it in cited or ()}
    # Text that was streamed has the model's own white space.
    loose = {single_spaced(text): quote for text, quote in exact.items()}
    return finding(lambda text: exact.get(text) or loose.get(single_spaced(text)))


def with_quotes(value: Any, cited: Cited, call: int | None = None) -> Any:
    """Parsed JSON with a `Quote` at each path that a reply's `quotes` list. It changes `value`."""
    for citation in cited or ():
        if citation.get("call") == call:
            value = pointer.put(value, citation["path"], _quote(citation))
    return value


def validate(value: Any, as_string: Callable[[Any], str]) -> Quote:
    text = as_string(value)
    if isinstance(value, Quote) and value == text:
        return value
    find = finder.get()
    if (quote := find(text) if find else Quote(text)) is None:
        raise ValueError(not_a_passage(text))
    return quote


def not_a_passage(text: str) -> str:
    return f"{text!r:.200} is not a passage of the sources"


def _quote(cited: Mapping[str, Any]) -> Quote:
    return Quote(cited["text"], cited["source"], cited["start"], cited.get("page"))


def _string(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError("str type expected")
    return value
