"""What Codex CLI and Claude Code send with their default settings."""

import json

import httpx
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

import strictcall
from tests.server.clients import (
    COMMAND,
    NOTHING,
    RULES,
    claude_code,
    codex,
    codex_default,
    function,
    namespace,
)
from tests.server.replies import QUESTION, SMALL, call, events
from tests.support.http import serving
from tests.support.shop import user
from tests.support.tiny import AGENT_TEMPLATE


@pytest.fixture
def post(script, tiny_path):
    """Its model calls tools, and has no reasoning."""
    template = AGENT_TEMPLATE.replace("<think>", "").replace("</think>", "")
    template = template.replace("{{ m.reasoning_content }}", "")
    with (
        strictcall.Model(tiny_path, chat_template=template) as model,
        serving(model) as url,
        httpx.Client(base_url=url, timeout=60) as client,
    ):

        def post(path, body, status=200):
            response = client.post(path, json=body)
            assert response.status_code == status, response.text
            return events(response) if body.get("stream") and status == 200 else response.json()

        yield post


def warnings(stream):
    return " ".join(warning for event in stream for warning in event.get("warnings", ()))


def output(stream):
    pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(stream)
    return stream[-1]["response"]["output"]


def test_codex_calls_the_functions_of_a_namespace(post, script):
    script.say(call("exec_command", cmd="ls") + call("get_goal"), "417.")
    body = codex()
    stream = post("/responses", body)
    plain, grouped = output(stream)
    assert (plain["name"], "namespace" in plain) == ("exec_command", False)
    assert (grouped["name"], grouped["namespace"]) == ("get_goal", "goals")
    for name in ("web_search", "client_metadata", "prompt_cache_key"):
        assert name in warnings(stream)
    assert "web_search" not in script.prompts[0]
    assert script.prompts[0].count("About agents.") == 1

    result = {"type": "function_call_output", "call_id": grouped["call_id"], "output": "Count."}
    body["input"] += [grouped, result]
    assert output(post("/responses", body))[0]["content"][0]["text"] == "417."
    assert '"name": "get_goal"' in script.prompts[1].rpartition(QUESTION)[2]


def test_functions_of_one_name_are_told_apart(post, script):
    script.say(call("crm__find") + call("find") + call("shop__find"))
    tools = [function("find"), *(namespace(it, function("find")) for it in ("crm", "shop"))]
    body = {"input": QUESTION, "tools": tools}
    calls = post("/responses", body)["output"]
    assert [(it.get("namespace"), it["name"]) for it in calls] == [
        ("crm", "find"),
        (None, "find"),
        ("shop", "find"),
    ]
    # A call to a namespace that is no longer offered must not pass for one to another.
    script.say("No.")
    post("/responses", {"input": [*user(QUESTION), calls[0]], "tools": tools[2:]})
    assert "crm__find" in script.prompts[-1]

    script.say(call("shop__find"))
    allowed = [{"type": "namespace", "name": "shop"}, {"type": "web_search"}]
    for choice in (
        {"type": "function", "name": "find", "namespace": "shop"},
        {"type": "allowed_tools", "mode": "required", "tools": allowed},
    ):
        (chosen,) = post("/responses", body | {"tool_choice": choice})["output"]
        assert chosen["namespace"] == "shop"


def test_codex_with_its_default_model_calls_a_free_text_tool(post, script):
    source = 'run("cat\nstock.txt")'
    script.say(call("exec", input=source), "417.")
    body = codex_default()
    stream = post("/responses", body)
    (item,) = output(stream)
    assert (item["type"], item["name"], item["input"]) == ("custom_tool_call", "exec", source)
    assert [event["delta"] for event in stream if "delta" in event] == [source]
    assert "reasoning_effort" in warnings(stream)

    result = {"type": "custom_tool_call_output", "call_id": item["call_id"], "output": "417"}
    body["input"] += [item, result]
    assert output(post("/responses", body))[0]["content"][0]["text"] == "417."
    assert json.dumps(source) in script.prompts[1]


