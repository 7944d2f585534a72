"""A result is valid, or its caller is told, by whichever path it comes."""

import asyncio
import datetime
import enum
import json
import threading
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ModelInvalidRequestError
from llama_index.core import PromptTemplate
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.program import FunctionCallingProgram
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import call, calls
from tests.support.shop import Order, user

GO = PromptTemplate("Go")
VALUE = {"quantity": 12, "product": "kettle", "city": "Lisbon"}
SCHEMA = Order.model_json_schema()

pytestmark = pytest.mark.filterwarnings("ignore::strictcall.ConflictWarning")


class Note(BaseModel):
    text: str


def program(llm, kind, **arguments):
    return FunctionCallingProgram.from_defaults(kind, prompt=GO, llm=llm, **arguments)


def pick(*refused):
    """Classes that differ in nothing but what their validator refuses."""

    def check(number):
        assert number not in refused
        return number

    checks = [AfterValidator(check)] if refused else []
    return create_model("Pick", number=Annotated[int, Field(ge=1, le=4), *checks])


@pytest.mark.parametrize("kind", [ChatLlamaCpp, LlamaCpp])
def test_a_wrapped_schema_is_read_or_refused(script, tiny_path, kind):
    script.say(("true", json.dumps(VALUE)))
    llm = kind(model_path=tiny_path)
    for wrapped in (
        {"name": "order", "inputSchema": SCHEMA},
        {"schema": SCHEMA},
        {"type": "json_schema", "json_schema": {"schema": SCHEMA}},
        {"type": "function", "function": {"name": "order", "parameters": SCHEMA}},
    ):
        assert llm.with_structured_output(wrapped).invoke("Go\n") == VALUE
    with pytest.raises(ModelInvalidRequestError, match="paramters"):
        llm.with_structured_output({"name": "order", "paramters": SCHEMA})


async def test_bare_text_that_was_cut_off_raises(script, tiny_path):
    script.say("12345")
    digits = {"grammar": strictcall.Regex(r"\d{5}"), "max_tokens": 3}
    text, index = LlamaCpp(model_path=tiny_path, **digits), LlamaCPP(model_path=tiny_path, **digits)
    for attempt in (
        lambda: text.invoke("Go\n"),
        lambda: text.batch(["Go\n", "Go on\n"]),
        lambda: list(text.stream("Go\n")),
        lambda: index.predict(GO),
        lambda: list(index.stream(GO)),
    ):
        with pytest.raises(strictcall.TruncatedError, match="max_tokens=3"):
            attempt()
    for start in (lambda: text.ainvoke("Go\n"), lambda: index.apredict(GO)):
        with pytest.raises(strictcall.TruncatedError, match="max_tokens=3"):
            await start()
    assert text.invoke("Go\n", grammar=strictcall.Regex(r"\d+")) == "123"
    assert index.complete("Go").raw["choices"][0]["finish_reason"] == "length"
    assert ChatLlamaCpp(model_path=tiny_path, **digits).invoke("Go").text == "123"


@pytest.mark.parametrize(
    "path",
    [
        lambda chat, text, index: chat.with_structured_output(Note).invoke("Go"),
        lambda chat, text, index: list(chat.with_structured_output(Note).stream("Go")),
        lambda chat, text, index: chat.with_structured_output(Note).batch(["Go", "Go on"]),
        lambda chat, text, index: asyncio.run(chat.with_structured_output(Note).ainvoke("Go")),
        lambda chat, *_: chat.with_structured_output(Note, method="function_calling").invoke("Go"),
        lambda chat, *_: create_agent(chat, response_format=Note).invoke({"messages": user("Go")}),
        lambda chat, text, index: text.with_structured_output(Note).invoke("Go\n"),
        lambda chat, text, index: index.structured_predict(Note, GO),
        lambda chat, text, index: asyncio.run(index.astructured_predict(Note, GO)),
        lambda chat, text, index: list(index.stream_structured_predict(Note, GO)),
        lambda chat, text, index: index.as_structured_llm(Note).chat([ChatMessage("Go")]),
        lambda chat, text, index: program(index, Note)(),
        lambda chat, text, index: list(program(index, Note).stream_call()),
    ],
)
def test_a_shortened_value_is_warned_of_even_from_a_cache(script, tiny_path, path):
    long = "long " * 30
    script.say((json.dumps({"text": long}), call("Note", text=long)))
    short = {"model_path": tiny_path, "max_tokens": 50, "on_length": "close"}
    cached = {**short, "cache": InMemoryCache()}
    models = ChatLlamaCpp(**cached), LlamaCpp(**cached), LlamaCPP(**short)
    for _ in range(2):
        with pytest.warns(strictcall.ShortenedWarning):
            path(*models)


