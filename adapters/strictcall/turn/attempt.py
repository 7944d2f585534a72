"""One reply being written: its jobs, its rewinds, and which of its events the caller may see."""

import dataclasses
from collections.abc import Generator, Iterator

import numpy as np

from strictcall.engine.job import End, Job, Rival, Token
from strictcall.errors import InvalidResultError
from strictcall.grammar.ending.closing import Closer
from strictcall.grammar.filters.prefixes import BanPrefixes, RequirePrefix
from strictcall.grammar.matcher import Matcher
from strictcall.messages import CallEnd, CallStart, Delta, Logprob
from strictcall.schema.places import has_nulls
from strictcall.turn.buffer import ReplyBuffer
from strictcall.turn.checker import Fault
from strictcall.turn.conflicts.judge import Judge
from strictcall.turn.jobs import Jobs
from strictcall.turn.plan import Plan
from strictcall.turn.rewind import Fork, Rewinder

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
        self.judge = Judge(plan, jobs)
        # How many of the buffer's entries the caller has seen, and the ids of their calls.
        self.released = 0
        self._ids: dict[int, str] = {}
        self._jobs = jobs
        self._streaming = streaming
        self._rewinder = Rewinder(plan.vocabulary)
        self._closing = False
        # What to try next if the fork under way turns out to be a dead end.
        self._fallbacks: list[Fork] = []
        self._job = self._submit(Fork([], set()))

    def run(self) -> Flow:
        """Yields what can be streamed. The rest waits for `release`."""
        while True:
            step = yield from self._jobs.next_step(self._job)
            self._closing |= step.end == "closed"
            buffer = self.buffer
            for token in step.tokens:
                fault = buffer.add(self._without_own_refusal(token))
                if fault or buffer.ended:
                    yield from self._settle(fault)
                if self.buffer is not buffer or buffer.reader.stopped:
                    break
            end = "stop" if buffer.reader.stopped else step.end
            if self.buffer is buffer and end:
                yield from self._finish(end, step.rival)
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
        """The tokens that the caller has seen, and that no fork can take back."""
        return self.buffer.entries[self.released - 1].position + 1 if self.released else 0

    def _without_own_refusal(self, token: Token) -> Token:
        """What a fork refuses has been judged already."""
        if token.rival is None or not self._refused:
            return token
        wanted = self.plan.vocabulary.spell([*(it.id for it in self.buffer.tokens), token.rival.id])
        return token._replace(rival=None) if wanted.startswith(self._refused) else token

    def _settled(self) -> int:
        buffer, policy = self.buffer, self.plan.request.options.on_conflict
        holds = [buffer.settled, self.judge.held_from(buffer)]
        if policy in ("raise", "tell"):
            holds.append(self.judge.first_conflict)
        if policy == "tell":
            # A later call's conflict withdraws all of them.
            entries = buffer.entries[self.released :]
            holds += (at for at, event in entries if isinstance(event, CallStart))
        return min(hold for hold in holds if hold is not None)

    def _finish(self, end: End, rival: Rival | None) -> Generator[None]:
        # A try that cannot be closed in time is a dead end as well.
        dead_end = end == "stuck" or (end == "length" and self._job.closer is not None)
        if dead_end and self._fallbacks and len(self._fallbacks[0].kept) >= self._floor:
            self._fork(self._fallbacks.pop(0))
        elif end == "stuck" and not self._rewinder.fault:
            raise InvalidResultError(
                "No token is left that the grammar, allowed_token_ids and logit_bias all allow."
            )
        elif dead_end and self._rewinder.fault:
            self._rewind(None)
        else:
            yield from self._settle(self.buffer.finish(whole=end != "length"), rival)

    def _settle(self, fault: Fault | None, rival: Rival | None = None) -> Generator[None]:
        """Judges the values that have just ended. A better spelling comes before their checks."""
        buffer = self.buffer
        ended, buffer.ended = buffer.ended, []
        for document, written in ended:
            forks = yield from self.judge.examine(
                buffer.tokens, document, written, rival, self._floor
            )
            # Once the closer has taken over, there is no room to write a value again.
            if forks and not self._closing:
                first, *self._fallbacks = forks
                self._fallbacks.append(Fork(buffer.tokens[: written.start], set()))
                self._fork(first)
                return
        if fault:
            self.judge.note_fault(buffer.document, fault)
            self._rewind(fault)

    def _rewind(self, fault: Fault | None) -> None:
        rewinder = self._rewinder
        if fault:
            rewinder.note(self.buffer.tokens, fault)
        if (fork := rewinder.fork(self._floor)) is None:
            reason = rewinder.fault.reason.rstrip(".") if rewinder.fault else ""
            tried = f" Sampling it again {rewinder.tries} times did not help."
            raise InvalidResultError(f"{reason}.{tried if rewinder.tries else ''}")
        self._fallbacks = []
        self._fork(fork)

    def _fork(self, fork: Fork) -> None:
        self._jobs.end(self._job)
        self.judge.forget_from(len(fork.kept))
        self.buffer = ReplyBuffer(self.plan)
        for token in fork.kept:
            self.buffer.add(token, verify=False)
        self._job = self._submit(fork)

    def _submit(self, fork: Fork) -> Job:
        plan, options, signs = self.plan, self.plan.request.options, self.plan.signs
        self._refused = tuple(fork.refused)
        kept, seed = [token.id for token in fork.kept], options.seed
        is_seeded = seed is not None and seed not in _RANDOM_SEEDS
        entropy = [(seed or 0) % 2**64, len(self._jobs.progress)] if is_seeded else None
        return self._jobs.submit(
            **plan.prompt_fields(),
            max_tokens=plan.max_tokens + plan.echo_tokens,
            sampling=options,
            random=np.random.default_rng(entropy),
            matcher=self._matcher(fork, kept),
            top_logprobs=options.top_logprobs if options.scored else None,
            kept=kept,
            closer=self._closer(kept),
            stride=1 if self._watched else _UNWATCHED_STRIDE,
            heeds_rivals=bool(signs.schemas),
            hears=signs.hears if signs.limited else None,
            rated=plan.request.rated,
        )

    def _matcher(self, fork: Fork, kept: list[int]) -> Matcher | None:
        plan = self.plan
        if plan.matcher is None:
            return None
        matcher = plan.matcher.copy()
        if fork.refused:
            matcher = BanPrefixes(matcher, plan.vocabulary, fork.refused)
        if kept:
            matcher.advance(kept)
        if fork.demanded:
            matcher = RequirePrefix(matcher, plan.vocabulary, fork.demanded, plan.rendered.markers)
        return matcher

    @property
    def _watched(self) -> bool:
        """Whether a token may need an answer at once: to be shown, or to stop or rewind the job."""
        request, signs = self.plan.request, self.plan.signs
        respells = signs.limited or any(map(has_nulls, signs.schemas))
        stops = request.options.stop or request.tools
        return bool(self._streaming or stops or respells or request.validates)

    def _closer(self, kept: list[int]) -> Closer | None:
        plan = self.plan
        if plan.start is None:
            return None
        # The shortest ending may fail a check. Its repairs need room, and take no more detours.
        for_repairs = min(plan.max_tokens // 4, 64) if plan.request.validates else 0
        spare = plan.max_tokens if self._closing else for_repairs
        return Closer(plan.vocabulary, plan.rendered.markers, plan.start, spare, kept)
