"""Finds whole, valid calls in the two wrong places where models write them.

One is the end of a block of reasoning that is never closed. The other is an answer that is nothing
but a call in plain JSON. The grammar leaves both free, so what is no valid call stays as it is.
"""

import dataclasses
import json
import re
import secrets
from collections.abc import Sequence
from typing import Any

from strictcall.chat.reply.layout import Layout
from strictcall.chat.reply.parser import ReplyParser
from strictcall.chat.reply.scanner import first_stop
from strictcall.errors import GenerationError, InvalidResultError
from strictcall.grammar.filters.base import Filter
from strictcall.grammar.matcher import Mask, Matcher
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
from strictcall.vocabulary import Vocabulary

# A tool's name, and its arguments as JSON text.
Call = tuple[str, str]

_FENCES = ("```json", "```JSON", "```tool_call", "```", "")
_FENCE = re.compile(r"\s*(?:```(?:json|JSON|tool_call)?\s*)*")
_OTHER_FIRST_KEYS = ('{"type":"function"', '{"function":', '{"arguments":', '{"parameters":')


class StrayCallParser:
    """A `ReplyParser` that holds back prose for as long as it could be calls."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._parser = ReplyParser(layout)
        self._held: dict[type[Any], _Drafts | _PlainJson] = {}
        if may_end_in_reasoning(layout):
            self._held[ReasoningDelta] = _Drafts(layout)
        if layout.may_answer and layout.output is None and layout.dialect.native:
            self._held[TextDelta] = _PlainJson(layout)

    @property
    def in_call(self) -> bool:
        return self._parser.in_call

    def feed(self, text: str) -> list[Delta]:
        events = self._sifted(self._parser.feed(text))
        if events and not self._parser.in_reasoning:
            return self._release(ReasoningDelta) + events
        return events

    def finish(self, *, whole: bool = True) -> list[Delta]:
        kind = ReasoningDelta if self._parser.in_reasoning else TextDelta
        events = self._sifted(self._parser.finish())
        calls = self._held[kind].calls() if whole and kind in self._held else []
        if calls and _are_valid(calls, self._layout):
            del self._held[kind]
        else:
            calls = []
        events += self._release(ReasoningDelta) + self._release(TextDelta)
        for index, (name, arguments) in enumerate(dict.fromkeys(calls)):
            call = ToolCall(f"call_{secrets.token_hex(12)}", name, arguments)
            events += [CallStart(index, call.id, name), ArgumentsDelta(index, arguments)]
            events.append(CallEnd(index, call))
        return events

    def _sifted(self, parsed: list[Delta]) -> list[Delta]:
        events: list[Delta] = []
        for event in parsed:
            if not isinstance(event, ReasoningDelta):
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


class EndAfterCall(Filter):
    """Lets a reply end inside its block of reasoning, right after whole and valid calls."""

    def __init__(self, inner: Matcher, vocabulary: Vocabulary, layout: Layout) -> None:
        super().__init__(inner, vocabulary)
        dialect = layout.dialect
        self._layout = layout
        self._closer = dialect.reasoning[1].encode() if dialect.reasoning else b""
        self._last = (dialect.call_close + dialect.section_close).rstrip()[-1:].encode()
        # None once the block has been closed.
        self._text: bytes | None = b""

    def allows(self, token: int) -> bool:
        return self._inner.allows(token) or (token in self._vocabulary.ends and self._may_end())

    def mask(self) -> Mask:
        mask = self._inner.mask()
        if self._may_end():
            mask[list(self._vocabulary.ends)] = True
        return mask

    def complete(self) -> bool:
        return self._inner.complete() or self._may_end()

    def advance(self, tokens: Sequence[int]) -> None:
        self._inner.advance(tokens)
        if self._text is not None:
            start = max(0, len(self._text) - len(self._closer))
            text = self._text + self._vocabulary.spell(tokens)
            self._text = None if self._closer in text[start:] else text

    def _may_end(self) -> bool:
        if not self._text or not self._text[-16:].rstrip().endswith(self._last):
            return False
        text = self._text.decode(errors="replace")
        if not any(trigger in text for trigger in self._layout.triggers()):
            return False
        parser = StrayCallParser(self._layout)
        parser.feed(text)
        return any(isinstance(event, CallEnd) for event in parser.finish())


def may_end_in_reasoning(layout: Layout) -> bool:
    dialect = layout.dialect
    reasons = bool(dialect.reasoning) and layout.thinking != "off"
    return reasons and bool(layout.tools) and not dialect.answer_open


class _Drafts:
    """Holds reasoning back from where calls begin, until something else follows them."""

    def __init__(self, layout: Layout) -> None:
        dialect = dataclasses.replace(layout.dialect, reasoning=None)
        self._layout = Layout(dialect, tools=layout.tools, may_answer=False)
        self._triggers = self._layout.triggers()
        self._parser: ReplyParser | None = None
        self._calls: list[Call] = []
        self.text = ""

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
        return self._layout.dialect.trailer.strip().startswith(parser.surplus.strip())


class _PlainJson:
    """Holds back an answer that starts as a call does in JSON, fenced or bare."""

    def __init__(self, layout: Layout) -> None:
        self._names = [tool.name for tool in layout.tools]
        self._possible = True
        self._begun = False
        self.text = ""

    def feed(self, text: str) -> str:
        self.text += text
        self._possible = self._possible and self._may_be_calls()
        if self._possible:
            return ""
        released, self.text = self.text, ""
        return released

    def calls(self) -> list[Call]:
        values, rest = self._values()
        items = [it for value in values for it in (value if isinstance(value, list) else [value])]
        calls = list(filter(None, map(_as_call, items)))
        return calls if not rest and len(calls) == len(items) else []

    def _may_be_calls(self) -> bool:
        if self._begun:
            # Past a closing fence, prose shows that the JSON was an example.
            if self.text.count("```") < 2:
                return True
            rest = self._values()[1]
            return rest[:1] in "{[" or any(it.startswith("```" + rest.strip("`")) for it in _FENCES)
        start = "".join(self.text.split())
        if any(fence.startswith(start) for fence in _FENCES):
            return True
        fence = next(fence for fence in _FENCES if start.startswith(fence))
        start = start.removeprefix(fence).removeprefix("[")
        if not '{"'.startswith(start[:2]):
            return False
        heads = (*(f'{{"name":"{"".join(it.split())}"' for it in self._names), *_OTHER_FIRST_KEYS)
        self._begun = start.startswith(heads)
        return self._begun or any(head.startswith(start) for head in heads)

    def _values(self) -> tuple[list[Any], str]:
        """The JSON values at the start of the text, and what is left after them."""
        values, rest = [], self.text
        while rest := _FENCE.sub("", rest, count=1):
            try:
                value, end = json.JSONDecoder().raw_decode(rest)
            except (ValueError, RecursionError):
                break
            values.append(value)
            rest = rest[end:]
        return values, rest


def _as_call(value: Any) -> Call | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not (isinstance(value, dict) and isinstance(value.get("name"), str)):
        return None
    given = [it for key, it in value.items() if key not in ("name", "type", "id")]
    if len(given) != 1 or not value.keys() & {"arguments", "parameters"}:
        return None
    text = given[0] if isinstance(given[0], str) else json.dumps(given[0], ensure_ascii=False)
    return value["name"], text


def _are_valid(calls: list[Call], layout: Layout) -> bool:
    """By the schemas alone: this also runs on the engine's thread, where users' code may not."""
    schemas = {tool.name: tool.schema for tool in layout.tools}
    if layout.single_call and len(calls) > 1:
        return False
    for name, arguments in calls:
        if name not in schemas:
            return False
        try:
            value = schema_of(schemas[name].enforced_schema).load(arguments)
        except InvalidResultError:
            return False
        # The grammar would not have taken a key that the tool does not have.
        if not all(schemas[name].types_at((key,)) for key in value):
            return False
    return True
