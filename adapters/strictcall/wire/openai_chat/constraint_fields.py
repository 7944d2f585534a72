"""Writes a constraint as request fields, in the form that the most servers enforce."""

from typing import Any

from strictcall import exact_json
from strictcall.errors import GrammarError
from strictcall.grammar.syntax.regex_gbnf import as_gbnf
from strictcall.outputs.segments import CompiledHole, SegmentsOutput
from strictcall.outputs.text import MAX_SOURCE_LENGTH, ChoiceOutput, TextOutput
from strictcall.outputs.types import Output
from strictcall.schema import Schema
from strictcall.wire.json_text import holds_decimal


def constraint_fields(output: Output, structured_outputs: bool) -> dict[str, Any]:
    if output.json_schema is not None:
        schema = _sendable(output)
        if isinstance(schema, str):
            return {"structured_outputs": {"json": schema}}
        wrapper = {"name": "result", "schema": schema}
        return {"response_format": {"type": "json_schema", "json_schema": wrapper}}
    kind, value = _tagged(output).values()
    if structured_outputs:
        if kind in ("yacc", "segments"):
            raise GrammarError(f"structured_outputs has no form for {kind}.")
        return {"structured_outputs": {kind if kind in ("regex", "choice") else "grammar": value}}
    gbnf = value if kind == "gbnf" else None
    if kind in ("regex", "choice"):
        gbnf = as_gbnf(output.rule())
    fits = gbnf is not None and len(gbnf) <= MAX_SOURCE_LENGTH
    return {"grammar": gbnf if fits else _tagged(output)}


def _tagged(output: Output) -> dict[str, Any]:
    match output:
        case TextOutput():
            return {"type": output.syntax, "value": output.source}
        case ChoiceOutput():
            return {"type": "choice", "value": list(output.values)}
        case SegmentsOutput():
            parts = (part for slot in output.slots for part in (_hole(slot), slot.after))
            return {
                "type": "segments",
                "value": [part for part in (output.opening, *parts) if part],
            }
    return {"type": "json", "value": _sendable(output)}


def _sendable(output: Output) -> Any:
    """An SDK writes no `Decimal`, so a schema with a number that no float holds goes as text."""
    schema = output.portable_schema if isinstance(output, Schema) else output.json_schema
    plain = exact_json.plain(schema)
    return exact_json.dumps(schema) if holds_decimal(plain) else plain


def _hole(slot: CompiledHole) -> dict[str, Any]:
    grammar = _tagged(slot.output) if slot.output else None
    return {"name": slot.hole.name, "grammar": grammar, "stop": list(slot.hole.stop)}
