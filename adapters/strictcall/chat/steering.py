"""What a rule cannot say about a reply, since it concerns tokens and not text."""

from collections.abc import Sequence

import numpy as np

from strictcall.chat.layout import Layout
from strictcall.engine.steering.base import Narrowed, spell
from strictcall.grammar.matcher import Mask, Matcher
from strictcall.grammar.vocabulary import Vocabulary


class WholeMarkers(Narrowed):
    """Where two markers start alike, lets the model choose before that start is spelled out.

    A model knows its markers as single tokens, and half of one leads it astray.
    """

    def __init__(self, inner: Matcher, vocabulary: Vocabulary, markers: frozenset[int]) -> None:
        super().__init__(inner, vocabulary)
        self._markers = markers

    def forced(self) -> list[int]:
        tokens = self._inner.forced()
        data = spell(self._vocabulary, tokens)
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


class ReasoningBudget(Narrowed):
    """Closes the block of reasoning for the model once it has used `budget` tokens."""

    def __init__(
        self,
        inner: Matcher,
        vocabulary: Vocabulary,
        markers: frozenset[int],
        layout: Layout,
        budget: int,
    ) -> None:
        super().__init__(inner, vocabulary)
        self._opener, self._closer = map(str.encode, layout.dialect.reasoning or ())
        self._closing = vocabulary.encode_exactly(self._closer, markers)
        self._early_calls = tuple(map(str.encode, layout.early_triggers))
        self._state = layout.thinking
        self._left = budget
        # The start of the reply, while it could still open the block or a call.
        self._start = b""
        self._recent = b""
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
            elif not self._opener.startswith(self._start):
                self._state = "off"
            return
        self._left -= 1
        self._recent = self._recent[-len(self._closer) :] + piece
        if self._closer in self._recent or self._start.startswith(self._early_calls):
            self._state = "off"

    def _plan(self) -> None:
        # The closer has to wait if the last token ended inside a character.
        spent = self._state == "open" and self._left <= 0 and not self._due
        if spent and self._inner.allows(self._closing[0]):
            self._due = self._closing
