"""Bounds the tokens of reasoning, which a rule about text cannot."""

from collections.abc import Callable, Sequence

import numpy as np

from strictcall.grammar.filters.base import Filter
from strictcall.grammar.matcher import Mask, Matcher
from strictcall.vocabulary import Vocabulary


class ReasoningBudget(Filter):
    """Closes the block of reasoning for the model once it has used `budget` tokens."""

    def __init__(
        self,
        inner: Matcher,
        vocabulary: Vocabulary,
        markers: frozenset[int],
        budget: int,
        *,
        block: Sequence[str],
        is_open: bool,
        early_calls: Sequence[str],
        mentions: Callable[[str], bool],
    ) -> None:
        """`block` is its opener and closer. One of `early_calls` may take its place.

        `mentions` says of the reasoning so far whether a closer after it would only be text.
        """
        super().__init__(inner, vocabulary)
        self._opener, self._closer = map(str.encode, block)
        self._markers = markers
        self._mentions = mentions
        self._early_calls = tuple(map(str.encode, early_calls))
        self._state = "open" if is_open else "optional"
        self._left = budget
        # The start of the reply, while it could still open the block or a call.
        self._start = b""
        self._thought = b""
        self._due: list[int] = []
        self._plan()

    def allows(self, token: int) -> bool:
        return token == self._due[0] if self._due else self._inner.allows(token)

    def mask(self) -> Mask:
        if self._due:
            mask = np.zeros(len(self._vocabulary.pieces), dtype=np.bool_)
            mask[self._due[0]] = True
            return mask
        return self._inner.mask()

    def forced(self) -> list[int]:
        return list(self._due) or self._inner.forced()

    def advance(self, tokens: Sequence[int]) -> None:
        self._inner.advance(tokens)
        for token in tokens:
            if self._state != "off":
                self._follow(self._vocabulary.pieces[token])
        self._due = self._due[len(tokens) :] if self._state == "open" else []
        self._plan()

    def _follow(self, piece: bytes) -> None:
        self._start = (self._start + piece).lstrip()[:1024]
        if self._state == "optional":
            if self._start.startswith(self._opener):
                self._state, self._early_calls = "open", ()
                self._thought = self._start.removeprefix(self._opener)
            elif not self._opener.startswith(self._start):
                self._state = "off"
            return
        self._left -= 1
        start = max(0, len(self._thought) - len(self._closer) + 1)
        self._thought += piece
        found = self._thought.find(self._closer, start)
        closed = found >= 0 and not self._is_mention(self._thought[:found])
        if closed or self._start.startswith(self._early_calls):
            self._state = "off"

    def _is_mention(self, before: bytes) -> bool:
        return self._mentions(before.decode(errors="replace"))

    def _plan(self) -> None:
        if self._state != "open" or self._left > 0 or self._due:
            return
        gap = b"\n" if self._is_mention(self._thought) else b""
        closing = self._vocabulary.encode_exactly(gap + self._closer, self._markers)
        # The closer has to wait if the last token ended inside a character.
        if self._inner.allows(closing[0]):
            self._due = closing
