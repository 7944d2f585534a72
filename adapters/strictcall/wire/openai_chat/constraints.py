"""Reads the fields that constrain a reply's content, in the spellings of several servers."""

from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

from strictcall.errors import InvalidRequestError, SchemaError
from strictcall.outputs.segments import Hole, Segments
from strictcall.outputs.types import Choice, Grammar, Output, Regex, as_output, parse_schema
from strictcall.schema.read.wrappers import unwrap


def take_output(fields: dict[str, Any], must_call: bool) -> Output | None:
    """Takes every constraint out of `fields`. More than one is an error."""
    outputs = {name: read(fields.pop(name)) for name, read in READERS.items() if name in fields}
    given = [name for name, output in outputs.items() if output is not None]
    if len(given) > 1:
        raise InvalidRequestError(f"{' and '.join(given)} conflict: a reply takes one constraint.")
    # OpenAI takes response_format beside a forced call, and agents send it on every turn.
    if must_call and given not in ([], ["response_format"]):
        raise InvalidRequestError(
            f"{given[0]} and tool_choice conflict: a forced call has no content to constrain."
        )
    return outputs[given[0]] if given else None


def parse_response_format(value: Any) -> Output | None:
    """Takes OpenAI's and llama-cpp-python's dicts, and any output type."""
    match value:
        case {"type": "text"}:
            if held := [key for key, it in value.items() if isinstance(it, Mapping) and it]:
                raise InvalidRequestError(
                    f"response_format has the type 'text', which takes no {held[0]!r:.80}."
                )
            return None
        case {"type": "json_object" | "json_schema"}:
            return as_output(_format_schema(value))
    if _is_data(value):
        raise InvalidRequestError(
            "response_format must be {'type': 'text'}, {'type': 'json_object'} or "
            "{'type': 'json_schema', 'json_schema': {'schema': {...}}}."
        )
    return as_output(value)


def _format_schema(response_format: Mapping[str, Any]) -> Any:
    try:
        _, description, schema = unwrap(response_format)
    except SchemaError as error:
        raise SchemaError(f"response_format: {error}") from None
    if schema is None:
        raise InvalidRequestError(
            "response_format has the type 'json_schema', and no 'json_schema': {'schema': {...}}."
        )
    described = description and isinstance(schema, Mapping)
    return {"description": description, **schema} if described else schema


def parse_grammar(value: Any) -> Output | None:
    """Takes a GBNF string, the dict of TGI and mistral.rs, a `LlamaGrammar` or any output type."""
    return as_output(_grammar_type(value))


def _grammar_type(value: Any) -> Any:
    match value:
        case str():
            # llama.cpp's clients send an empty string for no grammar.
            return Grammar(value, "gbnf") if value else None
        case {"type": "regex", "value": pattern} if len(value) == 2:
            return Regex(pattern)
        case {"type": "choice", "value": options} if len(value) == 2:
            return Choice(options)
        case {"type": "segments", "value": list() as parts} if len(value) == 2:
            return Segments(part if isinstance(part, str) else _hole(part) for part in parts)
        case {"type": "json" | "json_schema", "value": schema} if len(value) == 2:
            return _schema(schema)
        case {"type": "yacc" | "lark" | "gbnf" as syntax, "value": source} if len(value) == 2:
            return Grammar(source, syntax)
    if _is_data(value):
        raise InvalidRequestError(
            "grammar must be a GBNF string or {'type': ..., 'value': ...}, "
            "where type is 'regex', 'json', 'yacc', 'lark', 'gbnf', 'choice' or 'segments'."
        )
    return value


def _hole(fields: Any) -> Hole:
    if not isinstance(fields, Mapping) or fields.keys() - {"name", "grammar", "stop"}:
        raise InvalidRequestError("A segment is a string or {'name', 'grammar', 'stop'}.")
    grammar = fields.get("grammar")
    output_type = None if grammar is None else _grammar_type(grammar)
    return Hole(fields.get("name", ""), output_type, fields.get("stop") or ())


def _structured_outputs(value: Any) -> Output | None:
    """vLLM's field."""
    items = value.items() if isinstance(value, Mapping) else ()
    match [(name, item) for name, item in items if item is not None and item is not False]:
        case [("json", schema)]:
            return _schema(schema)
        case [("json_object", True)]:
            return as_output({"type": "object"})
        case [("regex", pattern)]:
            return as_output(Regex(pattern))
        case [("choice", options)]:
            return as_output(Choice(options))
        case [("grammar", str() as source)]:
            heads = (line.partition("::=") for line in source.splitlines())
            is_gbnf = any(mark and name.strip() == "root" for name, mark, _ in heads)
            return as_output(Grammar(source, "gbnf" if is_gbnf else "lark"))
    raise InvalidRequestError(
        "structured_outputs takes exactly one of json, json_object, regex, choice and grammar."
    )


def _schema(value: Any) -> Output | None:
    schema = parse_schema(value) if isinstance(value, str) else value
    if _is_data(schema) and not isinstance(schema, Mapping):
        raise InvalidRequestError(f"A JSON Schema must be an object, not {value!r:.80}.")
    return as_output(schema)


def _is_data(value: Any) -> bool:
    """Data is never taken for a type: Pydantic would evaluate a string as an annotation."""
    return isinstance(value, Mapping | list | str | Number | None)


READERS: dict[str, Callable[[Any], Output | None]] = {
    "response_format": parse_response_format,
    "grammar": parse_grammar,
    "grammar_json_functions": _schema,
    "structured_outputs": _structured_outputs,
}
