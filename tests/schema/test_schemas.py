"""What the grammar of a schema allows, what is checked after, and what is refused."""

import json

import pytest

from strictcall.errors import SchemaError
from strictcall.schema import Check, InvalidValueError, Writer, schema_of
from strictcall.schema.shapes import String
from strictcall.tools import check_callable, make_tool, parse_tools
from tests.schema.fuzzing import ENGINES, admits, dump

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def holding(required=None, **fields):
    names = list(fields) if required is None else required
    return {"type": "object", "properties": fields, "required": names}


def grammar(schema, closed=True, engine="llguidance", **options):
    matcher = ENGINES[engine].compile(schema_of(schema, closed).rule(**options))
    return lambda value: admits(matcher, dump(value))


def chain(length):
    links = {f"n{at}": holding(next={"$ref": f"#/$defs/n{at + 1}"}) for at in range(length)}
    return {"$ref": "#/$defs/n0", "$defs": {**links, f"n{length}": INTEGER}}


def nest(value, depth):
    return nest({"next": value}, depth - 1) if depth else value


EXACT = {
    "shorthand classes": ({"pattern": r"^\d{1,3}-\w{2}$"}, ["7-Z_"], ["dd-ww", "7-é1"]),
    "unanchored pattern": ({"pattern": "b+|^x"}, ["abba", "xy"], ["yx"]),
    "escapes in a pattern": ({"pattern": r'^["\\\n]$'}, ['"', "\\", "\n"], ["n"]),
    "lax class": ({"pattern": r"^[\w-.]{,2}\Z"}, ["-."], ["+", "abc"]),
    "unicode class": ({"pattern": r"^\p{Lu}$"}, ["É"], ["é"]),
    "no type": (holding(to={"description": "Any"}), [{"to": {"x": [[None]]}}], [{}]),
    "map": (
        {"propertyNames": {"maxLength": 2}, "additionalProperties": STRING},
        [{}, {"é": "x", "ab": ""}],
        [{"abc": ""}, {"a": 1}],
    ),
    "huge lengths": (
        holding(a={"minLength": 1, "maxLength": 2000}, b={"maxLength": 10**12}),
        [{"a": "h" * 2000, "b": "x\ny"}],
        [{"a": "", "b": ""}, {"a": "h" * 2001, "b": ""}],
    ),
    "empty string": ({"type": "string", "maxLength": 0}, [""], ["a"]),
    "properties as an empty list": ({"type": "object", "properties": []}, [{}, {"a": 1}], [[]]),
    "deep references": (chain(100), [nest(1, 100)], [nest("1", 100), nest(1, 99)]),
    "recursion": (
        holding([], next={"$ref": "#"}),
        [nest({}, 30)],
        [nest(1, 7)],
    ),
    "bounds": (
        {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
        [0.25, 1, 1e-07],
        [0, 1.5, -0.1],
    ),
    "draft 4 bounds": ({"minimum": 1, "exclusiveMinimum": True}, [1.5], [1]),
    "old tuple": (
        {"$schema": DRAFT_4, "items": [STRING, INTEGER], "additionalItems": False},
        [["a", 1], []],
        [["a", 1, 2], [1]],
    ),
    "big enum": ({"enum": [f"b{at}" for at in range(5000)]}, ["b0", "b4999"], ["b5000", "b"]),
    "non-ASCII": (holding(größe={"enum": ["大", "🙂"]}), [{"größe": "🙂"}], [{"größe": "小"}]),
    "nullable": ({"type": "string", "nullable": True}, [None, "a"], [1]),
    "unknown format": ({"type": "string", "format": "topic"}, ["any"], [1]),
    "date": ({"format": "date"}, ["2024-02-29"], ["2023-02-29", "2024-13-01"]),
    "overlapping oneOf": (
        {"oneOf": [INTEGER, {"type": "number", "minimum": 2}]},
        [1, 2.5],
        [3, 1.5],
    ),
    "oneOf required": (
        holding([], a=STRING, b=STRING) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": ""}, {"b": ""}],
        [{}, {"a": "", "b": ""}],
    ),
    "allOf is closed as a whole": (
        {"allOf": [holding(a=STRING), holding(b=INTEGER)]},
        [{"a": "", "b": 1}],
        [{"a": ""}, {"b": 1, "a": ""}],
    ),
    "not": ({"type": "string", "not": {"enum": ["root"]}}, ["roo", "roots"], ["root"]),
    "if": (
        holding(["kind"], kind=STRING, size=INTEGER)
        | {"if": holding(kind={"const": "box"}), "then": {"required": ["size"]}},
        [{"kind": "bag"}, {"kind": "box", "size": 1}],
        [{"kind": "box"}],
    ),
    "dependencies": (
        holding([], a=STRING, b=STRING) | {"dependencies": {"a": ["b"]}},
        [{}, {"b": ""}, {"a": "", "b": ""}],
        [{"a": ""}],
    ),
    "contains": ({"items": INTEGER, "contains": {"const": 3}}, [[1, 3, 2]], [[1], []]),
    "unevaluated": (
        {"allOf": [holding(a=STRING)], "unevaluatedProperties": INTEGER},
        [{"a": "", "z": 1}],
        [{"a": "", "z": ""}],
    ),
    "ids and anchors": (
        {
            "$id": "https://example.com/a",
            "prefixItems": [{"$ref": "b"}, {"$ref": "#name"}, {"$ref": "#/$defs/c~1%20d"}],
            "$defs": {
                "b": {"$id": "b", **INTEGER},
                "n": {"$anchor": "name", **STRING},
                "c/ d": {"const": None},
            },
        },
        [[1, "a", None]],
        [["a"], [1, 1], [1, "a", 1]],
    ),
}


@pytest.mark.parametrize("name", EXACT)
def test_the_grammar_alone_enforces(name):
    source, valid, invalid = EXACT[name]
    allows, schema = grammar(source), schema_of(source)
    assert schema.checked_after == ()
    assert [value for value in valid if not allows(value)] == []
    assert [value for value in invalid if allows(value)] == []
    assert [schema.load(dump(value)) for value in valid] == valid


@pytest.mark.parametrize(
    ("field", "keyword", "valid", "invalid"),
    [
        ({"pattern": "^(?!-)(?!.*--)[a-z-]+$"}, "pattern", "a-b", "a--b"),
        ({"uniqueItems": True}, "uniqueItems", [1, True], [1, 1.0]),
        ({"multipleOf": 7}, "multipleOf", 14, 15),
        ({"format": "regex"}, "format", "a+", "["),
    ],
)
def test_the_rest_is_named_and_checked_after(field, keyword, valid, invalid):
    schema = schema_of(holding(x=field))
    assert schema.checked_after == (Check(keyword, "#/properties/x"),)
    assert grammar(holding(x=field))({"x": valid})
    cursor = schema.cursor().child("x", {})
    assert cursor.problem(valid) is None
    assert cursor.problem(invalid)
    with pytest.raises(InvalidValueError) as caught:
        schema.load(dump({"x": invalid}))
    assert caught.value.path == ("x",)


@pytest.mark.parametrize("text", ["1e999", "NaN", r'"\ud800"', '{"a": 1, "a": 2}', "[" * 10**5])
def test_a_result_is_real_json(text):
    with pytest.raises(InvalidValueError):
        schema_of({}).load(text)


def test_closed_objects_take_no_other_keys_and_open_ones_take_them_anywhere():
    source = holding(a=STRING, b=STRING)
    assert not grammar(source)({"a": "", "b": "", "z": 1})
    assert grammar(source, closed=False)({"y": 1, "a": "", "z": 1, "b": ""})
    assert not grammar(source, closed=False)({"b": "", "a": ""})


@pytest.mark.parametrize("engine", ENGINES)
def test_optional_arguments_come_anywhere_once(engine):
    source = holding(["book", "shelf"], book=STRING, page=INTEGER, shelf=STRING, count=INTEGER)
    value = {"count": 1, "book": "", "shelf": "", "page": 2}
    assert not grammar(source, engine=engine)(value)
    matcher = ENGINES[engine].compile(schema_of(source).rule(any_order=True))
    assert admits(matcher, dump(value))
    assert not admits(matcher, '{"shelf": "", "book": ""}')
    assert not admits(matcher, '{"book": ""}')
    assert not admits(matcher, '{"page": 1, "book": "", "shelf": "", "page": 1}')


@pytest.mark.parametrize(("count", "free"), [(64, True), (65, False)])
def test_past_64_arguments_the_order_is_the_declared_one(count, free):
    allows = grammar(holding([], **{f"k{at}": INTEGER for at in range(count)}), any_order=True)
    assert allows({"k1": 1, "k63": 1})
    assert allows({"k63": 1, "k1": 1}) == free


def test_no_run_of_spaces_or_infinite_number_is_allowed():
    matcher = ENGINES["llguidance"].compile(schema_of({}).rule())
    for text in ["[1,  2]", " 1", "1e999"]:
        assert not admits(matcher, text)


def deep(levels):
    return {"items": deep(levels - 1)} if levels else {}


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"type": "text"}, "#/properties/x/type"),
        ({"pattern": "(a"}, "#/properties/x/pattern"),
        ({"minLength": -1}, "#/properties/x/minLength"),
        ({"$ref": "#/nowhere"}, r"#/properties/x/\$ref"),
        ({"$ref": "https://example.invalid/a.json"}, "never fetched"),
        ({"$ref": "file:///nowhere/a.json"}, "never fetched"),
        ({"$ref": "#/properties/x"}, "#/properties/x.*lead back"),
        ({"anyOf": [{"$ref": "#/properties/x"}]}, "#/properties/x.*lead back"),
        ({"$ref": "#"}, "unsatisfiable"),
        ({**INTEGER, "minimum": 1.2, "maximum": 1.8}, "unsatisfiable.*#/properties/x"),
        ({**STRING, "pattern": "^a{3}$", "maxLength": 2}, "unsatisfiable.*#/properties/x"),
        ({"enum": []}, "unsatisfiable.*#/properties/x"),
        (deep(70), "nested more than 64 deep, at #/properties/x"),
        ({"const": "\ud800"}, "not JSON"),
    ],
)
def test_a_bad_schema_names_the_tool_and_the_path(field, message):
    with pytest.raises(SchemaError, match=f"Tool 'find': .*{message}"):
        check_callable([make_tool("find", None, holding(x=field))], must_call=True)


