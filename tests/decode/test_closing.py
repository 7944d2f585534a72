"""on_length="close" steers to a valid ending inside the budget."""

import json

import jsonschema
import pytest

import strictcall
from strictcall import Regex
from tests.support.generic import answer, call
from tests.support.shop import TOOLS, Order, user

NODE = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "parts": {"type": "array", "items": {"$ref": "#"}}},
    "required": ["name", "parts"],
}


def holding(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


def choice(model, **fields):
    return model.create_chat_completion(user("Go"), on_length="close", **fields)["choices"][0]


@pytest.mark.parametrize(
    "schema",
    [
        NODE,
        {"type": "object"},
        holding(a={"type": "string"}, b={"type": "string", "minLength": 20}),
        holding(a={"type": "string"}, b={"type": "string", "pattern": "alpha.*omega"}),
        holding(a={"type": "string"}, b={"type": "string", "pattern": "^[a-z]+@[a-z]+foo$"}),
        holding(a={"type": "string"}, b={"type": "string", "format": "email"}),
        holding(a={"type": "string"}, b={"type": "string", "format": "date-time"}),
        holding(a={"type": "string"}, b={"type": "string", "pattern": "^[一-龥]{2,}$"}),
        holding(a={"type": "string"}, b={"type": "number", "minimum": 1000.5}),
        {"type": "array", "items": {"type": "string"}, "minItems": 3, "uniqueItems": True},
    ],
    ids=json.dumps,
)
def test_a_random_model_ends_validly_inside_the_budget(tiny, schema):
    response_format = {"type": "json_object", "schema": schema}
    for seed in range(4):
        completion = tiny.create_chat_completion(
            user("Go"),
            response_format=response_format,
            on_length="close",
            on_conflict="allow",
            max_tokens=60,
            temperature=1,
            seed=seed,
        )
        assert completion["choices"][0]["finish_reason"] == "stop"
        assert completion["usage"]["completion_tokens"] <= 60
        jsonschema.validate(json.loads(completion["choices"][0]["message"]["content"]), schema)


def test_the_budget_is_used_and_the_reply_is_marked(scripted, script):
    script.say(json.dumps({"quantity": 12, "product": "very " * 99, "city": "Lisbon"}))
    reply = choice(scripted, response_format=Order, max_tokens=30)
    order = json.loads(reply["message"]["content"])
    assert (order["quantity"], order["city"], reply["shortened"]) == (12, "", True)
    assert order["product"].count("very") >= 10
    assert "shortened" not in choice(scripted, response_format=Order, max_tokens=300)


def test_a_call_is_closed(scripted, script):
    script.say(call("count_stock", product="very " * 99))
    reply = choice(scripted, tools=TOOLS, max_tokens=25, logprobs=True)
    assert (reply["finish_reason"], reply["shortened"]) == ("tool_calls", True)
    (made,) = reply["message"]["tool_calls"]
    assert json.loads(made["function"]["arguments"])["product"].startswith("very very")


def test_a_regex_is_closed_on_the_starter_model(starter):
    reply = choice(starter, grammar=Regex("Once upon (?s:.*) The end\\."), max_tokens=16)
    assert reply["message"]["content"].endswith(" The end.")


def test_free_text_is_still_reported_as_cut(scripted, script):
    script.say(answer("very " * 99))
    assert choice(scripted, tools=TOOLS, max_tokens=20)["finish_reason"] == "length"


def test_a_budget_that_no_value_fits_raises(tiny):
    with pytest.raises(strictcall.TruncatedError, match="max_tokens=5"):
        choice(tiny, response_format=Order, max_tokens=5, on_conflict="allow")


def test_a_model_that_loves_whitespace_still_finishes(tiny):
    bias = dict.fromkeys(tiny.tokenize(" \n"), 100)
    generate = strictcall.Generator(tiny, strictcall.JsonSchema(holding(a={"type": "boolean"})))
    assert "".join(generate.stream("Go", logit_bias=bias)) in ('{"a": true}', '{"a": false}')
