"""What an operator needs: logs, metrics, CORS, the key, tokens, and several models."""

import json
import logging
import signal
import sys
import warnings

import httpx
import numpy as np
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

import strictcall
from strictcall.server import create_app
from tests.server.replies import SMALL, STOCK
from tests.support.http import serve_command, serving, wait_until
from tests.support.shop import user

CHAT = "/chat/completions"
HELLO = {"messages": user("Hello"), "max_tokens": 3}
SECRET = "swordfish"


def figures(url):
    text = httpx.get(url.removesuffix("/v1") + "/metrics").text
    samples = (it for family in text_string_to_metric_families(text) for it in family.samples)
    return {(it.name.removeprefix("strictcall_"), *it.labels.values()): it.value for it in samples}


def test_each_request_is_logged_and_counted_without_its_text(scripted_url, script, caplog):
    caplog.set_level(logging.INFO, "strictcall.server")
    script.say((f'{{"count": 25, "{SECRET}": 1}}', '{"count": 2}'))
    body = {"model": SECRET, "messages": user(SECRET), "grammar_json_functions": SMALL}
    with warnings.catch_warnings(record=True, action="always") as warned:
        first = httpx.post(scripted_url + CHAT, json=body)
        httpx.post(scripted_url + CHAT, json=body | {"stream": True})
        httpx.post(scripted_url + CHAT, json=body | {SECRET: 1})
        httpx.get(f"{scripted_url}/{SECRET}?{SECRET}")
        httpx.get(f"{scripted_url}/models/{SECRET}")
    wait_until(lambda: len(caplog.messages) == 5)
    assert (SECRET in caplog.text, warned) == (False, [])
    assert [line.partition(" id=")[0] for line in caplog.messages] == [
        *[f"POST /v1{CHAT} {status}" for status in (200, 200, 400)],
        "GET other 404",
        "GET /v1/models/{name} 200",
    ]
    usage = first.json()["usage"]
    for part in (first.headers["x-request-id"], "model=tiny", "first_token_ms=", "conflicts=1"):
        assert part in caplog.messages[0]
    counted = figures(scripted_url)
    assert SECRET not in str(counted)
    assert counted["prompt_tokens_total", "tiny"] == 2 * usage["prompt_tokens"]
    assert counted["completion_tokens_total", "tiny"] == 2 * usage["completion_tokens"]
    assert counted["cached_tokens_total", "tiny"] == usage["prompt_tokens"] - 1
    assert counted["conflicts_total", "tiny"] == 2
    assert counted["time_to_first_token_seconds_count", "tiny"] == 2
    assert counted["requests_total", "tiny", f"/v1{CHAT}", "200"] == 2
    assert counted["errors_total", "http_400", f"/v1{CHAT}"] == 1


def test_the_queue_and_a_client_that_leaves_are_seen(tiny_path):
    endless = HELLO | {"max_tokens": 8000, "grammar": "root ::= [a-z]+ [0-9]{2000}", "n": 3}
    endless |= {"logit_bias": {"100": 50}, "stream": True}
    with strictcall.Model(tiny_path, n_seq_max=2) as model, serving(model) as url:
        with httpx.stream("POST", url + CHAT, json=endless):
            wait_until(lambda: figures(url)["queue_depth", "tiny"] > 0)
            counted = figures(url)
            assert counted["queue_depth", "tiny"] + counted["sequences_running", "tiny"] == 3
            assert counted["requests_in_progress",] == 1
        wait_until(lambda: figures(url).get(("requests_total", "tiny", f"/v1{CHAT}", "499")))
        wait_until(lambda: figures(url)["sequences_running", "tiny"] == 0)


