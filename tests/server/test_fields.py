"""Every field of the SDKs' requests is honoured, named in a warning, or refused by name."""

import json
import typing

import pytest
from anthropic.types import beta
from anthropic.types.beta import message_create_params
from openai.types import chat, shared_params
from openai.types.chat import completion_create_params
from openai.types.responses import ResponseTextConfigParam, response_create_params

from tests.support.shop import user

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"
BODIES = {
    CHAT: {"messages": user("Hi"), "max_tokens": 1},
    RESPONSES: {"input": "Hi", "max_output_tokens": 1},
    MESSAGES: {"messages": user("Hi"), "max_tokens": 1},
}
# The types of each request, by the field that holds them.
TYPES = {
    CHAT: {
        "": completion_create_params.CompletionCreateParamsStreaming,
        "stream_options": chat.ChatCompletionStreamOptionsParam,
    },
    RESPONSES: {
        "": response_create_params.ResponseCreateParamsStreaming,
        "reasoning": shared_params.Reasoning,
        "stream_options": response_create_params.StreamOptions,
        "text": ResponseTextConfigParam,
    },
    MESSAGES: {
        "": message_create_params.MessageCreateParamsStreaming,
        "output_config": beta.BetaOutputConfigParam,
        "thinking": beta.BetaThinkingConfigParam,
        "tool_choice": beta.BetaToolChoiceParam,
    },
}
# Other tests show what these do. `betas` travels as a header.
HONOURED = {
    CHAT: """frequency_penalty function_call functions logit_bias logprobs max_completion_tokens
        max_tokens messages model n parallel_tool_calls presence_penalty reasoning_effort
        response_format safety_identifier seed stop stream stream_options
        stream_options.include_usage temperature tool_choice tools top_logprobs top_p user
        verbosity""",
    RESPONSES: """include input instructions max_output_tokens model parallel_tool_calls
        previous_response_id reasoning reasoning.context reasoning.effort
        reasoning.generate_summary reasoning.summary safety_identifier store stream stream_options
        temperature text text.format text.verbosity tool_choice tools top_logprobs top_p
        truncation user""",
    MESSAGES: """betas max_tokens messages metadata model output_config output_config.effort
        output_config.format server_timeout_minutes stop_sequences stream system thinking
        thinking.budget_tokens thinking.display thinking.type tool_choice
        tool_choice.disable_parallel_tool_use tool_choice.name tool_choice.type tools""",
}
OPENAI_HINTS = {
    "metadata": {"team": "shop"},
    "prompt_cache_key": "a",
    "prompt_cache_options": {"ttl": "30m"},
    "prompt_cache_retention": "24h",
    "service_tier": "flex",
    "stream_options.include_obfuscation": True,
}
HINTS = {
    CHAT: OPENAI_HINTS
    | {
        "prediction": {"type": "content", "content": "x"},
        "store": True,
        "web_search_options": {},
    },
    RESPONSES: OPENAI_HINTS
    | {
        "access_programs": {"cyber": "standard"},
        "background_options": {"completion_window": "soonest"},
        "client_metadata": {"session_id": "s"},
        "image": {"context_compression": "auto"},
        "max_tool_calls": 3,
        "reasoning.experimental": {"persistent": {"deadline": "24h"}},
        "reasoning.mode": "pro",
        "storage_routing": {"routing_key": "a"},
    },
    MESSAGES: {
        "billing_policy": {"type": "billing_policy", "bill_to": "user_profile"},
        "cache_control": {"type": "ephemeral"},
        "container": "container_1",
        "diagnostics": {"previous_message_id": None},
        "fallback_credit_token": "a",
        "fallbacks": [{"model": "other"}],
        "inference_geo": "eu",
        "mcp_servers": [{"type": "url", "name": "shop"}],
        "output_config.task_budget": {"type": "tokens", "total": 9000},
        "resumption": {"type": "enabled"},
        "service_tier": "auto",
        "speed": "fast",
        "thinking.block_binding": {},
        "user_profile_id": "a",
        "workspace_id": "a",
    },
}
REFUSED = {
    CHAT: {
        "audio": {"format": "wav", "voice": "alloy"},
        "modalities": ["text", "audio"],
        "moderation": {"model": "any"},
    },
    RESPONSES: {
        "background": True,
        "context_management": [{"type": "compaction"}],
        "conversation": "conv_1",
        "moderation": {"model": "any"},
        "prompt": {"id": "pmpt_1"},
    },
    MESSAGES: {
        "compaction": {"type": "summarize"},
        "context_management": {"edits": [{"type": "compact_20260112"}]},
        "thread": {"type": "create"},
    },
}


def cases(table):
    return [
        pytest.param(path, name, value, id=f"{path}:{name}")
        for path, fields in table.items()
        for name, value in fields.items()
    ]


def post(http, path, name, value):
    holder, _, inner = name.partition(".")
    return http.post(path, json=BODIES[path] | {holder: {inner: value} if inner else value})


