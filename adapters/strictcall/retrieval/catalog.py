"""A set of tools as texts to search, and its BM25 index."""

import functools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from strictcall.retrieval.keywords import WORD, KeywordIndex, terms
from strictcall.retrieval.keywords import Scores as Scores
from strictcall.schema import Schema
from strictcall.schema.read import walk
from strictcall.tools import Tool

_CACHED_CATALOGS = 8
# What a tool is called and says that it does counts for more than its parameters.
_PURPOSE_WEIGHT = 0.5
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
            f"{' '.join(WORD.findall(name)) or name}: {description} {parameters}".strip()
            for name, description, parameters in self._entries
        )

    def keyword_scores(self, query: str) -> tuple[Scores, Scores]:
        """Each tool's BM25 score, and the part of it that its name and description give."""
        wanted = terms(query)
        purpose, whole = (index.scores(wanted) for index in self._indexes)
        return whole + _PURPOSE_WEIGHT * purpose, purpose

    @functools.cached_property
    def _indexes(self) -> tuple[KeywordIndex, KeywordIndex]:
        purposes = [terms(f"{it.name} {it.description}") for it in self._entries]
        wholes = [a + terms(b.parameters) for a, b in zip(purposes, self._entries, strict=True)]
        return KeywordIndex(purposes), KeywordIndex(wholes)


_catalog = functools.lru_cache(_CACHED_CATALOGS)(Catalog)


def catalog_of(tools: Sequence[Tool]) -> Catalog:
    return _catalog(tuple(Entry(it.name, it.description, _parameters(it.schema)) for it in tools))


def _parameters(schema: Schema) -> str:
    if (text := _parameter_texts.get(schema)) is None:
        top = {key: part for key, part in schema.json_schema.items() if key != "description"}
        text = _parameter_texts[schema] = " ".join(_prose(top))
    return text


def _prose(schema: Any) -> Iterator[str]:
    """The names, descriptions and choices in a schema, without JSON Schema's own words."""
    for node in walk.nodes(schema):
        if isinstance(text := node.get("description"), str):
            yield text
        yield from walk.part(node, "properties")
        if isinstance(choices := node.get("enum"), list):
            yield from (choice for choice in choices if isinstance(choice, str))
