"""Steers the output to a short valid ending before its token budget runs out."""

import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from strictcall.engine.steering.base import spell
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.vocabulary import Vocabulary

_CLOSERS = b"}])\"'"
# Scalars before containers, and punctuation before letters, which tend to repeat.
_PREFERRED = bytes(
    dict.fromkeys(
        _CLOSERS
        + b",0nt@.:-/"
        + (string.digits + string.ascii_letters + " [{" + string.punctuation + "\n\t").encode()
    )
)
# With this many of those bytes allowed, the matcher is in free text.
_FREE_TEXT = 80
# Far from the limit, the ending is only looked for every few tokens.
_FAR = 256
_STRIDE = 32
_LONGEST_SEARCH = 4096
# How often each byte was taken from each state.
_Tried = Counter[tuple[tuple[int, ...], int]]


def admits(matcher: Matcher, tokens: Iterable[int]) -> Matcher | None:
    """A copy of `matcher` that is past `tokens`, or None if it refuses one."""
    trial = matcher.copy()
    for token in tokens:
        if not trial.allows(token):
            return None
        trial.advance([token])
    return trial


class Closer:
    """Keeps an ending in hand, and writes it when the next tokens would leave no room for one."""

    def __init__(
        self, vocabulary: Vocabulary, markers: Collection[int], hints: Iterable[str], spare: int
    ) -> None:
        """It tries to leave `spare` tokens of the budget unused."""
        self._spare = spare
        self._vocabulary = vocabulary
        self._markers = markers
        self._bytes = [
            vocabulary.byte_tokens[byte] for byte in _PREFERRED if vocabulary.has_byte(byte)
        ]
        self._closers = {token for token in self._bytes if vocabulary.pieces[token] in _CLOSERS}
        self._escape = vocabulary.byte_tokens.get(ord("\\"))
        # Texts that may end free text, which no search byte by byte would find.
        self._hints = [vocabulary.encode_exactly(hint.encode(), markers) for hint in hints]
        self._ending: list[int] | None = None
        self._next_look: int | None = None

    def intervene(self, matcher: Matcher, tokens: Sequence[int], room: int) -> list[int] | None:
        """The ending to write instead of `tokens`, or None if they may be taken."""
        if self._next_look is not None and room > self._next_look:
            self._ending = None
            return None
        ending = self._search(matcher) if self._ending is None else self._ending
        after = matcher.copy()
        after.advance(tokens)
        left = room - len(tokens)
        usable = left - self._spare
        following = ending
        if following is None or len(following) > usable or not _ends(after, following):
            following = self._search(after)
        if following is not None and len(following) <= usable:
            self._next_look = left - max(0, min(_STRIDE, usable - 2 * len(following) - _FAR))
        elif ending is None or len(ending) > room:
            self._next_look = left - _STRIDE // 4
        elif following is not None or usable < 2 * len(ending) + _FAR:
            return ending
        self._ending = following
        return None

    def _search(self, start: Matcher) -> list[int] | None:
        matcher = start.copy()
        path: list[int] = []
        tried: _Tried = Counter()
        idle = 0
        before: tuple[int, ...] = ()
        while not matcher.complete():
            step = matcher.forced()
            if not step:
                choices = self._choices(matcher)
                # Where only length counts, looking for a way out at every byte would be slow.
                if idle.bit_count() <= 1 or choices != before:
                    step = self._way_out(matcher, choices, tried)
                idle, before = 0 if step else idle + 1, choices
                step = step or self._filler(matcher, choices)
                if not step or len(path) > _LONGEST_SEARCH:
                    return None
                if step[0] in self._closers:
                    tried.clear()
                else:
                    tried[choices, step[0]] += 1
            matcher.advance(step)
            path += step
        shorter = self._vocabulary.encode_exactly(spell(self._vocabulary, path), self._markers)
        return shorter if len(shorter) < len(path) and _ends(start, shorter) else path

    def _choices(self, matcher: Matcher) -> tuple[int, ...]:
        """The allowed bytes. They stand in for the matcher's state, which cannot be read."""
        return tuple(filter(matcher.allows, self._bytes))

    def _way_out(self, matcher: Matcher, choices: tuple[int, ...], tried: _Tried) -> list[int]:
        """The first step that leads to another state."""
        ranked = sorted(choices, key=lambda token: tried[choices, token])
        free = len(choices) >= _FREE_TEXT
        steps = [
            [token]
            for token in ranked
            if token != self._escape and (not free or token in self._closers)
        ]
        for step in [*steps, *self._hints]:
            after = admits(matcher, step) if step and matcher.allows(step[0]) else None
            if after and (after.complete() or self._choices(after) != choices):
                return step
        return []

    def _filler(self, matcher: Matcher, choices: tuple[int, ...]) -> list[int]:
        """Any token, where only length counts, or where no ASCII is allowed."""
        plain = [token for token in choices if self._vocabulary.pieces[token].isalnum()]
        return (plain or list(choices) or matcher.mask().nonzero()[0].tolist())[:1]


def _ends(matcher: Matcher, tokens: Sequence[int]) -> bool:
    after = admits(matcher, tokens)
    return after is not None and after.complete()
