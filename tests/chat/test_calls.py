"""Whole requests in models' own syntaxes."""

import pytest

import strictcall
from strictcall.tools import MAX_TOOLS
from tests.chat import corpus
from tests.chat.replies import QUESTION, TOOLS, Reply, Writer, load, made, message, tool
from tests.support import shop

QWEN = "Qwen-Qwen2.5-7B-Instruct"
PING = '<tool_call>\n{"name": "ping", "arguments": {}}\n</tool_call>'


@pytest.fixture(params=[True, False], ids=["tokens", "spelled"])
def model(request, script, tmp_path):
    return lambda name: load(tmp_path, corpus.template(name), tokens=request.param)


def test_text_may_come_before_calls_and_holds_no_markup(model, script):
    script.say(f"One <tool moment.\n\n{PING}\n")
    qwen = model(QWEN)
    reply = message(qwen, tools=TOOLS)
    assert (reply["content"], made(reply)) == ("One <tool moment.", [("ping", {})])
    chunks = qwen.create_chat_completion(QUESTION, tools=TOOLS, temperature=0, stream=True)
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert "".join(delta.get("content") or "" for delta in deltas) == "One <tool moment."


def test_once_a_call_is_open_the_grammar_takes_over(model, script):
    script.say(("<tool_call>Just talk.", PING))
    assert made(message(model(QWEN), tools=TOOLS, on_conflict="allow")) == [("ping", {})]
    with pytest.raises(strictcall.ConflictError, match="no call to any of the tools"):
        message(model(QWEN), tools=TOOLS)


def test_a_stray_marker_never_reaches_content(model, script):
    script.say(("Done.</tool_call>", "Done.</tool_call"))
    assert message(model(QWEN), tools=TOOLS)["content"] == "Done.</tool_call"


def test_a_marker_token_is_dropped_from_a_chat_without_tools(script, tmp_path):
    script.say("a<|tool_call>b")
    gemma = load(tmp_path, corpus.template("google-gemma-4-31B-it"))
    assert "<|tool_call>" not in message(gemma)["content"]


def test_a_cut_call_is_left_out(model, script):
    script.say(PING + "\n" + PING.replace("ping", "write").replace("{}", '{"text": "' + "a" * 999))
    qwen = model(QWEN)
    [choice] = qwen.create_chat_completion(QUESTION, tools=TOOLS, max_tokens=200)["choices"]
    assert (choice["finish_reason"], made(choice["message"])) == ("length", [("ping", {})])
    with pytest.raises(strictcall.TruncatedError):
        message(qwen, tools=TOOLS, max_tokens=200, on_length="raise")


@pytest.mark.parametrize("name", ["Kimi-K3", "thinkingmachines-Inkling", "Cohere2MoE"])
@pytest.mark.parametrize("thinking", [True, False])
def test_a_framed_answer_may_be_calls_or_a_typed_value(model, script, name, thinking):
    speaker = model(name)
    writer = Writer(speaker, corpus.template(name))
    switch = {"enable_thinking": thinking, "thinking": thinking}
    thought = "Hm." if thinking else ""
    script.say(
        writer.reply([("ping", {})], reasoning=thought, **switch),
        writer.reply(content="12", reasoning=thought, **switch),
    )
    fields = {"tools": TOOLS, "response_format": int, "enable_thinking": thinking}
    assert made(message(speaker, **fields)) == [("ping", {})]
    assert message(speaker, **fields)["content"] == "12"


def test_forced_tokens_never_spell_out_half_a_marker(tmp_path):
    with load(tmp_path, corpus.template("Kimi-K2-Instruct")) as model:
        reply = Reply(model, tools=TOOLS[-1:], tool_choice="required")
        vocabulary, matcher = reply.vocabulary, reply.matcher
        text = Writer(model, corpus.template("Kimi-K2-Instruct")).reply([("ping", {})] * 2)
        wanted, sampled = vocabulary.encode_exactly(text.encode(), reply.script.markers), 0
        while wanted:
            forced = matcher.forced()
            assert forced == wanted[: len(forced)] and matcher.mask()[wanted[0]]
            step = forced or wanted[:1]
            matcher.advance(step)
            wanted, sampled = wanted[len(step) :], sampled + (not forced)
        assert matcher.complete() and sampled <= 6


@pytest.mark.parametrize("name", [QWEN, "Qwen3-Coder", "MiniMax-M3", "google-gemma-4-31B-it"])
def test_a_random_model_makes_valid_calls(tmp_path, name):
    tools = [tool("f", ["a"], a={"type": "string", "maxLength": 9}, b={"enum": [1, None, "x"]})]
    with load(tmp_path, corpus.template(name)) as model:
        for seed in range(3):
            fields = {"temperature": 1, "seed": seed, "enable_thinking": False}
            fields["on_conflict"] = "allow"
            [(_, arguments)] = made(message(model, tools=tools, tool_choice="f", **fields))
            assert len(arguments["a"]) <= 9 and arguments.get("b") in (1, None, "x")


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "MiniMax-M3", "LFM2.5-VL", "google-gemma-4-31B-it"])
def test_rewinding_and_closing_work_in_other_notations(tmp_path, name):
    unique = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    tools = [tool("f", ["a", "b"], a={**unique, "maxItems": 3}, b={"type": "string"})]
    fields = {"tool_choice": "f", "temperature": 1, "on_length": "close", "max_tokens": 250}
    fields["on_conflict"] = "allow"
    with load(tmp_path, corpus.template(name)) as model:
        for seed in range(2):
            reply = message(model, tools=tools, seed=seed, reasoning_budget=5, **fields)
            assert sorted(made(reply)[0][1]["a"]) == [1, 2, 3]


@pytest.mark.parametrize("name", ["Qwen3.5-4B", "openai-gpt-oss-120b", "muse-spark", "Kimi-K3"])
def test_a_final_assistant_message_is_continued_past_reasoning_and_framing(model, script, name):
    script.say(" world.")
    speaker = model(name)
    reply = message(speaker, [*QUESTION, {"role": "assistant", "content": "Hello"}])
    assert reply["content"] == " world."
    assert f"{speaker.dialect.answer_open}Hello" in script.prompts[0]


def test_the_most_tools_compile_where_each_parameter_has_tags(tmp_path):
    kinds = ({"type": "string"}, {"type": "integer"}, {"type": "boolean"})
    tools = [
        tool(f"f{number}", **{f"key{number}_{at}": kind for at, kind in enumerate(kinds)})
        for number in range(MAX_TOOLS)
    ]
    calls = [("f1023", {"key1023_1": 7})]
    with load(tmp_path, corpus.template("Qwen3-Coder")) as model:
        text = Writer(model, corpus.template("Qwen3-Coder")).reply(calls)
        reply = Reply(model, tools=tools)
        assert reply.parse([reply.allowed(text)])[2] == calls


def test_a_trained_model_runs_an_agent_in_its_own_syntax(granite):
    assert granite.dialect.native
    history = shop.user("Check the stock of lamps and the hours of the north branch.")
    results = {"count_stock": "4173", "opening_hours": "9 to 17"}
    called = set()
    for _ in range(4):
        history.append(reply := message(granite, history, tools=shop.TOOLS))
        for call in reply.get("tool_calls", []):
            called.add(name := call["function"]["name"])
            history.append({"role": "tool", "tool_call_id": call["id"], "content": results[name]})
        if not made(reply):
            break
    assert called == set(results)
    assert "4173" in reply["content"].replace(",", "")
    assert not made(message(granite, shop.user("Thanks, that is all."), tools=shop.TOOLS))
