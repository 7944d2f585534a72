"""The terms of a text, and a BM25 index of texts."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import regex
from numpy.typing import NDArray

from strictcall.errors import InvalidRequestError

Scores = NDArray[np.float32]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_PAIR = regex.compile(f"[{_UNSPACED}]{{2}}")
# It also splits getHTTPStatus and get_http_status.
WORD = regex.compile(
    rf"\p{{Lu}}?\p{{Ll}}[\p{{Ll}}\p{{M}}]*\d*|\p{{Lu}}+(?!\p{{Ll}})\d*|\d+"
    rf"|[[\p{{Lo}}\p{{M}}]--[{_UNSPACED}]]+",
    regex.V1,
)
# Of a long text, the start and the end are ranked: the question is rarely in the middle.
_RANKED_CHARACTERS = 4_000


class KeywordIndex:
    def __init__(self, texts: Iterable[Sequence[str]]) -> None:
        """Each text is given as its terms."""
        # bm25s needs a term in each text, and no query has this one.
        padded = [[" ", *text] for text in texts]
        self._size = len(padded)
        self._index = _libraries()[0].BM25()
        self._index.index(padded, show_progress=False)

    def scores(self, query: Iterable[str]) -> Scores:
        distinct = list(dict.fromkeys(query))
        return self._index.get_scores(distinct) if distinct else np.zeros(self._size, np.float32)


def terms(text: str) -> list[str]:
    _, stemmers, stop_words = _libraries()
    words = [word for word in map(str.lower, WORD.findall(text)) if word not in stop_words]
    # A stemmer cannot be shared by threads.
    stems: list[str] = stemmers.Stemmer("english", 0).stemWords(words)
    return stems + _PAIR.findall(text, overlapped=True)


def clipped(text: str, length: int = _RANKED_CHARACTERS) -> str:
    half = length // 2
    return text if len(text) <= length else f"{text[:half]}\n{text[-half:]}"


@functools.cache
def _libraries() -> tuple[Any, Any, frozenset[str]]:
    try:
        import bm25s  # type: ignore[import-untyped]
        import Stemmer  # type: ignore[import-not-found]
    except ImportError as error:
        raise InvalidRequestError(
            "Choosing among tools or examples needs strictcall's `retrieval` extra, "
            "or a tool_ranker or example_ranker."
        ) from error
    return bm25s, Stemmer, frozenset(bm25s.stopwords.STOPWORDS_EN_PLUS)
