"""The thread that owns the context. A step is plan, run, read."""

import functools
import itertools
import queue
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from strictcall.engine.cache.prefixes import PrefixCache
from strictcall.engine.cache.store import CacheStore
from strictcall.engine.cache.warm_start import WarmStart
from strictcall.engine.context import Context, Logits
from strictcall.engine.job import Job, Step
from strictcall.engine.running import RunningJob
from strictcall.engine.sampling import Sampler, is_greedy
from strictcall.engine.scheduler import Plan, Scheduler, SchedulerConfig
from strictcall.engine.speculative.costs import PassCosts
from strictcall.engine.speculative.drafting import Acceptance, Spelling
from strictcall.engine.speculative.planner import SpeculationPlanner
from strictcall.errors import GenerationError, ModelClosedError, StrictCallError
from strictcall.vocabulary import Vocabulary

# Logits that are worth waking another thread for.
_LOGITS_PER_THREAD = 1_200_000
_DIED = "The model's worker thread has died. Load the model again."


class Worker:
    def __init__(
        self,
        context: Context,
        vocabulary: Vocabulary,
        config: SchedulerConfig,
        store: CacheStore | None = None,
        context_size: int | None = None,
    ) -> None:
        # The most tokens of one request.
        self.context_size = context_size or context.size
        self.sequences = context.sequences
        self._context = context
        self._config = config
        self._width = len(vocabulary.pieces)
        self._spelling = Spelling(vocabulary)
        self._acceptance = Acceptance()
        self._helpers = ThreadPoolExecutor(config.threads, "strictcall-scanner")
        self._sampler = Sampler(self._width, self._spread)
        self._costs = PassCosts(config.costs)
        self._planner = SpeculationPlanner(
            context, self._costs, _isolated, config.draft, pads=config.overlaps
        )
        cache = PrefixCache(context, config.checkpoint_bytes)
        self._warm = WarmStart(store, cache, context, self._wake) if store else None
        self._scheduler = Scheduler(cache, context, config, self._prepare)
        # A pass whose logits wait in a copy, and the pass that runs while they are read.
        self._unread: tuple[Plan, Logits] | None = None
        self._next: Plan = {}
        self._copy: Logits = np.empty((0, self._width), np.float32)
        # Callers share the interpreter with this thread, so they are woken when a pass starts.
        self._outbox: list[tuple[Job, Step | Exception]] = []
        self._inbox: queue.SimpleQueue[Job | Literal["wake"] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._stopped = False
        self._thread = threading.Thread(target=self._work, name="strictcall-worker", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> None:
        with self._lock:
            if self._stopped:
                raise ModelClosedError("The model has been closed.")
            self._inbox.put(job)

    def queue(self) -> tuple[int, int]:
        """How many jobs are running, and how many wait. Any thread may ask."""
        running, waiting = self._scheduler.counts()
        return running, waiting + self._inbox.qsize()

    def stop(self) -> None:
        """Fails the work in flight, waits for the pass under way and frees the context."""
        with self._lock:
            self._stopped = True
            self._inbox.put(None)
        self._thread.join()

    def _work(self) -> None:
        try:
            self._loop()
        finally:
            self._close()

    def _loop(self) -> None:
        busy = False
        while self._take_jobs(wait=not busy):
            try:
                busy = self._step()
            except Exception as error:
                # Nothing says whose fault it is or what the cache now holds.
                self._unread, self._next, busy = None, {}, True
                self._fail(self._scheduler.runs, functools.partial(_named, error))

    def _close(self) -> None:
        """However the loop has ended, no caller is left waiting."""
        with self._lock:
            cause = "The model was closed during the call." if self._stopped else _DIED
            self._stopped = True
        while not self._inbox.empty():
            self._take_jobs(wait=False)
        for run in self._scheduler.runs:
            if not run.over:
                run.fail(ModelClosedError(cause))
        self._deliver()
        self._helpers.shutdown()
        if self._warm:
            self._warm.close()
        self._context.close()

    def _take_jobs(self, wait: bool) -> bool:
        while wait or not self._inbox.empty():
            job = self._inbox.get()
            if job is None:
                return False
            if job != "wake" and not job.cancelled:
                self._scheduler.add(RunningJob(job, self._spelling, self._acceptance, self._send))
            wait = False
        return True

    def _wake(self) -> None:
        self._inbox.put("wake")

    def _prepare(self, run: RunningJob) -> bool:
        if not run.begun:
            _isolated(run, run.begin)
        if self._warm is None or run.over or not run.job.persistent:
            return True
        return _isolated(run, functools.partial(self._warm.restore, run)) is not False

    def _step(self) -> bool:
        plan = {run: span for run, span in self._next.items() if not run.over}
        self._next = {}
        if not plan:
            self._read_copy()
            plan = self._planner.shape(self._scheduler.plan())
        self._deliver()
        if not plan:
            return False
        started = time.perf_counter()
        if not self._launch(plan):
            return True
        overlapped = self._read_copy()
        self._deliver()
        # A second full pass need not wait for the first one's logits to be read.
        if self._config.overlaps and self._scheduler.backlog(plan) >= self._config.chunk // 2:
            self._next = self._planner.shape(self._scheduler.plan(unread=plan))
        logits = self._context.logits()
        if not (overlapped or self._next) and self._is_typical(plan):
            self._costs.record(_size(plan), len(logits), time.perf_counter() - started)
        if self._warm:
            for run, span in plan.items():
                _isolated(run, functools.partial(self._warm.save, run, span))
        if self._next:
            self._unread = plan, self._copied(logits)
        else:
            self._read(plan, logits)
        return True

    def _is_typical(self, plan: Plan) -> bool:
        """Images cost more than their tokens say, and recurrent layers split unequal spans."""
        is_whole = self._context.trims or len(plan) == 1
        return is_whole and all(min(span.tokens) >= 0 for span in plan.values())

    def _launch(self, plan: Plan) -> bool:
        """False if the pass did not start, and has to be planned again. It may shrink `plan`."""
        try:
            for run in plan:
                self._scheduler.back_up(run)
            while not self._context.decode(list(plan.values())):
                if self._read_copy() or self._scheduler.preempt(_size(plan)):
                    return False
                if not any(run.ahead for run in plan):
                    raise GenerationError("The cache is full with this request alone; raise n_ctx.")
                for run, span in plan.items():
                    known = span.tokens[: len(span.tokens) - len(run.ahead)]
                    plan[run], run.ahead = span._replace(tokens=known, also=()), []
        except GenerationError as error:
            self._fail(plan, functools.partial(GenerationError, str(error)))
            return False
        for run, span in plan.items():
            self._scheduler.record(run, span)
        return True

    def _read_copy(self) -> bool:
        unread, self._unread = self._unread, None
        if unread:
            self._read(*unread)
        return unread is not None

    def _read(self, plan: Plan, logits: Logits) -> None:
        greedy = all(is_greedy(run.job.sampling) for run in plan)
        rows = iter(self._sampler.scan(logits, greedy=greedy))
        for run, span in plan.items():
            if span.wants_logits:
                own = list(itertools.islice(rows, len(span.also) + 1))
                _isolated(run, functools.partial(run.read, span, own, self._sampler))
                self._scheduler.settle(run, span)

    def _copied(self, logits: Logits) -> Logits:
        if len(self._copy) < len(logits):
            self._copy = np.empty((self._context.outputs, self._width), np.float32)
        copy = self._copy[: len(logits)]
        self._spread(lambda rows: np.copyto(copy[rows], logits[rows]), len(logits))
        return copy

    def _spread(self, work: Callable[[slice], Any], rows: int) -> list[Any]:
        count = max(1, min(self._config.threads, rows * self._width // _LOGITS_PER_THREAD))
        first, *others = (
            slice(at * rows // count, (at + 1) * rows // count) for at in range(count)
        )
        futures = [self._helpers.submit(work, part) for part in others]
        return [work(first), *(future.result() for future in futures)]

    def _fail(self, runs: Iterable[RunningJob], error: Callable[[], Exception]) -> None:
        for run in runs:
            self._scheduler.discard(run)
            if not run.over:
                run.fail(error())
        self._deliver()

    def _send(self, job: Job, message: Step | Exception) -> None:
        self._outbox.append((job, message))

    def _deliver(self) -> None:
        outbox, self._outbox = self._outbox, []
        for job, message in outbox:
            try:
                job.deliver(message)
            except Exception:
                # Nobody is left to tell.
                job.cancelled = True


def _size(plan: Plan) -> int:
    return sum(len(span.tokens) for span in plan.values())


def _isolated(run: RunningJob, action: Callable[[], Any]) -> Any:
    """A failure in masking or sampling ends that request, and only that one."""
    try:
        return action()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in a Rust extension is no Exception.
        run.fail(_named(error))
        return None


def _named(error: BaseException) -> Exception:
    # A warning comes here if the program has made warnings errors.
    if isinstance(error, StrictCallError | Warning):
        return error
    named = GenerationError(f"Generation failed: {type(error).__name__}: {error}")
    named.__cause__ = error
    return named
