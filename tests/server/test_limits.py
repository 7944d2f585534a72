import asyncio
import contextlib
import copy
import json
import random
import signal
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support.http import serving, wait_until
from tests.support.shop import user

CHAT = "/chat/completions"
HELLO = {"messages": user("Hello"), "max_tokens": 3}
ENDLESS = {"messages": user("Hello"), "grammar": {"type": "regex", "value": "[a-z]{7000}"}}
TOOL = {"name": "f", "parameters": {"type": "object", "properties": {"a": {"type": "boolean"}}}}
GENERATING = (CHAT, "/completions", "/responses", "/messages")
FORMAT = {"type": "json_schema", "schema": TOOL["parameters"]}
FILE = {"type": "input_file", "filename": "a", "file_data": "data:text/plain;base64,YQ=="}
RESPONSE = {
    "instructions": "Be kind.",
    "input": [
        *user([{"type": "input_text", "text": "Hi"}, FILE]),
        {"type": "reasoning", "summary": [{"text": "Hm."}], "encrypted_content": "x"},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [FILE, {"type": "a"}]},
    ],
    "tools": [TOOL | {"type": "function", "allowed_callers": ["direct"]}],
    "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"name": "f"}]},
    "text": {"format": FORMAT, "verbosity": "low"},
    "reasoning": {"effort": "none", "summary": "auto", "context": "auto"},
    "include": ["message.output_text.logprobs"],
    "store": True,
}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {"a": True}}
PASSAGE = {"type": "document", "title": "a", "source": {"type": "text", "data": "b"}}
MESSAGE = {
    "system": [{"type": "text", "text": "Be kind."}],
    "messages": [
        *user([PASSAGE]),
        {"role": "assistant", "content": [{"type": "thinking", "signature": "x"}, USE]},
        *user(
            [{"type": "tool_result", "tool_use_id": "1", "content": [PASSAGE], "is_error": True}]
        ),
    ],
    "tools": [TOOL | {"input_examples": [{"a": True}], "eager_input_streaming": True}],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "output_config": {"format": FORMAT, "effort": "high"},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "stop_sequences": ["x"],
}


def failure(response):
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return response.status_code, error["message"]


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        (CHAT, {"grammar": 'root ::= "a"', "response_format": {"type": "json_object"}}, "conflict"),
        (CHAT, {"grammar_json_functions": {}, "structured_outputs": {"regex": "a"}}, "conflict"),
        (CHAT, {"grammar": 'root ::= "a"', "tools": [TOOL], "tool_choice": "required"}, "conflict"),
        (CHAT, {"structured_outputs": {"regex": "a", "choice": ["a"]}}, "exactly one"),
        (CHAT, {"grammar": "\nroot ::= a"}, "line 2"),
        (CHAT, {"grammar": {"type": "file", "value": "a.gbnf"}}, "where type is"),
        (CHAT, {"grammar_path": "a.gbnf"}, "Unknown argument"),
        (CHAT, {"chat_template": "{{ 1 }}"}, "Unknown argument"),
        (CHAT, {"chat_template_kwargs": {"chat_template": "x"}}, "name a template"),
        (CHAT, {"chat_template_kwargs": {"date": "<|im_end|>"}}, "one word"),
        (CHAT, {"grammar_json_functions": {"$ref": "file:///absent.json"}}, "absent.json"),
        (CHAT, {"messages": user([{"type": "image_url", "image_url": "a.png"}])}, "text only"),
        (CHAT, {"response_format": "int"}, "response_format must be"),
        (CHAT, {"tools": [{"name": "f", "parameters": "dict"}]}, "Tool 'f'"),
        (CHAT, {"messages": user("\ud800")}, "surrogate"),
        (CHAT, {"messages": None}, "messages must be"),
        (CHAT, {"messages": user("word " * 1000)}, "4096"),
        (CHAT, {"stream": "yes"}, "stream must be"),
        (CHAT, {"n": 129}, "n must be a whole number"),
        (CHAT, {"temperature": float("nan")}, "NaN"),
        ("/completions", {"prompt": [1, 2]}, "must hold text"),
        ("/completions", {"prompt": "a", "echo": True}, "echo must be"),
        ("/completions", {"prompt": "a", "tools": [TOOL]}, "Tools need chat"),
        ("/embeddings", {"input": []}, "1 to 2048"),
        (CHAT, {"tool_ranker": "embedder"}, "the server's to set"),
        (CHAT, {"cache_dir": "cache"}, "Unknown argument"),
        (CHAT, {"mmproj_path": "a.gguf"}, "Unknown argument"),
        ("/embeddings", {"input": "a", "dimensions": 65}, "dimensions must be 1 to 64"),
        ("/rerank", {"query": "a", "documents": [1]}, "A document must be"),
        ("/rerank", {"query": "a", "documents": ["b"], "top_n": 0}, "top_n must be"),
    ],
)
def test_a_bad_request_gets_a_400_with_its_cause(http, path, fields, cause):
    body = json.dumps({**(HELLO if path == CHAT else {}), **fields})
    status, message = failure(http.post(path, content=body))
    assert status == 400
    assert cause in message


