"""A schema inside another dict is found, or refused by name. It never becomes "anything"."""

import pytest
from pydantic import BaseModel

from strictcall import InvalidRequestError, JsonSchema, SchemaError
from strictcall.outputs.types import as_output
from strictcall.schema import InvalidValueError
from strictcall.tools import make_tool, parse_tool
from strictcall.wire.openai_chat.constraints import parse_grammar, parse_response_format

S = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
ABOUT = {"name": "go", "description": "Goes."}


class Place(BaseModel):
    city: str


TOOLS = {
    "OpenAI": {"type": "function", "function": {**ABOUT, "parameters": S, "strict": True}},
    "Responses": {"type": "function", **ABOUT, "parameters": S},
    "function": {**ABOUT, "parameters": S},
    "Anthropic": {"type": "custom", **ABOUT, "input_schema": S, "cache_control": {"type": "x"}},
    "MCP": {**ABOUT, "title": "Go", "inputSchema": S, "outputSchema": {"type": "integer"}},
    "Bedrock": {"toolSpec": {**ABOUT, "inputSchema": {"json": S}}},
    "Gemini": {**ABOUT, "parametersJsonSchema": S, "response_json_schema": {"type": "integer"}},
    "schema": {**ABOUT, "schema": S},
    "LangChain": {**ABOUT, "args_schema": S, "response_format": "content"},
    "a class": {**ABOUT, "args_schema": Place},
    "inline": {**ABOUT, **S},
    "misplaced required": {**ABOUT, "parameters": S, "required": ["city"]},
    "twice": {**ABOUT, "parameters": {"schema": S}},
    "response format": {"type": "json_schema", "json_schema": {**ABOUT, "schema": S}},
}
FORMATS = [
    {"type": "json_object", "schema": S},
    {"type": "json_object", "value": S},
    {"type": "json_object", "json_schema": S},
    {"type": "json_object", "json_schema": {"name": "go", "schema": S}},
    {"type": "json_schema", "json_schema": S},
    {"type": "json_schema", "name": "go", "schema": S, "strict": True},
    {"type": "json_schema", "json_schema": {"schema": {"name": "go", "parameters": S}}},
]


def assert_enforced(schema):
    assert schema.load('{"city": "Porto"}') in ({"city": "Porto"}, Place(city="Porto"))
    for text in ("true", "{}", '{"city": 1}'):
        with pytest.raises(InvalidValueError):
            schema.load(text)


@pytest.mark.parametrize("form", TOOLS)
def test_a_tool_in_any_common_form_is_a_tool_and_an_output(form):
    tool = parse_tool(TOOLS[form])
    assert (tool.name, tool.description) == ("go", "Goes.")
    assert_enforced(tool.schema)
    assert_enforced(as_output(TOOLS[form]))


@pytest.mark.parametrize("form", FORMATS)
def test_a_response_format_in_any_common_form(form):
    assert_enforced(parse_response_format(form))
    assert_enforced(as_output(form))


@pytest.mark.parametrize("form", [{"schema": S}, {"json": S}, {"format": FORMATS[0]}])
def test_a_wrapper_without_a_name(form):
    assert_enforced(as_output(form))
    assert_enforced(make_tool("go", None, form).schema)
    assert_enforced(parse_grammar({"type": "json", "value": form}))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({**ABOUT, "paramters": S}, "'paramters'.*Did you mean 'parameters'"),
        ({"type": "function", "function": {**ABOUT, "arguments": S}}, "'arguments'"),
        ({**ABOUT, "parameter_definitions": {"city": {"type": "str"}}}, "'parameter_definitions'"),
        ({**ABOUT, "parameters": S, "schema": {"type": "object"}}, "two schemas"),
        ({**ABOUT, "parameters": "{}"}, "'parameters' must hold"),
        ({**ABOUT, "parameters": S["properties"]}, "'city' is not a keyword"),
        ({**ABOUT, "parameters": {"name": "string"}}, "'name' is not a keyword"),
        (
            {**ABOUT, "parameters": {"type": "object", "propertes": S["properties"]}},
            "Did you mean 'properties'",
        ),
        ({"function_declarations": [{**ABOUT, "parameters": S}]}, "'function_declarations'"),
        ({"city": "string", "days": "integer"}, "'city' is not a keyword"),
    ],
)
def test_the_rest_is_refused_by_name(form, message):
    for read in (parse_tool, as_output):
        with pytest.raises(SchemaError, match=message):
            read(form)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"type": "json_object", "shema": S}, "'shema'"),
        ({"type": "json_schema", "json_schema": {"name": "go"}}, "no 'json_schema'"),
        ({"type": "json_schema", "json_schema": {"name": "go", "spec": S}}, "'spec'"),
        ({"type": "text", "schema": S}, "takes no 'schema'"),
    ],
)
def test_a_response_format_that_would_lose_its_schema_is_refused(form, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_response_format(form)


def test_what_only_looks_like_a_wrapper_is_a_schema():
    for schema in (
        {},
        {"description": "Anything.", "x-vendor": {"type": "object"}},
        {**S, "name": "go", "schema": {"type": "integer"}},
        {"properties": {"parameters": S, "name": {"type": "string"}}},
        {"format": "date"},
    ):
        assert as_output(schema).json_schema == schema
    assert parse_response_format({"type": "json_object"}).json_schema == {"type": "object"}
    empty = {"type": "json_schema", "json_schema": {"name": "any", "schema": {}}}
    assert parse_response_format(empty).load("1") == 1


def test_a_tool_may_have_no_schema_but_an_output_may_not():
    bare = {**ABOUT, "annotations": {"readOnlyHint": True}, "parameters": {}}
    assert parse_tool(bare).schema.json_schema == {"type": "object", "properties": {}}
    with pytest.raises(SchemaError, match="holds none"):
        as_output({"name": "string"})


def test_json_schema_takes_its_dict_to_the_letter_and_says_so():
    with pytest.warns(UserWarning, match="'schema' is not a keyword"):
        assert as_output(JsonSchema({"schema": S})).load("true") is True
