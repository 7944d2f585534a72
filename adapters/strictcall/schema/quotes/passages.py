"""The texts that one request may quote, and the rule for their passages."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import regex

from strictcall import cancellation
from strictcall.documents.document import Document, as_document
from strictcall.errors import InvalidRequestError
from strictcall.grammar.backends.compiler import SourcesDigest
from strictcall.grammar.regex.chars import ANY_CHAR
from strictcall.grammar.regex.parse import ParsedRegex
from strictcall.grammar.rules import Repeat, Substring
from strictcall.schema.quotes.quote import Quote
from strictcall.schema.quotes.search import KINDS, SearchableText, single_spaced

MAX_QUOTED = 1_000_000
# Compiling costs the same for each place where a passage may begin. In sources that are longer
# than this, those places are not inside words.
MAX_BY_CHARACTER = 32_000
_UNSPACED = "".join(
    rf"\p{{scx={name}}}" for name in "Han Hiragana Katakana Thai Lao Khmer Myanmar Tibetan".split()
)
_WORD_OR_CHARACTER = regex.compile(rf"(?V1s)[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+| +|.")
_MAX_PLACES = 1000
_NOT_ONE_SPACE = re.compile(r"\s{2,}|[^\S ]")
_LINE_BREAK = re.compile(r"\r\n|[\n\r\v\f\x85\u2028\u2029]")
_BLANK = re.compile(r"[^\S\n\t]")
# What a model writes for a run of white space, likeliest first. Each is another copy of a source
# to compile, unless it changes nothing there.
_SPACINGS: tuple[Callable[[str], str], ...] = (
    lambda run: " ",
    lambda run: "\n" * min(_line_breaks(run), 2) or " ",
    lambda run: "\n\n" if _line_breaks(run) > 1 else " ",
    lambda run: "\n" if _line_breaks(run) else " ",
    lambda run: " " if _line_breaks(run) else run,
    lambda run: _LINE_BREAK.sub("\n", run),
    lambda run: _BLANK.sub(" ", _LINE_BREAK.sub("\n", run)),
)


class Sources:
    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = tuple(texts)
        self._size = sum(map(len, self.texts))
        if self._size > MAX_QUOTED:
            raise InvalidRequestError(
                f"The sources of a quote have {self._size:,} characters; "
                f"the limit is {MAX_QUOTED:,}."
            )
        self.longest = max(map(len, self.texts), default=0)
        self._rules: dict[frozenset[tuple[str, str]], Substring] = {}
        self._found: dict[str, Quote | None] = {}

    @cached_property
    def digest(self) -> SourcesDigest:
        return SourcesDigest(hashlib.sha256(json.dumps(self.texts).encode()).digest())

    def holds(self, passage: str) -> bool:
        """Agrees with `rule`, but takes any white space for any other."""
        if self._size <= MAX_BY_CHARACTER:
            return self.find(passage) is not None
        wanted = single_spaced(passage)
        return any(
            not (_inside_piece(text, start) or _inside_piece(text, start + len(wanted)))
            for text in (source.single_spaced for source in self._searchable if passage)
            for start in _starts(wanted, text)
        )

    def find(self, passage: str) -> Quote | None:
        """The first of `places`."""
        if passage not in self._found:
            self._found[passage] = next(iter(self.places(passage)), None)
        return self._found[passage]

    def places(self, passage: str) -> list[Quote]:
        """The places that cut least, as the sources have them. Exact ones come first."""
        for kind in KINDS:
            found = (
                Quote(source.text[start:end], index, start, self._documents[index].page_at(start))
                for index, source in enumerate(self._searchable)
                for start, end in source.places(passage, kind)
            )
            if quotes := list(itertools.islice(found, _MAX_PLACES)):
                return sorted(quotes, key=lambda quote: quote != passage)
        return []

    def rule(self, escapes: Mapping[int, str], *, ascii_too: bool) -> Substring:
        """Any passage, in a notation that escapes these characters.

        Some models learnt to escape all that is not ASCII. With `ascii_too`, they may.
        """
        tables = [{chr(at): it for at, it in escapes.items() if chr(at) in self._alphabet}]
        if ascii_too and 2 * self._size <= MAX_BY_CHARACTER:
            tables += [tables[0] | {it: json.dumps(it)[1:-1] for it in self._alphabet if it > "~"}]
        key = frozenset(pair for table in tables for pair in table.items())
        if key not in self._rules:
            rows = (tuple(map(table.get, row, row)) for table in tables for row in self._rows)
            self._rules[key] = Substring(tuple(dict.fromkeys(rows)))
        return self._rules[key]

    @cached_property
    def _documents(self) -> list[Document]:
        return list(map(as_document, self.texts))

    @cached_property
    def _searchable(self) -> list[SearchableText]:
        return list(map(SearchableText, self.texts))

    @cached_property
    def _spellings(self) -> list[str]:
        """Each source as it stands, and with its white space as a model may write it."""
        spacings = _SPACINGS if self._size <= MAX_BY_CHARACTER else _SPACINGS[:2]
        spelled = dict.fromkeys(filter(None, self.texts))
        for text, spacing in itertools.product(list(spelled), spacings):
            cancellation.checkpoint()
            spelled[_respaced(text, spacing)] = None
        return list(spelled)

    @cached_property
    def _alphabet(self) -> set[str]:
        return set().union(*self._spellings)

    @cached_property
    def _rows(self) -> list[Sequence[str]]:
        if self._size <= MAX_BY_CHARACTER:
            return list(self._spellings)
        return [_WORD_OR_CHARACTER.findall(text) for text in self._spellings]


@dataclass(frozen=True, eq=False)
class Passages(ParsedRegex):
    """Stands among a string's patterns, so that it is combined and negated as they are."""

    sources: Sources = field(repr=False)

    @staticmethod
    def of(sources: Sources) -> "Passages":
        return Passages(Repeat(ANY_CHAR, 1), exact=True, portable=r"[\s\S]", sources=sources)


def _inside_piece(text: str, offset: int) -> bool:
    return offset > 0 and len(_WORD_OR_CHARACTER.findall(text, offset - 1, offset + 1)[0]) > 1


def _starts(passage: str, text: str) -> Iterator[int]:
    start = -1
    while (start := text.find(passage, start + 1)) >= 0:
        yield start


def _respaced(text: str, spacing: Callable[[str], str]) -> str:
    return _NOT_ONE_SPACE.sub(lambda run: spacing(run[0]), text)


def _line_breaks(run: str) -> int:
    return len(_LINE_BREAK.findall(run))
