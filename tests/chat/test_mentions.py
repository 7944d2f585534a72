"""Markup that a model only talks about stays text, in reasoning, answers and values."""

import random

import pytest

from strictcall import Regex
from tests.chat import corpus
from tests.chat.replies import STRING, Reply, load, made, message, tool
from tests.chat.test_misplaced_calls import TAGGED, THINKING, read
from tests.chat.test_parser import written
from tests.chat.test_reasoning import MAY, OPENS, ORDER, parts
from tests.chat.test_repairs import CALL, KETTLE, STOCK, template
from tests.support.shop import Order, user

THOUGHTS = [
    "The template strips the `</think>` tag from history. So answer yes.",
    "It calls `content.split('</think>')[-1]` and `a</think>b`.",
    'It cuts at "</think>", or rather at </think> itself (</think>).',
    "It drops <think>...</think> blocks.",
]
SHOW = user("Show me the tool call that you would make to count kettles.")


@pytest.fixture(params=[True, False], ids=["tokens", "spelled"])
def thinker(request, script, tmp_path):
    return load(tmp_path, corpus.template(OPENS), tokens=request.param)


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_closer_that_reasoning_quotes_does_not_end_it(thinker, script, thought):
    script.say(f"{thought}\n</think>\n\nYes.")
    assert read(thinker, tools=None) == read(thinker) == (thought, "Yes.", [])
    script.say(f"{thought}\n</think>\n\n{ORDER}")
    assert parts(message(thinker, response_format=Order, reasoning_budget=99)) == (thought, ORDER)


def test_nor_does_it_where_the_model_opens_the_block(script, tmp_path):
    script.say(f"<think>\n{THOUGHTS[0]}\n</think>\n\n{ORDER}")
    reply = message(load(tmp_path, corpus.template(MAY)), response_format=Order)
    assert parts(reply) == (THOUGHTS[0], ORDER)


@pytest.mark.parametrize("thought", ["Hm.", "Hm. ", "It is four ", "It`s four.", "Not `</think>`."])
def test_a_closer_with_no_line_break_keeps_its_answer(thinker, script, thought):
    script.say(f"{thought}</think>Yes.")
    assert read(thinker, tools=None) == read(thinker) == (thought.strip(), "Yes.", [])
    script.say(f"{thought}</think>\n{ORDER}")
    assert parts(message(thinker, response_format=Order)) == (thought.strip(), ORDER)
    script.say(f"{thought}</think>{written(thinker.dialect, KETTLE)}")
    assert read(thinker, tool_choice="required") == (thought.strip(), "", KETTLE)


def test_an_invalid_answer_after_a_doubtful_closer_cannot_end_the_reply(thinker, script):
    start = "It is four </think> Four."
    script.say((start, f"{start}\n</think>\n\n{ORDER}"))
    assert parts(message(thinker, response_format=Order)) == (start, ORDER)


def test_the_budget_closes_the_block_in_the_middle_of_a_quotation(thinker, script):
    script.say(("Use `abcdef`.</think>Late.", "Use `a\n</think>Early."))
    assert parts(message(thinker, reasoning_budget=6)) == ("Use `a", "Early.")


@pytest.mark.parametrize("tool_choice", ["auto", "none"])
@pytest.mark.parametrize(
    "answer",
    [
        "Calls stand between `<tool_call>` and `</tool_call>`.",
        'It is called "</tool_call>".',
        f"Like this:\n```xml\n{TAGGED}\n```\nThat is all.",
    ],
)
def test_markup_that_an_answer_quotes_is_text(script, tmp_path, answer, tool_choice):
    script.say(answer)
    assert read(load(tmp_path, template()), tool_choice=tool_choice) == ("", answer, [])


@pytest.mark.usefixtures("values_given")
def test_a_call_after_quoted_markup_is_a_call(script, tmp_path):
    said = "Run `ls` or:\n```\n<tool_call>\n```\nI will check:"
    script.say(f"{said}\n{TAGGED}")
    assert read(load(tmp_path, template())) == ("", said, KETTLE)


@pytest.mark.parametrize(
    "answer",
    [f"```json\n{CALL}\n```", CALL, f"```\n{TAGGED}\n```", f"It would be:\n{TAGGED}\nShall I?"],
)
def test_a_call_that_the_user_asked_to_see_is_text(script, tmp_path, answer):
    script.say(answer)
    reply = message(load(tmp_path, template()), SHOW, tools=STOCK)
    assert (reply["content"], made(reply)) == (answer, [])


