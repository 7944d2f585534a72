"""Validators for the nodes of a schema."""

from typing import Any

import jsonschema_rs

from strictcall.cancellation import checkpoint
from strictcall.errors import SchemaError
from strictcall.schema.check.validation import accepted, compile_validator, first_failure
from strictcall.schema.quotes import quote
from strictcall.schema.quotes.passages import Sources
from strictcall.schema.read import keywords
from strictcall.schema.read.document import FALSE, Node

# jsonschema-rs follows references by recursion, and a long chain would overflow its stack. Past
# this many, a part gets a validator of its own.
MAX_TARGETS = 64
_DEFERRED = "x-deferred"


class Validators:
    """One validator per node, made when it is first needed."""

    def __init__(self, sources: Sources | None) -> None:
        self.find = sources.find if sources else None
        self._formats = {quote.FORMAT: sources.holds} if sources else None
        self._made: dict[Node, jsonschema_rs.Validator] = {}

    def of(self, node: Node) -> jsonschema_rs.Validator:
        if node not in self._made:
            deferred: list[Node] = []
            try:
                schema = _export(node, deferred)
                custom = {_DEFERRED: self._keyword(deferred)} if deferred else None
                self._made[node] = compile_validator(schema, keywords=custom, formats=self._formats)
            except ValueError as error:
                reason = str(error).partition("\n")[0]
                raise SchemaError(f"The schema is not valid at {node.path}: {reason}") from None
        return self._made[node]

    def _keyword(self, nodes: list[Node]) -> type:
        validator_of = self.of

        class Deferred:
            def __init__(self, parent: Any, number: int, path: Any) -> None:
                self._node = nodes[number]

            def validate(self, value: Any) -> None:
                if failure := first_failure(validator_of(self._node), value):
                    raise ValueError(failure[0])

        return Deferred


def _export(root: Node, deferred: list[Node]) -> dict[str, Any]:
    names: dict[Node, str] = {}
    targets: list[Node] = []

    def reference(node: Node) -> str:
        if node not in names:
            names[node] = str(len(names))
            targets.append(node)
        return f"#/$defs/{names[node]}"

    def child(key: str, node: Node) -> dict[str, Any]:
        leads_on = not keywords.IN_PLACE.isdisjoint(node.keywords)
        if len(targets) < MAX_TARGETS or key in keywords.IN_PLACE or not leads_on or node is FALSE:
            return write(node)
        deferred.append(node)
        return {_DEFERRED: len(deferred) - 1}

    def write(node: Node) -> dict[str, Any]:
        checkpoint()
        schema = dict(node.keywords)
        for key, value in node.keywords.items():
            if key == "$ref":
                schema[key] = reference(value)
            elif key in keywords.ONE_SCHEMA:
                # A plain false gives the error that names the member.
                schema[key] = value is not FALSE and child(key, value)
            elif key in keywords.SCHEMA_LIST:
                schema[key] = [child(key, inner) for inner in value]
            elif key == "patternProperties":
                schema[key] = {accepted(it): child(key, inner) for it, inner in value.items()}
            elif key in keywords.SCHEMA_MAP:
                schema[key] = {name: child(key, inner) for name, inner in value.items()}
            elif key == "pattern":
                schema[key] = accepted(value)
        return schema

    schema = write(root)
    # GenerativeWrapper a target adds those that it refers to.
    return {**schema, "$defs": {names[node]: write(node) for node in targets}}
