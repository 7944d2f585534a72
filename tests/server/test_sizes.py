"""What is too large is refused before the work, on every route."""

import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictcall.chat.template import Template
from strictcall.server import body as body_module
from strictcall.server.json_response import JsonResponse
from strictcall.vocabulary import Vocabulary
from strictcall.wire.errors import Failure
from tests.support.http import serving
from tests.support.shop import user

CHAT = "/chat/completions"
LONG = "a " * 600_000
CALL = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"a": LONG})}}
THOUGHT = {"type": "reasoning", "summary": [{"text": LONG}]}
ESCAPES = "data:text/plain," + "caf%C3%A9 " * 250_000
SOURCES = [f"aaaa{number}a" for number in range(4090)]
TOO_LONG = {
    "tokenize": ("/tokenize", {"messages": user(LONG), "with_pieces": True}),
    "count": ("/messages/count_tokens", {"messages": user(LONG)}),
    "count items": ("/responses/input_tokens", {"input": LONG}),
    "reasoning": ("/responses", {"input": [THOUGHT, *user("Hi")]}),
    "arguments": (CHAT, {"messages": [*user("Hi"), {"role": "assistant", "tool_calls": [CALL]}]}),
    "file": (CHAT, {"messages": user([{"type": "file", "file": {"file_data": ESCAPES}}])}),
    "tools": (CHAT, {"messages": user("Hi"), "tools": [{"name": "f", "description": LONG}]}),
    "metadata": ("/responses", {"input": "Hi", "metadata": {"a": LONG}}),
    "prefill": (CHAT, {"messages": user("Hi"), "prefill": LONG}),
    "sources": (CHAT, {"messages": user("a" * 3_000_000), "sources": SOURCES}),
}
VALUES = st.recursive(
    st.integers() | st.text('\\",[{:a', max_size=6),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('\\",[', max_size=3), inner),
    max_leaves=20,
)


@pytest.mark.parametrize("kind", TOO_LONG)
def test_a_long_request_is_refused_before_it_is_rendered(http, monkeypatch, kind):
    path, body = TOO_LONG[kind]
    monkeypatch.delattr(Vocabulary, "encode")
    monkeypatch.delattr(Template, "render")
    response = http.post(path, json=body)
    assert response.status_code == 400
    assert "characters" in response.text or "limit" in response.text


def test_a_small_request_that_would_cost_much_is_refused(http):
    endless = {"type": "lark", "value": "start: A A\nA: /a+/"}
    refused = http.post(CHAT, json={"messages": user("Hi"), "grammar": endless, "max_tokens": 8})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "invalid_grammar")
    data = f"data:text/plain;charset=punycode,{'a' * 400_000}-{'a' * 400_000}"
    file = {"type": "file", "file": {"file_data": data}}
    refused = http.post(CHAT, json={"messages": user([file])})
    assert (refused.status_code, "punycode" in refused.text) == (400, True)


def test_a_body_of_countless_values_is_refused_and_text_is_not_counted(http):
    refused = http.post(CHAT, content=b'{"messages": [' + b"[]," * 600_000 + b"[]]}")
    assert (refused.status_code, "keys and values" in refused.text) == (413, True)
    assert body_module.parse_body(json.dumps({"input": '[{",' * 600_000}).encode())


def marks(value):
    if isinstance(value, dict):
        return len(value) + marks(list(value.values()))
    return max(1, len(value)) + sum(map(marks, value)) if isinstance(value, list) else 0


@given(VALUES, st.integers(1, 9))
@settings(max_examples=100, derandomize=True, deadline=None, database=None)
def test_values_are_counted_wherever_the_body_is_sliced(value, size):
    text = json.dumps([value]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body_module, "_SLICE_BYTES", size)
        patch.setattr(body_module, "MAX_VALUES", marks([value]))
        body_module.check_values(text)
        patch.setattr(body_module, "MAX_VALUES", marks([value]) - 1)
        with pytest.raises(Failure):
            body_module.check_values(text)


def test_a_chain_of_stored_responses_is_held_to_the_limit_of_a_body(tiny):
    body = {"input": [{"role": "user", "content": "Hi", "id": "a" * 4000}], "max_output_tokens": 1}
    with serving(tiny, max_body_bytes=10_000) as url:
        for _ in range(2):
            body["previous_response_id"] = httpx.post(f"{url}/responses", json=body).json()["id"]
        refused = httpx.post(f"{url}/responses", json=body)
    assert (refused.status_code, refused.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )


@pytest.mark.parametrize("length", [0, 16, 17, 48])
def test_a_response_that_is_written_in_slices_is_the_same_json(length):
    body = {"data": [[number] for number in range(length)], "é": {"a": None}}
    assert json.loads(JsonResponse(body).body) == body
