"""Our events and replies to LlamaIndex's responses, each of which holds the whole reply so far."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.base.llms.types import (
    ChatMessage,
    ChatResponse,
    CompletionResponse,
    LogProb,
    TextBlock,
    ThinkingBlock,
    ToolCallBlock,
)
from pydantic import BaseModel

from llama_index.llms.strictcall._programs import python_arguments, would_stick
from llama_index.llms.strictcall._retrieved import remember_quotes
from strictcall.compat.partial import PartialJson
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Event,
    ReasoningDelta,
    Reply,
    TextDelta,
    ToolCall,
)
from strictcall.schema import known_quotes, with_quotes
from strictcall.tools import Tool
from strictcall.wire.openai_chat.response import call_dict

# The classes of pydantic programs, by the names of their tools.
Outputs = Mapping[str, type[BaseModel]]


def whole_response(
    reply: Reply, model_name: str, outputs: Outputs, tools: Sequence[Tool]
) -> ChatResponse:
    remember_quotes(reply)
    usage, notes = reply.usage.as_dict(), reply.notes()
    raw = {
        "model": model_name,
        "choices": [{"index": 0, "text": reply.text, "finish_reason": reply.finish_reason}],
        "usage": usage,
        "timings": dataclasses.asdict(reply.timings),
        "shortened": reply.shortened,
    }
    arguments = [
        with_quotes(_arguments(call, tools), notes.get("quotes"), index)
        for index, call in enumerate(reply.tool_calls)
    ]
    for index, call in enumerate(reply.tool_calls):
        if call.name in outputs:
            with known_quotes(notes.get("quotes")):
                arguments[index] = python_arguments(outputs[call.name], arguments[index])
    message = _message(reply.text, reply.reasoning, reply.tool_calls, arguments)
    # An agent keeps the message and drops the response.
    message.additional_kwargs |= notes
    counts = {name: count for name, count in usage.items() if isinstance(count, int)}
    return ChatResponse(
        message=message, raw=raw, additional_kwargs=counts | notes, logprobs=_logprobs(reply)
    )


def to_completion(response: ChatResponse) -> CompletionResponse:
    return CompletionResponse(
        text=response.message.content or "",
        delta=response.delta,
        raw=response.raw,
        additional_kwargs=response.additional_kwargs,
        logprobs=response.logprobs,
    )


class Stream:
    """A call appears once it is whole and valid. Only a pydantic program's is also previewed."""

    def __init__(self, model_name: str, outputs: Outputs, tools: Sequence[Tool]) -> None:
        self._model_name = model_name
        self._outputs = outputs
        self._tools = tools
        self._text = ""
        self._reasoning = ""
        self._calls: list[ToolCall] = []
        self._open = ToolCall("", "", "")
        self._arguments = PartialJson()

    def add(self, event: Event) -> ChatResponse | None:
        """The response to give for the next event, if any."""
        match event:
            case TextDelta():
                self._text += event.text
                return self._response(self._calls, event.text)
            case ReasoningDelta():
                self._reasoning += event.text
                return self._response(self._calls, thinking_delta=event.text)
            case CallStart():
                self._open, self._arguments = ToolCall(event.id, event.name, ""), PartialJson()
            case ArgumentsDelta() if self._open.name in self._outputs:
                if self._arguments.add(event.text):
                    preview = json.dumps(self._arguments.value, ensure_ascii=False)
                    call = dataclasses.replace(self._open, arguments=preview)
                    return self._response([*self._calls, call])
            case CallEnd():
                self._calls.append(event.call)
                return self._response(self._calls)
            case Reply():
                whole = whole_response(event, self._model_name, self._outputs, self._tools)
                return whole.model_copy(update={"delta": ""})
        return None

    def _response(
        self, calls: list[ToolCall], delta: str = "", **extra: str
    ) -> ChatResponse | None:
        arguments = [_arguments(call, self._tools) for call in calls]
        for call, given in zip(calls, arguments, strict=True):
            if call.name in self._outputs and would_stick(self._outputs[call.name], given):
                if not (delta or extra):
                    return None
                calls, arguments = [], []
                break
        message = _message(self._text, self._reasoning, calls, arguments)
        return ChatResponse(message=message, delta=delta, additional_kwargs=extra)


def _arguments(call: ToolCall, tools: Sequence[Tool]) -> Any:
    """A tool is run with these as they are, so a `Decimal` parameter gets a `Decimal`."""
    schema = next(tool.schema for tool in tools if tool.name == call.name)
    return schema.parse(call.arguments) if schema.has_decimals else json.loads(call.arguments)


def _message(
    text: str, reasoning: str, calls: Sequence[ToolCall], arguments: Sequence[dict[str, Any]]
) -> ChatMessage:
    blocks: list[Any] = [ThinkingBlock(content=reasoning)] if reasoning else []
    if text or not calls:
        blocks.append(TextBlock(text=text))
    blocks += [
        ToolCallBlock(tool_call_id=it.id, tool_name=it.name, tool_kwargs=given)
        for it, given in zip(calls, arguments, strict=True)
    ]
    # Streaming programs look for calls here, and ignore the blocks.
    extra = {"tool_calls": list(map(call_dict, calls))} if calls else {}
    return ChatMessage(role="assistant", blocks=blocks, additional_kwargs=extra)


def _logprobs(reply: Reply) -> list[list[LogProb]] | None:
    if reply.logprobs is None:
        return None
    return [
        [
            LogProb(token=it.piece.decode(errors="replace"), logprob=it.logprob, bytes=[*it.piece])
            for it in scored.alternatives or (scored,)
        ]
        for scored in reply.logprobs
    ]
