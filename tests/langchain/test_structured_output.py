import dataclasses
import json
from typing import Annotated, TypedDict

import pytest
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.runnables import add
from pydantic import BaseModel, Field, model_validator, v1

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from tests.support.generic import answer, call
from tests.support.shop import TOOLS, Order

VALUE = {"quantity": 12, "product": "kettle", "city": "Lisbon"}
METHODS = ["json_schema", "function_calling", "json_mode"]


class OrderDict(TypedDict):
    quantity: int
    product: Annotated[str, ..., "What is ordered"]
    city: str


@dataclasses.dataclass
class OrderData:
    quantity: int
    product: str
    city: str


class OrderV1(v1.BaseModel):
    quantity: int
    product: str
    city: str


class Note(BaseModel):
    text: str


def reply(method, name, value):
    return call(name, **value) if method == "function_calling" else json.dumps(value)


def test_on_the_starter_model(llm):
    order = llm.with_structured_output(Order).invoke("Send 12 kettles to Lisbon")
    assert (type(order), order.quantity, order.city) == (Order, 12, "Lisbon")


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("schema", "name", "expected"),
    [
        (Order, "Order", Order(**VALUE)),
        (OrderDict, "OrderDict", VALUE),
        (OrderData, "OrderData", OrderData(**VALUE)),
        (OrderV1, "OrderV1", OrderV1(**VALUE)),
        (Order.model_json_schema(), "Order", VALUE),
        (
            {"properties": Order.model_json_schema()["properties"], "type": "object"},
            "answer",
            VALUE,
        ),
        ({"name": "place", "parameters": Order.model_json_schema()}, "place", VALUE),
        ({"name": "place", "schema": Order.model_json_schema(), "strict": True}, "place", VALUE),
    ],
)
async def test_every_schema_and_method(script, clever, method, schema, name, expected):
    script.say(("Sure!", reply(method, name, VALUE)))
    model = clever.with_structured_output(schema, method=method)
    assert model.invoke("Go") == await model.ainvoke("Go") == expected
    assert list(model.stream("Go"))[-1] == expected
    assert [it async for it in model.astream("Go")][-1] == expected
    assert "quantity" in script.prompts[0]
    assert model.get_output_jsonschema()["title"]


@pytest.mark.parametrize("method", METHODS)
def test_partial_results(script, clever, method):
    script.say(reply(method, "Note", {"text": "abc"}))
    notes = list(clever.with_structured_output(Note, method=method).stream("Go"))
    assert notes == [Note(text=text) for text in ("", "a", "ab", "abc")]
    dicts = list(
        clever.with_structured_output(Note.model_json_schema(), method=method).stream("Go")
    )
    assert dicts[-3:] == [{"text": "a"}, {"text": "ab"}, {"text": "abc"}]


@pytest.mark.parametrize("method", METHODS)
def test_include_raw(script, clever, method):
    script.say(reply(method, "Order", VALUE))
    result = clever.with_structured_output(Order, method=method, include_raw=True).invoke("Go")
    assert (result["parsed"], result["parsing_error"]) == (Order(**VALUE), None)
    assert result["raw"].usage_metadata["output_tokens"] > 0
    parts = list(clever.with_structured_output(Order, method=method, include_raw=True).stream("Go"))
    assert add(it["raw"] for it in parts if "raw" in it).usage_metadata["output_tokens"] > 0
    assert [it["parsed"] for it in parts if "parsed" in it][-1] == Order(**VALUE)
    assert parts[-1] == {"parsing_error": None}


@pytest.mark.parametrize("method", METHODS)
def test_a_cut_result_raises(script, clever, method):
    script.say(reply(method, "Note", {"text": "long " * 30}))
    model = clever.with_structured_output(Note, method=method, max_tokens=40)
    for attempt in (model.invoke, lambda text: list(model.stream(text))):
        with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
            attempt("Go")


@pytest.mark.parametrize("method", METHODS)
def test_on_length_close_marks_the_reply_as_shortened(script, clever, method):
    script.say(reply(method, "Note", {"text": "long " * 30}))
    model = clever.with_structured_output(
        Note, method=method, include_raw=True, max_tokens=50, on_length="close"
    )
    with pytest.warns(strictcall.ShortenedWarning):
        result = model.invoke("Go")
    assert result["parsed"].text.startswith("long long")
    assert result["raw"].response_metadata["shortened"]


