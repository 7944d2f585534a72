"""All work for a request ends with it, and a stream is never silent for long."""

import contextlib
import io
import json
import signal
import socket
import sys
import threading
import time

import anthropic
import httpx
import openai
import pytest
from PIL import Image

import strictcall
from strictcall import cancellation
from strictcall.documents.images import read_pixels
from strictcall.engine.native.pooling import Pooler
from strictcall.runtime import Runtime
from strictcall.server import event_stream
from tests.engine.test_images import seeing
from tests.support.http import serve_command, serving, wait_until
from tests.support.shop import user
from tests.support.tiny import write_tiny_reranker

CHAT = "/chat/completions"
HELLO = {"messages": user("Hello"), "max_tokens": 3}
STREAMS = {CHAT: HELLO, "/messages": HELLO, "/responses": {"input": "Hello", "max_tokens": 3}}
# Each route, with the method that does its slow work.
ROUTES = [
    *((path, body, "prepare") for path, body in STREAMS.items()),
    ("/completions", {"prompt": "a"}, "prepare"),
    ("/messages/count_tokens", HELLO, "prompt"),
    ("/responses/input_tokens", {"input": "a"}, "prompt"),
    ("/tokenize", HELLO, "prompt"),
    ("/embeddings", {"input": "a"}, "embed"),
    ("/rerank", {"query": "a", "documents": ["b"]}, "rerank"),
]


@contextlib.contextmanager
def posted(url, path, fields, held_back=0):
    """A connection that has sent a request, but for its last bytes. Closing it is leaving."""
    body = json.dumps(fields).encode()
    head = f"POST /v1{path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", httpx.URL(str(url)).port), 30) as connection:
        connection.sendall(head.encode() + body[: len(body) - held_back])
        yield connection


def requests(url):
    return httpx.get(f"{str(url).rstrip('/')}/health").json()["requests"]


def make_endless(monkeypatch, method):
    """The list holds an entry for as long as the method runs."""
    running = []

    def endless(*_, **__):
        running.append(method)
        try:
            for _ in range(3000):
                time.sleep(0.01)
                cancellation.checkpoint()
            raise AssertionError("nothing ended the work")
        finally:
            running.pop()

    monkeypatch.setattr(Runtime, method, endless)
    return running


@pytest.mark.parametrize(("path", "body", "method"), ROUTES)
def test_every_routes_work_ends_with_a_timeout_or_a_disconnect(
    http, monkeypatch, path, body, method
):
    running = make_endless(monkeypatch, method)
    assert http.post(path, json=body | {"timeout": 0.05}).status_code == 504
    wait_until(lambda: requests(http.base_url) == 0, 10)
    with posted(http.base_url, path, body):
        wait_until(lambda: running)
        assert requests(http.base_url) == 1
    wait_until(lambda: requests(http.base_url) == 0, 10)
    assert not running


def test_the_timeout_counts_from_the_requests_arrival(http):
    with posted(http.base_url, "/tokenize", {"content": "a", "timeout": 0.2}, 1) as connection:
        wait_until(lambda: requests(http.base_url) == 1)
        time.sleep(0.2)
        connection.sendall(b"}")
        assert connection.recv(12) == b"HTTP/1.1 504"


def test_the_models_timeout_ends_a_request_whose_thread_is_still_counted(tiny_path, monkeypatch):
    began, released = threading.Event(), threading.Event()
    monkeypatch.setattr(Runtime, "prompt", lambda *_: began.set() or released.wait(30))
    with strictcall.Model(tiny_path) as model, serving(model) as url:
        monkeypatch.setattr(Runtime, "timeout", 0.5)
        assert httpx.post(f"{url}/tokenize", json=HELLO).status_code == 504
        assert (began.is_set(), requests(url)) == (True, 1)
        released.set()
        wait_until(lambda: requests(url) == 0)


@pytest.mark.parametrize("path", ["/embeddings", "/rerank"])
def test_many_texts_let_one_pass_and_stop_when_their_client_leaves(
    tiny_path, tmp_path, monkeypatch, path
):
    def body(count):
        texts = ["word " * 30] * count
        return {"input": texts} if path == "/embeddings" else {"query": "a", "documents": texts}

    def slowly(*arguments):
        passes.append(time.sleep(0.02))
        run_pass(*arguments)

    passes, run_pass = [], Pooler._pass
    monkeypatch.setattr(Pooler, "_pass", slowly)
    file = tiny_path if path == "/embeddings" else write_tiny_reranker(tmp_path / "ranks.gguf")
    with strictcall.Model(file, embedding=True) as model, serving(model) as url:
        with posted(url, path, body(1024)):
            wait_until(lambda: passes)
            assert httpx.post(url + path, json=body(1)).is_success
            assert requests(url) >= 1
        wait_until(lambda: requests(url) == 0)
    assert len(passes) < 500


