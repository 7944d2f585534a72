"""Decodes one request: submits its jobs, checks their tokens, and backtracks until it is whole."""

import dataclasses
import itertools
import sys
import time
from collections.abc import Callable, Generator, Iterator

import numpy as np

from strictcall.decode import cutoff
from strictcall.decode.checks import Backtrack, Check, State
from strictcall.decode.checks.conflicts.detector import ConflictCheck
from strictcall.decode.checks.repetition import RepetitionCheck, cause_of_cutoff
from strictcall.decode.checks.validation import ValidationCheck
from strictcall.decode.confidence import call_confidences, confidences
from strictcall.decode.plan import Jobs, Plan
from strictcall.decode.reader import ReplyBuffer
from strictcall.driver import Caller
from strictcall.engine.job import End, Job, Step
from strictcall.errors import (
    GenerationError,
    RepetitionError,
    RequestTimeoutError,
    TruncatedError,
)
from strictcall.grammar.ending.closing import Closer
from strictcall.grammar.filters.prefixes import BanPrefixes, RequirePrefix
from strictcall.grammar.matcher import Matcher
from strictcall.messages import (
    CallEnd,
    CallStart,
    Delta,
    Event,
    FinishReason,
    Logprob,
    ReasoningDelta,
    Reply,
    TextDelta,
    Timings,
    Usage,
)
from strictcall.schema.check.places import has_nulls

# llama.cpp's spellings of "no seed".
_RANDOM_SEEDS = (-1, 2**32 - 1)
_UNWATCHED_STRIDE = 16


class EngineWork:
    """What the driver runs for a request to a local model. A subclass says what its jobs are."""

    def __init__(self, plan: Plan, check_open: Callable[[], None]) -> None:
        self.request = plan.request
        self.prompt_tokens = plan.prompt_tokens
        self._plan = plan
        self._check_open = check_open
        self._jobs = Jobs(plan.engine)
        self._streams = False

    def start(self, caller: Caller) -> None:
        self._check_open()
        self._jobs.deliver, self._streams = caller.deliver, caller.streams
        self._flow = self._run()
        next(self._flow)

    def feed(self, message: Step | Exception | None) -> Iterator[Event]:
        try:
            if isinstance(message, Exception):
                raise message
            self._check_open()
            if message:
                self._jobs.receive(message)
                while (event := next(self._flow)) is not None:
                    yield event
                    if isinstance(event, Reply):
                        return
            if time.monotonic() >= self.request.deadline:
                timeout = self.request.options.timeout
                raise RequestTimeoutError(f"No whole reply came within timeout={timeout} s.")
        except GenerationError as error:
            error.partial = error.partial or self._partial()
            raise

    def is_slow(self, message: Step | Exception) -> bool:
        """Users' validators may run, a date may be read, or a strategy may render a prompt."""
        is_last = not isinstance(message, Step) or message.end is not None
        return self.request.validates or len(self._jobs.progress) > 1 or is_last

    def cancel(self) -> None:
        self._jobs.cancel()

    def _run(self) -> Generator[Event | None]:
        """Submits a job before it first yields. None says that it waits for the engine."""
        raise NotImplementedError

    def _partial(self) -> Reply | None:
        return None


