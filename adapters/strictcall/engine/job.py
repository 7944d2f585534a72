"""What callers hand to the engine, and what comes back."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from strictcall.grammar.ending.closing import Closer
from strictcall.grammar.matcher import Matcher
from strictcall.options.request import Options

# "closed": the closer ended the output. "stuck": no token was allowed.
End = Literal["stop", "length", "closed", "stuck"]


class MaskedToken(NamedTuple):
    """The model's first choice, where the grammar put another token in its place."""

    id: int
    probability: float
    # The probability of all the tokens that were allowed in its place.
    allowed: float
    # Set if the first choice was allowed, and this one came close behind it.
    runner_up: bool = False


class Token(NamedTuple):
    id: int
    forced: bool = False
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()
    masked: MaskedToken | None = None
    # Of a sampled token, `with_confidence`: after bias, but before grammar and temperature.
    probability: float | None = None


class Progress(NamedTuple):
    """The work done for a job so far."""

    cached_tokens: int = 0
    forward_passes: int = 0
    prompt_ms: float = 0.0
    generation_ms: float = 0.0


class Step(NamedTuple):
    job: "Job"
    tokens: list[Token]
    end: End | None
    progress: Progress
    # What the model wanted in place of the end.
    masked: MaskedToken | None = None
    # The log-probability of each of the job's `candidates`, and then of its continuations'.
    scores: Sequence[float] = ()


@dataclass(frozen=True)
class Checks:
    """Asks for the `masked` token of each place, those that the grammar forces among them."""

    # The first so many tokens of the output were dictated by the caller.
    dictated: int = 0
    # An output whose forced end is an end of this text takes no pass to check it.
    closing: bytes | None = None


class Continuation(NamedTuple):
    """Tokens after a job's `kept`, and the sets of tokens to score after them."""

    tokens: tuple[int, ...]
    candidates: Sequence[Sequence[int]]


@dataclass(eq=False)
class Job:
    """One run of decoding. Rewinding is a new job that starts from the tokens `kept`."""

    prompt: list[int]
    max_tokens: int
    sampling: Options
    random: np.random.Generator
    # Runs on the worker, so it must only hand the value over.
    deliver: Callable[[Step | Exception], None]
    # Already past `kept`.
    matcher: Matcher | None = None
    top_logprobs: int | None = None
    kept: list[int] = field(default_factory=list)
    closer: Closer | None = None
    # Tokens to gather before a step is delivered. Waking the caller stalls a pass on a busy CPU.
    stride: int = 1
    checks: Checks | None = None
    # If given, nothing is written: the job ends with the `scores` of these sets of next tokens.
    candidates: Sequence[Sequence[int]] = ()
    # Their candidates are scored next. Each keeps what it shares with the one before it.
    continuations: Sequence[Continuation] = ()
    # So many tokens of the prompt are known to begin other prompts too.
    fork: int = 0
    with_confidence: bool = False
    # Jobs share cached prefixes only if this is equal.
    scope: str = ""
    # Whether its prefixes may be read from `cache_dir`, and written there.
    persistent: bool = True
    cancelled: bool = False
    # The worker fills it, from `kept` on. Later jobs of the request draft from it, as `earlier`.
    output: list[int] = field(default_factory=list)
    earlier: Sequence[Sequence[int]] = ()
    # What the negative ids of the prompt stand for. The job only keeps it alive.
    images: Sequence[object] = ()
    # Its images are encoded before the worker sees it, and that time counts too.
    created: float = field(default_factory=time.perf_counter)

    @property
    def stem(self) -> int:
        """How many tokens stand before each of its continuations."""
        return len(self.prompt) + len(self.kept)
