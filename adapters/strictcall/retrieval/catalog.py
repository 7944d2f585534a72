"""A set of tools as texts to search, and its BM25 index."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from strictcall.errors import InvalidRequestError
from strictcall.schema import Schema
from strictcall.schema.read import walk
from strictcall.tools import Tool

Scores = NDArray[np.float32]

_CACHED_CATALOGS = 8
# What a tool is called and says that it does counts for more than its parameters.
_PURPOSE_WEIGHT = 0.5
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PAIR = regex.compile(f"[{_UNSPACED}]{{2}}")
# It also splits getHTTPStatus and get_http_status.
_WORD = regex.compile(
    rf"\p{{Lu}}?\p{{Ll}}[\p{{Ll}}\p{{M}}]*\d*|\p{{Lu}}+(?!\p{{Ll}})\d*|\d+"
    rf"|[[\p{{Lo}}\p{{M}}]--[{_UNSPACED}]]+",
    regex.V1,
)
_parameter_texts: weakref.WeakKeyDictionary[Schema, str] = weakref.WeakKeyDictionary()


class Entry(NamedTuple):
    name: str
    description: str
    parameters: str


class Catalog:
    def __init__(self, entries: tuple[Entry, ...]) -> None:
        self._entries = entries
        self.positions = {entry.name: index for index, entry in enumerate(entries)}

    @functools.cached_property
    def texts(self) -> tuple[str, ...]:
        """What an embedder or a reranker reads."""
        return tuple(
            f"{' '.join(_WORD.findall(name)) or name}: {description} {parameters}".strip()
            for name, description, parameters in self._entries
        )

    def keyword_scores(self, query: str) -> tuple[Scores, Scores]:
        """Each tool's BM25 score, and the part of it that its name and description give."""
        terms = list(dict.fromkeys(_terms(query)))
        purpose, whole = (
            index.get_scores(terms) if terms else np.zeros(len(self._entries), np.float32)
            for index in self._indexes
        )
        return whole + _PURPOSE_WEIGHT * purpose, purpose

    @functools.cached_property
    def _indexes(self) -> tuple[Any, Any]:
        bm25s, _, _ = _libraries()
        # bm25s needs a term in each text, and no query has this one.
        purposes = [[" ", *_terms(f"{it.name} {it.description}")] for it in self._entries]
        wholes = [a + _terms(b.parameters) for a, b in zip(purposes, self._entries, strict=True)]
        indexes = bm25s.BM25(), bm25s.BM25()
        for index, texts in zip(indexes, (purposes, wholes), strict=True):
            index.index(texts, show_progress=False)
        return indexes


_catalog = functools.lru_cache(_CACHED_CATALOGS)(Catalog)


def catalog_of(tools: Sequence[Tool]) -> Catalog:
    return _catalog(tuple(Entry(it.name, it.description, _parameters(it.schema)) for it in tools))


def _parameters(schema: Schema) -> str:
    if (text := _parameter_texts.get(schema)) is None:
        top = {key: part for key, part in schema.json_schema.items() if key != "description"}
        text = _parameter_texts[schema] = " ".join(_prose(top))
    return text


def _terms(text: str) -> list[str]:
    _, stemmers, stop_words = _libraries()
    words = [word for word in map(str.lower, _WORD.findall(text)) if word not in stop_words]
    # A stemmer cannot be shared by threads.
    stems: list[str] = stemmers.Stemmer("english", 0).stemWords(words)
    return stems + _PAIR.findall(text, overlapped=True)


@functools.cache
def _libraries() -> tuple[Any, Any, frozenset[str]]:
    try:
        import bm25s  # type: ignore[import-untyped]
        import Stemmer  # type: ignore[import-not-found]
    except ImportError as error:
        raise InvalidRequestError(
            "max_tools needs strictcall's `retrieval` extra, or a tool_ranker."
        ) from error
    return bm25s, Stemmer, frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)


def _prose(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices in a schema, without JSON Schema's own words."""
    for node in walk.nodes(schema):
        if isinstance(text := node.get("description"), str):
            yield text
        yield from walk.part(node, "properties")
        if isinstance(choices := node.get("enum"), list):
            yield from (choice for choice in choices if isinstance(choice, str))