@pytest.mark.parametrize("stream", [False, True])
def test_a_warning_goes_to_the_client(http, stream):
    asked = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{"}}]}
    messages = [*user("Hi"), asked, {"role": "tool", "content": "4173 \ud83d"}]
    body = json.dumps(HELLO | {"messages": messages, "stream": stream})
    assert http.post(CHAT, content=body).text.count('"warnings":["The arguments of an') == 1


def test_the_key_guards_every_route_but_health(tiny):
    routes = create_app(tiny).routes
    with serving(tiny, api_key="sesame") as url, httpx.Client(base_url=url[:-3]) as client:
        unguarded = {
            route.path
            for route in routes
            for method in route.methods
            if client.request(method, route.path).status_code != 401
        }
        assert unguarded == {"/health", "/v1/health"}
        assert client.get("/metrics", headers={"x-api-key": "sesame"}).is_success


def test_only_the_named_origins_may_call_from_a_browser(tiny, http):
    page, header = {"origin": "http://localhost:3000"}, "access-control-allow-origin"
    asking = {
        "access-control-request-method": "POST",
        "access-control-request-headers": "x-api-key",
    }
    assert header not in http.options(CHAT, headers=page | asking).headers
    with serving(tiny, api_key="sesame", cors_origins=["http://LocalHost:3000/"]) as url:
        assert httpx.options(url + CHAT, headers=page | asking).is_success
        refused = httpx.post(url + CHAT, headers=page)
        assert (refused.status_code, refused.headers[header]) == (401, page["origin"])
        other = {"origin": "http://localhost:4000"}
        assert header not in httpx.options(url + CHAT, headers=other | asking).headers
    with pytest.raises(strictcall.InvalidRequestError, match="not an origin"):
        create_app(tiny, cors_origins=["localhost:3000"])


def test_tokens(url, starter):
    def post(path, **fields):
        return httpx.post(url.removesuffix("/v1") + path, json=fields).json()

    text = "A 🫖 <|im_end|>"
    tokens = post("/tokenize", content=text)["tokens"]
    assert tokens == starter.tokenize(text) == post("/tokenize", prompt=text)["tokens"]
    assert post("/detokenize", tokens=tokens)["content"] == text
    *_, part, _, last = post("/tokenize", content=text, parse_special=True, with_pieces=True)[
        "tokens"
    ]
    assert (type(part["piece"]), last["piece"]) == (list, "<|im_end|>")
    fields = {"messages": user(text), "tools": [{"name": "f", "parameters": STOCK}]}
    assert post("/tokenize", **fields)["tokens"] == starter.tokenize_chat(**fields)
    for wrong in (-1, 10**9, True, "1"):
        assert "ids run 0 to" in post("/detokenize", tokens=[wrong])["error"]["message"]
    assert "1,000,000" in post("/tokenize", content="a" * 1_000_001)["error"]["message"]


def test_a_request_chooses_among_the_models_and_can_open_no_other(tiny, starter, granite_path):
    with serving({"small": tiny, "org/big:Q8": starter}) as url:
        client = openai.OpenAI(base_url=url, api_key="unused")
        assert [model.id for model in client.models.list()] == ["small", "org/big:Q8"]
        assert client.models.retrieve("org/big:Q8").max_model_len == starter.n_ctx()
        for name, model in (("small", tiny), ("org/big:Q8", starter), ("", tiny)):
            usage = client.chat.completions.create(model=name, **HELLO).usage
            assert usage.prompt_tokens == len(model.tokenize_chat(HELLO["messages"]))
        for name in ("granite", str(granite_path)):
            with pytest.raises(openai.NotFoundError, match="No model here is named"):
                client.chat.completions.create(model=name, **HELLO)
        with pytest.raises(openai.BadRequestError, match="is a chat model"):
            client.embeddings.create(model="small", input="a")
    with pytest.raises(strictcall.InvalidRequestError, match="Two models are named 'tiny'"):
        create_app([tiny, tiny])


def test_one_process_answers_a_whole_rag_app():
    question = "When does the Lisbon shop open?"
    passages = [
        "Kettles come with a two-year warranty.",
        "The Porto shop opens at 10:30.",
        "The Lisbon shop opens at 8:15.",
        "Returns are free within thirty days.",
    ]
    models = ("granite", "vectors=embedder", "reranker", "--set", "vectors:n_ctx=128")
    with serve_command(*models) as (process, url), httpx.Client(base_url=url) as http:
        client = openai.OpenAI(base_url=url, api_key="unused")
        assert {model.id: model.tasks for model in client.models.list()} == {
            "granite": ["chat"],
            "vectors": ["embed"],
            "reranker": ["rerank"],
        }
        embedded = client.embeddings.create(model="vectors", input=[question, *passages])
        asked, *vectors = (np.array(item.embedding) for item in embedded.data)
        near = [passages[at] for at in np.argsort(-(np.array(vectors) @ asked))[:2]]
        assert set(near) == set(passages[1:3])
        body = {"query": question, "documents": near[::-1], "top_n": 1, "return_documents": True}
        (best,) = http.post("/rerank", json=body).json()["results"]
        assert (best["document"]["text"], near[::-1][best["index"]]) == (passages[2],) * 2
        context = f"{best['document']['text']}\n\n{question}"
        answer = client.responses.create(model="granite", input=context, temperature=0)
        assert "8:15" in answer.output_text

        (short,) = client.embeddings.create(model="", input="a", dimensions=8).data
        assert (len(short.embedding), np.linalg.norm(short.embedding)) == (8, pytest.approx(1))
        long = {"model": "vectors", "input": "word " * 200}
        assert http.post("/embeddings", json=long).json()["usage"]["prompt_tokens"] > 200
        refused = http.post("/embeddings", json=long | {"truncate": False})
        assert "at most 128" in refused.json()["error"]["message"]
        assert http.post("/embeddings", json=long | {"truncate": True}).json()["warnings"]
        for path, fields in ((CHAT, HELLO), ("/rerank", body)):
            assert http.post(path, json=fields | {"model": "vectors"}).status_code == 400
        assert "GET /v1/models 200" in process.stdout.readline()


def test_rerank_scores_can_run_from_0_to_1():
    documents = ["A woman has a hot drink.", "A woman is drinking green tea.", "The train is late."]
    body = {"query": "A woman is drinking tea.", "documents": documents}
    with strictcall.Model("reranker") as model, serving(model) as url:
        raw, scaled = (
            httpx.post(f"{url}/rerank", json=body | {"normalize": flag}).json()["results"]
            for flag in (False, True)
        )
    assert [it["index"] for it in scaled] == [it["index"] for it in raw] == [1, 0, 2]
    expected = [1 / (1 + np.exp(-it["relevance_score"])) for it in raw]
    assert [it["relevance_score"] for it in scaled] == pytest.approx(expected)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_a_log_that_nobody_reads_holds_up_nothing(tiny_path):
    with serve_command(f"{'m' * 2000}={tiny_path}") as (process, url):
        with httpx.Client(base_url=url) as http:
            for _ in range(100):
                assert http.post("/tokenize", json={"content": "a"}).is_success
        process.send_signal(signal.SIGTERM)
        assert process.wait(30) == 0
