"""Finds whole, valid calls in the two wrong places where models write them.

One is the end of a block of reasoning that is never closed. The other is an answer that is nothing
but a call, in plain JSON or in a fence. The grammar leaves both free, so what is no valid call
stays as it is.
"""

import dataclasses
import json
import re
import secrets
from decimal import Decimal
from typing import Any

from strictcall import exact_json
from strictcall.chat.reply.layout import Layout
from strictcall.chat.reply.parser import ReplyParser
from strictcall.chat.reply.scanner import first_stop
from strictcall.errors import GenerationError, InvalidResultError, warn
from strictcall.messages import (
    ArgumentsDelta,
    CallEnd,
    CallStart,
    Delta,
    ReasoningDelta,
    TextDelta,
    ToolCall,
)
from strictcall.schema import schema_of

# A tool's name, and its arguments as JSON text.
Call = tuple[str, str]

_FENCES = ("```json", "```JSON", "```tool_call", "```xml", "```", "")
_FENCE = re.compile(r"\s*(?:```(?:json|JSON|tool_call|xml)?\s*)*")
_PROSE_AFTER_FENCE = re.compile(r"[}\]>]\s*```\s+[^\s`{\[]")
_OTHER_FIRST_KEYS = ('{"type":"function"', '{"function":', '{"arguments":', '{"parameters":')


class MisplacedCallParser:
    """A `ReplyParser` that holds back prose for as long as it could be calls."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._parser = ReplyParser(layout)
        self._held: dict[type[Any], _Drafts | _WholeAnswer] = {}
        self._drafts = _Drafts(layout) if may_end_in_reasoning(layout) else None
        self._answered = False
        if self._drafts:
            self._held[ReasoningDelta] = self._drafts
        in_words = layout.may_answer and layout.output is None
        if in_words and layout.dialect.native and not layout.shown:
            self._held[TextDelta] = _WholeAnswer(layout)

    @property
    def in_call(self) -> bool:
        return self._parser.in_call

    def feed(self, text: str) -> list[Delta]:
        events = self._sifted(self._parser.feed(text))
        if events and not self._parser.in_reasoning:
            return events + self._release(ReasoningDelta)
        return events

    def finish(self, *, whole: bool = True) -> list[Delta]:
        events = self._sifted(self._parser.finish(whole=whole))
        calls = self._take_calls() if whole else []
        events += self._release(ReasoningDelta) + self._release(TextDelta)
        if whole and not (calls or self._answered):
            self._refuse_lost_draft()
        for index, (name, arguments) in enumerate(calls):
            call = ToolCall(f"call_{secrets.token_hex(12)}", name, arguments)
            events += [CallStart(index, call.id, name), ArgumentsDelta(index, arguments)]
            events.append(CallEnd(index, call))
        return events

    def _take_calls(self) -> list[Call]:
        kind = ReasoningDelta if self._parser.in_reasoning else TextDelta
        calls = self._held[kind].calls() if kind in self._held else []
        if not calls:
            return []
        if not (problem := _problem(calls, self._layout)):
            del self._held[kind]
            return calls
        if kind is TextDelta:
            warn(f"The reply looks like a tool call, and is returned as text. {problem}")
        return []

    def _refuse_lost_draft(self) -> None:
        """A model that may not end after an invalid call can be left with nothing to say."""
        if self._drafts and (problem := _problem(self._drafts.latest, self._layout)):
            raise InvalidResultError(
                f"The model wrote a tool call inside its reasoning, and no answer. {problem}"
            )

    def _sifted(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if not isinstance(event, ReasoningDelta):
                self._answered = True
                events += self._release(ReasoningDelta)
            if not isinstance(event, ReasoningDelta | TextDelta):
                events += [*self._release(TextDelta), event]
            elif not (holder := self._held.get(type(event))):
                events.append(event)
            elif text := holder.feed(event.text):
                events.append(type(event)(text))
        return events

    def _release(self, kind: type[ReasoningDelta | TextDelta]) -> list[Delta]:
        holder = self._held.pop(kind, None)
        return [kind(holder.text)] if holder and holder.text else []


def may_end_in_reasoning(layout: Layout) -> bool:
    dialect = layout.dialect
    reasons = bool(dialect.reasoning) and layout.thinking != "off"
    return reasons and bool(layout.tools) and not dialect.answer_open


def calls_at_end(layout: Layout, thought: bytes) -> bool:
    """Whether reasoning that ended here would end in whole and valid calls."""
    drafts = _Drafts(layout)
    drafts.feed(thought.decode(errors="replace"))
    return bool(drafts.calls()) and not _problem(drafts.calls(), layout)


class _Drafts:
    """Holds reasoning back from where calls begin, until something else follows them."""

    def __init__(self, layout: Layout) -> None:
        dialect = dataclasses.replace(layout.dialect, reasoning=None)
        self._layout = Layout(dialect, tools=layout.tools, may_answer=False)
        self._triggers = self._layout.triggers()
        self._parser: ReplyParser | None = None
        self._calls: list[Call] = []
        self.text = ""
        # The calls of the last draft that had any.
        self.latest: list[Call] = []

    def feed(self, text: str) -> str:
        """Returns the text that is now known to be reasoning."""
        self.text += text
        released = ""
        while not (self._parser and self._reads(self._parser, text)):
            # A draft that has failed is passed over by its first character.
            passed = len(self.text) - len(self.text.lstrip()) + 1 if self._parser else 0
            start, whole = first_stop(self._triggers, self.text, passed)
            size = len(self.text[:start].rstrip())
            released, self.text = released + self.text[:size], self.text[size:]
            self._parser, self._calls = ReplyParser(self._layout) if whole else None, []
            if not whole:
                break
            text = self.text.lstrip()
        return released

    def calls(self) -> list[Call]:
        return self._calls if self._parser and not self._parser.in_call else []

    def _reads(self, parser: ReplyParser, text: str) -> bool:
        try:
            ends = (event for event in parser.feed(text) if isinstance(event, CallEnd))
            self._calls += [(end.call.name, end.call.arguments) for end in ends]
        except (GenerationError, ValueError, RecursionError):
            return False
        self.latest = self._calls or self.latest
        return self._layout.dialect.trailer.strip().startswith(parser.surplus.strip())


class _WholeAnswer:
    """Holds back an answer that starts as a call does, in JSON or in a fence."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._possible = True
        self._begun = False
        self.text = ""

    def feed(self, text: str) -> str:
        self.text += text
        if self._possible and self._begun:
            # Past a closing fence, prose shows that the call was an example.
            self._possible = not _PROSE_AFTER_FENCE.search(self.text[-len(text) - 64 :])
        elif self._possible:
            self._possible = self._may_begin()
        if self._possible:
            return ""
        released, self.text = self.text, ""
        return released

    def calls(self) -> list[Call]:
        return _json_calls(self.text) or self._fenced_calls()

    def _may_begin(self) -> bool:
        start = "".join(self.text.split())
        if any(fence.startswith(start) for fence in _FENCES):
            return True
        fence = next(fence for fence in _FENCES if start.startswith(fence))
        start = start.removeprefix(fence)
        heads = list(self._layout.triggers() if fence else ())
        if '{"'.startswith(start.removeprefix("[")[:2]):
            start = start.removeprefix("[")
            heads += [f'{{"name":"{tool.name}"' for tool in self._layout.tools]
            heads += _OTHER_FIRST_KEYS
        heads = ["".join(head.split()) for head in heads]
        self._begun = start.startswith(tuple(heads))
        return self._begun or any(head.startswith(start) for head in heads)

    def _fenced_calls(self) -> list[Call]:
        drafts = _Drafts(self._layout)
        inside = _FENCE.sub("", self.text, count=1).rstrip().removesuffix("```").rstrip()
        return [] if drafts.feed(inside) else drafts.calls()


