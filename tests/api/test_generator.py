import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall import Generator, Hole, JsonSchema, Regex, Segments
from tests.support.shop import Order

KETTLES = "Send 12 kettles to Lisbon"


def test_starter_model_extracts_an_order(starter):
    order = Generator(starter, Order)(KETTLES, temperature=0)
    assert (order.quantity, order.city) == (12, "Lisbon")


async def test_every_form_gives_the_same_value(scripted, script):
    order = Order(quantity=12, product="kettles", city="Lisbon")
    text = json.dumps(order.model_dump())
    script.say(text)
    generate = Generator(scripted, Order)
    assert generate(KETTLES) == await generate.acall(KETTLES) == order
    assert generate.batch(["a", "b"]) == await generate.abatch(["a", "b"]) == [order, order]
    assert "".join(generate.stream(KETTLES)) == text
    assert "".join([part async for part in generate.astream(KETTLES)]) == text


def test_a_cut_result_raises_with_the_partial_reply(scripted, script):
    script.say('{"quantity": 12, "product": "kettles", "city": "Lisbon"}')
    generate = Generator(scripted, Order)
    with pytest.raises(strictcall.TruncatedError, match="max_tokens=8") as raised:
        generate(KETTLES, max_tokens=8)
    assert raised.value.partial.text.startswith('{"quantity": 12')
    with pytest.raises(strictcall.TruncatedError):
        list(generate.stream(KETTLES, max_tokens=8))


def test_allows_asks_the_grammar(tiny):
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    closed, opened = (Generator(tiny, JsonSchema(schema, closed)) for closed in (True, False))
    assert closed.allows('{"a": 1}')
    assert not closed.allows('{"a": 1')
    assert not closed.allows('{"a": "1"}')
    assert not closed.allows('{"a": 1, "b": 2}')
    assert opened.allows('{"a": 1, "b": 2}')


async def test_threads_and_tasks_each_get_their_own_reply(tiny):
    def generator(number):
        return Generator(tiny, Regex(f"[ab]{number}"))

    with ThreadPoolExecutor(24) as pool:
        threaded = pool.map(lambda number: generator(number)("Go", temperature=1), range(48))
        awaited = await asyncio.gather(*(generator(number).acall("Go") for number in range(48)))
    for values in (threaded, awaited):
        assert [int(value[1:]) for value in values] == list(range(48))


def test_checked_after_names_what_the_grammar_leaves_to_validation(tiny):
    tags = {"type": "array", "items": {"type": "string"}, "uniqueItems": True}
    schema = JsonSchema({"type": "object", "properties": {"tags": tags}})
    (check,) = Generator(tiny, schema).checked_after
    assert (check.keyword, check.path) == ("uniqueItems", "#/properties/tags")
    (check,) = Generator(tiny, Segments(["A ", Hole("post", schema)])).checked_after
    assert check.path == "post#/properties/tags"
    assert Generator(tiny, int).checked_after == Generator(tiny).checked_after == ()


async def test_a_result_holds_the_value_and_how_it_came(scripted, script):
    text = '{"quantity": 12, "product": "kettles", "city": "Lisbon"}'
    script.say(text)
    generate = Generator(scripted, Order)
    first, second = generate.result(KETTLES), await generate.aresult(KETTLES)
    for result in (first, second):
        assert (result.value, result.text) == (Order.model_validate_json(text), text)
        assert (result.shortened, result.logprobs, result.source) == (False, None, None)
        assert 0 < result.timings.forced_tokens < result.usage.completion_tokens
    assert first.usage.cached_tokens == 0 < second.usage.cached_tokens
    with pytest.warns(strictcall.ShortenedWarning):
        assert generate.result(KETTLES, max_tokens=19, on_length="close").shortened


def test_logprobs_are_in_the_result_and_a_plain_call_says_so(tiny, monkeypatch):
    monkeypatch.setattr("strictcall.errors._warned", set())
    generate = Generator(tiny, strictcall.Regex("[0-9]{2}"))
    result = generate.result("Go", logprobs=True, top_logprobs=2)
    assert b"".join(it.piece for it in result.logprobs).decode() == result.value
    assert all(it.logprob < 0 and len(it.alternatives) == 2 for it in result.logprobs)
    with pytest.warns(strictcall.ArgumentWarning, match=r"use Generator\.result"):
        assert generate("Go", logprobs=True).isdigit()


def test_a_list_of_parts_is_one_user_turn(scripted, script):
    script.say("Yes")
    Generator(scripted)([{"type": "text", "text": "One."}, "Two."])
    assert re.search(r"user\nOne\.\s*Two\.", script.prompts[0])
    with pytest.raises(strictcall.InvalidRequestError):
        Generator(scripted)(["One.", "Two."])


async def test_a_result_has_conflicts_and_a_confidence_for_each_field(scripted, script):
    class Stay(BaseModel):
        city: str
        nights: int = Field(le=30)

    script.say(('{"city": "Oslo", "nights": 45}', '{"city": "Oslo", "nights": 4}'))
    generate = Generator(scripted, Stay)
    for result in (
        generate.result("Go", on_conflict="allow"),
        await generate.aresult("Go", on_conflict="allow"),
    ):
        assert [(it.path, it.wanted) for it in result.conflicts] == [("/nights", 45)]
        assert result.fields["/nights"].confidence == 0
        assert result.fields["/city"].confidence == pytest.approx(1)


@pytest.mark.parametrize("cutoff", [{}, {"top_k": 0, "top_p": 1, "min_p": 0}])
def test_any_temperature_gives_a_valid_value(tiny, cutoff):
    assert Generator(tiny, Regex("[ab]"))("Go", temperature=1e308, **cutoff) in "ab"
