"""Beside a typed answer, a model still chooses for itself between a call and an answer."""

import json

import pytest

import strictcall
from tests.chat import corpus
from tests.chat.replies import CASES, TOOLS, Reply, Writer, load, made, message
from tests.support import generic
from tests.support.shop import Order, user

ORDER = json.dumps({"quantity": 1, "product": "lamp", "city": "Porto"})
OFF = {"enable_thinking": False, "thinking": False}
QWEN = "Qwen-Qwen2.5-7B-Instruct"
PING = '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'
# Calls that start with a marker or as JSON does, answers in a frame, and reasoning.
TEMPLATES = [
    QWEN,
    "NVIDIA-Nemotron-Nano-v2",
    "Qwen-QwQ-32B",
    "Cohere2MoE",
    "google-gemma-4-31B-it",
    "meta-llama-Llama-3.1-8B-Instruct",
    "openai-gpt-oss-120b",
    "thinkingmachines-Inkling",
    "thinkingmachines-Inkling-2-Small",
]


@pytest.fixture
def qwen(script, tmp_path):
    return load(tmp_path, corpus.template(QWEN))


def prose_of(reply, text):
    parser = reply.script.new_parser()
    parser.feed(text)
    parser.finish()
    return parser.prose


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_dialect_takes_calls_an_answer_or_prose(name, tmp_path):
    with load(tmp_path, corpus.template(name)) as model:
        write = Writer(model, corpus.template(name)).reply
        reply, plain, thinker, plain_thinker = (
            Reply(model, tools=TOOLS, enable_thinking=thinks, response_format=output)
            for thinks in (False, bool(model.dialect.reasoning))
            for output in (Order, None)
        )
        calls, said = CASES["scalars"], "It is {1 < 2}, [so]."
        for text, read, prose in [
            (write(calls, **OFF), ("", "", calls), None),
            (write(content=ORDER, **OFF), ("", ORDER, []), None),
            (write(content=said, **OFF), ("", "", []), said),
        ]:
            assert (reply.read(text), prose_of(reply, reply.allowed(text))) == (read, prose)
        assert reply.allowed(write(content='{"quantity": "many"}', **OFF)) is None
        both = write(calls, content=said, **OFF)
        if plain.allowed(both) and plain.read(both)[2]:
            assert reply.read(both)[1:] == ("", calls)
        for content, answer in ((said, ""), (ORDER, ORDER)):
            text = write(content=content, reasoning="Hm.", enable_thinking=True, thinking=True)
            if model.dialect.reasoning and plain_thinker.allowed(text):
                assert thinker.read(text) == (plain_thinker.read(text)[0], answer, [])


@pytest.mark.parametrize(("output", "answer"), [(Order, ORDER), (list[int], "[1]"), (bool, "true")])
@pytest.mark.parametrize("said", ["Hello!", "that depends", ""])
def test_prose_is_put_into_the_type_and_never_into_a_call(qwen, script, output, answer, said):
    fields = {"tools": TOOLS, "response_format": output, "temperature": 0}
    script.say((said, PING), (PING, answer))
    assert message(qwen, **fields) == {"role": "assistant", "content": answer}
    assert said in script.prompts[1].removeprefix(script.prompts[0])
    script.say((said, PING), (PING, answer))
    chunks = qwen.create_chat_completion(user("Hi"), stream=True, **fields)
    assert "".join(it["choices"][0]["delta"].get("content") or "" for it in chunks) == answer


def test_calls_and_a_typed_answer_take_one_reply(qwen, script):
    script.say(f"One moment.\n{PING}", ORDER)
    reply = message(qwen, tools=TOOLS, response_format=Order)
    assert (reply["content"], made(reply)) == (None, [("ping", {})])
    assert message(qwen, tools=TOOLS, response_format=Order)["content"] == ORDER
    assert len(script.prompts) == 2


def test_both_replies_count_and_prose_may_be_cut_off(qwen, script):
    script.say("Well. " * 50, ORDER)
    fields = {"tools": TOOLS, "response_format": Order, "max_tokens": 80, "temperature": 0}
    completion = qwen.create_chat_completion(user("Hi"), **fields)
    assert completion["choices"][0]["message"]["content"] == ORDER
    assert completion["usage"]["completion_tokens"] == 80 + len(ORDER)


def test_a_required_call_is_still_forced(qwen, script):
    script.say(("Hello!", PING))
    reply = message(qwen, tools=TOOLS, response_format=Order, tool_choice="required")
    assert made(reply) == [("ping", {})]


def test_the_generic_dialect_chooses_as_it_does_without_a_format(script, tiny_path):
    script.say(*[generic.answer("Hello!")] * 2, generic.answer(ORDER))
    model = strictcall.Model(tiny_path)
    message(model, tools=TOOLS)
    assert message(model, tools=TOOLS, response_format=Order)["content"] == ORDER
    without, choosing, answering = script.prompts
    assert choosing == without and "quantity" in answering.removeprefix(choosing)


def test_prose_without_the_generic_opener_is_no_call(script, tiny_path):
    script.say(("Hello!", generic.call("ping"), generic.answer("Hello!")), generic.answer(ORDER))
    reply = message(strictcall.Model(tiny_path), tools=TOOLS, response_format=Order)
    assert (reply["content"], made(reply)) == (ORDER, [])


def test_outlines_core_runs_it_too(script, tmp_path):
    script.say(("Hello!", PING), ORDER)
    model = load(tmp_path, corpus.template(QWEN), backend="outlines")
    assert message(model, tools=TOOLS[-2:], response_format=Order)["content"] == ORDER


def test_a_mapping_is_described_without_the_schemas_keywords(scripted, script):
    script.say('{"pears": 12}')
    assert strictcall.Generator(scripted, dict[str, int])("We have 12 pears.") == {"pears": 12}
    assert "keys taken from the request, and integer values" in script.prompts[0]
    assert "additionalProperties" not in script.prompts[0]
