"""Steers the output to a short valid ending before its token budget runs out."""

import codecs
import string
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from strictcall.grammar.ending import Position
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.regex.automaton import TooLargeError
from strictcall.vocabulary import Vocabulary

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
# Guessing is slow, and other requests wait meanwhile.
_MAX_GUESSES = 256
_MAX_FAILED_SEARCHES = 4
_LONGEST_ENDING = 50_000
# Steps of the search for an ending: the most that are in hand, and what each search adds to them.
_RESERVE = 150_000
_PER_SEARCH = 10_000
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


class CloserState:
    """A place in the rule. It reads the output only when an ending is wanted."""

    def __init__(self, position: Position | None, unread: bytes) -> None:
        self._position = position
        self._unread = unread

    def after(self, data: bytes) -> "CloserState":
        return CloserState(self._position, self._unread + data)

    def ending(self) -> bytes:
        """Empty if none is known, as in the middle of a character."""
        if self._position is None:
            return b""
        text, size = codecs.utf_8_decode(self._unread, "replace", False)
        self._position.limit_work(_PER_SEARCH, _RESERVE)
        try:
            self._position, self._unread = self._position.after(text), self._unread[size:]
            return b"" if self._unread else (self._position.ending() or "").encode()
        except TooLargeError:
            # From here on the ending is found by trying the matcher.
            self._position = None
            return b""


class Closer:
    """Keeps an ending in hand, and writes it when the next tokens would leave no room for one."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        markers: Collection[int],
        start: Position,
        spare: int,
        written: Sequence[int] = (),
    ) -> None:
        """It tries to leave `spare` tokens of the budget unused. The output begins as `written`."""
        self._spare = spare
        self._vocabulary = vocabulary
        self._markers = markers
        self._bytes = [
            vocabulary.byte_tokens[byte] for byte in _PREFERRED if vocabulary.has_byte(byte)
        ]
        self._closers = {token for token in self._bytes if vocabulary.pieces[token] in _CLOSERS}
        self._escape = vocabulary.byte_tokens.get(ord("\\"))
        self._place = CloserState(start, vocabulary.spell(written))
        self._ending: list[int] | None = None
        self._next_look: int | None = None
        self._failures = 0

    def intervene(self, matcher: Matcher, tokens: Sequence[int], room: int) -> list[int] | None:
        """The ending to write instead of `tokens`, or None if they are to be taken."""
        before = self._place
        looking = self._next_look is None or room <= self._next_look
        if looking and self._ending is None:
            self._ending = self._search(matcher, before)
        self._place = before.after(self._vocabulary.spell(tokens))
        if not looking:
            self._ending = None
            return None
        ending, after = self._ending, matcher.copy()
        after.advance(tokens)
        left = room - len(tokens)
        usable = left - self._spare
        following = self._search(after, self._place)
        if following is not None and len(following) <= usable:
            self._next_look = left - max(0, min(_STRIDE, usable - 2 * len(following) - _FAR))
        elif ending is not None and len(ending) <= room:
            if following is not None or usable < 2 * len(ending) + _FAR:
                return ending
        else:
            self._next_look = left - _STRIDE // 4
        self._ending = following
        return None

    def _search(self, start: Matcher, place: CloserState) -> list[int] | None:
        """Follows the rule's shortest ending, and feels its way where the matcher knows better."""
        matcher = start.copy()
        path: list[int] = []
        tried: _Tried = Counter()
        guesses = _MAX_GUESSES if self._failures >= _MAX_FAILED_SEARCHES else 0
        while not matcher.complete():
            if len(text := place.ending()) > _LONGEST_ENDING:
                return None
            if not (step := self._follow(matcher, text)):
                step = matcher.forced() or self._guess(matcher, tried)
                guesses += 1
                if not step or guesses > _MAX_GUESSES:
                    self._failures += bool(step)
                    return None
                matcher.advance(step)
            place = place.after(self._vocabulary.spell(step))
            path += step
        shorter = self._vocabulary.encode_exactly(self._vocabulary.spell(path), self._markers)
        return shorter if len(shorter) < len(path) and _ends(start, shorter) else path

    def _follow(self, matcher: Matcher, text: bytes) -> list[int]:
        """Advances through as much of `text` as is allowed."""
        tokens = self._vocabulary.encode_exactly(text, self._markers) if text else []
        for count, token in enumerate(tokens):
            if not matcher.allows(token):
                first = self._vocabulary.pieces[token][:1]
                rest = self._follow(matcher, first) if first != text and not count else []
                return tokens[:count] or rest
            matcher.advance([token])
        return tokens

    def _guess(self, matcher: Matcher, tried: _Tried) -> list[int]:
        choices = self._choices(matcher)
        # Where only length counts, looking for a way out at every byte would be slow.
        visits = sum(tried[choices, token] for token in choices)
        step = self._way_out(matcher, choices, tried) if visits < 8 or visits % 16 == 0 else []
        step = step or self._filler(matcher, choices)
        if step and step[0] in self._closers:
            tried.clear()
        elif step:
            tried[choices, step[0]] += 1
        return step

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
        for step in steps:
            after = admits(matcher, step)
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
