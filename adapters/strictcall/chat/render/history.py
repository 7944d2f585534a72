"""Fits any conversation to what one template can render."""

import dataclasses
import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from strictcall.chat.profile import TemplateSupport
from strictcall.chat.reply.layout import is_mention, reasoning_mention
from strictcall.exact_json import load_arguments
from strictcall.messages import Message, ToolCall

# Stands between two turns that a template does not let follow each other.
_ACKNOWLEDGEMENT = "OK."
# These bound the search for the real closer in a message's reasoning.
_MOST_CLOSERS = 256
_LONGEST_LINE = 2000


def normalized(messages: Sequence[Message], support: TemplateSupport) -> list[Message]:
    """Says with text and order what a template would not show of names and ids."""
    turns = _with_results_in_order(messages)
    return list(turns if support.shows_names else map(_with_speaker, turns))


def fit(messages: Sequence[Message], support: TemplateSupport) -> list[Message]:
    turns = list(_paired(messages, support))
    if not support.several_calls:
        turns = _one_call_a_turn(turns)
    turns = _with_system_placed(turns, support)
    if support.shows_calls and not support.text_beside_calls:
        turns = list(_with_text_apart(turns, support))
    if not support.reasoning_beside_text:
        turns = list(map(_with_text_as_reasoning, turns))
    return turns if support.any_order else _alternating(turns)


def with_system_note(turns: Sequence[Message], note: str) -> list[Message]:
    if turns and turns[0].role == "system":
        return [_joined(turns[0], Message("system", note)), *turns[1:]]
    return [Message("system", note), *turns]


def with_examples(turns: Sequence[Message], examples: Sequence[Message]) -> list[Message]:
    """They come right after the system's text, where a growing conversation leaves them cached."""
    system = list(itertools.takewhile(lambda turn: turn.role == "system", turns))
    return [*system, *examples, *turns[len(system) :]]


def with_reasoning_apart(message: Message, markers: tuple[str, str] | None) -> Message:
    """Some clients keep a reply's reasoning in its content."""
    content = message.content.lstrip()
    if not (message.role == "assistant" and markers and content.startswith(markers[0])):
        return message
    content, mention = content.removeprefix(markers[0]), reasoning_mention(markers[0])
    closers = list(itertools.islice(re.finditer(re.escape(markers[1]), content), _MOST_CLOSERS))
    if not closers:
        return message
    for end in closers:
        before = content[max(0, end.start() - _LONGEST_LINE) : end.start()]
        if not is_mention(mention, before):
            break
    thought = content[: end.start()].strip()
    return dataclasses.replace(message, content=content[end.end() :].lstrip(), reasoning=thought)


def template_message(message: Message, support: TemplateSupport) -> dict[str, Any]:
    # A key is left out rather than None, since templates test for its presence.
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.name:
        fields["name"] = message.name
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [_template_call(call, support) for call in message.tool_calls]
        if support.shows_calls and not message.content:
            fields["content"] = None if support.null_content else ""
    if message.reasoning or (support.needs_reasoning and message.role == "assistant"):
        fields |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), message.reasoning)
    return fields


def with_parts(fields: dict[str, Any], support: TemplateSupport) -> dict[str, Any]:
    """The last step before a template, since all others take a turn's content to be text."""
    if fields["role"] in support.parts and isinstance(fields["content"], str):
        return {**fields, "content": [{"type": "text", "text": fields["content"]}]}
    return fields