class Completion(EngineWork):
    def __init__(self, plan: Plan, check_open: Callable[[], None]) -> None:
        super().__init__(plan, check_open)
        self._buffer = ReplyBuffer(plan)
        self._conflicts = ConflictCheck(plan, self._jobs, self._buffer)
        # What the model meant comes before the validity of what was written.
        self._checks: list[Check] = [
            self._conflicts,
            ValidationCheck(plan.vocabulary),
            RepetitionCheck(plan),
        ]
        # How many of the buffer's entries the caller has seen, and the ids of their calls.
        self._released = 0
        self._ids: dict[int, str] = {}
        self._closing = False
        self._has_resampled = False

    def _run(self) -> Generator[Event | None]:
        self._job = self._submit(Backtrack([], set()))
        while True:
            step = yield from self._jobs.next_step(self._job)
            self._closing |= step.end == "closed"
            backtrack = yield from self._read(step)
            end = "stop" if self._buffer.parser.stopped else step.end
            if end and not backtrack:
                backtrack = yield from self._finish(step, end)
            if backtrack:
                self._go_back(backtrack)
            elif end:
                self._jobs.end(self._job)
                yield self._reply(end)
            elif self._streams:
                yield from self._release(self._settled())

    def _read(self, step: Step) -> Generator[None, None, Backtrack | None]:
        for token in step.tokens:
            for check in self._checks:
                check.before_token(token.masked)
            self._buffer.add(token)
            if backtrack := (yield from self._examine(None)):
                return backtrack
            if self._buffer.parser.stopped:
                break
        return None

    def _finish(self, step: Step, end: End) -> Generator[None, None, Backtrack | None]:
        # A further try that cannot be closed in time is a dead end as well.
        if end == "stuck" or (end == "length" and self._job.closer and self._has_resampled):
            return (yield from self._examine("stuck"))
        tokens, ends = self._buffer.tokens, self._plan.rendered.ends
        if ends and end == "stop" and ends.take_back(self._spelled()):
            return Backtrack(list(tokens), set())
        for check in self._checks:
            check.before_token(step.masked)
        self._buffer.finish(whole=end != "length")
        return (yield from self._examine(end))

    def _examine(self, end: End | None) -> Generator[None, None, Backtrack | None]:
        floor = self._buffer.entries[self._released - 1].position + 1 if self._released else 0
        state = State(self._buffer, floor, end, self._closing)
        for check in self._checks:
            verdict = check.examine(state)
            if isinstance(verdict, Generator):
                verdict = yield from verdict
            if verdict:
                return verdict
        return None

    def _go_back(self, backtrack: Backtrack) -> None:
        self._jobs.end(self._job)
        self._has_resampled |= backtrack.resamples
        self._buffer = ReplyBuffer(self._plan)
        for token in backtrack.kept:
            self._buffer.add(token, verify=False)
        for check in self._checks:
            check.restart(self._buffer, backtrack)
        self._job = self._submit(backtrack)

    def _settled(self) -> int:
        """How many tokens neither a check nor a strategy can take back."""
        if self.request.holds_reply:
            return 0
        buffer, held = self._buffer, self.request.held_tools
        holds = [len(buffer.tokens), *(check.held_from(buffer) for check in self._checks)]
        # A strategy that withdraws one call withdraws all of them.
        calls = (it for it in buffer.documents if it.tool and it.tool.name in held)
        holds += (call.named_until - 1 for call in itertools.islice(calls, 1))
        return min(hold for hold in holds if hold is not None)

    def _release(self, settled: int) -> Iterator[Delta | Logprob]:
        for position, event in self._buffer.entries[self._released :]:
            if position >= settled:
                break
            self._released += 1
            if isinstance(event, CallStart):
                self._ids[event.index] = event.id
            yield self._identified(event) if isinstance(event, CallEnd) else event

    def _identified(self, end: CallEnd) -> CallEnd:
        """A backtrack parses the output again, but a call keeps the id that it was shown with."""
        call = dataclasses.replace(end.call, id=self._ids.get(end.index, end.call.id))
        return CallEnd(end.index, call)

    def _submit(self, backtrack: Backtrack) -> Job:
        plan, request, options = self._plan, self.request, self.request.options
        kept, seed = [token.id for token in backtrack.kept], options.seed
        is_seeded = seed is not None and seed not in _RANDOM_SEEDS
        entropy = [seed % 2**64, len(self._jobs.progress)] if is_seeded else None
        text = backtrack.demanded if kept or backtrack.demanded else plan.dictated
        dictated = plan.vocabulary.encode_exactly(text, plan.rendered.markers) if text else []
        return self._jobs.submit(
            **plan.prompt_fields(),
            max_tokens=plan.max_tokens + plan.echo_tokens,
            sampling=options,
            random=np.random.default_rng(entropy),
            matcher=self._matcher(backtrack, kept),
            top_logprobs=options.top_logprobs if request.scored else None,
            kept=kept,
            closer=self._closer(kept),
            stride=1 if self._is_watched else _UNWATCHED_STRIDE,
            checks=plan.checks(len(kept) + len(dictated) - 1),
            with_confidence=request.with_confidence or bool(request.callable_tools),
        )

    def _matcher(self, backtrack: Backtrack, kept: list[int]) -> Matcher | None:
        plan = self._plan
        if plan.matcher is None:
            return None
        matcher = plan.matcher.copy()
        if backtrack.refused:
            matcher = BanPrefixes(matcher, plan.vocabulary, backtrack.refused)
        if kept:
            matcher.advance(kept)
        if backtrack.demanded:
            markers = plan.rendered.markers
            matcher = RequirePrefix(matcher, plan.vocabulary, backtrack.demanded, markers)
        return matcher

    @property
    def _is_watched(self) -> bool:
        """Whether a token may need an answer at once: to be shown, or to stop the job."""
        request = self.request
        may_stop = request.options.stop or request.tools or request.validates
        return bool(self._streams or may_stop) or any(map(has_nulls, self._plan.schemas))

    def _closer(self, kept: list[int]) -> Closer | None:
        plan = self._plan
        if plan.start is None:
            return None
        # The shortest ending may fail a check. Its repairs need room, and take no more detours.
        for_repairs = min(plan.max_tokens // 4, 64) if self.request.validates else 0
        spare = plan.max_tokens if self._closing else for_repairs
        return Closer(plan.vocabulary, plan.rendered.markers, plan.start, spare, kept)

    def _reply(self, end: End) -> Reply:
        prose = self._buffer.parser.prose
        reply = self._concluded(end) if prose is None else self._so_far("stop")
        if not self._streams:
            return dataclasses.replace(reply, prose=prose)
        shown = tuple(entry.event for entry in self._buffer.entries[: self._released])
        held = tuple(self._release(sys.maxsize))
        return dataclasses.replace(reply, prose=prose, shown=shown, held=held)

    def _concluded(self, end: End) -> Reply:
        request, buffer = self.request, self._buffer
        called, in_call = any(buffer.events(CallEnd)), buffer.parser.in_call
        if end == "length":
            reply = self._so_far("length")
            if cutoff.is_error(request, reply.text, called=called, in_call=in_call):
                raise self._truncated(reply)
            return reply
        if in_call or (request.must_call and not called):
            raise GenerationError("The reply ended before its tool call was whole.")
        if end == "closed" and not (called or request.output):
            return self._so_far("length")
        reply = self._so_far("tool_calls" if called else "stop")
        value = None if called else buffer.value
        reply = dataclasses.replace(reply, value=value, shortened=end == "closed")
        if called or not request.with_confidence:
            return reply
        bent = {conflict.path for conflict in reply.conflicts}
        found = confidences(buffer, self._conflicts.refusals.own_tokens, bent)
        return dataclasses.replace(reply, confidences=found)

    def _spelled(self) -> bytes:
        return self._plan.vocabulary.spell(token.id for token in self._buffer.tokens)

    def _partial(self) -> Reply:
        return self._so_far("stop")

    def _so_far(self, finish_reason: FinishReason) -> Reply:
        plan, buffer = self._plan, self._buffer
        first, *later = work = self._jobs.progress
        raw = self._spelled()[len(plan.echo) :]
        reasoning = {at for at, event in buffer.entries if isinstance(event, ReasoningDelta)}
        conflicts = tuple(self._conflicts.conflicts())
        return Reply(
            text="".join(event.text for event in buffer.events(TextDelta)),
            reasoning="".join(event.text for event in buffer.events(ReasoningDelta)),
            tool_calls=tuple(self._identified(end).call for end in buffer.events(CallEnd)),
            finish_reason=finish_reason,
            usage=Usage(
                prompt_tokens=plan.prompt_tokens,
                completion_tokens=max(0, len(buffer.tokens) - plan.echo_tokens),
                cached_tokens=first.cached_tokens,
                reasoning_tokens=len(reasoning),
            ),
            timings=Timings(
                forward_passes=sum(job.forward_passes for job in work),
                forced_tokens=sum(token.forced for token in buffer.tokens),
                prompt_ms=first.prompt_ms,
                generation_ms=first.generation_ms
                + sum(job.prompt_ms + job.generation_ms for job in later),
            ),
            raw_text=raw.decode(errors="replace"),
            logprobs=tuple(buffer.events(Logprob)) if self.request.scored else None,
            shown_tools=self.request.shown_tools,
            stop=buffer.parser.stop,
            conflicts=conflicts,
            call_confidences=call_confidences(buffer, conflicts),
        )

    def _truncated(self, reply: Reply) -> TruncatedError:
        plan = self._plan
        asked, size = self.request.options.max_tokens, plan.engine.context_size
        cause = (
            f"max_tokens={asked}. Raise max_tokens"
            if asked == plan.max_tokens
            else f"the end of the context (n_ctx={size}), which bounds max_tokens. Raise n_ctx"
        )
        message = f"The reply was cut off after {reply.usage.completion_tokens} tokens by {cause}."
        if loop := cause_of_cutoff(plan, self._buffer):
            return RepetitionError(f"{message} {loop}", reply)
        return TruncatedError(message, reply)
