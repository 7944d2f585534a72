"""Decides which requests run and which of their tokens go into the next forward pass."""

from collections import deque
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from strictcall.engine.cache.prefixes import (
    CacheSlot,
    Match,
    PrefixCache,
    PrefixTree,
    common_prefix,
)
from strictcall.engine.context import Context, Span
from strictcall.engine.running import RunningJob
from strictcall.engine.speculative.costs import CostModel

Plan = dict[RunningJob, Span]

# A request waits for another's prompt if that saves evaluating this many tokens twice.
_WORTH_WAITING = 16
# Cells kept free per request on admission, so that a pause does not follow at once.
_HEADROOM = 32
# So many sequences fill a pass on a CPU with one token each.
_EVEN = 32
# Below 64 tokens, the CPU's attention skips the cells of other sequences one by one.
_UNTILED = 60
# A prompt of up to so many tokens need not wait behind long ones.
_SHORT = 256
# About so many passes of one token take as long as a full one.
_SMALL_PASSES = 16


class SchedulerConfig(NamedTuple):
    """How passes are made up on a device."""

    # Prompt tokens per pass. It bounds how long streams and cancellations wait.
    chunk: int
    draft: Literal["auto"] | bool = "auto"
    # From so many generating requests on, passes are shaped to keep attention cheap.
    crowd: int | None = None
    # Whether a pass runs beside the worker, as on a GPU, and the threads that then scan logits.
    overlaps: bool = False
    threads: int = 1
    # What a pass is expected to cost.
    costs: CostModel = CostModel()
    # The host's memory that checkpoints may take.
    checkpoint_bytes: int = 2**30


