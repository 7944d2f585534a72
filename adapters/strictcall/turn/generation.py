"""One request from submission to reply. It never waits: `waiting` feeds it the engine's steps."""

import math
import sys
import time
from collections.abc import Callable, Generator, Iterator

from strictcall.chat.render import asking
from strictcall.engine.job import Step
from strictcall.errors import GenerationError, RequestTimeoutError, TruncatedError
from strictcall.messages import Event, Reply
from strictcall.turn import outcome
from strictcall.turn.attempt import Attempt
from strictcall.turn.conflicts import policy
from strictcall.turn.conflicts.findings import Finding
from strictcall.turn.jobs import Deliver, Jobs
from strictcall.turn.plan import Plan
from strictcall.turn.quoting import with_citations


class Generation:
    def __init__(self, plan: Plan, check_open: Callable[[], None]) -> None:
        self.done = False
        self.deadline = math.inf
        self.request = plan.request
        self.prompt_tokens = plan.prompt_tokens
        self._plan = plan
        self._check_open = check_open
        self._allows_prose = bool(plan.rendered.layout and plan.rendered.layout.prose)
        self._jobs: Jobs | None = None

    @property
    def may_be_slow(self) -> bool:
        """Whether a step may run users' validators, read a date or render another prompt."""
        forked = self._jobs is not None and len(self._jobs.progress) > 1
        return self.request.validates or forked or self._allows_prose

    def start(self, deliver: Deliver, *, streaming: bool = True) -> None:
        self._check_open()
        if self.request.options.timeout:
            self.deadline = time.monotonic() + self.request.options.timeout
        self._jobs = Jobs(self._plan.engine, deliver)
        self._attempt = Attempt(self._plan, self._jobs, streaming=streaming)
        self._flow = self._run(self._jobs, streaming)

    def cancel(self) -> None:
        self.done = True
        if self._jobs:
            self._jobs.cancel()

    def feed(self, step: Step | Exception | None) -> Iterator[Event]:
        """None means that the wait ended with nothing new."""
        assert self._jobs
        try:
            if isinstance(step, Exception):
                raise step
            self._check_open()
            if step:
                self._jobs.receive(step)
                while (event := next(self._flow, None)) is not None:
                    self.done |= isinstance(event, Reply)
                    yield event
            if not self.done and time.monotonic() >= self.deadline:
                timeout = self.request.options.timeout
                raise RequestTimeoutError(f"No whole reply came within timeout={timeout} s.")
        except Exception as error:
            self.cancel()
            if isinstance(error, GenerationError) and error.partial is None:
                error.partial = outcome.so_far(self._attempt, "stop", self._jobs.progress)
            raise

    def _run(self, jobs: Jobs, streaming: bool) -> Generator[Event | None]:
        reply = yield from self._reply(jobs, streaming)
        on_conflict, findings = self.request.options.on_conflict, self._attempt.detector.findings()
        if policy.tells(on_conflict, reply, findings):
            reply = yield from self._tell(reply, findings, jobs, streaming)
        elif policy.raises(on_conflict, findings):
            raise policy.error_for(reply)
        yield from self._attempt.release(sys.maxsize)
        yield with_citations(self.request, reply)

    def _reply(self, jobs: Jobs, streaming: bool) -> Generator[Event | None, None, Reply]:
        attempt = self._attempt
        try:
            end = yield from attempt.run()
            if (prose := attempt.buffer.reader.prose) is None:
                return outcome.conclude(attempt, end, jobs.progress)
        except TruncatedError:
            # A model that is kept from its value may never come to an end, and that is the cause.
            if policy.raises(self.request.options.on_conflict, attempt.detector.findings()):
                raise policy.error_for(outcome.so_far(attempt, "length", jobs.progress)) from None
            raise
        return (yield from self._typed_answer(prose, jobs, streaming))

    def _typed_answer(
        self, prose: str, jobs: Jobs, streaming: bool
    ) -> Generator[Event | None, None, Reply]:
        first = self._attempt
        said = outcome.so_far(first, "stop", jobs.progress)
        plan = self._plan.for_request(asking.typed_answer(first.plan.request, prose))
        self._attempt = Attempt(plan, jobs, streaming=streaming)
        reply = yield from self._reply(jobs, streaming)
        shown = [entry.event for entry in first.buffer.entries[: first.released]]
        return outcome.joined(shown, said, reply)

    def _tell(
        self, bent: Reply, findings: list[Finding], jobs: Jobs, streaming: bool
    ) -> Generator[Event | None, None, Reply]:
        first, on_conflict = self._attempt, self.request.options.on_conflict
        plan = self._plan.for_request(policy.told(self.request, bent, findings))
        self._attempt = Attempt(plan, jobs, streaming=streaming)
        reply = yield from self._reply(jobs, streaming)
        if policy.raises(on_conflict, self._attempt.detector.findings()):
            # A given value is the cause, whatever the model tried in its place.
            raise policy.error_for(bent if any(it.given for it in bent.conflicts) else reply)
        if policy.substitutes(plan, bent, findings, reply):
            raise policy.error_for(bent)
        shown = [entry.event for entry in first.buffer.entries[: first.released]]
        return outcome.joined(shown, bent, reply)
