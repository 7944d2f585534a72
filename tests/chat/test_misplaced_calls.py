"""Calls that a model writes in its reasoning, or as plain JSON."""

import json
from typing import Annotated

import pydantic
import pytest

import strictcall
from tests.chat import corpus
from tests.chat.replies import load, made, message, tool
from tests.chat.test_repairs import CALL, KETTLE, STOCK, template
from tests.support.shop import user

TAGGED = f"<tool_call>{CALL}</tool_call>"
THINKING = template(
    before="{% if m.reasoning %}<think>{{ m.reasoning }}</think>{% endif %}", prompt="<think>"
)


def read(model, **fields):
    """The reasoning, the text and the calls, which streaming must not change."""
    fields = {"tools": STOCK, "max_tokens": 300, **fields}
    whole = message(model, **fields)
    chunks = model.create_chat_completion(user("Hi"), stream=True, temperature=0, **fields)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    texts = [whole.get(key) or "" for key in ("reasoning_content", "content")]
    for key, text in zip(("reasoning_content", "content"), texts, strict=True):
        assert "".join(delta.get(key) or "" for delta in deltas) == text
    functions = (call["function"] for delta in deltas for call in delta.get("tool_calls", ()))
    arguments = "".join(function.get("arguments", "") for function in functions)
    assert arguments == "".join(json.dumps(it) for _, it in made(whole))
    return *texts, made(whole)


@pytest.mark.parametrize("tool_choice", ["auto", "required"])
@pytest.mark.parametrize("thought", ["Look it up.", f"Maybe {TAGGED}? Or <tool_call>. Yes."])
@pytest.mark.usefixtures("values_given")
def test_a_call_that_ends_unclosed_reasoning_is_a_call(script, tmp_path, thought, tool_choice):
    model = load(tmp_path, THINKING)
    script.say(f"{thought}\n{TAGGED}\n")
    assert read(model, tool_choice=tool_choice) == (thought, "", KETTLE)


@pytest.mark.usefixtures("values_given")
def test_so_it_is_where_arguments_are_tags(script, tmp_path):
    model = load(tmp_path, corpus.template("Qwen3.5-4B"))
    call = "<function=count_stock>\n<parameter=product>\nkettle\n</parameter>\n</function>"
    script.say(f"Look it up.\n\n<tool_call>\n{call}\n</tool_call>")
    assert read(model, enable_thinking=True) == ("Look it up.", "", KETTLE)


@pytest.mark.parametrize("answer", ["No need.", ""])
def test_a_draft_in_a_closed_block_stays_reasoning(script, tmp_path, answer):
    model = load(tmp_path, THINKING)
    script.say(f"I could write {TAGGED}</think>{answer}")
    assert read(model) == (f"I could write {TAGGED}", answer, [])


def test_a_draft_that_the_token_limit_follows_is_no_call(script, tmp_path):
    model = load(tmp_path, THINKING)
    script.say(f"Hm. {TAGGED} or not")
    limit = len(model.tokenize("Hm. ")) + len(model.tokenize(CALL)) + 2
    for most in range(limit - 2, limit + 3):
        assert not made(message(model, tools=STOCK, max_tokens=most))


def test_an_invalid_draft_does_not_end_the_reply(script, tmp_path):
    model = load(tmp_path, THINKING)
    draft = "Hm. " + TAGGED.replace('"kettle"', "5")
    script.say((draft, f"{draft}</think>Sorry."))
    assert read(model) == (draft, "Sorry.", [])


@pytest.mark.parametrize(
    "reply",
    [
        f"```json\n{CALL}\n```",
        f"\n```\n{json.dumps(json.loads(CALL), indent=2)}\n```\n",
        f"```json\n[{CALL.replace('arguments', 'parameters')}]\n```",
        f'{{"type": "function", "function": {CALL}}}',
        CALL,
    ],
)
@pytest.mark.usefixtures("values_given")
def test_a_reply_that_is_only_a_call_in_json_is_that_call(script, tmp_path, reply):
    model = load(tmp_path, template())
    script.say(reply)
    assert read(model) == ("", "", KETTLE)
    assert read(model, tool_choice="none") == ("", reply, [])


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"name": "Ada", "arguments": {}}\n```',
        f"Like this:\n```json\n{CALL}\n```",
        f"```json\n{CALL}\n```\nis how you would ask.",
        '```json\n{"name": "count_stock", "description": "Counts."}\n```',
        "```python\nprint(1)\n```",
    ],
)
def test_other_json_stays_text(script, tmp_path, reply):
    model = load(tmp_path, template())
    script.say(reply)
    assert read(model) == ("", reply, [])


@pytest.mark.usefixtures("values_given")
def test_a_reply_that_is_only_a_fenced_call_is_that_call(script, tmp_path):
    script.say(f"```xml\n{TAGGED}\n```")
    assert read(load(tmp_path, template())) == ("", "", KETTLE)


@pytest.mark.usefixtures("values_given")
def test_repeated_calls_all_come_back(script, tmp_path):
    script.say(f"[{', '.join([CALL] * 17)}]", f"Hm.\n{TAGGED * 17}")
    for source in (template(), THINKING):
        with load(tmp_path, source) as model:
            assert made(message(model, tools=STOCK)) == KETTLE * 17


def test_their_numbers_keep_every_digit(script, tmp_path):
    arguments = '{"sums": [19.90, 0.12345678901234567890123, 123456789012345678901234567890]}'
    script.say(f'{{"name": "pay", "arguments": {arguments}}}')
    tools = [tool("pay", sums={"type": "array", "items": {"type": "number"}})]
    [call] = message(load(tmp_path, template()), tools=tools)["tool_calls"]
    assert call["function"]["arguments"] == arguments


def test_an_invalid_call_in_json_stays_text_and_the_reason_is_given(script, tmp_path):
    script.say(reply := f"```json\n{CALL.replace('product', 'item')}\n```")
    with pytest.warns(UserWarning, match=r"returned as text.*count_stock.*product"):
        assert read(load(tmp_path, template())) == ("", reply, [])


def test_an_invalid_draft_with_no_answer_after_it_is_an_error(script, tmp_path):
    draft = "Hm. " + TAGGED.replace('"kettle"', "5")
    script.say((draft, f"{draft}</think>"))
    with pytest.raises(strictcall.InvalidResultError, match=r"inside its reasoning.*count_stock"):
        read(load(tmp_path, THINKING))


def test_one_that_a_validator_refuses_is_an_error_and_is_not_written_again(script, tmp_path):
    def known(product):
        if product == "kettle":
            raise ValueError("we sell no kettles")
        return product

    product = Annotated[str, pydantic.AfterValidator(known)]
    script.say((CALL, CALL.replace("kettle", "pan")))
    with pytest.raises(strictcall.InvalidResultError, match="we sell no kettles"):
        read(
            load(tmp_path, template()),
            tools=[pydantic.create_model("count_stock", product=product)],
        )


@pytest.mark.parametrize("product", ["N/A", "", "1,200", "C:\\new"])
def test_a_value_that_gets_a_second_look_is_still_in_a_call(script, tmp_path, product):
    script.say(json.dumps({"name": "count_stock", "arguments": {"product": product}}))
    tools = [tool("count_stock", product={"type": ["string", "null"]})]
    reply = message(load(tmp_path, template()), user(f"Count {product}"), tools=tools)
    assert made(reply) == [("count_stock", {"product": product})]
