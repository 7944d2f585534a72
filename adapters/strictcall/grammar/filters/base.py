"""What the filters share, and the one that every reply with markers has."""

import copy
from collections.abc import Sequence
from typing import Self

import numpy as np

from strictcall.grammar.matcher import Mask, Matcher
from strictcall.vocabulary import Vocabulary


class FreeText:
    """The matcher of free text, for filters to build on."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._size = len(vocabulary.pieces)

    def allows(self, token: int) -> bool:
        return True

    def mask(self) -> Mask:
        return np.ones(self._size, dtype=np.bool_)

    def forced(self) -> list[int]:
        return []

    def advance(self, tokens: Sequence[int]) -> None:
        pass

    def complete(self) -> bool:
        return True

    def finished(self) -> bool:
        return False

    def copy(self) -> Self:
        return self


class Filter:
    """Passes everything to `inner`. A subclass keeps its own state in immutable values."""

    def __init__(self, inner: Matcher, vocabulary: Vocabulary) -> None:
        self._inner = inner
        self._vocabulary = vocabulary

    def allows(self, token: int) -> bool:
        return self._inner.allows(token)

    def mask(self) -> Mask:
        return self._inner.mask()

    def forced(self) -> list[int]:
        return self._inner.forced()

    def advance(self, tokens: Sequence[int]) -> None:
        self._inner.advance(tokens)

    def complete(self) -> bool:
        return self._inner.complete()

    def finished(self) -> bool:
        return self._inner.finished()

    def copy(self) -> Self:
        clone = copy.copy(self)
        clone._inner = self._inner.copy()  # noqa: SLF001
        return clone


class WholeMarkers(Filter):
    """Where two markers start alike, lets the model choose before that start is spelled out.

    A model knows its markers as single tokens, and half of one leads it astray.
    """

    def __init__(self, inner: Matcher, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        super().__init__(inner, vocabulary)
        self._markers = markers

    def forced(self) -> list[int]:
        tokens = self._inner.forced()
        data = self._vocabulary.spell(tokens)
        cuts = [
            (len(data) - size, marker)
            for marker in self._markers
            for size in range(1, min(len(self._vocabulary.pieces[marker]), len(data) + 1))
            if data.endswith(self._vocabulary.pieces[marker][:size])
        ]
        for cut, marker in sorted(cuts):
            before = self._vocabulary.encode_exactly(data[:cut], self._markers)
            ahead = self._inner.copy()
            ahead.advance(before)
            if ahead.allows(marker):
                return before
        return tokens

    def mask(self) -> Mask:
        mask = self._inner.mask()
        # Where text is forced, the grammar engine offers only the first token of its spelling.
        for marker in self._markers:
            mask[marker] = mask[marker] or self._inner.allows(marker)
        return mask
