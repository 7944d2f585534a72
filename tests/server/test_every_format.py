"""What the three formats have in common: images, quotes, chosen tools and cancelling."""

import json
import socket
import threading

import httpx
import PIL.Image
import pytest

import strictcall
from strictcall import cancellation
from tests.engine.test_images import pytestmark as needs_mtmd
from tests.engine.test_images import seeing
from tests.server.replies import STOCK
from tests.support.http import serving, wait_until
from tests.support.shop import user


class Chat:
    path = "/chat/completions"

    def body(self, content):
        return {"messages": user(content)}

    def image(self, url):
        return {"type": "image_url", "image_url": {"url": url}}

    def tool(self, name):
        return {"type": "function", "function": {"name": name, "parameters": STOCK}}

    def remarks(self, response):
        return response["choices"][0]

    def prompt_tokens(self, usage):
        return usage["prompt_tokens"]


class Responses:
    path = "/responses"

    def body(self, content):
        return {"input": user(content)}

    def image(self, url):
        return {"type": "input_image", "image_url": url}

    def tool(self, name):
        return {"type": "function", "name": name, "parameters": STOCK}

    def remarks(self, response):
        return response

    def prompt_tokens(self, usage):
        return usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)


class Messages(Responses):
    path = "/messages"
    body = Chat.body

    def image(self, url):
        if not url.startswith("data:"):
            return {"type": "image", "source": {"type": "url", "url": url}}
        source = {"type": "base64", "media_type": "image/png", "data": url.partition(",")[2]}
        return {"type": "image", "source": source}

    def tool(self, name):
        return {"name": name, "input_schema": STOCK}


@pytest.fixture(params=[Chat(), Responses(), Messages()], ids=lambda api: type(api).__name__)
def api(request):
    return request.param


def post(url, api, content, **fields):
    return httpx.post(url + api.path, json=api.body(content) | fields, timeout=60).json()


@needs_mtmd
def test_an_image_is_shown_only_if_the_request_holds_it(api, tmp_path):
    file = tmp_path / "red.png"
    PIL.Image.new("RGB", (40, 40), "red").save(file)
    part = strictcall.image_part(file)
    with (
        seeing(tmp_path) as model,
        serving(model) as url,
        socket.create_server(("127.0.0.1", 0)) as never_asked,
    ):
        assert httpx.get(f"{url}/models/any").json()["tasks"] == ["chat", "images"]
        usage = post(url, api, [api.image(part["image_url"]["url"])], max_tokens=1)["usage"]
        own = model.create_chat_completion(user([part]), max_tokens=1)["usage"]
        assert api.prompt_tokens(usage) == own["prompt_tokens"]
        assert own["prompt_tokens_details"]["cached_tokens"] == own["prompt_tokens"] - 1
        spelled = httpx.post(
            f"{url}/tokenize", json={"messages": user([part]), "with_pieces": True}
        )
        assert {it["piece"] for it in spelled.json()["tokens"] if it["id"] < 0} == {""}
        link = f"http://127.0.0.1:{never_asked.getsockname()[1]}/red.png"
        for named in (link, str(file), file.as_uri()):
            assert "opens no file" in post(url, api, [api.image(named)])["error"]["message"]
        never_asked.setblocking(False)
        with pytest.raises(BlockingIOError):
            never_asked.accept()


def test_quotes_come_with_their_places(api, scripted_url, script):
    script.say('{"evidence": "opens at 8:15"}')
    evidence = {"evidence": {"type": "string", "format": "quote"}}
    schema = {"type": "object", "properties": evidence, "required": ["evidence"]}
    fields = {"sources": ["No returns.", "It opens at 8:15."], "grammar_json_functions": schema}
    (quote,) = api.remarks(post(scripted_url, api, "When?", **fields))["quotes"]
    assert [quote[key] for key in ("path", "source", "start", "end")] == ["/evidence", 1, 3, 16]


def test_the_server_or_the_request_limits_the_tools_that_are_shown(api, agent_model, script):
    script.say("Yes.")
    tools = [api.tool(name) for name in ("count_lamps", "count_kettles", "count_rugs")]

    def prefers_rugs(query, texts):
        return ["rugs" in text for text in texts]

    def shown(url, **fields):
        return api.remarks(post(url, api, "Any kettles?", **fields)).get("shown_tools")

    with serving(agent_model, max_tools=1) as url:
        assert (shown(url, tools=tools), shown(url)) == (["count_kettles"], None)
        assert len(shown(url, tools=tools, max_tools=3)) == 3
    with serving(agent_model, tool_ranker=prefers_rugs) as url:
        assert shown(url, tools=tools) is None
        assert shown(url, tools=tools, max_tools=1) == ["count_rugs"]


def test_preparing_holds_up_nobody_and_stops_when_its_client_leaves(api, tiny, monkeypatch):
    began, ended = threading.Event(), threading.Event()

    def endless(request):
        began.set()
        try:
            wait_until(cancellation.checkpoint)
        except strictcall.GenerationError:
            ended.set()
            raise

    monkeypatch.setattr(tiny._runtime, "prepare", endless)
    body = json.dumps(api.body("Hi"))
    head = f"POST /v1{api.path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with serving(tiny) as url:
        with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as connection:
            connection.sendall((head + body).encode())
            assert began.wait(30)
            assert httpx.post(f"{url}/tokenize", json={"content": "a"}).is_success
        assert ended.wait(30)
