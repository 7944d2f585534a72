"""Adds to a planned pass the tokens that are worth evaluating early, by what passes have cost."""

import bisect
import functools
import itertools
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Literal

from strictcall.engine.context import Context, Span
from strictcall.engine.running import RunningJob
from strictcall.engine.scheduler import Plan
from strictcall.engine.speculative.drafting import DraftToken, Place

# Kernels work in tiles, so small passes cost as much as the next power of two.
_TILED = 32
# Other work on the machine only ever adds time, so the best of the last few passes counts.
_REMEMBERED = 8
_FEWEST = 2

_LONGEST_DRAFT = 63
# With `draft=True`, the chance below which a guess is left out.
_LEAST_CHANCE = 0.05
# Our own time, in seconds, to make one guess and to scan its row.
_GUESS_SECONDS = 40e-6
# The same for each choice that a draft settles, until some have been timed, and how many count.
_CHOICE_SECONDS, _TIMED = 250e-6, 16
# "auto" drafts only where a pass of one token costs as much as so many tokens of a large pass.
# A small CPU is well below this, so noise in the timings does not change its passes.
_FLAT = 10
# Small passes are padded to this many tokens and rows, while the last few differ in size, and if
# that costs less than so many passes of one token.
_STEADY, _RECENT, _DEARER = 16, 4, 1.5
# Runs something for one request, whose failure must not touch the others.
Isolate = Callable[[RunningJob, Callable[[], None]], None]


def size_class(tokens: int) -> int:
    return 1 << (tokens - 1).bit_length()


class PassCosts:
    def __init__(self, row_weight: float = 0.0) -> None:
        """A row of logits costs as much as `row_weight` tokens."""
        self._row_weight = row_weight
        self._samples: dict[int, deque[tuple[float, int]]] = defaultdict(
            lambda: deque(maxlen=_REMEMBERED)
        )
        # Points on the curve: sizes, and seconds that never fall as the size grows.
        self._sizes: list[int] = []
        self._seconds: list[float] = []
        # Seconds for a token at the best size.
        self.per_token = 0.0

    @property
    def known(self) -> bool:
        """Whether passes of one token and of more have been timed."""
        return len(self._sizes) > 1 and self._sizes[0] == 1

    @property
    def per_row(self) -> float:
        """The curve holds the cheapest passes of each size, which have few rows."""
        return self._row_weight * self.per_token

    def record(self, tokens: int, seconds: float) -> None:
        size = tokens if tokens > _TILED else size_class(tokens)
        samples = self._samples[size_class(tokens)]
        before = min(samples) if len(samples) >= _FEWEST else None
        samples.append((seconds / size, size))
        if len(samples) >= _FEWEST and min(samples) != before:
            self._draw_curve()

    def seconds(self, tokens: int) -> float:
        sizes, seconds = self._sizes, self._seconds
        tokens = tokens if tokens > _TILED else size_class(tokens)
        at = bisect.bisect_left(sizes, tokens)
        if at == len(sizes):
            return seconds[-1] * tokens / sizes[-1]
        if at == 0:
            return seconds[0]
        share = (tokens - sizes[at - 1]) / (sizes[at] - sizes[at - 1])
        return seconds[at - 1] + share * (seconds[at] - seconds[at - 1])

    def _draw_curve(self) -> None:
        best = [min(samples) for samples in self._samples.values() if len(samples) >= _FEWEST]
        best.sort(key=lambda sample: sample[1])
        self._sizes = [size for _, size in best]
        seconds = [each * size for each, size in best]
        self._seconds = [min(seconds[at:]) for at in range(len(seconds))]
        self.per_token = min(each for each, _ in best)


