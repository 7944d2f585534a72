"""Checks an example's answer, and spells it as the model will be asked to."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from strictcall import cancellation, exact_json, pointer
from strictcall.errors import InvalidRequestError, InvalidResultError
from strictcall.examples import Examples
from strictcall.messages import Message, ToolCall
from strictcall.outputs.segments import SegmentsOutput
from strictcall.outputs.text import ChoiceOutput
from strictcall.outputs.types import Output
from strictcall.schema import InvalidValueError, Quote, Schema, Sources
from strictcall.schema.check.cursor import at
from strictcall.schema.quotes.quote import finding
from strictcall.schema.shapes import Object, Shape, Value
from strictcall.tools import Tool

# The keys under which OpenAI, LangChain, Anthropic and LlamaIndex hold a call's parts.
_NAME_KEYS = ("name", "tool_name")
_ARGUMENT_KEYS = ("arguments", "args", "input", "tool_kwargs")


def checked_answers(
    examples: Examples, output: Output | None, tools: Sequence[Tool] = ()
) -> tuple[Message, ...]:
    """The assistant's turn for each example. An error names the one that is not valid."""

    def check() -> tuple[Message, ...]:
        turns = []
        for index, (example, kind) in enumerate(zip(examples, examples.classes, strict=True)):
            cancellation.checkpoint()
            try:
                turns.append(_turn(example.answer, kind, output, tools))
                _check_quotes(turns[-1], example.input, output, tools)
            except ValueError as error:
                raise InvalidRequestError(
                    f"The answer of examples[{index}], for {example.input!r:.60}, is not valid: "
                    f"{str(error).rstrip('.')}."
                ) from None
        return tuple(turns)

    # Equal schemas may differ in their validators.
    outputs = (output, *(tool.schema for tool in tools))
    keys = tuple(it if isinstance(it, Schema | None) else it.key for it in outputs)
    return examples.once(("answers", keys, tuple(tool.name for tool in tools)), check)


def answer_text(answer: Any, output: Output | None) -> str:
    """`answer` is JSON data. Raises `ValueError`, which says why it is not valid."""
    try:
        if isinstance(output, Schema):
            return _json_text(answer, output)
        text = _plain_text(answer, output)
        if output:
            output.load(text)
    except InvalidValueError as error:
        raise ValueError(error.message) from None
    except InvalidResultError as error:
        raise ValueError(str(error).replace("The result", "it")) from None
    return text


def calls_in(answer: Any) -> list[tuple[str, Any]] | None:
    """The name and arguments of each, if the answer is a call, a list of them or a message."""
    if isinstance(answer, Mapping) and answer.get("tool_calls"):
        answer = answer["tool_calls"]
    calls = []
    for call in answer if isinstance(answer, list) else [answer]:
        fields = call.get("function", call) if isinstance(call, Mapping) else None
        if not isinstance(fields, Mapping):
            return None
        name = next((fields[key] for key in _NAME_KEYS if key in fields), None)
        key = next((key for key in _ARGUMENT_KEYS if key in fields), None)
        if not isinstance(name, str) or (key is None and len(fields) > 1):
            return None
        arguments = fields[key] if key else {}
        calls.append((name, _parsed(arguments)))
    return calls or None


def words_of(answer: Any) -> Any:
    """The text of an answer that is given as a message."""
    is_message = isinstance(answer, Mapping) and answer.keys() & {"role", "type"}
    return answer["content"] if is_message and isinstance(answer.get("content"), str) else answer