@pytest.mark.parametrize("parameters", ["int", ["a"], {"type": "string"}])
def test_parameters_describe_an_object(parameters):
    with pytest.raises(SchemaError, match="Tool 'find'"):
        check_callable(parse_tools([{"name": "find", "parameters": parameters}]), must_call=True)


def test_reference_chains_may_be_of_any_length():
    aliases = {f"n{at}": {"$ref": f"#/$defs/n{at + 1}"} for at in range(5000)}
    assert grammar({"$ref": "#/$defs/n0", "$defs": {**aliases, "n5000": INTEGER}})(1)
    assert not grammar(chain(1000))(nest(1, 5))


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(a+)+\1(?=b)$"])
def test_no_pattern_hangs_validation(pattern):
    with pytest.raises(InvalidValueError):
        schema_of({"pattern": pattern}).load(json.dumps("a" * 5000 + "!"))


def test_a_cursor_follows_the_branch_that_earlier_members_chose():
    unique = holding(kind={"const": "set"}, items={"type": "array", "uniqueItems": True})
    schema = schema_of(
        {"anyOf": [unique, holding(kind={"const": "list"}, items={"type": "array"})]}
    )

    def second_item(earlier):
        return schema.cursor().child("items", earlier).child(1, [5])

    assert "uniqueItems" in second_item({"kind": "set"}).problem(5)
    assert not second_item({"kind": "list"}).needs_check
    assert schema_of(holding(a=STRING)).cursor() is None


def test_a_raw_string_keeps_its_constraints_and_ends_at_its_closer():
    class Tags(Writer):
        def string(self, shape: String):
            return self.raw(shape, "</p>")

    schema = schema_of({**STRING, "maxLength": 8, "pattern": "^a"})
    for engine in ENGINES.values():
        matcher = engine.compile(schema.rule(Tags()))
        assert admits(matcher, 'a"\n<</p>')
        assert not any(admits(matcher, it) for it in ["b</p>", "a</p></p>", "a12345678</p>"])


def test_types_at_a_path():
    schema = schema_of(holding(zips={"type": "array", "items": {"type": ["string", "null"]}}))
    assert schema.types_at(("zips", 3)) == {"string", "null"}
    assert schema.types_at(("other",)) == set()