class SpeculationPlanner:
    def __init__(
        self,
        context: Context,
        costs: PassCosts,
        isolate: Isolate,
        draft: Literal["auto"] | bool,
        *,
        pads: bool,
    ) -> None:
        self._context = context
        self._costs = costs
        self._draft = draft if context.trims else False
        self._isolate = isolate
        self._pads = pads and context.trims and context.outputs >= _STEADY
        # The sizes of the last small passes, before padding.
        self._recent: deque[int] = deque(maxlen=_RECENT)
        self._per_choice: deque[float] = deque([_CHOICE_SECONDS] * _TIMED, maxlen=_TIMED)

    def shape(self, plan: Plan) -> Plan:
        """Each request learns, as its `ahead`, what was added for it."""
        plan = self._looking_ahead(plan)
        return self._padded(plan) if self._pads and plan else plan

    def _padded(self, plan: Plan) -> Plan:
        """Gives small passes one shape, since llama.cpp keeps its CUDA graph only for the same."""
        costs, tokens = self._costs, sum(len(span.tokens) for span in plan.values())
        if tokens > _STEADY or not all(map(_is_only_output, plan, plan.values())):
            return plan
        self._recent.append(tokens)
        if len(set(self._recent)) == 1 or not costs.known:
            return plan
        if costs.seconds(_STEADY) + _STEADY * costs.per_row > _DEARER * costs.seconds(1):
            return plan
        run, span = next(reversed(plan.items()))
        padding = [span.tokens[-1]] * (_STEADY - tokens)
        run.ahead += [DraftToken(token, "blind", 0, Place(), False) for token in padding]
        plan[run] = span._replace(tokens=[*span.tokens, *padding])
        return {
            it: own._replace(also=range(len(own.tokens) - 1, 0, -1)) for it, own in plan.items()
        }

    def _looking_ahead(self, plan: Plan) -> Plan:
        context = self._context
        ready = [run for run, span in plan.items() if span.wants_logits]
        tokens = sum(len(span.tokens) for span in plan.values())
        room = context.batch_size - tokens
        if not (ready and room):
            return plan
        weighs = self._draft == "auto" and self._pays()
        most, least = min(_LONGEST_DRAFT, room // len(ready)), _LEAST_CHANCE
        if weighs:
            most, least = self._bounds(tokens, len(ready), most)
        drafting = most > 0 and (weighs or self._draft is True)

        def look_ahead(run: RunningJob) -> None:
            guesses = run.draft(most, least) if drafting else []
            waiting = run.waiting_tokens(trims=context.trims)
            run.ahead = guesses if len(guesses) >= len(waiting) else waiting

        started = time.thread_time()
        for run in ready:
            if drafting or run.job.checks or run.job.continuations:
                self._isolate(run, functools.partial(look_ahead, run))
        ahead = [(run, guess) for run in ready for guess in run.ahead]
        if not ahead:
            return plan
        if drafting and (choices := sum(it.chance for _, it in ahead if it.open)) >= 1:
            self._per_choice.append((time.thread_time() - started) / choices)
        # A draft's chances never rise, so this order keeps each draft whole from its start.
        ahead.sort(key=lambda it: -it[1].chance)
        ahead = self._fitting(ahead[:room], context.outputs - len(ready))
        if weighs:
            ahead = ahead[: self._best_count(ahead, tokens, len(ready))]
        for run in ready:
            run.ahead = []
        for run, guess in ahead:
            run.ahead.append(guess)
        return {run: _extended(run, span) if run.ahead else span for run, span in plan.items()}

    @property
    def _per_guess(self) -> float:
        return _GUESS_SECONDS + self._costs.per_row

    def _pays(self) -> bool:
        costs = self._costs
        return costs.known and costs.seconds(1) > _FLAT * (costs.per_token + self._per_guess)

    def _bounds(self, tokens: int, requests: int, most: int) -> tuple[int, float]:
        """How long a draft, and how small a chance, could still pay."""
        costs = self._costs
        base = costs.seconds(tokens)
        # A right guess saves its request's share of what a pass costs beyond its tokens.
        saved = max(0.0, base - tokens * costs.per_token) / requests
        # The device waits while drafts are made, so among many requests they cost more than that.
        if saved < statistics.median(self._per_choice):
            return 0, 1
        least = (costs.per_token + self._per_guess) / (costs.per_token + saved)
        size = 2 * tokens
        while size < tokens + most * requests and costs.seconds(2 * size) < 2 * base:
            size *= 2
        return min(most, max(4, (size - tokens) // requests)) if least < 1 else 0, least

    @staticmethod
    def _fitting(
        ahead: list[tuple[RunningJob, DraftToken]], rows: int
    ) -> list[tuple[RunningJob, DraftToken]]:
        needed = itertools.accumulate(run.needs_row(guess) for run, guess in ahead)
        return [it for it, count in zip(ahead, needed, strict=True) if count <= rows]

    def _best_count(
        self, ahead: list[tuple[RunningJob, DraftToken]], tokens: int, requests: int
    ) -> int:
        """The number of guesses that gives the most choices for the time that is not well spent."""
        costs = self._costs
        choices, useful = float(requests), float(tokens)
        best_count, best, per_guess = 0, 0.0, self._per_guess
        for count in range(len(ahead) + 1):
            if count:
                run, guess = ahead[count - 1]
                useful += guess.chance
                if not (guess.open or run.job.top_logprobs is not None):
                    continue
                choices += guess.chance
            spent = costs.seconds(tokens + count) + count * per_guess
            rate = choices / max(spent - useful * costs.per_token, 0.05 * spent)
            if rate > best or (count and ahead[count - 1][1].chance == 1):
                best_count, best = count, max(rate, best)
        return best_count


def _is_only_output(run: RunningJob, span: Span) -> bool:
    return span.wants_logits and span.position >= len(run.job.prompt)


def _extended(run: RunningJob, span: Span) -> Span:
    # Tokens after the last row would tell nothing.
    while run.ahead and not run.needs_row(run.ahead[-1]):
        run.ahead.pop()
    count = len(run.ahead)
    if not count:
        return span
    rows = [count - at for at, guess in enumerate(run.ahead[:-1], 1) if run.needs_row(guess)]
    tokens = [*span.tokens, *(guess.token for guess in run.ahead)]
    return span._replace(tokens=tokens, also=[count, *rows])