class Span(BaseModel):
    start: int
    end: int

    @model_validator(mode="after")
    def runs_forward(self):
        assert self.start < self.end
        return self


@pytest.mark.parametrize("method", METHODS)
async def test_validators_are_enforced_by_rewinding(script, clever, method):
    script.say(tuple(reply(method, "Span", {"start": 5, "end": end}) for end in (1, 9)))
    model = clever.with_structured_output(Span, method=method)
    assert model.invoke("Go").end > 5
    assert (await model.ainvoke("Go")).end > 5


@pytest.mark.usefixtures("values_given")
def test_tools_beside_the_schema(script, clever):
    script.say(call("count_stock", product="kettle"), answer(json.dumps(VALUE)))
    model = clever.with_structured_output(Order, tools=TOOLS, include_raw=True)
    first, second = model.invoke("Go"), model.invoke("Go on")
    assert (first["parsed"], first["raw"].tool_calls[0]["name"]) == (None, "count_stock")
    assert second["parsed"] == Order(**VALUE)


def test_json_mode_without_a_schema_and_a_class_as_response_format(script, clever):
    script.say(json.dumps(VALUE))
    assert clever.with_structured_output(method="json_mode").invoke("Go") == VALUE
    assert (
        json.loads(clever.bind(response_format={"type": "json_object"}).invoke("Go").text) == VALUE
    )
    assert clever.invoke("Go", response_format=Order).additional_kwargs["parsed"] == Order(**VALUE)


def test_other_output_types(script, clever):
    script.say(("about 4173", "4173"))
    for kind, value in [
        (int, 4173),
        (strictcall.Regex(r"\d+"), "4173"),
        (strictcall.Choice([12, 4173]), 4173),
        (strictcall.Grammar("start: /[0-9]+/"), "4173"),
    ]:
        model = clever.with_structured_output(kind)
        assert [model.invoke("Go")] == list(model.stream("Go")) == [value]
    script.say("Units: 4173.")
    form = clever.with_structured_output(
        strictcall.Segments(["Units: ", strictcall.Hole("units", int), "."])
    )
    assert [form.invoke("Go")] == list(form.stream("Go")) == [{"units": 4173}]
    script.say("4173")
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        clever.with_structured_output(strictcall.Regex(r"\d+"), max_tokens=2).invoke("Go")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"schema": None}, "needs a schema"),
        ({"schema": Order, "method": "xml"}, "method"),
        ({"schema": Order, "tools": TOOLS}, "include_raw"),
        ({"schema": {"type": "objekt"}}, "objekt"),
        ({"schema": strictcall.Regex("a"), "method": "function_calling"}, "JSON"),
    ],
)
def test_bad_arguments(clever, arguments, cause):
    with pytest.raises(ModelInvalidRequestError, match=cause):
        clever.with_structured_output(**arguments)


class Capped(BaseModel):
    amount: int = Field(le=100)


@pytest.mark.parametrize("way", ["json_schema", "function_calling", "text"])
@pytest.mark.parametrize(
    ("how", "kind"),
    [
        ({"max_tokens": 8}, strictcall.TruncatedError),
        ({"on_conflict": "raise"}, strictcall.ConflictError),
    ],
)
async def test_include_raw_gives_the_error(script, tiny_path, way, how, kind):
    script.say([it for n in (250, 25) for it in (f'{{"amount": {n}}}', call("Capped", amount=n))])
    llm = (LlamaCpp if way == "text" else ChatLlamaCpp)(model=tiny_path, **how)
    method = way.replace("text", "json_schema")
    model = llm.with_structured_output(Capped, method=method, include_raw=True)
    results = [
        model.invoke("Go\n"),
        await model.ainvoke("Go\n"),
        *model.batch(["Go\n", "Go on\n"]),
        add(model.stream("Go\n")),
        add([it async for it in model.astream("Go\n")]),
    ]
    for result in results:
        assert result["parsed"] is None and isinstance(result["parsing_error"], kind)
        raw = result["raw"]
        assert getattr(raw, "content", raw) == result["parsing_error"].partial.text
    with pytest.raises(strictcall.ContextOverflowError):
        model.invoke("x" * 20_000)
