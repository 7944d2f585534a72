"""One reply being written: its jobs, its rewinds, and which of its events the caller may see."""

import dataclasses
import hashlib
import itertools
import sys
from collections.abc import Generator, Iterator

import numpy as np

from strictcall.engine.job import End, Job, MaskedToken
from strictcall.errors import InvalidResultError
from strictcall.grammar.ending.closing import Closer
from strictcall.grammar.filters.prefixes import BanPrefixes, RequirePrefix
from strictcall.grammar.matcher import Matcher
from strictcall.messages import CallEnd, CallStart, Delta, Logprob
from strictcall.schema.places import has_nulls
from strictcall.turn import repetition
from strictcall.turn.buffer import ReplyBuffer
from strictcall.turn.checker import Fault
from strictcall.turn.conflicts import policy
from strictcall.turn.conflicts.detector import ConflictDetector
from strictcall.turn.jobs import Jobs
from strictcall.turn.plan import Plan
from strictcall.turn.rewind import Backtrack, Rewinder

# None says that it waits for the engine.
Flow = Generator[Delta | Logprob | None, None, End]

# llama.cpp's spellings of "no seed".
_RANDOM_SEEDS = (-1, 2**32 - 1)
_UNWATCHED_STRIDE = 16


class Attempt:
    def __init__(self, plan: Plan, jobs: Jobs, *, streaming: bool) -> None:
        """Unless `streaming`, events wait for the end, so that any value can still be rewound."""
        self.plan = plan
        self.buffer = ReplyBuffer(plan)
        self.detector = ConflictDetector(plan, jobs, self.buffer)
        # How many of the buffer's entries the caller has seen, and the ids of their calls.
        self.released = 0
        self._ids: dict[int, str] = {}
        self._jobs = jobs
        self._streaming = streaming
        self._rewinder = Rewinder(plan.vocabulary)
        self._closing = False
        # The texts that have been demanded. Demanding one again would never end.
        self._demanded: set[tuple[bytes, frozenset[bytes]]] = set()
        self._job = self._submit(Backtrack([], set()))

    def run(self) -> Flow:
        """Yields what can be streamed. The rest waits for `release`."""
        while True:
            step = yield from self._jobs.next_step(self._job)
            self._closing |= step.end == "closed"
            buffer = self.buffer
            for token in step.tokens:
                self.detector.note(token.masked)
                yield from self._settle(buffer.add(token), ended=False)
                if self.buffer is not buffer or buffer.reader.stopped:
                    break
                repetition.check(self.plan, buffer)
            end = "stop" if buffer.reader.stopped else step.end
            if self.buffer is buffer and end:
                yield from self._finish(end, step.masked)
                if self.buffer is buffer:
                    self._jobs.end(self._job)
                    return end
            elif self.buffer is buffer and self._streaming:
                yield from self.release(self._settled())

    def release(self, settled: int) -> Iterator[Delta | Logprob]:
        for position, event in self.buffer.entries[self.released :]:
            if position >= settled:
                break
            self.released += 1
            if isinstance(event, CallStart):
                self._ids[event.index] = event.id
            yield self.identified(event) if isinstance(event, CallEnd) else event

    def identified(self, end: CallEnd) -> CallEnd:
        """A rewind parses the output again, but a call keeps the id that it was announced with."""
        call = dataclasses.replace(end.call, id=self._ids.get(end.index, end.call.id))
        return CallEnd(end.index, call)

    @property
    def _floor(self) -> int:
        """The tokens that the caller has seen, and that no backtrack can take back."""
        return self.buffer.entries[self.released - 1].position + 1 if self.released else 0

    def _settled(self) -> int:
        buffer, on_conflict = self.buffer, self.plan.request.options.on_conflict
        holds = [buffer.settled, self.detector.held_from()]
        if self.detector.refusals and policy.raises(on_conflict, self.detector.findings()):
            return 0
        # A later call's conflict withdraws all of them.
        withdrawable = (it for it in buffer.documents if policy.may_withdraw(on_conflict, it.tool))
        holds += (document.named_until - 1 for document in itertools.islice(withdrawable, 1))
        return min(hold for hold in holds if hold is not None)

    def _finish(self, end: End, masked: MaskedToken | None) -> Generator[None]:
        # A try that cannot be closed in time is a dead end as well.
        dead_end = end == "stuck" or (end == "length" and self._job.closer is not None)
        if end == "stuck" and not self._rewinder.fault:
            raise InvalidResultError(
                "No token is left that the grammar, allowed_token_ids and logit_bias all allow."
            )
        if dead_end and self._rewinder.fault:
            self._rewind(None)
        else:
            self.detector.note(masked)
            fault = self.buffer.finish(whole=end != "length")
            if fault and self.buffer.document and self.buffer.document.tool:
                # A call that is only found at the end was free text. Written again, it may be none.
                raise InvalidResultError(fault.reason)
            yield from self._settle(fault, ended=True)

    def _settle(self, fault: Fault | None, *, ended: bool) -> Generator[None]:
        """What the model meant comes before the checks of what was written."""
        # Once the closer has taken over, there is no room to write a value again.
        floor = sys.maxsize if self._closing else self._floor
        backtrack = yield from self.detector.examine(floor, ended=ended or fault is not None)
        if backtrack and self._is_new(backtrack):
            self._go_back(backtrack)
        elif fault:
            self.detector.note_fault(self.buffer.document, fault)
            self._rewind(fault)

    def _is_new(self, backtrack: Backtrack) -> bool:
        text = self.plan.vocabulary.spell(token.id for token in backtrack.kept) + backtrack.demanded
        key = (hashlib.sha256(text).digest(), frozenset(backtrack.refused))
        is_new = key not in self._demanded
        self._demanded.add(key)
        return is_new

    def _rewind(self, fault: Fault | None) -> None:
        rewinder = self._rewinder
        if fault:
            rewinder.note(self.buffer.tokens, fault)
        if (backtrack := rewinder.backtrack(self._floor)) is None:
            reason = rewinder.fault.reason.rstrip(".") if rewinder.fault else ""
            tried = f" Sampling it again {rewinder.tries} times did not help."
            raise InvalidResultError(f"{reason}.{tried if rewinder.tries else ''}")
        self.detector.forget_after(len(backtrack.kept))
        self._go_back(backtrack)

    def _go_back(self, backtrack: Backtrack) -> None:
        self._jobs.end(self._job)
        self.buffer = ReplyBuffer(self.plan)
        for token in backtrack.kept:
            self.buffer.add(token, verify=False)
        self.detector.restart(self.buffer, backtrack)
        self._job = self._submit(backtrack)

    def _submit(self, backtrack: Backtrack) -> Job:
        plan, options = self.plan, self.plan.request.options
        kept, seed = [token.id for token in backtrack.kept], options.seed
        is_seeded = seed is not None and seed not in _RANDOM_SEEDS
        entropy = [(seed or 0) % 2**64, len(self._jobs.progress)] if is_seeded else None
        text = backtrack.demanded if kept or backtrack.demanded else plan.dictated
        dictated = plan.vocabulary.encode_exactly(text, plan.rendered.markers) if text else []
        return self._jobs.submit(
            **plan.prompt_fields(),
            max_tokens=plan.max_tokens + plan.echo_tokens,
            sampling=options,
            random=np.random.default_rng(entropy),
            matcher=self._matcher(backtrack, kept),
            top_logprobs=options.top_logprobs if options.scored else None,
            kept=kept,
            closer=self._closer(kept),
            stride=1 if self._watched else _UNWATCHED_STRIDE,
            checks=plan.checks(len(kept) + len(dictated) - 1),
            rated=plan.request.rated,
        )

    def _matcher(self, backtrack: Backtrack, kept: list[int]) -> Matcher | None:
        plan = self.plan
        if plan.matcher is None:
            return None
        matcher = plan.matcher.copy()
        if backtrack.refused:
            matcher = BanPrefixes(matcher, plan.vocabulary, backtrack.refused)
        if kept:
            matcher.advance(kept)
        if backtrack.demanded:
            matcher = RequirePrefix(
                matcher, plan.vocabulary, backtrack.demanded, plan.rendered.markers
            )
        return matcher

    @property
    def _watched(self) -> bool:
        """Whether a token may need an answer at once: to be shown, or to stop or rewind the job."""
        request = self.plan.request
        stops = request.options.stop or request.tools
        return bool(self._streaming or stops or request.validates) or any(
            map(has_nulls, self.plan.schemas)
        )

    def _closer(self, kept: list[int]) -> Closer | None:
        plan = self.plan
        if plan.start is None:
            return None
        # The shortest ending may fail a check. Its repairs need room, and take no more detours.
        for_repairs = min(plan.max_tokens // 4, 64) if plan.request.validates else 0
        spare = plan.max_tokens if self._closing else for_repairs
        return Closer(plan.vocabulary, plan.rendered.markers, plan.start, spare, kept)
