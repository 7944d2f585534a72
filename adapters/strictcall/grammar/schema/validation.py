"""Validates values against nodes, with jsonschema-rs."""

import functools
from typing import Any

import jsonschema_rs

from strictcall.errors import SchemaError
from strictcall.grammar.regex.parse import parse_search
from strictcall.grammar.schema import keywords
from strictcall.grammar.schema.document import Node

Path = tuple[str | int, ...]
Failure = tuple[str, Path]

# Patterns run in linear time, except those with lookarounds or backreferences, which get this many
# steps and count as not matched after that.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000)


def compile_validator(schema: Any) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema, validate_formats=True, retriever=_no_fetch, pattern_options=_PATTERNS
    )


def first_failure(validator: jsonschema_rs.Validator, value: Any) -> Failure | None:
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        return f"{error.message:.300}", tuple(error.instance_path)
    except ValueError as error:
        return str(error), ()
    return None


def matches(pattern: str, text: str) -> bool:
    return _pattern(pattern)[1].is_valid(text)


class Validators:
    """One validator per node, made when it is first needed."""

    def __init__(self) -> None:
        self._made: dict[Node, jsonschema_rs.Validator] = {}

    def of(self, node: Node) -> jsonschema_rs.Validator:
        if node not in self._made:
            try:
                self._made[node] = compile_validator(_export(node))
            except SchemaError:
                raise
            except ValueError as error:
                reason = str(error).partition("\n")[0]
                raise SchemaError(f"The schema is not valid at {node.path}: {reason}") from None
        return self._made[node]


def _export(root: Node) -> dict[str, Any]:
    names: dict[Node, str] = {}
    targets: list[Node] = []

    def reference(node: Node) -> str:
        if node not in names:
            names[node] = str(len(names))
            targets.append(node)
        return f"#/$defs/{names[node]}"

    def write(node: Node) -> dict[str, Any]:
        schema = dict(node.keywords)
        for key, value in node.keywords.items():
            if key == "$ref":
                schema[key] = reference(value)
            elif key in keywords.ONE_SCHEMA:
                schema[key] = write(value)
            elif key in keywords.SCHEMA_LIST:
                schema[key] = [write(inner) for inner in value]
            elif key == "patternProperties":
                schema[key] = {_accepted(it, node): write(inner) for it, inner in value.items()}
            elif key in keywords.SCHEMA_MAP:
                schema[key] = {name: write(inner) for name, inner in value.items()}
            elif key == "pattern":
                schema[key] = _accepted(value, node)
        return schema

    schema = write(root)
    # Writing a target adds those that it refers to.
    return {**schema, "$defs": {names[node]: write(node) for node in targets}}


def _accepted(pattern: str, node: Node) -> str:
    try:
        return _pattern(pattern)[0]
    except ValueError:
        raise SchemaError(
            f"The schema is not valid at {node.path}: the pattern {pattern!r:.200} is malformed "
            "or too large."
        ) from None


@functools.lru_cache(4096)
def _pattern(pattern: str) -> tuple[str, jsonschema_rs.Validator]:
    try:
        return pattern, compile_validator({"pattern": pattern})
    except ValueError:
        portable = parse_search(pattern).portable
        return portable, compile_validator({"pattern": portable})


def _no_fetch(uri: str) -> Any:
    raise ValueError(f"references are never fetched, and {uri} is outside the schema")