@pytest.mark.usefixtures("values_given")
def test_so_it_is_where_calls_have_no_marker(script, tmp_path):
    model = load(tmp_path, corpus.template("meta-llama-Llama-3.1-8B-Instruct"))
    script.say(answer := f"```json\n{written(model.dialect, KETTLE)}\n```")
    assert message(model, user("Zeig mir das JSON."), tools=STOCK)["content"] == answer
    assert read(model) == ("", "", KETTLE)


@pytest.mark.parametrize(
    "asked",
    [
        "Show me how many kettles are left.",
        "Show me the JSON in stock.json, and the call history.",
        "Don't run the tests, just count the kettles.",
    ],
)
@pytest.mark.usefixtures("values_given")
def test_other_requests_to_show_something_still_give_calls(script, tmp_path, asked):
    script.say(f"I will look:\n{TAGGED}")
    assert made(message(load(tmp_path, template()), user(asked), tools=STOCK)) == KETTLE


def test_the_grammar_and_the_parser_agree_on_what_is_a_mention(tmp_path):
    scraps = [*'a .:\n"(', "`", "``", "```", "<think>", "</think>", "<tool_call>", TAGGED]
    rng, allowed = random.Random(0), 0
    source = template(before="{{ '<think>' ~ m.reasoning ~ '</think>' if m.reasoning }}")
    with load(tmp_path, source) as model:
        for reply in (Reply(model, tools=STOCK), Reply(model, SHOW, tools=STOCK)):
            for _ in range(150):
                thought, said = ("".join(rng.choices(scraps, k=rng.randrange(5))) for _ in "12")
                text = f"<think>{thought}</think>{said}"
                if reply.allowed(text) == text and TAGGED not in thought:
                    allowed += 1
                    assert reply.parse(text) == reply.parse([text]), text
    assert allowed > 100


def test_the_first_line_of_an_answer_keeps_its_indentation(thinker, script):
    script.say("Hm.\n</think>\n\n    return 1\n    # done")
    assert read(thinker, tools=None) == read(thinker) == ("Hm.", "    return 1\n    # done", [])


@pytest.mark.parametrize(
    "name", ["MiniMax-M2", OPENS, "GLM-4.7-Flash", "deepseek-ai-DeepSeek-V4", "openbmb-MiniCPM5-1B"]
)
def test_a_value_that_opens_its_own_tag_may_close_it(tmp_path, name):
    tools = [tool("write", ["text", "path"], text={"type": ["string", "null"]}, path=STRING)]
    with load(tmp_path, corpus.template(name)) as model:
        reply = Reply(model, tools=tools, enable_thinking=False)
        close = model.dialect.tags.close
        element = f"{model.dialect.tags.nested_open}>speed{close}"
        for after in (
            "\n  <limit>4</limit>\n</job>",
            "",
            "\n",
            f"\n{element}x",
            close,
            "\n<",
            "</",
        ):
            text = f"<job>\n  {element}{after}"
            calls = [("write", {"text": text, "path": text})]
            assert reply.read(written(model.dialect, calls))[2] == calls
        assert reply.allowed(written(model.dialect, [("write", {"text": element})])) is None


def test_a_file_that_holds_the_closing_tag_is_written_whole(script, tmp_path):
    model = load(tmp_path, corpus.template("MiniMax-M2"))
    text = "<job>\n  <parameter>speed</parameter>\n  <limit>4</limit>\n</job>"
    calls = [("write", {"path": "a.xml", "content": text})]
    script.say(f"Fine.\n</think>\n\n{written(model.dialect, calls).strip()}")
    tools = [tool("write", ["path", "content"], path=STRING, content=STRING)]
    assert made(message(model, tools=tools)) == calls


def test_a_reply_is_closed_from_the_middle_of_a_quotation(thinker, script):
    script.say("Use `</think> and " + "so on " * 40)
    reply = message(thinker, response_format=Order, max_tokens=90, on_length="close")
    assert reply["reasoning_content"].startswith("Use `</think> and")
    Order.model_validate_json(reply["content"])


@pytest.mark.usefixtures("values_given")
def test_outlines_runs_reasoning_and_calls_with_the_plainest_mentions(script, tmp_path):
    thinker = load(tmp_path, THINKING, backend="outlines")
    script.say(f"{THOUGHTS[0]}\n</think>No.")
    assert parts(message(thinker, response_format=Regex("Yes.|No."))) == (THOUGHTS[0], "No.")
    thinker.close()
    script.say(f"I use `<tool_call>`.\n{TAGGED}")
    caller = load(tmp_path, template(), backend="outlines")
    assert read(caller) == ("", "I use `<tool_call>`.", KETTLE)