def _json_calls(text: str) -> list[Call]:
    """The calls of a text that is nothing but calls in JSON, and fences."""
    decoder = json.JSONDecoder(parse_float=Decimal, object_pairs_hook=_object)
    calls: list[Call] = []
    while text := _FENCE.sub("", text, count=1):
        try:
            value, end = decoder.raw_decode(text)
            calls += map(_as_call, value if isinstance(value, list) else [value])
        except (ValueError, ArithmeticError, RecursionError):
            return []
        text = text[end:]
    return calls


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(value := dict(pairs)) < len(pairs):
        raise ValueError("a key is given twice")
    return value


def _as_call(value: Any) -> Call:
    match value:
        case {"function": dict(function)}:
            return _as_call(function)
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            if len(value.keys() - {"name", "type", "id"}) == 1:
                is_text = isinstance(given, str)
                return name, given if is_text else exact_json.dumps(given, ensure_ascii=False)
    raise ValueError("it is no call")


def _problem(calls: list[Call], layout: Layout) -> str | None:
    """By the schemas alone: users' validators run once the call has been taken."""
    schemas = {tool.name: tool.schema for tool in layout.tools}
    if layout.single_call and len(calls) > 1:
        return f"It has {len(calls)} calls, and one is allowed."
    for name, arguments in calls:
        if name not in schemas:
            return f"No tool named {name!r:.80} can be called."
        try:
            value = schema_of(schemas[name].enforced_schema).load(arguments)
        except InvalidResultError as error:
            return f"Tool {name!r}: {error}"
        # The grammar would not have taken a key that the tool does not have.
        for key in value:
            if not schemas[name].types_at((key,)):
                return f"Tool {name!r} has no parameter {key!r:.80}."
    return None
