"""Who gets in, and what one client can learn of another's prompts and responses."""

import httpx
import pytest

import strictcall
from strictcall import cli
from strictcall.server import create_app
from tests.support.http import serving
from tests.support.shop import user

CHAT = "/chat/completions"
HELLO = {"messages": user("Hello"), "max_tokens": 1}
KEYS = ["first", "second"]


def refusal(response):
    return response.status_code, response.json()["error"]["code"]


def keyed(key):
    return {"headers": {"x-api-key": key}}


@pytest.mark.parametrize("origin", ["https://other.example", "null", "http://127.0.0.1", ""])
def test_a_web_page_cannot_drive_a_default_server(http, origin):
    headers = {"origin": origin, "content-type": "text/plain"}
    assert refusal(http.post(CHAT, json=HELLO, headers=headers)) == (403, "origin_not_allowed")
    assert refusal(http.get("/health", headers=headers)) == (403, "origin_not_allowed")


def test_an_allowed_origin_lets_in_no_other(tiny):
    with serving(tiny, cors_origins=["https://app.example"]) as url:
        origins = ["https://app.example", "https://app.example.org", "http://app.example"]
        answers = [httpx.post(url + CHAT, json=HELLO, headers={"origin": it}) for it in origins]
    assert [answer.status_code for answer in answers] == [200, 403, 403]


@pytest.mark.parametrize(
    "host", ["other.example:80", "localhost.example", "127.0.0.1.example", "localhost@a", "[", ""]
)
def test_a_foreign_host_is_refused_on_loopback(http, host):
    headers = {"host": host}
    for response in (
        http.get("/models", headers=headers),
        http.get(http.base_url.join("/metrics"), headers=headers),
        http.post(CHAT, json=HELLO, headers=headers),
    ):
        assert refusal(response) == (403, "host_not_allowed")


@pytest.mark.parametrize("host", ["LocalHost:1", "localhost.", "llm.localhost", "[::1]:1"])
def test_every_name_of_loopback_is_answered(http, host):
    assert http.get("/models", headers={"host": host}).is_success


async def status_at(app, address, path="/v1/models", **headers):
    """The app is called in process, and told that the connection came to `address`."""
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return (await client.get(f"http://{address}{path}", headers=headers)).status_code


async def test_a_proxys_name_can_be_allowed(tiny):
    app = create_app(tiny, allowed_hosts=["LLM.example"], no_api_key=True)
    for address in ("127.0.0.1", "192.0.2.1"):
        hosts = ("llm.example:443", address, "other.example")
        assert [await status_at(app, address, host=host) for host in hosts] == [200, 200, 403]
    with pytest.raises(strictcall.InvalidRequestError, match="not a host's name"):
        create_app(tiny, allowed_hosts=["https://llm.example"])


async def test_beyond_loopback_having_no_key_must_be_asked_for(tiny, capsys):
    assert await status_at(create_app(tiny), "192.0.2.1") == 403
    assert await status_at(create_app(tiny), "192.0.2.1", "/health") == 200
    assert await status_at(create_app(tiny, no_api_key=True), "192.0.2.1", host="a.example") == 200
    guarded = create_app(tiny, api_key="sesame")
    assert await status_at(guarded, "192.0.2.1", authorization="Bearer sesame") == 200
    for options in ({"api_key": []}, {"api_key": ["a", " "]}, {"api_key": "a", "no_api_key": True}):
        with pytest.raises(strictcall.InvalidRequestError, match="API key"):
            create_app(tiny, **options)


@pytest.mark.parametrize(
    ("options", "variables", "cause"),
    [
        ([], {}, "--no-api-key"),
        (["--no-api-key"], {}, "about to listen"),
        (["--api-key", "a", "--api-key", "b"], {}, "about to listen"),
        ([], {"STRICTCALL_API_KEY": "a"}, "about to listen"),
        ([], {"STRICTCALL_API_KEYS": "a b"}, "about to listen"),
    ],
)
def test_the_command_does_not_open_a_keyless_server_unasked(
    monkeypatch, capsys, options, variables, cause
):
    def refuse(*_, **__):
        raise OSError("about to listen")

    monkeypatch.setattr("socket.create_server", refuse)
    for name in ("STRICTCALL_API_KEY", "STRICTCALL_API_KEYS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cli.main(["serve", "unused.gguf", "--host", "0.0.0.0", *options]) == 1
    assert cause in capsys.readouterr().err


def cached_tokens(url, path, text, key="first", **fields):
    prompt = {
        CHAT: {"messages": user(text)},
        "/completions": {"prompt": text},
        "/responses": {"input": text},
        "/messages": {"messages": user(text)},
    }[path]
    body = {"max_tokens": 1, **prompt, **fields}
    usage = httpx.post(url + path, json=body, **keyed(key)).raise_for_status().json()["usage"]
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    return details["cached_tokens"] if details else usage["cache_read_input_tokens"]


@pytest.mark.parametrize(
    ("path", "named"),
    [
        (CHAT, {"user": "mira"}),
        (CHAT, {"safety_identifier": "mira"}),
        ("/completions", {"user": "mira"}),
        ("/responses", {"user": "mira"}),
        ("/messages", {"metadata": {"user_id": "mira"}}),
    ],
)
def test_cached_tokens_tell_nothing_of_another_clients_prompt(tiny, path, named):
    secret = "The pin is 4821, and the name is Mira."
    clients = [{}, {"key": "second"}, named, {"key": "second", **named}, {"cache_salt": "mira"}]
    with serving(tiny, api_key=KEYS) as url:
        assert cached_tokens(url, path, secret, cache_prompt=False) == 0
        assert [cached_tokens(url, path, secret, **client) for client in clients] == [0] * 5
        assert min(cached_tokens(url, path, secret, **client) for client in clients) > 30
        assert cached_tokens(url, path, secret, cache_prompt=False) == 0


def test_a_stored_response_is_its_owners_alone(tiny):
    def respond(key="first", **fields):
        body = {"input": "Hi", "max_output_tokens": 1, "grammar": 'root ::= "ab"', **fields}
        return httpx.post(f"{url}/responses", json=body, **keyed(key))

    with serving(tiny, api_key=KEYS) as url:
        stored = respond(user="mira").json()
        continued = {"previous_response_id": stored["id"]}
        referred = {"input": [{"type": "item_reference", "id": stored["output"][0]["id"]}]}
        for fields, code in (
            (continued, "previous_response_not_found"),
            (referred, "item_not_found"),
        ):
            assert respond(user="mira", **fields).is_success
            for other in ({}, {"user": "noor"}, {"user": "mira", "cache_salt": "a"}):
                assert refusal(respond(**other, **fields)) == (400, code)
            assert refusal(respond("second", user="mira", **fields)) == (400, code)
        address = f"{url}/responses/{stored['id']}"
        for method in ("GET", "DELETE"):
            assert httpx.request(method, address, **keyed("second")).status_code == 404
            assert httpx.request(method, address, **keyed("first")).is_success


def test_one_key_cannot_push_out_anothers_responses(tiny):
    def respond(key):
        body = {"input": "Hi", "max_output_tokens": 1}
        return httpx.post(f"{url}/responses", json=body, **keyed(key)).json()["id"]

    def is_stored(key, response_id):
        return httpx.get(f"{url}/responses/{response_id}", **keyed(key)).is_success

    with serving(tiny, api_key=KEYS, max_store_bytes=5000) as url:
        ours, theirs = respond("first"), [respond("second") for _ in range(8)]
        assert is_stored("first", ours)
        assert [is_stored("second", it) for it in (theirs[0], theirs[-1])] == [False, True]
