"""Adds to a planned pass the tokens that are worth evaluating early, by what passes have cost."""

import functools
import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Literal

from strictcall.engine.context import Context, Span
from strictcall.engine.running import RunningJob
from strictcall.engine.scheduler import Plan
from strictcall.engine.speculative.costs import PassCosts, to_whole_tiles
from strictcall.engine.speculative.drafting import DraftToken, Place

_LONGEST_DRAFT = 63
# "auto" shares so many guesses among the requests, but lets each make a few.
_GUESSES, _FEW = 48, 8
# The chance below which a guess is left out.
_LEAST_CHANCE = 0.05
# A wrong guess on a recurrent model undoes its whole span, so a longer one than this gets none.
_LONGEST_REPLAY = 32
# Our own time, in seconds, to make one guess and to scan its row.
_GUESS_SECONDS = 40e-6
# "auto" drafts while a token costs so many times what it would in a large pass.
_WORTH_DRAFTING = 1.2
# Small passes are padded to this many tokens and rows, while the last few differ in size, and if
# that costs less than so many passes of one token.
_STEADY, _RECENT, _DEARER = 16, 4, 1.5
# Runs something for one request, whose failure must not touch the others.
Isolate = Callable[[RunningJob, Callable[[], None]], None]
_Guesses = list[tuple[RunningJob, DraftToken]]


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
        self._draft = draft
        self._isolate = isolate
        self._pads = pads and context.trims and context.outputs >= _STEADY
        self._fills = draft == "auto" and context.trims and not pads
        # The sizes of the last small passes, before padding.
        self._recent: deque[int] = deque(maxlen=_RECENT)

    def shape(self, plan: Plan) -> Plan:
        """Each request learns, as its `ahead`, what was added for it."""
        plan = self._looking_ahead(plan)
        if self._fills and plan:
            return self._filled(plan)
        return self._padded(plan) if self._pads and plan else plan

    def _padded(self, plan: Plan) -> Plan:
        """Gives small passes one shape, since llama.cpp keeps its CUDA graph only for the same."""
        costs, (tokens, _) = self._costs, _shape(plan)
        if tokens > _STEADY or not all(map(_is_only_output, plan, plan.values())):
            return plan
        self._recent.append(tokens)
        if len(set(self._recent)) == 1:
            return plan
        if costs.seconds(_STEADY, _STEADY) >= _DEARER * costs.seconds(1, 1):
            return plan
        _pad(plan, next(reversed(plan)), _STEADY - tokens)
        return {
            it: own._replace(also=range(len(own.tokens) - 1, 0, -1)) for it, own in plan.items()
        }

    def _filled(self, plan: Plan) -> Plan:
        """On a CPU, a whole tile of tokens takes less time than most of one."""
        tokens, rows = _shape(plan)
        if count := self._filling(tokens, rows):
            ready = (run for run, span in plan.items() if span.wants_logits)
            if run := next((it for it in ready if not (it.job.candidates or it.job.images)), None):
                _pad(plan, run, count)
        return plan

    def _filling(self, tokens: int, rows: int) -> int:
        """How many more tokens would make a pass quicker."""
        context, costs, count = self._context, self._costs, to_whole_tiles(tokens)
        has_room = tokens + count <= context.batch_size and rows < context.outputs
        if not (self._fills and count and has_room):
            return 0
        filled = costs.seconds(tokens + count, rows + 1) + count * _GUESS_SECONDS
        return count if filled < costs.seconds(tokens, rows) else 0

    def _looking_ahead(self, plan: Plan) -> Plan:
        context, (tokens, rows) = self._context, _shape(plan)
        ready = [run for run, span in plan.items() if span.wants_logits]
        room = context.batch_size - tokens
        if not (ready and room):
            return plan
        undoable = self._undoable(plan, ready)
        weighs = self._draft == "auto" and bool(undoable) and self._may_pay(len(ready))
        most = _LONGEST_DRAFT if self._draft is True else 0
        if weighs:
            most = max(_FEW, _GUESSES // len(ready))
        most = min(most, room // len(ready))

        def look_ahead(run: RunningJob) -> None:
            guesses = run.draft(most, _LEAST_CHANCE) if most and run in undoable else []
            waiting = run.waiting_tokens(can_undo=run in undoable)
            run.ahead = guesses if len(guesses) >= len(waiting) else waiting

        for run in ready:
            if most or run.job.checks or run.job.continuations:
                self._isolate(run, functools.partial(look_ahead, run))
        ahead = [(run, guess) for run in ready for guess in run.ahead]
        if not ahead:
            return plan
        # A draft's worth never rises, so this order keeps each draft whole from its start.
        ahead.sort(key=lambda it: -it[1].worth)
        ahead = self._fitting(ahead[:room], context.outputs - rows)
        if weighs:
            ahead = ahead[: self._best_count(ahead, tokens, rows)]
        for run in ready:
            run.ahead = []
        for run, guess in ahead:
            run.ahead.append(guess)
        return {run: _extended(run, span) if run.ahead else span for run, span in plan.items()}

    def _undoable(self, plan: Plan, ready: list[RunningJob]) -> set[RunningJob]:
        """The requests whose guesses could be taken back."""
        if self._context.trims:
            return set(ready)
        # Recurrent layers take a pass for each length of span, so a draft shares none with others.
        if self._context.spare is None or (len(plan) > 1 and self._draft is not True):
            return set()
        return set([run for run in ready if len(plan[run].tokens) <= _LONGEST_REPLAY][:1])

    def _may_pay(self, requests: int) -> bool:
        # Drafts are weighed against passes without one, so those must be timed now and then.
        if not self._costs.knows(2 * requests):
            return False
        # Many requests fill a pass by themselves, and the device waits while drafts are made.
        return self._price(requests) > _WORTH_DRAFTING * (self._costs.per_token() + _GUESS_SECONDS)

    def _price(self, requests: int) -> float:
        """What a token costs without drafts, when a pass has a chosen and a forced one of each."""
        return self._costs.per_token(2 * requests)

    @staticmethod
    def _fitting(ahead: _Guesses, rows: int) -> _Guesses:
        needed = itertools.accumulate(run.needs_row(guess) for run, guess in ahead)
        return [it for it, count in zip(ahead, needed, strict=True) if count <= rows]

    def _best_count(self, ahead: _Guesses, tokens: int, rows: int) -> int:
        """The number of guesses whose worth most exceeds their cost."""
        costs, price = self._costs, self._price(rows)
        worth, best_count, best = 0.0, 0, -math.inf
        replayed = float(tokens)
        for count in range(len(ahead) + 1):
            size, lost = tokens + count, 0.0
            if count:
                run, guess = ahead[count - 1]
                worth += guess.worth
                replayed += guess.chance
                if not run.needs_row(guess):
                    continue
                rows += 1
                if not self._context.trims:
                    lost = (replayed - guess.chance * size) * costs.per_token()
            spent = costs.seconds(size + self._filling(size, rows), rows) + count * _GUESS_SECONDS
            if (gain := worth * price - spent - lost) > best:
                best_count, best = count, gain
        return best_count


def _shape(plan: Plan) -> tuple[int, int]:
    """Its tokens, and its rows of logits."""
    spans = plan.values()
    return sum(len(it.tokens) for it in spans), sum(it.wants_logits + len(it.also) for it in spans)


def _is_only_output(run: RunningJob, span: Span) -> bool:
    return span.wants_logits and span.position >= len(run.job.prompt)


def _pad(plan: Plan, run: RunningJob, count: int) -> None:
    span = plan[run]
    if count:
        run.ahead += [DraftToken(span.tokens[-1], "blind", 0, Place(), False)] * count
        also = [distance + count for distance in (*span.also, 0)]
        plan[run] = span._replace(tokens=[*span.tokens, *[span.tokens[-1]] * count], also=also)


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
