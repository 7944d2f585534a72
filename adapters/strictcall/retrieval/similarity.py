"""How near a text is to each of many others: by BM25, or by an embedder."""

import math
import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from strictcall import cancellation
from strictcall.errors import InvalidRequestError
from strictcall.retrieval.keywords import KeywordIndex, Scores, clipped, terms
from strictcall.retrieval.rankers import embedder_of, unit

# Runs of letters match across spellings and typing slips. Long texts have words enough.
_RUN = 4
_CHARACTERS_IN_RUNS = 400
_TOKEN = re.compile(r"\w+|[^\w\s.,]")


class Index(Protocol):
    def similarities(self, text: str) -> Scores:
        """One for each indexed text. At most 1, and higher is nearer."""

    def similarities_of(self, position: int) -> Scores:
        """The same for one of the indexed texts."""


def check_ranker(given: Any) -> None:
    if given is not None and not embedder_of(given):
        raise InvalidRequestError(
            "example_ranker takes a Model that embeds, or either framework's embeddings; "
            f"not {type(given).__name__}."
        )


def index_of(texts: Sequence[str], ranker: Any) -> Index:
    check_ranker(ranker)
    embedder = embedder_of(ranker)
    return _Vectors(texts, embedder[0]) if embedder else _Keywords(texts)


class _Keywords:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._index = KeywordIndex(map(_terms, texts))

    def similarities(self, text: str) -> Scores:
        wanted = dict.fromkeys(_terms(text))
        # No term scores more than one that a single text has.
        most = max(1, len(wanted)) * math.log(2 + len(self._texts))
        return self._index.scores(wanted) / np.float32(most)

    def similarities_of(self, position: int) -> Scores:
        return self.similarities(self._texts[position])


class _Vectors:
    """Inputs are compared with inputs, so none is embedded as a query."""

    def __init__(self, texts: Sequence[str], embed: Any) -> None:
        self._embed = embed
        self._vectors = np.array([unit(it) for it in embed(list(map(clipped, texts)))])

    def similarities(self, text: str) -> Scores:
        found: Scores = self._vectors @ unit(self._embed([clipped(text)])[0])
        return found

    def similarities_of(self, position: int) -> Scores:
        found: Scores = self._vectors @ self._vectors[position]
        return found


def _terms(text: str) -> list[str]:
    cancellation.checkpoint()
    words = (f"<{word}>" for word in _TOKEN.findall(clipped(text, _CHARACTERS_IN_RUNS).casefold()))
    runs = [f"#{it[at : at + _RUN]}" for it in words for at in range(max(1, len(it) - _RUN + 1))]
    return terms(clipped(text)) + runs
