"""Lets a reply end where the grammar still sees reasoning, if the parser will find more in it."""

from collections.abc import Sequence
from typing import Self

from strictcall.chat.reply.layout import CLOSING_QUOTES, Layout, is_mention
from strictcall.chat.reply.misplaced_calls import calls_at_end, may_end_in_reasoning
from strictcall.grammar.filters.base import Filter
from strictcall.grammar.matcher import Mask, Matcher
from strictcall.vocabulary import Vocabulary


class EndsAfterCalls:
    """The worker allows them by the look of the text. The caller then parses and validates it."""

    def __init__(self, layout: Layout) -> None:
        dialect = layout.dialect
        self._layout = layout
        self._last = (dialect.call_close + dialect.section_close).rstrip()[-1:].encode()
        self._openers = [trigger.strip().encode() for trigger in layout.triggers()]
        self._is_possible = may_end_in_reasoning(layout)
        self._allowed: bytes | None = None
        self._refused: set[bytes] = set()

    def allows(self, thought: bytes) -> bool:
        looks_whole = self._is_possible and thought[-16:].rstrip().endswith(self._last)
        if not looks_whole or thought in self._refused:
            return False
        if not any(opener in thought for opener in self._openers):
            return False
        self._allowed = thought
        return True

    def take_back(self, reply: bytes) -> bool:
        """Whether `reply` has ended where it may not. It is then never allowed to again."""
        if reply != self._allowed or reply in self._refused or calls_at_end(self._layout, reply):
            return False
        self._refused.add(reply)
        return True


class EndInReasoning(Filter):
    """The end may follow valid calls, or a whole answer after a closer that looked mentioned."""

    def __init__(
        self,
        inner: Matcher,
        vocabulary: Vocabulary,
        markers: frozenset[int],
        layout: Layout,
        after_calls: EndsAfterCalls,
    ) -> None:
        super().__init__(inner, vocabulary)
        assert layout.dialect.reasoning
        opener, closer = layout.dialect.reasoning
        self._markers = markers
        self._after_calls = after_calls
        self._layout = layout
        self._opener = b"" if layout.thinking == "open" else opener.encode()
        self._closer = closer.encode()
        # The reply so far. None once it is past its reasoning.
        self._text: bytes | None = b""
        # Where the last closer ends, while it may yet turn out to be the real one.
        self._doubt: int | None = None
        # The grammar as it would stand if it were. None if the text since does not fit.
        self._answer: Matcher | None = None

    def allows(self, token: int) -> bool:
        return self._inner.allows(token) or (token in self._vocabulary.ends and self._may_end())

    def mask(self) -> Mask:
        mask = self._inner.mask()
        if self._may_end():
            mask[list(self._vocabulary.ends)] = True
        return mask

    def complete(self) -> bool:
        return self._inner.complete() or self._may_end()

    def advance(self, tokens: Sequence[int]) -> None:
        if self._text is None:
            self._inner.advance(tokens)
            return
        for token in tokens:
            self._inner.advance([token])
            self._follow(token)

    def copy(self) -> Self:
        clone = super().copy()
        clone._answer = self._answer and self._answer.copy()  # noqa: SLF001
        return clone

    def _follow(self, token: int) -> None:
        if self._text is None or token in self._vocabulary.ends:
            return
        start = max(0, len(self._text) - len(self._closer) + 1)
        self._text = text = self._text + self._vocabulary.pieces[token]
        if not self._opener.startswith(text.lstrip()[: len(self._opener)]):
            self._text = None
        elif (found := text.find(self._closer, start)) < 0:
            self._answer = _advanced(self._answer, [token])
        elif self._is_mention(text[:found]):
            self._doubt = found + len(self._closer)
            closed = self._vocabulary.encode_exactly(b"\n" + text[found:], self._markers)
            self._answer = _advanced(self._inner.copy(), closed)
        else:
            self._text = None

    def _is_mention(self, before: bytes) -> bool:
        thought = before.lstrip().removeprefix(self._opener).decode(errors="replace")
        return is_mention(self._layout.mention_in_reasoning, thought)

    def _may_end(self) -> bool:
        if not self._text:
            return False
        if self._doubt is not None:
            after = self._text[self._doubt :][:4].decode(errors="ignore")
            if not after.startswith(CLOSING_QUOTES):
                return self._answer is not None and self._answer.complete()
        return self._after_calls.allows(self._text)


def _advanced(matcher: Matcher | None, tokens: list[int]) -> Matcher | None:
    for token in tokens:
        if matcher is None or not matcher.allows(token):
            return None
        matcher.advance([token])
    return matcher
