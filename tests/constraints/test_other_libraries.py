import sys
import types

import pytest

from strictcall import Generator, SchemaError


def term(kind, **fields):
    """Stands in for an object of `outlines.types`, which is not a dependency."""
    return type(kind, (types.SimpleNamespace,), {"__module__": "outlines.types.dsl"})(**fields)


def test_outlines_types_are_accepted(starter, monkeypatch):
    dsl = types.SimpleNamespace(to_regex=lambda term: f"({term.pattern})")
    monkeypatch.setitem(sys.modules, "outlines.types.dsl", dsl)
    schema = '{"type": "integer", "minimum": 7, "maximum": 7}'
    for output_type, expected in [
        (term("JsonSchema", schema=schema, whitespace_pattern=None), 7),
        (term("CFG", definition='start: "x" "y"'), "xy"),
        (term("Choice", items=["only"]), "only"),
        (term("Regex", pattern="a{2}"), "aa"),
    ]:
        assert Generator(starter, output_type)("Go") == expected
    with pytest.raises(SchemaError, match="whitespace_pattern"):
        Generator(starter, term("JsonSchema", schema=schema, whitespace_pattern=" *"))
