"""Reads a server's reply, and judges it as a local one would be."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from strictcall.errors import GenerationError, InvalidResultError, TruncatedError
from strictcall.messages import Conflict, Logprob, Timings, Usage
from strictcall.outputs.types import Output
from strictcall.result import Result
from strictcall.turn import cutoff
from strictcall.turn.conflicts import policy
from strictcall.wire.conflicts import read_conflict
from strictcall.wire.errors import as_error

# How servers spell these two ends. Any other, such as vLLM's "abort", is no whole reply.
_FINISHED = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_CUT_OFF = ("length", "max_tokens", "model_length")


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

    def result(self, value: Any) -> Result[Any]:
        """Servers do not agree on timings, so the whole wait counts as generation."""
        timings = Timings(0, 0, 0.0, (time.perf_counter() - self.started) * 1000)
        return Result(
            value=value,
            text=self.text,
            usage=self.usage,
            timings=timings,
            shortened=self.shortened,
            conflicts=self.conflicts,
            logprobs=self.logprobs,
        )


def _logprob(entry: Any) -> Logprob:
    others = tuple(map(_logprob, getattr(entry, "top_logprobs", None) or ()))
    return Logprob(bytes(entry.bytes or entry.token.encode()), entry.logprob, others)


@dataclass
class RemoteCall:
    """One request, and its reply."""

    arguments: Mapping[str, Any]
    output: Output | None
    # The names of the fields that hold the constraint.
    constraint: str
    warns: bool
    reply: RemoteReply = field(default_factory=RemoteReply)

    @contextlib.contextmanager
    def raising_ours(self) -> Iterator[None]:
        """Around the client's work, so that a conflict raises what it would in process."""
        try:
            yield
        except Exception as error:
            ours = as_error(getattr(error, "body", None))
            if ours is None:
                raise
            ours.partial = self.reply
            raise ours from error

    def result(self) -> Result[Any]:
        result = self.reply.result(self._value())
        if self.warns:
            policy.warn_of(result.conflicts)
        return result

    def _value(self) -> Any:
        reply, output = self.reply, self.output
        reason = str(reply.finish_reason).lower()
        if reply.refusal or reason not in (*_FINISHED, *_CUT_OFF):
            ending = f"its finish_reason is {reply.finish_reason!r}."
            cause = reply.refusal or (ending if reply.finish_reason else "it ended early.")
            raise GenerationError(f"The server gave no whole reply: {cause}", reply)
        if output is None:
            return reply.text
        doubt = f"(The server may not enforce this {self.constraint}.)"
        if reason in _CUT_OFF and not cutoff.is_usable(output, reply.text, "value"):
            raise TruncatedError(f"The reply was cut off. Raise max_tokens. {doubt}", reply)
        cutoff.tell_if_shortened(reply.shortened, "value")
        try:
            return output.load(reply.text)
        except InvalidResultError as error:
            raise InvalidResultError(f"{error} {doubt}", reply) from error
