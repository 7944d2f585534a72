"""Known text that generated text continues, and `allowed_token_ids`."""

import json

import pytest

import strictcall
from strictcall import Generator, Regex
from strictcall.wire.openai_chat.request import parse_request
from tests.support.shop import TOOLS, Order, user

CAPITAL = user("What is the capital of Portugal?")


def complete(model, prompt, **fields):
    return model._runtime.prepare(parse_request(prompt, {"temperature": 0, **fields})).run()


def content(model, messages, **fields):
    completion = model.create_chat_completion(messages, temperature=0, **fields)
    return completion["choices"][0]["message"]["content"]


def test_a_raw_prompt_heals_its_last_token(starter):
    assert complete(starter, "The link is http:", max_tokens=2).text.startswith("//")
    reply = complete(starter, "Monday, Tuesday, ", max_tokens=2, logprobs=True)
    assert reply.text.startswith("Wednesday")
    assert reply.raw_text == reply.text
    assert reply.usage.prompt_tokens == len(starter.tokenize("Monday, Tuesday, "))


def test_a_healed_token_that_stays_the_same_costs_no_budget(starter):
    reply = complete(starter, "Monday, Tuesday, Wednesday,", max_tokens=1, logprobs=True)
    assert (reply.text, reply.usage.completion_tokens, len(reply.logprobs)) == (" Thursday", 1, 1)


def test_a_raw_prompt_heals_under_a_constraint(starter):
    reply = complete(starter, "The capital of Portugal is ", grammar=Regex("[A-Z][a-z]{5}"))
    assert reply.value == "Lisbon"


def test_a_last_assistant_message_is_continued(starter):
    begun = [*CAPITAL, {"role": "assistant", "content": "The capital of Portu"}]
    assert content(starter, begun, max_tokens=5).startswith("gal is Lisbon")
    assert not content(starter, begun, max_tokens=5, continue_final_message=False).startswith("gal")


def test_a_last_assistant_message_begins_a_typed_result_only_on_request(scripted, script):
    script.say('{"quantity": 7, "product": "a", "city": "b"}')
    done = [*CAPITAL, {"role": "assistant", "content": "It is Lisbon."}]
    assert Generator(scripted, Order)(done).quantity == 7
    with pytest.raises(strictcall.InvalidRequestError, match="No valid reply begins"):
        Generator(scripted, Order)(done, continue_final_message=True)
    with pytest.raises(strictcall.InvalidRequestError, match="no tools"):
        content(scripted, done, tools=TOOLS, continue_final_message=True)


def test_a_prefill_is_part_of_the_reply(starter):
    prefill = '{"quantity": 3, "product": "ket'
    order = json.loads(
        content(starter, user("Send 12 kettles to Lisbon"), response_format=Order, prefill=prefill)
    )
    assert (order["quantity"], order["product"][:6]) == (3, "kettle")
    assert content(starter, CAPITAL, prefill="It is Lis", max_tokens=6).startswith("It is Lisbon")


def test_only_allowed_tokens_are_written(tiny):
    ids = tiny.tokenize("xyz")
    options = {"allowed_token_ids": ids, "temperature": 1, "seed": 0, "max_tokens": 200}
    text = Generator(tiny)("Go", allow_end_tokens=False, **options)
    assert (set(text), len(text)) == (set("xyz"), 200)
    assert len(Generator(tiny)("Go", **options)) < 200


def test_a_stop_token_is_allowed_by_itself(scripted, script):
    script.say("a;aaa")
    assert Generator(scripted)("Go", allowed_token_ids=scripted.tokenize("a"), stop=";") == "a"


def test_allowed_tokens_combine_with_a_grammar(starter):
    letters = [token for letter in "yes" for token in starter.tokenize(letter)]
    assert Generator(starter, Regex("yes"))("Go", allowed_token_ids=letters) == "yes"
    with pytest.raises(strictcall.GenerationError, match="allowed_token_ids"):
        Generator(starter, Regex("no"))("Go", allowed_token_ids=letters)
