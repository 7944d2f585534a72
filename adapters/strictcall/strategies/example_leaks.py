"""Keeps the values of examples out of an answer whose input lacks them.

Such a value may also be right: "a lamp" means 1. So the model is asked again without the examples
that hold it, and what it writes then is its own.
"""

import dataclasses
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, is_mentioned, means_absent
from strictcall.driver import Ask, Program
from strictcall.messages import Message, Reply, Request, ToolCall
from strictcall.outputs.text import ChoiceOutput
from strictcall.schema import Schema
from strictcall.schema.check.places import Place

# After so many replies with a leak, no example is shown.
_ROUNDS = 2
# Whole numbers up to this that no input states are marks on a scale.
_HIGHEST_MARK = 10


class _Value(NamedTuple):
    # The tool's name and the pointer, without the positions in lists.
    field: str
    value: Any


class _Example(NamedTuple):
    turns: Sequence[Message]
    input: Conventions
    values: list[_Value]


def without_leaks(ask: Ask, request: Request) -> Program[Reply]:
    if not request.examples:
        return (yield from ask(request))
    pairs = zip(request.examples[::2], request.examples[1::2], strict=True)
    shown = [_example(request, *pair) for pair in pairs]
    if any(it.values for it in shown):
        # A stream goes on showing words beside calls, which stay whatever becomes of the calls.
        held = request.held_tools.union(tool.name for tool in request.tools)
        is_held = bool(request.output or not request.tools)
        request = dataclasses.replace(request, held_tools=held, holds_reply=is_held)
    labels = _labels(shown)
    reply = yield from ask(request)
    for attempt in itertools.count(1):
        written = _values(request, reply.text, reply.tool_calls) if _is_whole(reply) else []
        lacking = [
            it
            for it in written
            if it not in labels and not is_mentioned(it.value, request.conventions)
        ]
        clean = [
            it for it in shown if not any(_gave(it, value, request, labels) for value in lacking)
        ]
        if len(clean) == len(shown):
            break
        shown = clean if attempt < _ROUNDS else []
        turns = tuple(turn for it in shown for turn in it.turns)
        again = yield from ask(dataclasses.replace(request, examples=turns))
        # The cached tokens are those of the first prompt, so its size must stand beside them.
        usage = dataclasses.replace(again.usage, prompt_tokens=reply.usage.prompt_tokens)
        reply = dataclasses.replace(again, usage=usage).after(
            dataclasses.replace(reply, conflicts=())
        )
    return reply


def _is_whole(reply: Reply) -> bool:
    return reply.prose is None and (reply.finish_reason != "length" or bool(reply.tool_calls))


def _example(request: Request, asked: Message, answer: Message) -> _Example:
    given = _conventions(request.options.locale, asked.content)
    values = _values(request, answer.content, answer.tool_calls)
    if not (isinstance(request.output, Schema) or answer.tool_calls):
        # Plain text is a value only where it was taken from the input.
        values = [it for it in values if is_mentioned(it.value, given)]
    return _Example((asked, answer), given, values)


def _values(request: Request, text: str, calls: Sequence[ToolCall]) -> list[_Value]:
    """Those that are open-ended. Any input may have one of the schema's own choices."""
    schemas, output = {tool.name: tool.schema for tool in request.tools}, request.output
    if calls:
        known = (call for call in calls if call.name in schemas)
        return [it for call in known for it in _open(call.name, call.arguments, schemas[call.name])]
    if isinstance(output, Schema):
        return [] if request.must_call or not text else list(_open("", text, output))
    is_value = text.strip() and not (request.tools or isinstance(output, ChoiceOutput))
    return [_Value("", text.strip())] if is_value else []


def _open(name: str, text: str, schema: Schema) -> Iterator[_Value]:
    data = exact_json.loads(text)
    for place, value in pointer.leaves(data):
        if isinstance(value, bool) or means_absent(value):
            continue
        path = _steps(data, place)
        if not (isinstance(value, str) and value in Place(schema, path).choices):
            keys = tuple(step for step in path if isinstance(step, str))
            yield _Value(name + pointer.from_path(keys), value)


def _steps(data: Any, place: str) -> pointer.Path:
    """Only the data tells a position in a list from a key that is a number."""
    steps: list[str | int] = []
    for key in pointer.keys(place):
        steps.append(int(key) if isinstance(data, list) else key)
        data = data[steps[-1]]
    return tuple(steps)


def _labels(shown: Sequence[_Example]) -> set[_Value]:
    """The values that the examples teach as judgements: their own inputs do not state them.

    A value of one example alone may be that input's in other words, so they must also recur.
    """
    stated: Counter[str] = Counter()
    judged: dict[str, Counter[Any]] = {}
    for example in shown:
        for field, value in dict.fromkeys(example.values):
            if is_mentioned(value, example.input):
                stated[field] += 1
            else:
                judged.setdefault(field, Counter())[value] += 1
    labels: set[_Value] = set()
    for field, counts in judged.items():
        are_marks = all(isinstance(it, int) and abs(it) <= _HIGHEST_MARK for it in counts)
        if counts.total() > stated[field] and (are_marks or max(counts.values()) > 1):
            labels |= {_Value(field, value) for value in counts}
    return labels


def _gave(example: _Example, written: _Value, request: Request, labels: set[_Value]) -> bool:
    """Whether a value that the conversation lacks may have come from this example."""
    value, own = written.value, [it.value for it in example.values if it not in labels]
    if not example.values:
        return False
    if value in own or is_mentioned(value, example.input):
        return True
    if not isinstance(value, str):
        return False
    inside = _conventions(request.options.locale, value)
    return any(
        _is_part(part, value, inside) and not is_mentioned(part, request.conventions)
        for part in [*own, *_copied_words(example, written.field)]
    )


def _copied_words(example: _Example, field: str) -> Iterator[str]:
    """A model also mixes the example's value with the input's, as one street with another's number.

    Only of what was copied from the example's input: a summary's wording is there to be learnt.
    """
    for it in example.values:
        is_phrase = it.field == field and isinstance(it.value, str) and _is_prose(it.value)
        if is_phrase and is_mentioned(it.value, example.input):
            yield from (word for word in it.value.split() if re.search(r"\w", word))


def _is_part(part: Any, text: str, inside: Conventions) -> bool:
    """A date or a code has numbers of its own, which are no copy of an example's."""
    return (_is_prose(text) or isinstance(part, str)) and is_mentioned(part, inside)


def _is_prose(text: str) -> bool:
    return bool(re.search(r"\w\s+\w", text))


@functools.lru_cache(256)
def _conventions(locale: str | None, text: str) -> Conventions:
    return Conventions(locale, None, [text])