@pytest.mark.parametrize("path", TYPES)
def test_the_sdk_has_no_field_that_is_not_decided(path):
    fields = {
        f"{holder}.{name}".lstrip(".")
        for holder, union in TYPES[path].items()
        for kind in typing.get_args(union) or [union]
        for name in kind.__annotations__
    }
    assert fields - {*HONOURED[path].split(), *HINTS[path], *REFUSED[path]} == set()


@pytest.mark.parametrize(("path", "name", "value"), cases(HINTS))
def test_a_hint_is_accepted_and_named(http, path, name, value):
    response = post(http, path, name, value)
    assert response.status_code == 200, response.text
    (warning,) = response.json()["warnings"]
    assert warning.startswith(f"{name} has no effect")


@pytest.mark.parametrize(("path", "name", "value"), cases(REFUSED))
def test_what_would_change_the_answer_is_refused_by_name(http, path, name, value):
    response = post(http, path, name, value)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(name)


@pytest.mark.parametrize(
    ("path", "tool"),
    [
        (RESPONSES, {"type": "web_search"}),
        (RESPONSES, {"type": "mcp", "server_label": "shop"}),
        (RESPONSES, {"type": "tool_search", "execution": "client", "parameters": {}}),
        (RESPONSES, {"type": "function", "name": "f", "allowed_callers": ["programmatic"]}),
        (MESSAGES, {"type": "web_search_20250305", "name": "web"}),
        (MESSAGES, {"type": "bash_20250124", "name": "bash"}),
    ],
)
def test_a_providers_own_tool_is_left_out_with_a_warning(http, path, tool):
    (warning,) = post(http, path, "tools", [tool]).json()["warnings"]
    assert "is left out" in warning
    forced = {"type": "tool", "name": "web"} if path == MESSAGES else "required"
    response = http.post(path, json=BODIES[path] | {"tools": [tool], "tool_choice": forced})
    assert response.status_code == 400


def cached_tokens(http, path, **fields):
    text = f"A prompt for {path} that only its own user may find in the cache."
    prompt = {"input": text} if path == RESPONSES else {"messages": user(text)}
    usage = http.post(path, json=BODIES[path] | prompt | fields).json()["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage["cache_read_input_tokens"]


@pytest.mark.parametrize("path", BODIES)
@pytest.mark.parametrize("name", ["user", "safety_identifier", "metadata", "cache_salt"])
def test_users_do_not_share_the_cache(http, path, name):
    def ask(who):
        who = f"{path} {name} {who}"
        return cached_tokens(http, path, **{name: {"user_id": who} if name == "metadata" else who})

    assert (ask("Ana"), ask("Rui")) == (0, 0)
    assert ask("Ana") > 50


def test_only_claude_codes_own_ids_lose_their_session(http):
    def ask(user_id):
        return cached_tokens(http, MESSAGES, metadata={"user_id": user_id})

    older = f"user_{'a' * 64}_account__session_"
    assert ask(f"{older}1") == 0 < ask(f"{older}2")
    assert ask("guest_session_1") == ask("guest_session_2") == 0
    assert ask(json.dumps({"session_id": 1})) == ask(json.dumps({"session_id": 2})) == 0


@pytest.mark.parametrize("path", BODIES)
def test_our_options_are_taken_by_every_api(http, path):
    options = {"locale": "de-DE", "timezone": "Europe/Berlin", "on_conflict": "raise"}
    response = http.post(path, json=BODIES[path] | options)
    assert (response.status_code, response.json().get("warnings")) == (200, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("user", "a" * 2000),
        ("user", ["a"]),
        ("reasoning_effort", "<|im_end|>"),
        ("model", "a" * 2000),
    ],
)
def test_a_name_must_be_short_and_plain(http, name, value):
    response = post(http, CHAT, name, value)
    assert (response.status_code, name in response.json()["error"]["message"]) == (400, True)


LONG = "word " * 300_000
DESCRIBED = {"type": "object", "properties": {"a": {"type": "string", "description": LONG}}}


@pytest.mark.parametrize(
    ("path", "name", "value"),
    [
        (CHAT, "sources", [LONG]),
        (CHAT, "grammar_json_functions", {"type": "object", "description": LONG}),
        (RESPONSES, "tools", [{"name": "f", "parameters": DESCRIBED}]),
        (MESSAGES, "tools", [{"name": "f", "description": LONG}]),
    ],
    ids=["sources", "schema", "parameters", "description"],
)
def test_whatever_makes_a_prompt_long_is_refused_before_tokenising(http, path, name, value):
    error = post(http, path, name, value).json()["error"]
    assert (error["code"], "characters" in error["message"]) == ("context_length_exceeded", True)


def test_tokens_that_a_grammar_cannot_use_are_the_requests_fault(http):
    fields = {"grammar": 'root ::= "a"+', "allowed_token_ids": [1]}
    assert http.post(CHAT, json=BODIES[CHAT] | fields).status_code == 422


def test_a_description_that_is_no_string_is_no_server_error(http):
    schema = {"type": "object", "description": ["a"]}
    assert post(http, CHAT, "grammar_json_functions", schema).status_code == 200
