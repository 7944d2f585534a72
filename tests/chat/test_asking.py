"""How a model is asked for a structured answer, and the order in which it may give the keys."""

import datetime
import json

import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall.chat.render.tool_listing import as_shown
from strictcall.chat.reply.answer_call import ObjectParser
from tests.chat import corpus
from tests.chat.replies import QUESTION, Reply, load, made, message, tool

QWEN = "Qwen-Qwen2.5-7B-Instruct"


class Line(BaseModel):
    item: str
    size: str | None = None
    price: float | None = None


class Invoice(BaseModel):
    vendor: str
    due_date: datetime.date | None = None
    lines: list[Line] = []
    total: float | None = None
    tax: float | None = None


BACKWARDS = {"total": 9.5, "vendor": "A", "lines": [{"price": 9.5, "item": "pan", "size": "L"}]}


@pytest.mark.parametrize("name", [QWEN, "Qwen3-Coder", "google-gemma-2-2b-it"])
def test_optional_keys_of_an_answer_come_in_any_order_at_any_depth(script, tmp_path, name):
    generator = strictcall.Generator(load(tmp_path, corpus.template(name)), Invoice)
    script.say(json.dumps(BACKWARDS))
    for prompt in (QUESTION, "An invoice: "):
        assert generator(prompt, temperature=0) == Invoice(**BACKWARDS)


@pytest.mark.usefixtures("values_given")
def test_so_do_those_of_a_class_that_is_a_tool(script, tmp_path):
    model = load(tmp_path, corpus.template(QWEN))
    call = json.dumps({"name": "Invoice", "arguments": BACKWARDS})
    script.say(f"<tool_call>\n{call}\n</tool_call>")
    assert made(message(model, tools=[Invoice])) == [("Invoice", BACKWARDS)]


def test_required_keys_keep_their_order(tmp_path):
    with load(tmp_path, corpus.template("Qwen3-Coder")) as model:
        schema = tool("", ["why", "verdict"], why={}, verdict={})["function"]["parameters"]
        reply = Reply(model, response_format={"type": "json_object", "schema": schema})
        assert reply.allowed('{"why": 1, "verdict": 2}')
        assert reply.allowed('{"verdict": 2, "why": 1}') is None


@pytest.mark.parametrize(
    "name", [QWEN, "meta-llama-Llama-3.1-8B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407"]
)
def test_an_answer_that_is_asked_as_a_call_comes_back_as_content(script, tmp_path, name):
    model = load(tmp_path, corpus.template(name))
    text = json.dumps({"vendor": 'a "}\\'})
    script.say(f" {text}" + "}\n</tool_call>")
    fields = {"response_format": {"type": "json_object", "schema": Invoice.model_json_schema()}}
    choice = model.create_chat_completion(QUESTION, temperature=0, **fields)["choices"][0]
    assert choice["finish_reason"] == "stop"
    assert choice["message"]["content"] == text and not made(choice["message"])
    assert '{"name": "Invoice", ' in script.prompts[0][-40:]
    chunks = model.create_chat_completion(QUESTION, stream=True, temperature=0, **fields)
    assert "".join(it["choices"][0]["delta"].get("content") or "" for it in chunks) == text


def test_an_answer_that_takes_judgement_is_not_asked_as_a_call(script, tmp_path):
    class Answer(BaseModel):
        answer: str
        justification: str | None = None
        sure: bool | None = None

    script.say('{"answer": "Yes"}')
    assert (
        strictcall.Generator(load(tmp_path, corpus.template(QWEN)), Answer)(QUESTION).answer
        == "Yes"
    )
    assert "Answer in JSON" in script.prompts[0] and "<tool_call>" not in script.prompts[0]


def test_an_objects_end_is_found_however_it_is_split():
    text = json.dumps({"a": {"b": '\\"}{\\'}, "c": "\\"})
    for size in range(1, 6):
        parser, written = ObjectParser(), text + '}\n"}'
        pieces = (written[start : start + size] for start in range(0, len(written), size))
        assert "".join(event.text for piece in pieces for event in parser.feed(piece)) == text


def test_a_class_is_shown_without_noise_and_with_what_may_be_missing():
    class Person(BaseModel):
        name: str
        home_town: str | None
        age: int | None = Field(None, description="In years.", title="Years")
        pets: int = 0

    assert as_shown(Person.model_json_schema())["properties"] == {
        "name": {"type": "string"},
        "home_town": {
            "type": ["string", "null"],
            "description": "The home town mentioned in the request, if any.",
        },
        "age": {"type": "integer", "description": "In years.", "title": "Years"},
        "pets": {
            "type": "integer",
            "default": 0,
            "description": "The pets mentioned in the request, if any.",
        },
    }


def test_a_trained_model_gives_what_is_stated_and_leaves_out_the_rest(granite):
    class Bill(BaseModel):
        vendor: str
        due_date: datetime.date | None = None
        purchase_order: str | None = None
        total: float | None = None

    text = "The total comes to $312.40. Invoice from Halden Paper."
    bill = strictcall.Generator(granite, Bill)([{"role": "user", "content": text}], temperature=0)
    assert bill == Bill(vendor="Halden Paper", total=312.4)
