"""Writes replies and events as OpenAI's chat completions and chunks."""

import dataclasses
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, assert_never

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

Json = dict[str, Any]


@dataclass
class ChatWriter:
    """Writes the response to one request."""

    model: str
    # The request used `functions`, so the call goes in `function_call`.
    legacy: bool = False
    raw_text: bool = False
    include_usage: bool = False
    _id: str = field(default_factory=lambda: f"chatcmpl-{secrets.token_hex(12)}")
    _created: int = field(default_factory=lambda: int(time.time()))
    _started: bool = False

    @classmethod
    def for_request(cls, fields: Json, model: str) -> "ChatWriter":
        """Takes the fields that shape only the response out of `fields`."""
        options = fields.pop("stream_options", {})
        if not isinstance(options, dict) or options.keys() - {"include_usage"}:
            raise InvalidRequestError("stream_options takes only include_usage.")
        return cls(
            model=str(fields.pop("model", "") or model),
            legacy="functions" in fields,
            raw_text=bool(fields.pop("raw_text", False)),
            include_usage=bool(options.get("include_usage")),
        )

    def completion(self, reply: Reply) -> Json:
        calls = [call_dict(call) for call in reply.tool_calls]
        message: Json = {"role": "assistant", "content": reply.text or (None if calls else "")}
        if reply.reasoning:
            message["reasoning_content"] = reply.reasoning
        if calls:
            message |= self._calls(calls)
        logprobs = None if reply.logprobs is None else logprobs_dict(reply.logprobs)
        choice = {"index": 0, "message": message, "logprobs": logprobs, **self._ending(reply)}
        return self._envelope("chat.completion", [choice]) | _figures(reply)

    def chunks(self, event: Event) -> list[Json]:
        match event:
            case TextDelta():
                return [self._chunk({"content": event.text})]
            case ReasoningDelta():
                return [self._chunk({"reasoning_content": event.text})]
            case CallStart():
                call = call_dict(ToolCall(event.id, event.name, ""))
                return [self._chunk(self._calls([{"index": event.index, **call}]))]
            case ArgumentsDelta():
                call = {"index": event.index, "function": {"arguments": event.text}}
                return [self._chunk(self._calls([call]))]
            case CallEnd():
                return []
            case Logprob():
                return [self._chunk({}, logprobs=logprobs_dict([event]))]
            case Reply():
                last = self._chunk({}, **self._ending(event))
                if not self.include_usage:
                    return [last | _figures(event)]
                return [last, self._envelope("chat.completion.chunk", []) | _figures(event)]
        assert_never(event)

    def _calls(self, calls: list[Json]) -> Json:
        return {"function_call": calls[0]["function"]} if self.legacy else {"tool_calls": calls}

    def _ending(self, reply: Reply) -> Json:
        legacy_call = self.legacy and reply.finish_reason == "tool_calls"
        ending = {"finish_reason": "function_call" if legacy_call else reply.finish_reason}
        return ending | ({"raw_text": reply.raw_text} if self.raw_text else {})

    def _chunk(self, delta: Json, **fields: Any) -> Json:
        if not self._started:
            self._started = True
            delta = {"role": "assistant", "content": None, **delta}
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None, **fields}
        return self._envelope("chat.completion.chunk", [choice])

    def _envelope(self, kind: str, choices: list[Json]) -> Json:
        return {
            "id": self._id,
            "object": kind,
            "created": self._created,
            "model": self.model,
            "choices": choices,
        }


def call_dict(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    return {"id": call.id, "type": "function", "function": function}


def usage_dict(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "completion_tokens": usage.completion_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def logprobs_dict(logprobs: Iterable[Logprob]) -> Json:
    def entry(scored: Logprob) -> Json:
        token = scored.piece.decode(errors="replace")
        return {"token": token, "logprob": scored.logprob, "bytes": list(scored.piece)}

    return {
        "content": [
            entry(scored) | {"top_logprobs": [entry(other) for other in scored.alternatives]}
            for scored in logprobs
        ]
    }


def _figures(reply: Reply) -> Json:
    return {"usage": usage_dict(reply.usage), "timings": dataclasses.asdict(reply.timings)}