def test_free_text_that_its_grammar_refuses_is_never_returned(post, script):
    script.say(call("exec", input="walk()"))
    assert "error" in post("/responses", codex_default() | {"stream": False}, status=422)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({}, "reasoning_effort"),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, "enable_thinking"),
        ({"thinking": {"type": "disabled"}}, "thinking is off"),
    ],
)
def test_claude_code_calls_a_tool_whatever_it_says_of_thinking(post, script, fields, named):
    script.say(call("Bash", cmd="ls"))
    stream = post("/messages", claude_code() | fields)
    assert stream[1]["content_block"]["name"] == "Bash"
    assert stream[-2]["delta"]["stop_reason"] == "tool_use"
    assert named in warnings(stream)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/responses", {"input": "Hi", "reasoning": {"effort": "low"}}),
        ("/responses/input_tokens", {"input": "Hi", "reasoning": {"effort": "low"}}),
        ("/chat/completions", {"messages": user("Hi"), "reasoning_effort": "high"}),
        (
            "/chat/completions",
            {"messages": user("Hi"), "chat_template_kwargs": {"enable_thinking": True}},
        ),
    ],
)
def test_reasoning_is_a_hint_to_a_model_that_has_none(post, script, path, body):
    script.say("Hello.")
    assert "has no reasoning" in post(path, body)["warnings"][0]


def test_two_runs_of_a_client_share_the_cache(post, script):
    script.say("Yes.")

    def cached(body):
        return post("/messages", body)[-2]["usage"]["cache_read_input_tokens"]

    assert cached(claude_code("Kettles?", run="aaaaa")) == 0
    assert cached(claude_code("Lamps?", run="bbbbb")) > len(RULES)
    assert cached(claude_code("Lamps?", run="bbbbb", device="d2")) == 0
    post("/responses", codex("Kettles?", session="a"))
    usage = post("/responses", codex("Lamps?", session="b"))[-1]["response"]["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] > len(RULES)


def test_only_the_billing_line_is_dropped(post, script):
    script.say("Yes.")
    line = "x-anthropic-billing-header: cch=1;"
    for system in (f"{line}\nBe kind.", [{"type": "text", "text": f"{line}\n\nBe kind."}]):
        post("/messages", {"system": system, "messages": user(line)})
        assert f"system\nBe kind.<|im_end|>\n<|im_start|>user\n{line}" in script.prompts[-1]


def test_a_deferred_tool_is_shown_once_it_is_loaded(post, script):
    script.say("Yes.")
    body = claude_code()

    def shown(**fields):
        post("/messages", body | fields)
        listed = json.loads(script.prompts[-1].splitlines()[1].removesuffix("<|im_end|>"))
        return [tool["function"]["name"] for tool in listed]

    def after(role, block):
        return shown(messages=[*body["messages"], {"role": role, "content": [block]}])

    assert shown() == ["Bash", "ToolSearch"]
    found = [{"type": "tool_reference", "tool_name": "Placeholder"}]
    assert "Placeholder" in after("user", {"type": "tool_result", "content": found})
    assert "Placeholder can now be called." in script.prompts[-1]
    bash = {"type": "tool_reference", "name": "Bash"}
    assert after("system", {"type": "tool_removal", "tool": bash}) == ["ToolSearch"]
    new = {"type": "tool_definition", "definition": {"name": "Run", "input_schema": COMMAND}}
    assert after("system", {"type": "tool_addition", "tool": new}) == ["Bash", "ToolSearch", "Run"]
    # With the hosted search left out, nothing else could load it.
    search = {"type": "tool_search_tool_bm25_20251119", "name": "search"}
    assert "Placeholder" in shown(tools=[*body["tools"], search])
    assert shown(tools=[{"name": "f", "input_schema": NOTHING, "defer_loading": True}]) == ["f"]


def test_a_system_message_can_be_cleared_by_the_next_user_message(post, script):
    script.say("Yes.")
    note = {"role": "system", "content": "Whisper.", "clear_at": "next_user_message"}
    post("/messages", {"messages": [*user("Hi"), note]})
    post("/messages", {"messages": [*user("Hi"), note, *user("Again")]})
    assert ["Whisper." in prompt for prompt in script.prompts] == [True, False]


def test_a_conflict_in_a_stream_has_its_conflicts_and_is_not_to_be_retried(post, script):
    script.say(('{"count": 25}', '{"count": 2}'))
    fields = {"grammar_json_functions": SMALL, "on_conflict": "raise", "stream": True}
    *_, error, failed = post("/responses", {"input": "25 kettles", **fields})
    assert failed["response"]["error"]["code"] == "invalid_prompt"
    for event in (error, post("/messages", {"messages": user("25 kettles"), **fields})[-1]):
        assert event["error"]["code"] == "schema_conflict"
        assert event["error"]["conflicts"][0]["wanted"] == 25
