"""One request to a server, whose reply is judged as a local one would be."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import Any

from strictcall._pickles import stored
from strictcall.cancellation import start_thread
from strictcall.decode import cutoff
from strictcall.driver import Caller
from strictcall.errors import (
    GenerationError,
    InvalidRequestError,
    InvalidResultError,
    TruncatedError,
)
from strictcall.messages import Conflict, Event, Logprob, Reply, Request, TextDelta, Timings, Usage
from strictcall.wire.conflicts import read_conflict
from strictcall.wire.errors import as_error

# How servers spell these two ends. Any other, such as vLLM's "abort", is no whole reply.
_FINISHED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_CUT_OFF = ("length", "max_tokens", "model_length")


@stored
@dataclass
class RemoteReply:
    """What has come from the server so far."""

    text: str = ""
    finish_reason: str | None = None
    refusal: str = ""
    shortened: bool = False
    conflicts: tuple[Conflict, ...] = ()
    usage: Usage = field(default_factory=lambda: Usage(0, 0, 0))
    logprobs: tuple[Logprob, ...] | None = None
    started: float = field(default_factory=time.perf_counter)

    def add(self, response: Any, part: str) -> str:
        """`part` is "message" for a whole response, and "delta" for a chunk of one."""
        if usage := getattr(response, "usage", None):
            cached = getattr(getattr(usage, "prompt_tokens_details", None), "cached_tokens", 0)
            self.usage = Usage(usage.prompt_tokens, usage.completion_tokens, cached or 0)
        if not response.choices:
            return ""
        choice = response.choices[0]
        message = getattr(choice, part)
        text: str = getattr(message, "content", None) or ""
        self.text += text
        self.refusal += getattr(message, "refusal", None) or ""
        self.finish_reason = choice.finish_reason or self.finish_reason
        self.shortened |= getattr(choice, "shortened", None) is True
        if conflicts := getattr(choice, "conflicts", None):
            self.conflicts = tuple(map(read_conflict, conflicts))
        if scored := getattr(getattr(choice, "logprobs", None), "content", None):
            self.logprobs = (*(self.logprobs or ()), *map(_logprob, scored))
        return text

    def whole(self, value: Any) -> Reply:
        """Servers do not agree on timings, so the whole wait counts as generation."""
        timings = Timings(0, 0, 0.0, (time.perf_counter() - self.started) * 1000)
        reply = Reply(self.text, "", (), "stop", self.usage, timings, self.text, self.logprobs)
        return replace(reply, value=value, shortened=self.shortened, conflicts=self.conflicts)


def _logprob(entry: Any) -> Logprob:
    others = tuple(map(_logprob, getattr(entry, "top_logprobs", None) or ()))
    return Logprob(bytes(entry.bytes or entry.token.encode()), entry.logprob, others)


def check_caller(create: Any, blocking: bool) -> bool:
    """Whether the client is an async one, which a blocking caller cannot use."""
    is_async = inspect.iscoroutinefunction(inspect.unwrap(create))
    if is_async and blocking:
        raise InvalidRequestError("An async client needs acall, astream or abatch.")
    return is_async


class HttpCall:
    """The driver's `Completion` on a server. The client runs on a thread, or on the event loop."""

    prompt_tokens = 0

    def __init__(
        self, request: Request, create: Any, arguments: Mapping[str, Any], constraint: str
    ) -> None:
        """`constraint` names the fields that hold it."""
        self.request = request
        self._create = functools.partial(create, **arguments)
        self._constraint = constraint
        self._reply = RemoteReply()
        self._work: Future[None] | None = None
        self._cancelled = False

    def start(self, caller: Caller) -> None:
        self._part = "delta" if caller.streams else "message"
        if check_caller(self._create.func, caller.loop is None) and caller.loop:
            self._work = asyncio.run_coroutine_threadsafe(self._async_call(caller), caller.loop)
        else:
            self._work = start_thread(functools.partial(self._call, caller))
        self._work.add_done_callback(caller.deliver)

    def feed(self, message: Any) -> Iterator[Event]:
        if message is None:
            return
        if not isinstance(message, Future):
            yield TextDelta(self._reply.add(message, self._part))
            return
        try:
            message.result()
        except Exception as error:
            # So that a conflict raises what it would in process.
            if (ours := as_error(getattr(error, "body", None))) is None:
                raise
            ours.partial = self._reply
            raise ours from error
        yield self._reply.whole(self._value())

    def is_slow(self, message: Any) -> bool:
        return isinstance(message, Future) and self.request.validates

    def cancel(self) -> None:
        self._cancelled = True
        if self._work:
            self._work.cancel()

    def _call(self, caller: Caller) -> None:
        if not caller.streams:
            caller.deliver(self._create())
            return
        with contextlib.closing(self._create(stream=True)) as chunks:
            for chunk in itertools.takewhile(lambda _: not self._cancelled, chunks):
                caller.deliver(chunk)

    async def _async_call(self, caller: Caller) -> None:
        if not caller.streams:
            caller.deliver(await self._create())
            return
        async with await self._create(stream=True) as chunks:
            async for chunk in chunks:
                caller.deliver(chunk)

    def _value(self) -> Any:
        reply, output = self._reply, self.request.output
        reason = str(reply.finish_reason).lower()
        if reply.refusal or reason not in (*_FINISHED, *_CUT_OFF):
            ending = f"its finish_reason is {reply.finish_reason!r}."
            cause = reply.refusal or (ending if reply.finish_reason else "it ended early.")
            raise GenerationError(f"The server gave no whole reply: {cause}", reply)
        if output is None:
            return reply.text
        doubt = f"(The server may not enforce this {self._constraint}.)"
        if reason in _CUT_OFF and not cutoff.is_usable(output, reply.text, "value"):
            raise TruncatedError(f"The reply was cut off. Raise max_tokens. {doubt}", reply)
        try:
            return output.load(reply.text)
        except InvalidResultError as error:
            raise InvalidResultError(f"{error} {doubt}", reply) from error
