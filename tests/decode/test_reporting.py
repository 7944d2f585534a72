"""A value that the schema bends is reported, and nothing else is."""

import json
import warnings

import pytest
from pydantic import BaseModel, Field, field_validator

import strictcall
from strictcall import Choice, Conflict, Generator, Model
from tests.support.shop import user

TEXT = {"type": "string"}
CURRENCY = {"enum": ["USD", "EUR"]}
PAIR = {"type": "array", "items": TEXT}
# A property's schema, what the model wants, what it settles for, and the keyword between them.
BENT = [
    ({"type": "integer", "maximum": 100}, 250, 25, "maximum"),
    ({"type": "integer", "maximum": 999}, 2400, 240, "maximum"),
    ({"type": "integer", "minimum": 10}, 5, 50, "minimum"),
    ({"type": "integer", "minimum": 0}, -18, 18, "minimum"),
    ({"type": "integer", "exclusiveMaximum": 5}, 7, 4, "exclusiveMaximum"),
    ({"type": "string", "pattern": r"^A\d{4}$"}, "B2231", "A2231", "pattern"),
    ({"type": "integer"}, 2.5, 2, "type"),
    ({"type": "integer"}, "many", 9, "type"),
    ({"type": "integer", "multipleOf": 7}, 15, 154, "multipleOf"),
    ({"type": "string", "pattern": r"^A\d{4}$"}, "A17", "A1700", "pattern"),
    ({"type": "string", "pattern": r"^A\d{4}$"}, "A123456", "A1234", "pattern"),
    ({"type": "string", "maxLength": 5}, "maximilian berger", "maxim", "maxLength"),
    ({"type": "string", "minLength": 5}, "abc", "abcde", "minLength"),
    ({"type": "string", "format": "date"}, "next week", "2024-01-01", "format"),
    (CURRENCY, "CHF", "USD", "enum"),
    (CURRENCY, "USDC", "USD", "enum"),
    ({"anyOf": [CURRENCY, {"type": "null"}]}, "CHF", "EUR", "enum"),
    (PAIR | {"maxItems": 2}, ["a", "b", "c"], ["a", "b"], "maxItems"),
    (PAIR | {"minItems": 2}, ["a"], ["a", "b"], "minItems"),
]


def around(schema, last):
    """The property under test as the last member, or with another after it."""
    properties = {"x": schema} if last else {"x": schema, "note": TEXT}
    return {"type": "object", "properties": properties, "required": list(properties)}


def reply(value, last):
    return json.dumps({"x": value} if last else {"x": value, "note": "ok"})


def conflicts(model, schema, **options):
    options = {"temperature": 0, **options}
    (choice,) = model.create_chat_completion(
        user("It is -18 outside."),
        response_format=strictcall.JsonSchema(schema),
        on_conflict="allow",
        **options,
    )["choices"]
    return json.loads(choice["message"]["content"]), choice.get("conflicts")


@pytest.mark.parametrize("last", [True, False])
def test_each_kind_of_limit_is_reported(scripted, script, last):
    for schema, wanted, written, keyword in BENT:
        script.say((reply(wanted, last), reply(written, last)))
        value, found = conflicts(scripted, around(schema, last))
        assert found == [{"path": "/x", "wanted": wanted, "written": written, "keyword": keyword}]
        assert value["x"] == written


@pytest.mark.parametrize(
    "options",
    [{"temperature": 1.5, "top_k": 3, "seed": 1}, {"logprobs": True}, {"on_length": "close"}],
)
def test_options_do_not_hide_a_conflict(scripted, script, options):
    script.say((reply("USDC", True), reply("USD", True)))
    assert conflicts(scripted, around(CURRENCY, True), **options)[1][0]["wanted"] == "USDC"


@pytest.mark.parametrize("backend", ["llguidance", "outlines"])
def test_both_back_ends_report(scripted, script, backend):
    for wanted in ("CHF", "USDC"):
        script.say((reply(wanted, True), reply("USD", True)))
        result = Generator(scripted, around(CURRENCY, True), backend).result(
            "Go", on_conflict="allow"
        )
        assert result.conflicts == (Conflict("/x", wanted, "USD", "enum"),)


def test_a_value_that_is_the_whole_reply(scripted, script):
    for wanted, written, most in [(2400, 240, 999), (250, 25, 100)]:
        script.say((str(wanted), str(written)))
        found = conflicts(scripted, {"type": "integer", "maximum": most})[1]
        assert found == [{"path": "", "wanted": wanted, "written": written, "keyword": "maximum"}]


def test_paths_are_json_pointers(scripted, script):
    item = {"type": "object", "properties": {"a/b": CURRENCY}, "required": ["a/b"]}
    script.say(tuple(json.dumps([{"a/b": "EUR"}, {"a/b": it}]) for it in ("CHF", "USD")))
    assert conflicts(scripted, {"type": "array", "items": item})[1][0]["path"] == "/1/a~1b"