@pytest.mark.parametrize("way", ["json_schema", "function_calling", "text"])
async def test_a_cached_reply_is_held_to_the_validators(script, tiny_path, way):
    script.say(
        tuple(it for n in (2, 3, 4) for it in (f'{{"number": {n}}}', call("Pick", number=n)))
    )
    llm = (LlamaCpp if way == "text" else ChatLlamaCpp)(model_path=tiny_path, cache=InMemoryCache())

    def model(kind):
        return llm.with_structured_output(kind, method=way.replace("text", "json_schema"))

    assert [model(it).invoke("Go\n").number for it in (pick(), pick(), pick(1), pick(1))] == [2] * 4
    assert len(script.prompts) == 2
    assert (await model(pick(2)).ainvoke("Go\n")).number != 2
    assert model(pick(2, 3)).invoke("Go\n").number in (1, 4)


def test_the_cache_tells_a_closed_schema_from_an_open_one(script, tiny_path):
    script.say(('{"text": "a", "more": 1}', '{"text": "a"}'))
    llm = ChatLlamaCpp(model_path=tiny_path, cache=InMemoryCache())
    schemas = [strictcall.JsonSchema(Note.model_json_schema(), closed) for closed in (False, True)]
    values = [llm.with_structured_output(schema).invoke("Go") for schema in schemas]
    assert values == [{"text": "a", "more": 1}, {"text": "a"}]


def test_an_agents_response_class_is_enforced_through_middleware(script, tiny_path):
    script.say(('{"number": 2}', '{"number": 3}'))
    kind = pick(2)

    @wrap_model_call
    def enforce(request, handler):
        return handler(request.override(model_settings={"response_format": kind}))

    agent = create_agent(
        ChatLlamaCpp(model_path=tiny_path), response_format=kind, middleware=[enforce]
    )
    assert agent.invoke({"messages": user("Go")})["structured_response"].number == 3


async def test_validators_do_not_run_on_the_event_loop(script, tiny_path):
    threads = set()

    def check(text):
        threads.add(threading.current_thread())
        return text

    kind = create_model("Note", text=Annotated[str, AfterValidator(check)])
    script.say(('{"text": "abc"}', call("Note", text="abc")))
    chat = ChatLlamaCpp(model_path=tiny_path, cache=InMemoryCache())
    index = LlamaCPP(model_path=tiny_path)
    for model in (
        chat.with_structured_output(kind),
        chat.with_structured_output(kind, method="function_calling", include_raw=True),
        LlamaCpp(model_path=tiny_path).with_structured_output(kind),
    ):
        await model.ainvoke("Go\n")
        await model.abatch(["Go\n", "Go on\n"])
        assert [it async for it in model.astream("Go\n")]
    await index.astructured_predict(kind, GO)
    await program(index, kind).acall()
    assert [it async for it in await index.astream_structured_predict(kind, GO)][-1].text == "abc"
    assert threads and threading.current_thread() not in threads


class Size(enum.Enum):
    SMALL = "small"


class Stop(BaseModel):
    model_config = ConfigDict(strict=True)
    day: datetime.date


class Trip(BaseModel):
    model_config = ConfigDict(strict=True)
    name: str
    day: datetime.date = Field(alias="Day")
    size: Size
    seats: set[int]
    span: tuple[int, int]
    stops: list[Stop]
    note: str = "none"


class Aliased(BaseModel):
    text: str = Field(alias="Text")


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Stop, {"day": "2024-03-14"}),
        (Aliased, {"Text": "hello"}),
        (
            Trip,
            {"name": "abc", "Day": "2024-03-14", "size": "small", "seats": [1, 2, 3, 4]}
            | {"span": [1, 2], "stops": [{"day": "2024-03-15"}]},
        ),
    ],
)
async def test_a_program_ends_on_the_validated_object(script, tiny_path, kind, value, parallel):
    other = json.loads(json.dumps(value).replace("03-14", "04-14").replace("hello", "again"))
    script.say(calls((kind.__name__, value), (kind.__name__, other)))
    run = program(LlamaCPP(model_path=tiny_path), kind, allow_parallel_tool_calls=parallel)
    both = [kind.model_validate_json(json.dumps(it)) for it in (value, other)]
    expected = both if parallel else both[0]
    assert list(run.stream_call())[-1] == expected
    assert [it async for it in await run.astream_call()][-1] == expected
    assert run() == await run.acall() == expected


def test_a_program_that_cannot_rebuild_its_object_says_so(script, tiny_path):
    later = AfterValidator(lambda day: day + datetime.timedelta(1))
    kind = create_model("Due", day=Annotated[datetime.date, Field(strict=True), later])
    script.say(call("Due", day="2024-03-14"))
    with pytest.raises(strictcall.InvalidResultError, match="structured_predict"):
        list(program(LlamaCPP(model_path=tiny_path), kind).stream_call())