def test_large_images_hold_up_nobody_and_are_not_read_for_a_client_that_left(tmp_path, monkeypatch):
    def read_slowly(url):
        reads.append(url)
        assert released.wait(30)
        return read_pixels(url)

    reads, released, file = [], threading.Event(), io.BytesIO()
    monkeypatch.setattr("strictcall.engine.native.image_encoder.read_pixels", read_slowly)
    Image.new("1", (8000, 8000)).save(file, "PNG")
    parts = [strictcall.image_part(file.getvalue() + bytes(number)) for number in range(8)]
    with seeing(tmp_path) as model, serving(model) as url:
        with posted(url, CHAT, HELLO | {"messages": user(parts)}):
            wait_until(lambda: reads)
            assert httpx.post(url + CHAT, json=HELLO).is_success
        released.set()
        wait_until(lambda: requests(url) == 0)
    assert len(reads) < 4


def test_many_choices_leave_room_for_another_request(tiny_path):
    many = HELLO | {"n": 128, "max_tokens": 7000, "grammar": "root ::= [a-z]{2000}"}
    with (
        strictcall.Model(tiny_path, n_seq_max=8) as model,
        serving(model) as url,
        posted(url, CHAT, many),
    ):
        wait_until(lambda: model._runtime._engine.queue() == (4, 0))
        assert httpx.post(url + CHAT, json=HELLO).is_success


@pytest.fixture
def held_jobs(tiny, monkeypatch):
    """The engine is given no job, as if its prompt were still being read."""
    jobs = []
    monkeypatch.setattr(tiny._runtime._engine, "submit", jobs.append)
    monkeypatch.setattr(event_stream, "PING_SECONDS", 0.02)
    return jobs


@pytest.mark.parametrize(
    ("path", "ping"),
    [(CHAT, ": ping"), ("/messages", "event: ping"), ("/responses", "event: response.in_progress")],
)
def test_a_stream_has_headers_and_pings_while_its_prompt_is_read(tiny, held_jobs, path, ping):
    body = STREAMS[path] | {"stream": True}
    with serving(tiny) as url, httpx.stream("POST", url + path, json=body) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        lines, pings = response.iter_lines(), 0
        while pings < 3 or not held_jobs:
            pings += next(lines) == ping
        engine = tiny._runtime._engine
        type(engine).submit(engine, held_jobs[0])
        ends = {"data: [DONE]", "event: message_stop", "event: response.incomplete"}
        assert ends.intersection(lines)


def test_headers_do_not_wait_for_a_ping_and_a_refusal_keeps_its_status(
    tiny, held_jobs, monkeypatch
):
    monkeypatch.setattr(event_stream, "PING_SECONDS", 1000)
    with serving(tiny) as url:
        for path, fields in STREAMS.items():
            body = fields | {"stream": True}
            with httpx.stream("POST", url + path, json=body) as response:
                assert response.status_code == 200
            assert httpx.post(url + path, json=body | {"grammar": "a ::="}).status_code == 400


@pytest.mark.parametrize("prepared", [False, True])
def test_each_sdk_raises_for_a_timeout_after_pings(tiny, held_jobs, monkeypatch, prepared):
    if not prepared:
        make_endless(monkeypatch, "prepare")
    options = {"model": "", "stream": True, "extra_body": {"timeout": 0.3}}
    with serving(tiny) as url:
        client = openai.OpenAI(base_url=url, api_key="unused", max_retries=0)
        other = anthropic.Anthropic(base_url=url[:-3], api_key="unused", max_retries=0)
        for create, fields in (
            (client.chat.completions.create, HELLO),
            (client.responses.create, {"input": "Hello"}),
            (other.messages.create, HELLO),
        ):
            with pytest.raises((openai.APIError, anthropic.APIError), match=r"timeout=0\.3"):
                list(create(**fields, **options))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_ends_requests_that_would_go_on(tiny_path):
    endless = HELLO | {"n": 128, "max_tokens": 7000, "grammar": "root ::= [a-z]{2000}"}
    with (
        serve_command(tiny_path) as (process, url),
        posted(url, CHAT, endless) as generating,
        posted(url, CHAT, HELLO, held_back=1) as uploading,
    ):
        wait_until(lambda: requests(url) == 2)
        process.send_signal(signal.SIGTERM)
        assert [it.recv(12) for it in (generating, uploading)] == [b"HTTP/1.1 503"] * 2
        assert process.wait(30) == 0