def test_a_required_value_that_the_model_would_leave_out(scripted, script):
    script.say(('{"x": "a"}', '{"x": "a", "note": "invented"}'))
    assert conflicts(scripted, around(TEXT, False))[1] == [
        {"path": "/note", "wanted": None, "written": "invented", "keyword": "required"}
    ]


@pytest.mark.parametrize(
    "wanted",
    [
        '{"x":"USD","note":"ok"}',
        '{\n  "x": "USD",\n  "note": "ok"\n}',
        "{'x': 'USD', 'note': 'ok'}",
        '```json\n{"x": "USD", "note": "ok"}\n```',
    ],
)
def test_syntax_is_no_conflict_and_costs_no_probe(scripted, script, wanted):
    generate = Generator(scripted, around(CURRENCY, False))
    script.say(reply("USD", False))
    plain = generate.result("One")
    script.say((wanted, reply("USD", False)))
    result = generate.result("Two")
    assert (result.value, result.conflicts) == (plain.value, ())
    assert result.timings.forward_passes <= plain.timings.forward_passes + 1


class Refund(BaseModel):
    amount: int = Field(le=1000)

    @field_validator("amount")
    @classmethod
    def small(cls, amount):
        if amount > 100:
            raise ValueError("refunds over 100 need a manager")
        return amount


def test_a_validator_that_refuses_a_value(scripted, script):
    script.say(('{"amount": 500}', '{"amount": 40}'))
    with pytest.warns(strictcall.ConflictWarning, match="wanted 500 at /amount") as caught:
        result = Generator(scripted, Refund).result("Go", on_conflict="warn")
    assert result.conflicts == (Conflict("/amount", 500, 40, "validator"),)
    assert caught[0].filename == __file__
    assert result.fields["/amount"].confidence == 0


def test_each_policy(script, tiny_path):
    script.say((reply("CHF", False), reply("USD", False)))
    with Model(tiny_path, on_conflict="raise") as model, warnings.catch_warnings():
        warnings.simplefilter("error")
        generate = Generator(model, around(CURRENCY, False))
        assert generate("Go", on_conflict="allow")["x"] == "USD"
        with pytest.raises(strictcall.ConflictWarning):
            generate("Go", on_conflict="warn")
        # A typed result leaves a told model nothing else to say.
        for options in ({}, {"on_conflict": "tell"}):
            streamed = []
            with pytest.raises(strictcall.ConflictError, match="'CHF' at /x") as caught:
                streamed.extend(generate.stream("Go", **options))
            assert caught.value.conflicts == (Conflict("/x", "CHF", "USD", "enum"),)
            assert "USD" not in "".join(streamed)
        with pytest.raises(strictcall.InvalidRequestError, match="on_conflict"):
            generate("Go", on_conflict="ignore")


def test_a_stream_has_them_in_its_last_chunk(scripted, script):
    script.say((reply("CHF", True), reply("USD", True)))
    schema = strictcall.JsonSchema(around(CURRENCY, True))
    with pytest.warns(strictcall.ConflictWarning):
        *early, last = scripted.create_chat_completion(
            user("Go"), response_format=schema, stream=True, on_conflict="warn"
        )
    assert last["choices"][0]["conflicts"][0]["wanted"] == "CHF"
    assert not any("conflicts" in chunk["choices"][0] for chunk in early)


def test_confidence_is_the_probability_of_the_sampled_tokens(tiny):
    schema = around({"type": "boolean"}, True)
    schema["properties"]["fixed"] = {"const": 7}
    schema["required"].append("fixed")
    result = Generator(tiny, schema).result("Go", temperature=0, on_conflict="allow")
    assert result.fields["/fixed"].confidence == 1
    assert 0 < result.fields["/x"].confidence < 1
    assert result.fields[""].confidence <= result.fields["/x"].confidence


def test_a_choice_has_a_confidence(granite):
    generate = Generator(granite, Choice(["Paris", "Rome"]))
    asked = "Answer in one word, Paris or Rome: what is the capital of France?"
    result = generate.result(asked, temperature=0)
    assert result.value == "Paris"
    assert 0.1 < result.fields[""].confidence < 1


def test_a_word_of_the_prompt_that_the_model_passes_over(script, scripted, monkeypatch):
    """A model that has read the enum prefers a member, with the user's word close behind."""
    logits, (franc,) = script.logits, scripted.tokenize("CH")

    def torn(tokens, vocabulary):
        row = logits(tokens, vocabulary)
        if vocabulary.spell(tokens).endswith(b'{"x": "'):
            row[franc] = row.max() - 1
        return row

    monkeypatch.setattr(script, "logits", torn)
    script.say((reply("USD", True), reply("CHF", True)))
    generate = Generator(scripted, around(CURRENCY, True))
    found = generate.result("Pay in CHF", temperature=0, on_conflict="allow").conflicts
    assert found == (Conflict("/x", "CHF", "USD", "enum"),)
    for prompt in ("Pay in dollars", "Pay in USD, not in CHF"):
        assert generate.result(prompt, temperature=0).conflicts == ()