def as_transcript(turns: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """One user turn that holds all of `turns`, which are plain text."""
    lines = (f"{turn['role'].title()}: {turn['content']}" for turn in turns)
    return {"role": "user", "content": "\n\n".join(lines)} if len(turns) > 1 else turns[0]


def _with_results_in_order(messages: Sequence[Message]) -> Iterator[Message]:
    """Most templates show no ids, so a model pairs calls and results by their order."""
    places: dict[str | None, int] = {}
    for is_result, group in itertools.groupby(messages, lambda turn: turn.role == "tool"):
        if is_result:
            yield from sorted(group, key=lambda turn: places.get(turn.tool_call_id, len(places)))
            continue
        for turn in group:
            if turn.role == "assistant":
                places = {call.id: place for place, call in enumerate(turn.tool_calls)}
            yield turn


def _with_speaker(turn: Message) -> Message:
    if turn.role != "user" or not turn.name:
        return turn
    return dataclasses.replace(turn, content=f"{turn.name}: {turn.content}", name=None)


def _with_text_apart(turns: Sequence[Message], support: TemplateSupport) -> Iterator[Message]:
    for turn in turns:
        if turn.tool_calls and turn.content:
            yield Message("assistant", turn.content)
            if not support.any_order:
                yield Message("user", _ACKNOWLEDGEMENT)
            yield dataclasses.replace(turn, content="")
        else:
            yield turn


def _with_text_as_reasoning(turn: Message) -> Message:
    if not (turn.tool_calls and turn.content and turn.reasoning):
        return turn
    return dataclasses.replace(turn, content="", reasoning=f"{turn.reasoning}\n\n{turn.content}")


def _template_call(call: ToolCall, support: TemplateSupport) -> dict[str, Any]:
    arguments = call.arguments if support.string_arguments else load_arguments(call.arguments)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _paired(messages: Sequence[Message], support: TemplateSupport) -> Iterator[Message]:
    """Gives calls ids that the template takes. A result that it cannot show becomes a user turn."""
    ids: dict[str | None, str] = {}
    count = 0
    for message in messages:
        if message.role == "tool":
            if support.shows_results and message.tool_call_id in ids:
                yield dataclasses.replace(message, tool_call_id=ids[message.tool_call_id])
            else:
                yield Message("user", f"Result of {message.name}: {message.content}")
            continue
        calls = []
        for call in message.tool_calls:
            calls.append(dataclasses.replace(call, id=_call_id(call, count, support)))
            count += 1
        if message.role == "assistant":
            ids = {old.id: new.id for old, new in zip(message.tool_calls, calls, strict=True)}
        yield dataclasses.replace(message, tool_calls=tuple(calls))


def _call_id(call: ToolCall, count: int, support: TemplateSupport) -> str:
    if support.numbered_ids:
        return f"functions.{call.name}:{count}"
    if support.any_ids or (len(call.id) == 9 and call.id.isalnum() and call.id.isascii()):
        return call.id
    return hashlib.sha256(call.id.encode(errors="replace")).hexdigest()[:9]


def _one_call_a_turn(turns: list[Message]) -> list[Message]:
    """Each call gets a turn, and its results go right after it, whenever they came."""
    groups: list[list[Message]] = []
    asking: dict[str | None, list[Message]] = {}
    for turn in turns:
        if turn.role == "tool":
            asking[turn.tool_call_id].append(turn)
            continue
        first = dataclasses.replace(turn, tool_calls=turn.tool_calls[:1])
        others = (Message("assistant", tool_calls=(call,)) for call in turn.tool_calls[1:])
        for single in (first, *others):
            groups.append([single])
            asking |= {call.id: groups[-1] for call in single.tool_calls}
    return [turn for group in groups for turn in group]


def _with_system_placed(turns: list[Message], support: TemplateSupport) -> list[Message]:
    systems = [turn for turn in turns if turn.role == "system"]
    if not systems or (support.system and support.late_system):
        return turns
    rest = [turn for turn in turns if turn.role != "system"]
    system = _joined(*systems)
    if support.system:
        return [system, *rest]
    as_user = dataclasses.replace(system, role="user", name=None)
    if rest and rest[0].role == "user":
        return [_joined(as_user, rest[0]), *rest[1:]]
    return [as_user, *rest]


def _alternating(turns: list[Message]) -> list[Message]:
    # Each run becomes one turn.
    runs = [[turn] for turn in turns[:1] if turn.role == "system"]
    rest = turns[len(runs) :]
    if not rest or rest[0].role != "user":
        runs.append([Message("user")])
    for turn in rest:
        last = runs[-1][-1] if runs else Message("system")
        if turn.role == last.role != "tool" and not last.tool_calls:
            runs[-1].append(turn)
            continue
        if turn.role == "user" and (last.role == "tool" or last.tool_calls):
            runs.append([Message("assistant", _ACKNOWLEDGEMENT)])
        runs.append([turn])
    return [_joined(*run) for run in runs]


def _joined(*turns: Message) -> Message:
    content = "\n\n".join(turn.content for turn in turns if turn.content)
    return dataclasses.replace(turns[-1], content=content)
