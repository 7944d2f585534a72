"""Bounds the work of llguidance on what users write.

llguidance follows forced text to its end, which it may not have, in one call that cannot be
interrupted. So a probe, compiled not to force, first goes the same way a byte at a time.
"""

import contextlib
import functools
import random
import time
from collections import Counter
from collections.abc import Iterator

from llguidance import LLMatcher

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarStepError
from strictcall.grammar.rules import (
    Concat,
    Either,
    Lark,
    Pattern,
    Repeat,
    Rule,
    Text,
    Through,
    UserRegex,
    children,
)

# Bytes that may be forced in a row, beyond as many as the grammar's own text has.
MAX_FORCED = 10_000
# Seconds of CPU time: the most that is in hand, and what each token adds to it.
_RESERVE = 1.0
_PER_TOKEN = 0.1
_WALKS = 6
_CHOICES = 20
_SHOWN = 40
# 0xFF is in no text: it begins llguidance's special tokens.
_TEXT_BYTES = (1 << 255) - 1
# For each set of bytes, how often each was taken.
_Tried = dict[int, Counter[int]]


def needs_guard(start: Rule) -> bool:
    """Whether it holds a user's regex or grammar, or a part whose shortest text is long."""
    # A reference back to a rule that is still open counts as empty.
    shortest: dict[Rule, int] = {}
    waiting = [(start, False)]
    while waiting:
        rule, ready = waiting.pop()
        if ready:
            lengths = [shortest[child] for child in children(rule)]
            shortest[rule] = _shortest(rule, lengths)
            if shortest[rule] > MAX_FORCED:
                return True
        elif rule not in shortest:
            checkpoint()
            if isinstance(rule, Lark) or (
                isinstance(rule, Pattern | Through) and isinstance(rule.regex, UserRegex)
            ):
                return True
            shortest[rule] = 0
            waiting.append((rule, True))
            waiting += ((child, False) for child in children(rule))
    return False


def _shortest(rule: Rule, lengths: list[int]) -> int:
    match rule:
        case Text():
            return len(rule.text)
        case Concat():
            return sum(lengths)
        case Either():
            return min(lengths, default=0)
        case Repeat():
            return rule.least * lengths[0]
    return max(lengths, default=1)


class Probe:
    """A position in a grammar, at or ahead of its matcher's, and the time that they may take."""

    def __init__(self, matcher: LLMatcher, grammar_length: int) -> None:
        """`matcher` reads bytes, and does not force them."""
        self._matcher = matcher
        self._most_forced = MAX_FORCED + grammar_length
        # Forced bytes that it has passed and its matcher has not.
        self._ahead = 0
        # A bit for each byte that may come next, once it has passed all forced text.
        self._choices: int | None = None
        self._recent = b""
        self._seconds = _RESERVE

    def copy(self) -> "Probe":
        other = Probe.__new__(Probe)
        vars(other).update(vars(self), _matcher=self._matcher.deep_copy())
        return other

    def advance(self, data: bytes, tokens: int) -> None:
        self._seconds = min(_RESERVE, self._seconds + tokens * _PER_TOKEN)
        new, self._ahead = data[self._ahead :], max(0, self._ahead - len(data))
        if new:
            with self.timed():
                self._matcher.consume_tokens(list(new))
            self._recent, self._choices = (self._recent + new)[-_SHOWN:], None

    def pass_forced(self) -> int:
        """Returns the bytes that may come after the forced text, as bits."""
        matcher, forced = self._matcher, bytearray()
        with self.timed():
            deadline = time.thread_time() + self._seconds
            while self._choices is None:
                allowed = int.from_bytes(matcher.compute_bitmask(), "little") & _TEXT_BYTES
                if matcher.is_accepting() or allowed & (allowed - 1):
                    self._choices = allowed
                elif not allowed:
                    raise step_error(matcher.get_error(), self._recent + forced)
                else:
                    forced.append(allowed.bit_length() - 1)
                    matcher.consume_token(forced[-1])
                    self._check_length(forced)
                if len(forced) % 16 == 0:
                    checkpoint()
                    if time.thread_time() > deadline:
                        raise _slow_error()
        self._ahead += len(forced)
        self._recent = (self._recent + forced)[-_SHOWN:]
        return self._choices

    @contextlib.contextmanager
    def timed(self) -> Iterator[None]:
        began = time.thread_time()
        yield
        # One slow call may be a garbage collection, so it takes two to use up the reserve.
        self._seconds -= min(time.thread_time() - began, 0.7 * _RESERVE)
        if self._seconds < 0:
            raise _slow_error()

    def _check_length(self, forced: bytearray) -> None:
        if len(forced) > self._most_forced:
            raise GrammarStepError(
                f"The constraint forces text that never ends, or is over {MAX_FORCED:,} bytes "
                f"long: {_shown(forced[:_SHOWN])} and so on. Look for a very large count, or a "
                "terminal that can swallow the next one, as the first does in /a+/ /a+/."
            )

    def explore(self) -> None:
        """Takes a few ways into the grammar, to find now what would fail during a reply."""
        self.pass_forced()
        pick, tried, began = random.Random(0), _Tried(), time.thread_time()
        for _ in range(_WALKS):
            self.copy().walk(pick, tried)
            if time.thread_time() - began > _PER_TOKEN:
                break

    def walk(self, pick: random.Random, tried: _Tried) -> None:
        """At each choice it prefers a byte that was seldom taken from the same set."""
        for _ in range(_CHOICES):
            if not (allowed := self.pass_forced()):
                break
            options = _listed(allowed)
            some = pick.choices(options, k=4)
            byte = min(some, key=tried.setdefault(allowed, Counter()).__getitem__)
            tried[allowed][byte] += 1
            self._ahead = 0
            self.advance(bytes([byte]), 0)


@functools.lru_cache(256)
def _listed(bits: int) -> list[int]:
    return [byte for byte in range(bits.bit_length()) if bits >> byte & 1]


def step_error(problem: str, before: bytes | None = None) -> GrammarStepError:
    """`problem` is llguidance's, and `before` is the last of the text so far, if it is known."""
    if problem and not problem.startswith("NoExtension"):
        return GrammarStepError(f"The constraint is too complex: {problem.splitlines()[0]:.300}")
    where = f" after {_shown(before[-_SHOWN:])}" if before else ""
    return GrammarStepError(
        f"The constraint matches no text{where}: nothing may come next, and it may not end."
    )


def _slow_error() -> GrammarStepError:
    return GrammarStepError(
        f"The constraint is too slow to follow: it needs over {_PER_TOKEN} s for each token. "
        "Look for counts within counts, or rules that match one text in many ways."
    )


def _shown(data: bytes | bytearray) -> str:
    return repr(data.decode(errors="ignore"))
