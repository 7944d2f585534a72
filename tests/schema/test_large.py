"""Large schemas take work in proportion, can be stopped, and stay cached."""

import asyncio
import itertools
import json
import random
import threading
import time
from typing import Annotated, Literal, Union

import jsonschema_rs
import pydantic
import pytest

from strictcall import Choice, GenerationError, Generator, Regex, RequestTimeoutError, cancellation
from strictcall.cancellation import on_thread
from strictcall.grammar.ending import Position, lexemes
from strictcall.model import runtime_of
from strictcall.outputs.types import as_output
from strictcall.schema import Check, InvalidValueError, Schema, cache, schema_of
from strictcall.schema.solve import solver
from strictcall.tools import parse_tools
from tests.schema.fuzzing import ENGINES, admits, dump


def branch(required=("kind",), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def allows(schema):
    matcher = ENGINES["llguidance"].compile(schema.rule())
    return lambda value: admits(matcher, dump(value))


@pytest.fixture
def subtractions(monkeypatch):
    calls, minus = [], solver.Solver._minus
    monkeypatch.setattr(solver.Solver, "_minus", lambda *it: calls.append(1) or minus(*it))
    return calls


def test_a_tag_spares_every_comparison_of_branches(subtractions):
    branches = [
        branch(version={"const": 1}, kind={"enum": [f"k{it}", it]}, size={"maximum": it})
        for it in range(300)
    ]
    untyped = [{"properties": it["properties"]} for it in branches]
    for source in ({"oneOf": branches}, {"oneOf": untyped, "required": ["kind"]}):
        schema = schema_of(source)
        assert (schema.checked_after, subtractions) == ((), [])
        values = [{"kind": "k7", "size": 7}, {"kind": 7, "size": 8}, {"kind": "x"}, "text"]
        assert list(map(allows(schema), values)) == [True, False, False, False]


def test_a_discriminated_union_writes_its_tag_though_it_has_a_default(subtractions):
    kinds = [pydantic.create_model(f"M{it}", kind=(Literal[it], it)) for it in range(200)]
    schema = schema_of(Annotated[Union[*kinds], pydantic.Field(discriminator="kind")])
    assert (schema.checked_after, subtractions) == ((), [])
    assert list(map(allows(schema), [{"kind": 7}, {}])) == [True, False]
    assert schema.load('{"kind": 7}') == kinds[7]()


def test_many_branches_that_nothing_tells_apart_are_checked_after(subtractions):
    schema = schema_of({"oneOf": [branch([f"v{it}"], **{f"v{it}": {}}) for it in range(250)]})
    assert (schema.checked_after, subtractions) == ((Check("oneOf", "#"),), [])
    assert schema.load('{"v1": 1}') == {"v1": 1}
    with pytest.raises(InvalidValueError):
        schema.load('{"v1": 1, "v2": 2}')


def test_branches_that_share_a_tag_or_lack_it_are_still_subtracted():
    options = [
        *(branch(need, kind={"enum": tags}) for need in ([], ["kind"]) for tags in ([1], [1, 2])),
        branch(kind={"const": 3}),
        {"properties": {"kind": {"const": 2}}, "required": ["kind"]},
        branch([], kind={"type": "integer"}),
        {"enum": [{"kind": 3}, "a", 1, None]},
        {"const": 1.0},
        {"type": "string"},
        {"type": ["string", "null"], "minLength": 2},
        {"type": "object"},
    ]
    values = [{}, *({"kind": it} for it in (1, 2, 3, 4, "x")), "a", "ab", 1, 2, None, []]
    for chosen in random.Random(0).sample(list(itertools.combinations(options, 3)), 80):
        source = {"oneOf": [*chosen, {"const": True}]}
        schema = schema_of(source, closed=False)
        allowed = allows(schema)
        for value in values:
            valid = jsonschema_rs.is_valid(source, value)
            assert allowed(value) == valid or (schema.checked_after and not valid), (source, value)


def slow_schema():
    """New each time, and about a second of work."""
    names = (f"v{it}_{time.time_ns()}" for it in range(10_000))
    return {"oneOf": [branch([name], **{name: {"maxLength": 9}}) for name in names]}


def test_solving_ends_at_a_timeout_and_when_it_is_stopped():
    source, stop = slow_schema(), threading.Event()
    with (
        pytest.raises(RequestTimeoutError, match=r"timeout=0\.02"),
        cancellation.limited(timeout=0.02),
    ):
        schema_of(source)
    stop.set()
    with pytest.raises(GenerationError, match="cancelled"), cancellation.limited(stop):  # noqa: SIM117
        with cancellation.limited(timeout=60):
            schema_of(source)


def test_a_request_stops_preparing_at_its_timeout(tiny):
    fields = {"response_format": {"type": "json_object", "schema": slow_schema()}, "timeout": 0.02}
    with pytest.raises(RequestTimeoutError, match="still being prepared"):
        tiny.create_chat_completion([{"role": "user", "content": "Go"}], **fields)


async def test_a_cancelled_request_stops_preparing(tiny):
    source, began, ended = slow_schema(), threading.Event(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def read():
        began.set()
        try:
            loop.call_soon_threadsafe(ended.put_nowait, schema_of(source))
        except GenerationError as error:
            loop.call_soon_threadsafe(ended.put_nowait, error)
            raise

    task = asyncio.create_task(on_thread(lambda: runtime_of(tiny).prepare(read())))
    await asyncio.to_thread(began.wait)
    task.cancel()
    assert "cancelled" in str(await ended.get())


@pytest.mark.parametrize("kind", [Choice, lambda it: Regex("|".join(it)), lambda it: {"enum": it}])
def test_an_ending_among_many_choices_visits_few_of_them(monkeypatch, kind):
    words = [f"w{it}x" for it in range(2000)]
    output = as_output(kind(words))
    position, steps, step = Position.start(output.rule()), [], lexemes.Lexemes._step
    monkeypatch.setattr(lexemes.Lexemes, "_step", lambda *it: steps.append(1) or step(*it))
    mark = '"' if output.json_schema else ""
    assert position.after(f"{mark}w199").ending() == f"x{mark}"
    assert len(steps) < 50


def test_one_of_twenty_thousand_choices_is_closed_in_time(tiny):
    words = ["short", *(f"long{it:07}" for it in range(20_000))]
    with pytest.warns(UserWarning):
        assert Generator(tiny, Choice(words))("Go", max_tokens=5, on_length="close") == "short"


def test_the_cache_holds_all_of_a_requests_tools_and_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "_USUAL_ROOM", 10_000)
    monkeypatch.setattr(cache.CACHE, "_room", 10_000)
    first = schema_of({"const": "first"})
    for number in range(20):
        schema_of({"const": number})
    assert schema_of({"const": "first"}) is not first
    tools = [
        {"name": f"t{it}", "parameters": branch([], **{f"p{it}": {"description": "x" * 5000}})}
        for it in range(1024)
    ]
    before = parse_tools(tools)
    schema_of({"const": "between"})
    assert all(
        old.schema is new.schema for old, new in zip(before, parse_tools(tools), strict=True)
    )


@pytest.mark.parametrize("still_used", [True, False])
def test_the_cache_keeps_extra_room_only_while_it_is_used(still_used):
    schemas = cache.SchemaCache()

    def get(name, length=0):
        return schemas.get(name, lambda: Schema(json.dumps({"title": name + "x" * length}), False))

    def get_tools():
        with schemas.together():
            return [get(f"tool {it}", 50_000) for it in range(40)]

    first = get_tools()
    for turn in range(10):
        for number in range(100):
            get(f"small {turn} {number}")
        if still_used:
            get_tools()
    assert (get_tools()[0] is first[0]) == still_used