def test_every_error_has_openais_shape(http):
    assert failure(http.get("/absent"))[0] == 404
    assert failure(http.get(CHAT))[0] == 405
    for body in (b"", b"[]", b"\xff", b"[" * 100_000, b'{"seed": ' + b"9" * 9000 + b"}"):
        assert failure(http.post(CHAT, content=body))[0] == 400
    assert failure(http.post(CHAT, json={**ENDLESS, "timeout": 0.01}))[0] == 504


def test_no_damaged_body_is_a_server_error(http):
    hole = {"name": "a", "grammar": {"type": "regex", "value": "a"}, "stop": ["b"]}
    history = [
        *user([{"type": "text", "text": "Hi"}]),
        {"role": "assistant", "tool_calls": [{"id": "1", "function": TOOL | {"arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": "1", "content": "x"},
    ]
    options = {"stop": ["x"], "logit_bias": {"5": 1}, "seed": 1, "top_k": 2, "logprobs": True}
    wrapper = {"type": "json_schema", "json_schema": {"name": "n", "schema": TOOL["parameters"]}}
    bodies = [
        (CHAT, {"messages": history, "tools": [{"function": TOOL}], "tool_choice": {"name": "f"}}),
        (CHAT, {**HELLO, **options, "stream": True, "stream_options": {"include_usage": True}}),
        (CHAT, {**HELLO, "grammar": {"type": "segments", "value": ["x", hole]}, "model": "m"}),
        (CHAT, {**HELLO, "response_format": wrapper, "chat_template_kwargs": {"a": 1}}),
        (CHAT, {**HELLO, "structured_outputs": {"choice": ["a"]}, "prefill": "a"}),
        (CHAT, {**HELLO, "functions": [TOOL], "function_call": "auto", "on_length": "close"}),
        ("/completions", {"prompt": ["a"], "allowed_token_ids": [70], **options}),
        ("/responses", RESPONSE),
        ("/responses", {**RESPONSE, "stream": True, "previous_response_id": "resp_1"}),
        ("/messages", MESSAGE),
        ("/messages/count_tokens", MESSAGE),
        ("/rerank", {"query": "a", "documents": ["b", {"text": "c"}], "top_n": 1}),
        ("/tokenize", {"content": "a", "with_pieces": True, "add_special": True}),
        ("/detokenize", {"tokens": [70]}),
        ("/embeddings", {"input": ["a"], "encoding_format": "base64", "dimensions": 64}),
    ]
    scraps = [None, True, -1, 0, 2**70, 1e308, "", "é\0", "int", [], [[]], [None], {}, {"type": []}]
    pick, statuses = random.Random(0), set()
    for _ in range(900):
        path, body = copy.deepcopy(pick.choice(bodies))
        node = body
        while True:
            key = pick.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not isinstance(node[key], dict | list) or pick.random() < 0.3:
                break
            node = node[key]
        node[key] = pick.choice(scraps)
        response = http.post(path, json=body | ({"max_tokens": 3} if path in GENERATING else {}))
        assert response.status_code < 500, (body, response.text)
        assert "server_error" not in response.text, (body, response.text)
        statuses.add(response.status_code)
    assert {200, 400} <= statuses


def test_the_api_key_guards_all_but_health(tiny):
    with serving(tiny, api_key="sesame") as url:
        for header in (b"", b"Bearer sesam", b"Basic sesame", "Bearer sésame".encode()):
            headers = {"authorization": header}
            assert failure(httpx.get(f"{url}/models", headers=headers))[0] == 401
            assert failure(httpx.post(url + CHAT, json=HELLO, headers=headers))[0] == 401
        headers = {"authorization": "Bearer sesame"}
        assert httpx.post(url + CHAT, json=HELLO, headers=headers).is_success
        assert httpx.get(url.removesuffix("/v1") + "/health").json()["status"] == "ok"


def test_a_large_body_is_refused_with_or_without_its_length(tiny):
    with serving(tiny, max_body_bytes=1000) as url:
        assert failure(httpx.post(url + CHAT, content=b" " * 1001))[0] == 413
        assert failure(httpx.post(url + CHAT, content=iter([b" " * 600] * 2)))[0] == 413


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_a_client_leaves(tiny, monkeypatch, stream):
    jobs = []
    # The engine never answers, so only the client's leaving can end the request.
    monkeypatch.setattr(tiny._runtime._engine, "submit", jobs.append)
    body = json.dumps({**HELLO, "stream": stream})
    head = f"POST /v1{CHAT} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with serving(tiny, max_requests=1) as url:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
            connection.sendall((head + body).encode())
            wait_until(lambda: jobs)
            assert failure(httpx.post(url + CHAT, json=HELLO))[0] == 429
        wait_until(lambda: httpx.get(f"{url}/health").json()["requests"] == 0)
        assert jobs[0].cancelled
        monkeypatch.undo()
        assert httpx.post(url + CHAT, json=HELLO).is_success


def test_leaving_in_mid_stream_stops_the_work(tiny, monkeypatch):
    jobs, submit = [], tiny._runtime._engine.submit
    monkeypatch.setattr(
        tiny._runtime._engine, "submit", lambda job: (jobs.append(job), submit(job))
    )
    with serving(tiny) as url:
        with httpx.stream("POST", url + CHAT, json={**ENDLESS, "stream": True}) as response:
            assert next(response.iter_lines()).startswith("data: ")
        wait_until(lambda: jobs[0].cancelled)
        assert not jobs[0].matcher.complete()


async def test_32_clients_each_get_their_own_valid_reply(url):
    async def ask(client, number):
        schema = {"properties": {"id": {"const": number}}, "required": ["id"], "type": "object"}
        body = {"messages": user(f"Say {number}"), "grammar_json_functions": schema}
        reply = (await client.post(url + CHAT, json=body)).json()
        return json.loads(reply["choices"][0]["message"]["content"])["id"]

    async with httpx.AsyncClient(timeout=120) as client:
        assert await asyncio.gather(*(ask(client, number) for number in range(32))) == [*range(32)]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_the_command_finishes_its_requests_and_exits_cleanly(tiny_path):
    command = [sys.executable, "-m", "strictcall", "serve", tiny_path]
    with contextlib.ExitStack() as stack:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen([*command, "--port", "0"], **pipes))
        stack.callback(process.kill)
        url = httpx.URL(process.stdout.readline().split()[-1])
        assert url.host == "127.0.0.1"
        second = subprocess.run([*command, "--port", str(url.port)], **pipes)
        assert (second.returncode, "Cannot listen" in second.stderr) == (1, True)
        body = {**ENDLESS, "stream": True, "max_tokens": 200}
        with httpx.stream("POST", f"{url}{CHAT}", json=body, timeout=60) as response:
            process.send_signal(signal.SIGTERM)
            assert b'"finish_reason":"length"' in response.read()
        assert (process.wait(30), process.stderr.read()) == (0, "")