class Scheduler:
    """First come, first served. When the cache fills, the newest request gives way.

    So that no request holds up all others, one short request at a time may overtake those that
    wait for room, and long prompts take turns with short requests, each side for about as long.
    """

    def __init__(
        self,
        cache: PrefixCache,
        context: Context,
        config: SchedulerConfig,
        prepare: Callable[[RunningJob], bool],
    ) -> None:
        """`prepare` is asked whether a request is ready, once it is next and a slot is idle."""
        self._cache = cache
        self._cells = context.size
        self._slots = context.sequences
        self._headroom = min(_HEADROOM, max(1, context.size // (4 * context.sequences)))
        self._trims = context.trims
        self._batch_size = context.batch_size
        self._config = config
        # Whether the last crowded pass was the prompts' turn.
        self._reading = False
        self._prepare = prepare
        self._waiting: deque[RunningJob] = deque()
        # Oldest first.
        self._running: dict[RunningJob, CacheSlot] = {}
        # The running requests' tokens at their admission, and how many those were.
        self._held = PrefixTree[RunningJob]()
        self._admitted: dict[RunningJob, int] = {}
        # Set when admission has failed, until something happens that could change the answer.
        self._full = False
        # The waiting requests that may overtake, and the last that did.
        self._short: dict[RunningJob, None] = {}
        self._overtaking: RunningJob | None = None
        # The work, in tokens, that short requests have had since the long prompts' last pass.
        self._ahead = 0

    @property
    def runs(self) -> list[RunningJob]:
        return [*self._running, *self._waiting]

    def counts(self) -> tuple[int, int]:
        """The running and the waiting requests. Each is copied in one step, for other threads."""
        running, waiting = list(self._running), list(self._waiting)
        return sum(not run.over for run in running), sum(not run.over for run in waiting)

    def add(self, run: RunningJob) -> None:
        self._waiting.append(run)
        if len(run.job.prompt) + len(run.job.kept) <= _SHORT:
            self._short[run] = None

    def plan(self, unread: Collection[RunningJob] = ()) -> Plan:
        """Leaves out the requests whose last pass is still `unread`."""
        for run in [run for run in self._running if run.over and run not in unread]:
            self._release(run)
        self._admit()
        self._admit_short()
        ready = [run for run in self._running if not (run in unread or run.over)]
        long = self._long_prompts(ready)
        if self._ahead < self._config.chunk:
            ready = [run for run in ready if run not in long]
        budget = width = max(self._config.chunk, 2 * len(ready))
        streams = [run for run in ready if run.generating]
        if self._config.crowd and len(streams) >= self._config.crowd:
            # llama.cpp has each token of a pass attend to the cells of all its sequences, unless
            # they have as many tokens each. So prompts take turns with a crowd.
            self._reading = not self._reading and len(streams) < len(ready)
            if self._reading:
                ready = [run for run in ready if not run.generating]
            elif len(streams) >= _EVEN:
                ready, width = streams, 1
            else:
                ready, budget = streams, _UNTILED
        budget, plan = min(budget, self._batch_size), {}
        for run in sorted(ready, key=self._order):
            if not budget:
                break
            slot, run.ahead = self._running[run], []
            start = len(slot.tokens)
            end = min(len(run.tokens), start + min(budget, width), *slot.checkpoint_positions[:1])
            plan[run] = Span(slot.sequence, start, run.tokens[start:end], end == len(run.tokens))
            budget -= end - start
        if long and long.isdisjoint(plan):
            size = sum(len(span.tokens) for span in plan.values())
            self._ahead += max(size, self._config.chunk // _SMALL_PASSES, 1)
        else:
            self._ahead = 0
        return plan

    def backlog(self, unread: Collection[RunningJob]) -> int:
        """The tokens that could be evaluated before those requests' logits have been read."""
        ready = (it for it in self._running.items() if not (it[0] in unread or it[0].over))
        return sum(len(run.tokens) - len(slot.tokens) for run, slot in ready)

    def back_up(self, run: RunningJob) -> None:
        """Before a pass that may have to be taken back, where trimming cannot do that."""
        if not self._trims and run.is_guessing:
            self._cache.back_up(self._running[run])

    def record(self, run: RunningJob, span: Span) -> None:
        run.forward_passes += 1
        self._cache.record(self._running[run], span.tokens)

    def settle(self, run: RunningJob, span: Span) -> None:
        """Takes back what was evaluated ahead of a request and did not come true."""
        slot = self._running[run]
        if span.also or run.job.continuations:
            self._cache.rewind(slot, self._true_length(run, span))
        if run.job.checks and not (run.over or self._trims):
            self._cache.checkpoint_reply(slot)

    def preempt(self, cells: int) -> bool:
        """Frees cells after a pass did not fit. False if there is nothing left to free."""
        if self._cache.evict(cells):
            return True
        if len(self._running) < 2:
            return False
        run = next(reversed(self._running))
        self.discard(run)
        self._release(run)
        self._waiting.appendleft(run)
        self._full = True
        return True

    def discard(self, run: RunningJob) -> None:
        """Forgets a run's cached tokens, which a failed pass leaves in an unknown state."""
        if run in self._running:
            self._cache.clear(self._running[run])

    def _true_length(self, run: RunningJob, span: Span) -> int:
        true = span.position + common_prefix(span.tokens, run.tokens[span.position : span.end])
        if run.job.continuations:
            true = common_prefix(self._running[run].tokens, run.tokens)
        # A request that goes on needs the logits of its last token.
        return true if run.over else min(true, len(run.tokens) - 1)

    def _long_prompts(self, ready: list[RunningJob]) -> set[RunningJob]:
        """The runs that have much to evaluate. None count if no short request is ready too."""
        short = {
            run
            for run in ready
            if max(self._admitted[run] - (run.cached_tokens or 0), self._pending(run)) <= _SHORT
        }
        long = (run for run in ready if not run.generating or self._pending(run) > _SHORT)
        return set(long) - short if short else set()

    def _order(self, run: RunningJob) -> int:
        """In a pass, streams come first, then prompts as they arrived."""
        return self._pending(run) if run.generating else self._cells

    def _pending(self, run: RunningJob) -> int:
        return len(run.tokens) - len(self._running[run].tokens)

    def _release(self, run: RunningJob) -> None:
        self._cache.release(self._running.pop(run))
        self._held.discard(run)
        del self._admitted[run]
        if run is self._overtaking:
            self._overtaking = None
        self._full = False

    def _admit(self) -> None:
        written: int | None = None
        while self._waiting:
            run = self._waiting[0]
            if run.over:
                self._short.pop(self._waiting.popleft(), None)
                self._full = False
                continue
            if self._full or len(self._running) == self._slots:
                return
            if not self._prepare(run):
                return
            if run.over:
                continue
            if written is None:
                written = self._written()
            match = self._cache.match(run.tokens, run.job.scope)
            if self._running and self._should_wait(run, match, written):
                return
            self._start(self._waiting.popleft(), match)

    def _admit_short(self) -> None:
        """Lends a short request the cells that the running ones have not filled yet."""
        if not self._short or self._overtaking or len(self._running) == self._slots:
            return
        run = next((run for run in self._short if not run.over), None)
        if run is None or not self._prepare(run) or run.over:
            return
        filled = self._held.size + self._written() - sum(map(self._pending, self._running))
        if filled + len(run.tokens) + self._headroom > self._cells:
            return
        match = self._cache.match(run.tokens, run.job.scope)
        if not _is_coming(match):
            self._waiting.remove(run)
            self._start(run, match)
            self._overtaking = run

    def _written(self) -> int:
        return sum(len(run.tokens) - count for run, count in self._admitted.items())

    def _should_wait(self, run: RunningJob, match: Match, written: int) -> bool:
        if _is_coming(match):
            return True
        new = len(run.tokens) - self._held.longest(run.tokens, run.job.scope)
        headroom = self._headroom * (len(self._running) + 1)
        self._full = self._held.size + written + new + headroom > self._cells
        return self._full

    def _start(self, run: RunningJob, match: Match) -> None:
        self._running[run] = slot = self._cache.acquire(run.tokens, run.job, match)
        self._short.pop(run, None)
        for length in run.saves:
            self._cache.mark(slot, length)
        self._held.add(run, run.tokens, run.job.scope)
        self._admitted[run] = len(run.tokens)
        if run.cached_tokens is None:
            run.cached_tokens = len(slot.tokens)


def _is_coming(match: Match) -> bool:
    return match.coming >= match.reusable + _WORTH_WAITING
