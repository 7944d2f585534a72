"""Keeps a `Decimal` exact on its way through LangChain, which reads JSON's fractions as floats.

One that a float would change is written as a string. Its class takes that too, and it outlasts
merged chunks, caches and checkpoints.
"""

import dataclasses
import json
from decimal import Decimal
from typing import Any

from strictcall import exact_json
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Event,
    Reply,
    Request,
    TextDelta,
    ToolCall,
)


class ExactDecimals:
    def __init__(self, request: Request, *, in_answer: bool) -> None:
        """`in_answer` is for an answer whose text LangChain parses, and not our own parser."""
        self._tools = {it.name: it.schema for it in request.tools if it.schema.has_decimals}
        has_decimals = in_answer and getattr(request.output, "has_decimals", False)
        self._answer: Any = request.output if has_decimals else None
        self._holds_call = False

    def reply(self, reply: Reply) -> Reply:
        is_answer = self._answer and reply.finish_reason == "stop"
        text = _written(self._answer, reply.text) if is_answer else reply.text
        calls = tuple(map(self._call, reply.tool_calls))
        return dataclasses.replace(reply, text=text, tool_calls=calls)

    def events(self, event: Event) -> list[Event]:
        """JSON that may hold a `Decimal` comes in one piece."""
        match event:
            case CallStart():
                self._holds_call = event.name in self._tools
            case ArgumentsDelta() if self._holds_call:
                return []
            case CallEnd() if self._holds_call:
                return [ArgumentsDelta(event.index, self._call(event.call).arguments)]
            case TextDelta() if self._answer:
                return []
            case Reply():
                reply = self.reply(event)
                return [TextDelta(reply.text), reply] if self._answer else [reply]
        return [event]

    def _call(self, call: ToolCall) -> ToolCall:
        if schema := self._tools.get(call.name):
            return dataclasses.replace(call, arguments=_written(schema, call.arguments))
        return call


def _written(schema: Any, text: str) -> str:
    return json.dumps(schema.parse(text), ensure_ascii=False, default=_for_json)


def _for_json(number: Decimal) -> float | str:
    digits = exact_json.spell(number)
    return float(number) if repr(float(number)) == digits else digits
