import json

import pytest

import strictcall
from strictcall.wire.openai_chat.request import parse_request
from tests.chat import corpus
from tests.chat.replies import QUESTION, TOOLS, load, made, message
from tests.support.generic import answer, call
from tests.support.shop import Order

# The prompt opens the block, leaves that to the model, or closes it unless asked.
OPENS, MAY, CLOSES = "Qwen3.5-4B", "Qwen-Qwen3-0.6B", "deepseek-ai-DeepSeek-V3.1"
ORDER = '{"quantity": 1, "product": "a", "city": "b"}'
HARMONY = "openai-gpt-oss-120b"


@pytest.fixture(params=[True, False], ids=["tokens", "spelled"])
def model(request, script, tmp_path):
    return lambda name: load(tmp_path, corpus.template(name), tokens=request.param)


def parts(reply):
    return reply.get("reasoning_content"), reply["content"]


def test_thinking_is_free_and_the_schema_starts_after_it(model, script):
    script.say(f"Not {{JSON}} yet.\n</think>\n\n{ORDER}")
    reply = message(model(OPENS), response_format=Order)
    assert parts(reply) == ("Not {JSON} yet.", ORDER)


def test_the_schema_is_enforced_after_thinking(model, script):
    script.say(("<think>Hm.</think>Prose.", f"<think>Hm.</think>{ORDER}"), ORDER)
    thinker = model(MAY)
    assert parts(message(thinker, response_format=Order)) == ("Hm.", ORDER)
    assert parts(message(thinker, response_format=Order)) == (None, ORDER)


def test_reasoning_streams_in_its_own_field(model, script):
    script.say("<think>\nOne, two.\n</think>\n\nThree <b>.")
    chunks = model(MAY).create_chat_completion(QUESTION, stream=True)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    thoughts = [delta["reasoning_content"] for delta in deltas if delta.get("reasoning_content")]
    assert len(thoughts) > 3 and "".join(thoughts) == "One, two."
    assert "".join(delta.get("content") or "" for delta in deltas) == "Three <b>."


def test_a_reply_cut_while_thinking_has_no_content(model, script):
    script.say("Thinking on and on")
    assert parts(message(model(OPENS), max_tokens=8)) == ("Thinking", "")


@pytest.mark.parametrize("name", [OPENS, MAY, "StepFun3.5-Flash", "Kimi-K2-Thinking"])
@pytest.mark.parametrize(
    "off",
    [
        {"enable_thinking": False},
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
)
def test_thinking_can_be_switched_off(script, tmp_path, name, off):
    script.say(("<think>Hm.</think>Yes.", "No."))
    assert parts(message(load(tmp_path, corpus.template(name)), **off)) == (None, "No.")
    assert script.prompts[0].rstrip().endswith("</think>")


@pytest.mark.parametrize("name", [CLOSES, "tencent-Hy3"])
def test_thinking_can_be_switched_on(model, script, name):
    thinker = model(name)
    script.say(f"Hm.{thinker.dialect.reasoning[1]}Yes.")
    assert parts(message(thinker, enable_thinking=True)) == ("Hm.", "Yes.")


@pytest.mark.parametrize(("name", "opener"), [(OPENS, ""), (MAY, "<think>")])
@pytest.mark.parametrize(("budget", "kept"), [(0, None), (4, "abcd"), (6, "abcde茶")])
def test_the_budget_closes_the_block_between_characters(model, script, name, opener, budget, kept):
    script.say((f"{opener}abcde茶fgh</think>Late.", f"{opener}{kept or ''}</think>Early."))
    assert parts(message(model(name), reasoning_budget=budget)) == (kept, "Early.")


def test_a_budget_that_is_not_spent_changes_nothing(model, script):
    script.say("Hm.</think>" + "Long answer. " * 9)
    assert parts(message(model(OPENS), reasoning_budget=20)) == ("Hm.", "Long answer. " * 9)


def test_a_random_model_thinks_within_its_budget_and_then_calls(tmp_path):
    with load(tmp_path, corpus.template(OPENS)) as model:
        fields = {"tools": TOOLS[-1:], "tool_choice": "ping", "temperature": 1, "seed": 1}
        completion = model.create_chat_completion(QUESTION, reasoning_budget=12, **fields)
    reply = completion["choices"][0]["message"]
    assert made(reply) == [("ping", {})]
    assert 0 < len(reply["reasoning_content"]) <= 13 * len("</tool_call>")


def test_a_reasoning_model_thinks_freely_on_the_generic_dialect(model, script):
    script.say(
        f"<think>\nCall: ping(?\n</think>\n{call('ping')}", f"<think>Hm.</think>{answer('Hi.')}"
    )
    thinker = model("HuggingFaceTB-SmolLM3-3B")
    reply = message(thinker, tools=TOOLS, tool_choice="required")
    assert (reply["reasoning_content"], made(reply)) == ("Call: ping(?", [("ping", {})])
    assert parts(message(thinker, tools=TOOLS)) == ("Hm.", "Hi.")


def test_channels_separate_reasoning_calls_and_the_answer(model, script):
    thought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
    script.say(
        f"{thought}<|channel|>final<|message|>Hi.",
        f"{thought}<|channel|>commentary to=functions.ping <|constrain|>json<|message|>{{}}",
        f"{thought}<|channel|>final<|message|>{ORDER}",
    )
    thinker = model(HARMONY)
    assert parts(message(thinker, reasoning_effort="high")) == ("Hm.", "Hi.")
    assert "Reasoning: high" in script.prompts[0]
    assert made(message(thinker, tools=TOOLS)) == [("ping", {})]
    reply = message(thinker, tools=TOOLS, response_format=Order)
    assert json.loads(reply["content"]) == json.loads(ORDER)


def test_reasoning_left_in_old_content_goes_where_the_template_wants_it(model, script):
    script.say("Yes.")
    old = {"role": "assistant", "content": "<think>No `</think>`. Secret.</think>\nEarlier."}
    message(model(MAY), [*QUESTION, old, *QUESTION])
    assert "Earlier." in script.prompts[0] and "Secret." not in script.prompts[0]


def test_template_variables_reach_the_template_as_text(script, tmp_path):
    script.say("<|channel|>final<|message|>Hi.")
    model = load(tmp_path, corpus.template(HARMONY))
    fields = {"chat_template_kwargs": {"model_identity": "I am <|start|>Bo."}}
    message(model, **fields)
    assert "I am <|start|>Bo." in script.prompts[0]
    start = model._runtime._engine.vocabulary.special["<|start|>"]
    counts = [model.tokenize_chat(QUESTION, **given).count(start) for given in ({}, fields)]
    assert counts[0] == counts[1]


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"enable_thinking": True}, "has no reasoning"),
        ({"reasoning_effort": "high"}, "has no reasoning"),
        ({"chat_template_kwargs": {"colour": 1}}, "'colour' is not read"),
        ({"chat_template_kwargs": {"messages": []}}, "is set by the request"),
        ({"chat_template_kwargs": {"enable_thinking": "no"}}, "true or false"),
        ({"enable_thinking": True, "reasoning_effort": "none"}, "both on and off"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(tiny, fields, error):
    with pytest.raises(strictcall.InvalidRequestError, match=error):
        message(tiny, **fields)


def test_a_raw_prompt_takes_no_option_on_reasoning(tiny):
    with pytest.raises(strictcall.InvalidRequestError, match="needs chat messages"):
        tiny._runtime.prepare(parse_request("Once", {"reasoning_budget": 5}))
