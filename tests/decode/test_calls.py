"""Conflicts in tool calls: in every family of call syntax, and with a model that is told."""

import json
import re

import pytest

import strictcall
from tests.chat import corpus
from tests.chat.replies import Writer, load
from tests.support.generic import answer, call, calls
from tests.support.shop import user

PROPERTIES = {
    "amount": {"type": "integer", "maximum": 100},
    "currency": {"type": "string", "enum": ["USD", "EUR"]},
    "day": {"type": "string", "format": "date"},
}


def tool(*keys):
    properties = {key: PROPERTIES[key] for key in keys}
    parameters = {"type": "object", "properties": properties, "required": list(keys)}
    function = {"name": "refund", "description": "Refund a customer.", "parameters": parameters}
    return {"type": "function", "function": function}


REFUND = [tool("amount")]
BENT = (call("refund", amount=250), call("refund", amount=25))
CONFLICT = {"path": "/amount", "wanted": 250, "written": 25, "keyword": "maximum", "call": 0}
FAMILIES = [
    "Qwen-Qwen2.5-7B-Instruct",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "meta-llama-Llama-3.1-8B-Instruct",
    "Kimi-K2-Instruct",
    "openai-gpt-oss-120b",
    "Qwen3-Coder",
    "GLM-4.6",
    "deepseek-ai-DeepSeek-V3.2",
    "MiniMax-M3",
    "LFM2.5-VL",
    "google-gemma-4-31B-it",
]


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_reports_and_converts(script, tmp_path, name):
    model, tools = load(tmp_path, corpus.template(name)), [tool(*PROPERTIES)]
    writer = Writer(model, corpus.template(name))
    # Each is what the model goes on with once the one before has been bent.
    steps = [
        (250, "CHF", "14 March 2024"),
        (25, "CHF", "14 March 2024"),
        (25, "USD", "14 March 2024"),
        (25, "USD", "2024-03-14"),
        (25, "USD", "1400-01-01"),
    ]
    wanted = [dict(zip(PROPERTIES, step, strict=True)) for step in steps]
    script.say(tuple(writer.reply([("refund", it)], tools=tools) for it in wanted))
    (choice,) = model.create_chat_completion(user("Go"), tools=tools, on_conflict="allow")[
        "choices"
    ]
    assert json.loads(choice["message"]["tool_calls"][0]["function"]["arguments"]) == wanted[3]
    assert choice["conflicts"] == [
        CONFLICT,
        {"path": "/currency", "wanted": "CHF", "written": "USD", "keyword": "enum", "call": 0},
    ]


def told(model, **fields):
    return model.create_chat_completion(user("Go"), tools=REFUND, on_conflict="tell", **fields)


def test_a_told_model_sees_its_own_call_and_the_reason(scripted, script):
    script.say(BENT, answer("The limit is 100."))
    (choice,) = told(scripted)["choices"]
    assert choice["message"] == {"role": "assistant", "content": "The limit is 100."}
    assert (choice["finish_reason"], choice["conflicts"]) == ("stop", [CONFLICT])
    assert BENT[0] in script.prompts[-1]
    assert "250 is greater than the maximum of 100" in script.prompts[-1]


@pytest.mark.usefixtures("values_given")
def test_no_call_of_a_bent_reply_is_streamed(scripted, script):
    both = (calls(("refund", {"amount": 7}), ("refund", {"amount": it})) for it in (250, 25))
    script.say(tuple(both), answer("The limit is 100."))
    deltas = [chunk["choices"][0]["delta"] for chunk in told(scripted, stream=True)]
    assert not any("tool_calls" in delta for delta in deltas)
    assert "".join(delta.get("content") or "" for delta in deltas) == "The limit is 100."
    assert "was not run" in script.prompts[-1]


@pytest.mark.usefixtures("values_given")
def test_a_call_that_fits_is_streamed(scripted, script):
    script.say(call("refund", amount=7))
    deltas = [chunk["choices"][0]["delta"] for chunk in told(scripted, stream=True)]
    parts = (part for delta in deltas for part in delta.get("tool_calls", ()))
    assert "".join(part["function"]["arguments"] for part in parts) == '{"amount": 7}'


@pytest.mark.parametrize("again", [BENT, call("refund", amount=25)])
@pytest.mark.usefixtures("values_given")
def test_a_model_that_insists_is_an_error(scripted, script, again):
    script.say(BENT, again)
    with pytest.raises(strictcall.ConflictError, match="250 at /amount of tool 'refund'") as caught:
        told(scripted)
    assert caught.value.partial.tool_calls == ()


@pytest.mark.usefixtures("values_given")
def test_a_told_model_that_picks_another_value_is_reported(scripted, script):
    script.say(BENT, call("refund", amount=90))
    with pytest.warns(strictcall.ConflictWarning, match="250"):
        assert told(scripted)["choices"][0]["conflicts"] == [CONFLICT]


def test_a_real_model_explains_the_limit(granite):
    def ask(amount):
        messages = user(f"Refund {amount} to the customer.")
        options = {"tools": REFUND, "temperature": 0, "on_conflict": "tell"}
        return granite.create_chat_completion(messages, **options)["choices"][0]

    refused, fits = ask(250), ask(40)
    assert refused["conflicts"][0]["wanted"] == 250
    assert re.search("100|maximum", refused["message"]["content"])
    assert "tool_calls" not in refused["message"]
    assert fits["message"]["tool_calls"][0]["function"]["arguments"] == '{"amount": 40}'
    assert "conflicts" not in fits