def _turn(answer: Any, kind: str, output: Output | None, tools: Sequence[Tool]) -> Message:
    schemas = {tool.name: tool.schema for tool in tools}
    calls = [(kind, answer)] if kind in schemas else calls_in(answer) if tools else None
    is_known = calls is not None and all(name in schemas for name, _ in calls)
    if not is_known and output is None and len(tools) == 1 and tools[0].is_result:
        calls = [(tools[0].name, answer)]
    elif not is_known and output:
        return Message("assistant", answer_text(answer, output), added=True)
    elif calls is None and isinstance(text := words_of(answer), str):
        return Message("assistant", text, added=True)
    elif calls is None and len(tools) == 1 and isinstance(answer, Mapping):
        calls = [(tools[0].name, answer)]
    elif not tools:
        return Message("assistant", _as_text(answer), added=True)
    elif calls is None:
        raise ValueError("it must be a text, or a call such as {'name': ..., 'args': {...}}")
    made: list[ToolCall] = []
    for name, arguments in calls or ():
        if name not in schemas:
            raise ValueError(f"there is no tool {name!r:.80}")
        made.append(ToolCall(f"example{len(made):02}", name, answer_text(arguments, schemas[name])))
    return Message("assistant", tool_calls=tuple(made), added=True)


def _check_quotes(turn: Message, given: str, output: Output | None, tools: Sequence[Tool]) -> None:
    """One that its own input lacks would teach the model to reword what it has to copy."""
    schemas = {tool.name: tool.schema for tool in tools}
    written: list[tuple[Output | None, str]]
    written = [(schemas[call.name], call.arguments) for call in turn.tool_calls]
    for kind, text in written or [(output, turn.content)]:
        if not (isinstance(kind, Schema | SegmentsOutput) and kind.has_quotes):
            continue
        with finding(Quote):
            cited = kind.citations(text)
        source = Sources([given])
        if absent := next((it for it in cited if not source.holds(it.quote)), None):
            raise ValueError(
                f"its quote {absent.quote!r:.80} (at {absent.path or '/'}) is not in its input, "
                "which must hold the quoted text"
            )


def _plain_text(answer: Any, output: Output | None) -> str:
    if isinstance(output, ChoiceOutput) and not isinstance(answer, str):
        return exact_json.dumps(answer)
    if isinstance(output, SegmentsOutput) and isinstance(answer, Mapping):
        if answer.keys() != (names := {slot.hole.name for slot in output.slots}):
            raise ValueError(f"it needs a value for each of the holes {sorted(names)}")
        texts = (_as_text(answer[slot.hole.name]) + slot.after for slot in output.slots)
        return output.opening + "".join(texts)
    if not isinstance(answer, str):
        raise ValueError(f"it must be a text, not {answer!r:.80}")
    return answer


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value, ensure_ascii=False)


def _json_text(answer: Any, schema: Schema) -> str:
    if "string" not in schema.root.types and schema.root.types & {"object", "array"}:
        answer = _parsed(answer)
    text, short = (
        exact_json.dumps(_arranged(answer, [schema.root], "", nulls), ensure_ascii=False)
        for nulls in (True, False)
    )
    value = schema.load(text)
    # A null that only repeats a default is left out, as the model may leave it out.
    with contextlib.suppress(InvalidResultError):
        if short != text and schema.load(short) == value:
            return short
    return text


def _arranged(data: Any, values: Iterable[Value], path: str, nulls: bool) -> Any:
    """With keys in the order of the schema, which is that of the grammar."""
    shapes = [shape for value in values for shape in value.shapes]

    def part(step: Any, among: Sequence[Shape]) -> Any:
        inner = [value for shape in among for value in at(shape, step)]
        return _arranged(data[step], inner, path + pointer.step(step), nulls)

    if isinstance(data, list):
        return [part(index, shapes) for index in range(len(data))]
    if not isinstance(data, dict):
        is_whole = isinstance(data, float) and data.is_integer()
        return int(data) if is_whole and all(it.type != "number" for it in shapes) else data
    if not (objects := [shape for shape in shapes if isinstance(shape, Object)]):
        return data
    best = max(objects, key=lambda shape: sum(bool(at(shape, key)) for key in data))
    if unknown := [key for key in data if not at(best, key)]:
        raise ValueError(f"the schema has no key {unknown[0]!r:.80} (at {path or '/'})")
    optional = {member.name for member in best.members if not member.required}
    keys = dict.fromkeys([*(it.name for it in best.members if it.name in data), *data])
    kept = (key for key in keys if nulls or data[key] is not None or key not in optional)
    return {key: part(key, objects) for key in kept}


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            return exact_json.plain_loads(value)
    return value
