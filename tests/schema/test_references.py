"""What a reference, a tuple and an empty list of properties mean, in each draft."""

import pytest
from pydantic import BaseModel

from strictcall import SchemaError
from strictcall.schema import InvalidValueError, schema_of
from strictcall.tools import parse_tool
from tests.schema.fuzzing import ENGINES, admits, dump

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
FREE = {"type": "object", "properties": {}}


def holding(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def box_of(name, thing):
    return {"$id": name, "$ref": "box", "$defs": {"it": {"$dynamicAnchor": "thing", **thing}}}


BOX = {
    "$id": "box",
    "type": "array",
    "items": {"$dynamicRef": "#thing"},
    "$defs": {"anything": {"$dynamicAnchor": "thing"}},
}
TREE = {
    "$id": "tree",
    "$recursiveAnchor": True,
    "type": "array",
    "items": {"$recursiveRef": "#"},
}
CASES = {
    "a free-form object": (
        holding(filters=FREE),
        [{"filters": {"city": "Porto"}}, {"filters": {}}],
        [{"filters": "Porto"}, {}],
    ),
    "definitions beside a nested reference": (
        holding(
            notes={"items": {"$ref": "#/$defs/It"}, "$defs": {"It": holding(text=STRING)}},
            count={"$ref": "#/definitions/It", "definitions": {"It": INTEGER}},
        ),
        [{"notes": [{"text": "a"}], "count": 1}],
        [{"notes": [{}], "count": 1}, {"notes": [], "count": "1"}],
    ),
    "the root's definitions come first": (
        holding(a={"$ref": "#/$defs/It", "$defs": {"It": STRING}}) | {"$defs": {"It": INTEGER}},
        [{"a": 1}],
        [{"a": "1"}],
    ),
    "unevaluated items after a tuple": (
        {"$schema": DRAFT_2019, "items": [STRING, INTEGER], "unevaluatedItems": False},
        [["kettle", 4]],
        [["kettle", 4, "extra"]],
    ),
    "a dynamic reference follows each way to it": (
        holding(counts={"$ref": "counts"}, names={"$ref": "names"}, any={"$ref": "box"})
        | {
            "$id": "https://shop.example/order",
            "$defs": {"a": BOX, "b": box_of("counts", INTEGER), "c": box_of("names", STRING)},
        },
        [{"counts": [1], "names": ["a"], "any": [None]}],
        [{"counts": ["a"], "names": [], "any": []}, {"counts": [], "names": [1], "any": []}],
    ),
    "a recursive reference does too": (
        holding(a={"$id": "thin", "$recursiveAnchor": True, "$ref": "tree", "maxItems": 1})
        | {"$schema": DRAFT_2019, "$id": "https://shop.example/order", "$defs": {"tree": TREE}},
        [{"a": [[[]]]}],
        [{"a": [[[], []]]}],
    ),
    "an id beside a reference in draft 7": (
        holding(size={"$id": "https://shop.example/old/", "$ref": "size"})
        | {
            "$schema": DRAFT_7,
            "$id": "https://shop.example/new/order",
            "definitions": {
                "now": {"$id": "https://shop.example/new/size", **INTEGER},
                "before": {"$id": "https://shop.example/old/size", **STRING},
            },
        },
        [{"size": 3}],
        [{"size": "large"}],
    ),
}


def allows(schema):
    matcher = ENGINES["llguidance"].compile(schema.rule())
    return lambda value: admits(matcher, dump(value))


@pytest.mark.parametrize("case", CASES)
def test_the_grammar_and_validation_agree_with_the_draft(case):
    source, valid, invalid = CASES[case]
    schema = schema_of(source)
    assert schema.checked_after == ()
    assert all(map(allows(schema), valid))
    assert not any(map(allows(schema), invalid))
    assert [schema.load(dump(value)) for value in valid] == valid
    for value in invalid:
        with pytest.raises(InvalidValueError):
            schema.load(dump(value))


def test_definitions_of_a_sibling_are_not_in_reach():
    with pytest.raises(SchemaError, match="is not in the schema"):
        schema_of(holding(a={"$ref": "#/$defs/It"}, b={"$defs": {"It": STRING}}))


def test_only_a_tool_or_a_class_that_lists_nothing_takes_nothing():
    class Empty(BaseModel):
        pass

    nested = parse_tool({"name": "find", "parameters": holding(filters=FREE)})
    assert allows(nested.schema)({"filters": {"a": 1}})
    assert allows(schema_of(FREE))({"a": 1})
    for schema in (parse_tool({"name": "ping", "parameters": FREE}).schema, schema_of(Empty)):
        assert [allows(schema)(it) for it in ({}, {"a": 1})] == [True, False]
