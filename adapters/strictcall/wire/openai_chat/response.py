"""Writes replies and events as OpenAI's chat completions and chunks."""

import dataclasses
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import assert_never

from strictcall.errors import InvalidRequestError
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Event,
    Logprob,
    ReasoningDelta,
    Reply,
    TextDelta,
    ToolCall,
    Usage,
)
from strictcall.outputs.segments import HoleValues
from strictcall.wire.conflicts import conflict_dict
from strictcall.wire.fields import Json, as_object, take_count, take_name
from strictcall.wire.hints import take_hints

MAX_CHOICES = 128
_CHUNK = "chat.completion.chunk"


@dataclass
class Envelope:
    """What every response or chunk for one request has in common."""

    id: str
    model: str
    include_usage: bool
    prompts: int
    # The number of choices for each prompt.
    n: int
    created: int = field(default_factory=lambda: int(time.time()))
    _ended: dict[int, Reply] = field(default_factory=dict)

    @classmethod
    def for_request(cls, fields: Json, model: str, id_prefix: str, prompts: int = 1) -> "Envelope":
        """Takes `model`, `n` and `stream_options` out of `fields`."""
        include_usage = take_stream_options(fields)
        model = take_name(fields, "model") or model
        n = take_count(fields, "n", 1, MAX_CHOICES // prompts)
        identifier = f"{id_prefix}-{secrets.token_hex(12)}"
        return cls(identifier, model, include_usage, prompts, n)

    def around(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self.id,
            "object": kind,
            "created": self.created,
            "model": self.model,
            "choices": choices,
        }

    def last_chunks(self, kind: str, choice: Json, reply: Reply) -> list[Json]:
        """Those of one choice. The figures come with the choice that ends last."""
        self._ended[choice["index"]] = reply
        last = self.around(kind, [choice])
        if len(self._ended) < self.prompts * self.n:
            return [last]
        figures = self.figures([self._ended[index] for index in sorted(self._ended)])
        return [last, self.around(kind, []) | figures] if self.include_usage else [last | figures]

    def figures(self, replies: Sequence[Reply]) -> Json:
        """A prompt counts once, however many choices share it."""
        usages = [reply.usage for reply in replies]
        sharing = [usages[start : start + self.n] for start in range(0, len(usages), self.n)]
        usage = Usage(
            prompt_tokens=sum(group[0].prompt_tokens for group in sharing),
            completion_tokens=sum(it.completion_tokens for it in usages),
            cached_tokens=sum(min(it.cached_tokens for it in group) for group in sharing),
            reasoning_tokens=sum(it.reasoning_tokens for it in usages),
        )
        timings = dataclasses.asdict(replies[-self.n].timings)
        return {"usage": usage.as_dict(), "timings": timings}


@dataclass
class ChatWriter:
    """Writes the response to one request."""

    envelope: Envelope
    # The request used `functions`, so the call goes in `function_call`.
    legacy: bool = False
    raw_text: bool = False
    _started: set[int] = field(default_factory=set)

    @classmethod
    def for_request(cls, fields: Json, model: str) -> "ChatWriter":
        """Takes the fields that shape only the response out of `fields`."""
        envelope = Envelope.for_request(fields, model, "chatcmpl")
        return cls(envelope, "functions" in fields, bool(fields.pop("raw_text", False)))

    def completion(self, *replies: Reply) -> Json:
        choices = [self._choice(index, reply) for index, reply in enumerate(replies)]
        return self.envelope.around("chat.completion", choices) | self.envelope.figures(replies)

    def chunks(self, event: Event, index: int = 0) -> list[Json]:
        """`index` is that of the choice."""
        match event:
            case TextDelta():
                choice = self._delta(index, {"content": event.text})
            case ReasoningDelta():
                choice = self._delta(index, {"reasoning_content": event.text})
            case CallStart():
                call = call_dict(ToolCall(event.id, event.name, ""))
                choice = self._delta(index, self._calls([{"index": event.index, **call}]))
            case ArgumentsDelta():
                call = {"index": event.index, "function": {"arguments": event.text}}
                choice = self._delta(index, self._calls([call]))
            case CallEnd():
                return []
            case Logprob():
                choice = self._delta(index, {}) | {"logprobs": logprobs_dict([event])}
            case Reply():
                choice = self._delta(index, {}) | self._ending(event)
                return self.envelope.last_chunks(_CHUNK, choice, event)
            case _:
                assert_never(event)
        return [self.envelope.around(_CHUNK, [choice])]

    def _choice(self, index: int, reply: Reply) -> Json:
        calls = [call_dict(call) for call in reply.tool_calls]
        message: Json = {"role": "assistant", "content": reply.text or (None if calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if calls:
            message |= self._calls(calls)
        logprobs = None if reply.logprobs is None else logprobs_dict(reply.logprobs)
        return {"index": index, "message": message, "logprobs": logprobs, **self._ending(reply)}

    def _calls(self, calls: list[Json]) -> Json:
        return {"function_call": calls[0]["function"]} if self.legacy else {"tool_calls": calls}

    def _ending(self, reply: Reply) -> Json:
        ending = ending_dict(reply)
        if self.legacy and reply.finish_reason == "tool_calls":
            ending["finish_reason"] = "function_call"
        return ending | ({"raw_text": reply.raw_text} if self.raw_text else {})

    def _delta(self, index: int, delta: Json) -> Json:
        if index not in self._started:
            self._started.add(index)
            delta = {"role": "assistant", "content": None, **delta}
        return {"index": index, "delta": delta, "logprobs": None, "finish_reason": None}


def take_stream_options(fields: Json) -> bool:
    """Returns whether the usage is asked for."""
    given = as_object(fields.pop("stream_options", {}), "stream_options")
    options = {name: value for name, value in given.items() if value}
    take_hints(options, {"include_obfuscation": "events are not padded"}, "stream_options")
    if options.keys() - {"include_usage"}:
        raise InvalidRequestError("stream_options takes only include_usage.")
    return bool(options)


def ending_dict(reply: Reply) -> Json:
    return {"finish_reason": reply.finish_reason, **remarks_dict(reply)}


def remarks_dict(reply: Reply) -> Json:
    """What strictcall adds to a reply in every format, where there is something to say."""
    remarks: Json = {}
    if reply.shortened:
        remarks["shortened"] = True
    if reply.conflicts:
        remarks["conflicts"] = list(map(conflict_dict, reply.conflicts))
    if reply.call_confidences:
        remarks["confidences"] = list(reply.call_confidences)
    if reply.trimmed:
        remarks["trimmed"] = reply.trimmed
    if isinstance(reply.value, HoleValues):
        remarks["values"] = reply.value
    if reply.quotes:
        remarks["quotes"] = [citation.as_dict() for citation in reply.quotes]
    if reply.shown_tools is not None:
        remarks["shown_tools"] = list(reply.shown_tools)
    return remarks


def readable(scored: Logprob) -> tuple[str, float]:
    # JSON has no -Infinity; OpenAI writes -9999.
    return scored.piece.decode(errors="replace"), max(scored.logprob, -9999.0)


def call_dict(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def logprobs_dict(logprobs: Iterable[Logprob]) -> Json:
    def entry(scored: Logprob) -> Json:
        token, logprob = readable(scored)
        return {"token": token, "logprob": logprob, "bytes": list(scored.piece)}

    return {
        "content": [
            entry(scored) | {"top_logprobs": [entry(other) for other in scored.alternatives]}
            for scored in logprobs
        ]
    }
