"""The things that users give as `tool_ranker`, behind one interface."""

import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from strictcall.errors import InvalidRequestError
from strictcall.retrieval.catalog import Catalog, Scores

# For each ranker: the vectors of tools, and the rankings of what users have said.
_REMEMBERED_VECTORS = 8192
_REMEMBERED_RANKINGS = 256


class Ranking(NamedTuple):
    scores: Scores
    """For each tool. 0 is no fit at all."""
    pull: Scores
    """The same, but 0 where the fit is too slight to change an earlier choice."""


Ranker = Callable[[str, Catalog], Ranking]
_Embed = Callable[[list[str]], Any]


def ranker_of(given: Any) -> Ranker:
    """No framework is imported here, so their classes are known by their methods."""
    if given is None:
        return _by_keywords
    if embedder := embedder_of(given):
        return _by_vectors(given, *embedder)
    if hasattr(given, "rerank"):
        return _remembering(given, functools.partial(_by_scores, given.rerank))
    if callable(given) and not isinstance(given, type):
        return functools.partial(_by_scores, given)
    raise InvalidRequestError(
        "tool_ranker takes a Model that embeds or reranks, either framework's embeddings, or a "
        f"function from a query and texts to scores; not {type(given).__name__}."
    )


def embedder_of(given: Any) -> tuple[_Embed, Callable[[str], Any]] | None:
    """How it embeds texts, and how it embeds a query."""
    if hasattr(given, "embed_documents") and hasattr(given, "embed_query"):
        return given.embed_documents, given.embed_query
    if hasattr(given, "get_text_embedding_batch") and hasattr(given, "get_query_embedding"):
        return given.get_text_embedding_batch, given.get_query_embedding
    if hasattr(given, "embed") and not getattr(given, "reranks", True):
        return given.embed, lambda query: given.embed([query])[0]
    return None


def _by_keywords(query: str, catalog: Catalog) -> Ranking:
    scores, purpose = catalog.keyword_scores(query)
    # "And in Paris?" matches the examples in many tools' parameters, and asks for none of them.
    return Ranking(scores, np.where(purpose > 0, scores, 0))


def _by_scores(score: Callable[[str, list[str]], Any], query: str, catalog: Catalog) -> Ranking:
    return _ranking(score(query, list(catalog.texts)), catalog)


def _by_vectors(embedder: Any, embed_texts: _Embed, embed_query: Callable[[str], Any]) -> Ranker:
    def rank(query: str, catalog: Catalog) -> Ranking:
        memory = _memory_of(embedder)
        with memory.lock:
            known = {text: memory.vectors[text] for text in catalog.texts if text in memory.vectors}
        if new := [text for text in dict.fromkeys(catalog.texts) if text not in known]:
            known |= zip(new, map(unit, embed_texts(new)), strict=True)
            with memory.lock:
                memory.vectors.update(known)
        vectors = np.array([known[text] for text in catalog.texts])
        return _ranking(vectors @ unit(embed_query(query)), catalog)

    return _remembering(embedder, rank)


def unit(vector: Sequence[float]) -> Scores:
    array = np.asarray(vector, np.float32)
    return array / (np.linalg.norm(array) or np.float32(1))


def _ranking(given: Any, catalog: Catalog) -> Ranking:
    try:
        scores = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        scores = np.zeros(0, np.float32)
    if scores.shape != (len(catalog.texts),) or not np.isfinite(scores).all():
        raise InvalidRequestError(
            f"tool_ranker must give a finite number for each of the {len(catalog.texts)} tools, "
            f"in order. It gave {given!r:.80}."
        )
    scores = scores - scores.min()
    return Ranking(scores, scores)


def _remembering(model: Any, rank: Ranker) -> Ranker:
    """An agent's later turns then cost the ranking model nothing."""

    memory = _memory_of(model)
    return cached(memory.rankings, lambda query, catalog: (query, catalog.texts), memory.lock)(rank)


@dataclass
class _Memory:
    vectors: LRUCache[str, Scores] = field(default_factory=lambda: LRUCache(_REMEMBERED_VECTORS))
    rankings: LRUCache[Any, Ranking] = field(default_factory=lambda: LRUCache(_REMEMBERED_RANKINGS))
    lock: threading.Lock = field(default_factory=threading.Lock)


# By identity, since the frameworks' objects do not hash. A memory goes when its ranker does.
_memories: dict[int, _Memory] = {}


def _memory_of(model: Any) -> _Memory:
    if (memory := _memories.get(id(model))) is None:
        weakref.finalize(model, _memories.pop, id(model), None)
        memory = _memories[id(model)] = _Memory()
    return memory
