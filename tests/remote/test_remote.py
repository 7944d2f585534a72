import json
import warnings

import httpx
import openai
import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall import Choice, Generator, Grammar, Hole, JsonSchema, Regex, RemoteModel, Segments
from tests.support.http import serving
from tests.support.shop import Order


@pytest.fixture
def url(tiny):
    with serving(tiny) as url:
        yield url


def answering(content, finish_reason="stop", sent=None):
    """A server that ignores every constraint."""

    def respond(request):
        if sent is not None:
            sent.append(json.loads(request.content))
        message = {"role": "assistant", "content": content}
        choice = {"index": 0, "message": message, "finish_reason": finish_reason}
        return httpx.Response(200, json={"choices": [choice]})

    transport = httpx.Client(transport=httpx.MockTransport(respond))
    return openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="unused", http_client=transport)


@pytest.mark.parametrize("structured_outputs", [False, True])
@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_every_form_gives_the_value(url, kind, structured_outputs):
    client = kind(base_url=url, api_key="unused")
    generate = Generator(RemoteModel(client, structured_outputs=structured_outputs), Choice([712]))
    assert await generate.acall("Go") == 712
    assert await generate.abatch(["a", "b"]) == [712, 712]
    assert "".join([text async for text in generate.astream("Go")]) == "712"
    if kind is openai.OpenAI:
        assert generate.batch(["a", "b"]) == [generate("Go"), 712]
        assert "".join(generate.stream("Go")) == "712"
    else:
        with pytest.raises(strictcall.InvalidRequestError, match="needs acall"):
            generate("Go")
        await client.close()


@pytest.mark.parametrize(
    "output_type",
    [
        Segments(["a ", Hole("a", bool), " b ", Hole("b", Regex("[a-z]{2}"), stop=";"), "!"]),
        Grammar("%%\na: '/[a-z]{3}/' ;", "yacc"),
        Regex(r"\p{Greek}"),
        Regex(r"\w{3}"),
    ],
)
def test_a_remote_result_is_the_local_one(tiny, url, output_type):
    remote = RemoteModel(openai.OpenAI(base_url=url, api_key="unused"))
    here, there = (Generator(model, output_type) for model in (tiny, remote))
    assert there("Go", temperature=0) == here("Go", temperature=0)
    assert there.allows("".join(here.stream("Go")))
    assert not there.allows("")


def test_a_shortened_result_warns(tiny, url):
    for model in (tiny, RemoteModel(openai.OpenAI(base_url=url, api_key="unused"))):
        generate = Generator(model, JsonSchema({"type": "string", "pattern": "^[a-z]+$"}))
        with pytest.warns(strictcall.ShortenedWarning):
            value = generate("Go", max_tokens=8, on_length="close", logit_bias={100: 50})
        assert value.isalpha()


def test_other_arguments_pass_through_unchanged():
    sent = []
    generate = Generator(RemoteModel(answering("a", sent=sent), "m"), Choice(["a"]))
    generate("Go", seed=3, mirostat=2, extra_body={"id_slot": 1}, timeout=5)
    assert sent == [
        {
            "model": "m",
            "messages": [{"role": "user", "content": "Go"}],
            "grammar": 'root ::= "a"',
            "seed": 3,
            "mirostat": 2,
            "id_slot": 1,
        }
    ]
    with pytest.raises(strictcall.InvalidRequestError, match="does not take grammar"):
        generate("Go", extra_body={"grammar": ""})


@pytest.mark.parametrize(
    "output_type",
    [Order, Regex("a+"), Choice(["a"]), Grammar('start: "a"'), Segments([Hole("a", int)])],
)
def test_a_server_that_ignores_the_constraint_is_caught(output_type):
    with pytest.raises(strictcall.InvalidResultError, match="may not enforce") as raised:
        Generator(RemoteModel(answering("Hello")), output_type)("Go")
    assert raised.value.partial.text == "Hello"


def test_a_reply_that_was_withheld_is_an_error():
    with pytest.raises(strictcall.GenerationError, match="content_filter"):
        Generator(RemoteModel(answering(None, "content_filter")))("Go")


@pytest.mark.parametrize("reason", ["abort", "error", "canceled", "tool_calls", None])
@pytest.mark.parametrize("output_type", [int, None])
def test_a_reply_that_the_server_did_not_finish_is_an_error(reason, output_type):
    with pytest.raises(strictcall.GenerationError, match=reason or "ended early") as raised:
        Generator(RemoteModel(answering("41", reason)), output_type)("Go")
    assert raised.value.partial.text == "41"


def test_other_servers_spellings_of_the_two_ends():
    assert Generator(RemoteModel(answering("41", "eos_token")), int)("Go") == 41
    with pytest.raises(strictcall.TruncatedError):
        Generator(RemoteModel(answering("41", "model_length")), int)("Go")


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_results_and_failed_prompts(url, kind, capsys):
    client = kind(base_url=url, api_key="unused")
    generate = Generator(RemoteModel(client), Regex("[0-9]{2}"))
    result = await generate.aresult("Go", logprobs=True)
    assert result.value == result.text == b"".join(it.piece for it in result.logprobs).decode()
    assert result.usage.prompt_tokens > result.usage.completion_tokens >= 2

    prompts = ["a", "word " * 9000, "b"]
    first, error, last = await generate.abatch(prompts, return_exceptions=True, progress=True)
    assert (first + last).isdigit()
    assert (type(error), error.index) == (openai.BadRequestError, 1)
    assert "3/3" in capsys.readouterr().err
    with pytest.raises(openai.BadRequestError) as raised:
        await generate.abatch(prompts)
    assert raised.value.index == 1
    if kind is openai.AsyncOpenAI:
        await client.close()


class Stay(BaseModel):
    nights: int = Field(le=30)


def test_a_servers_conflicts_are_passed_on(scripted, script):
    script.say(('{"nights": 45}', '{"nights": 4}'))
    with serving(scripted) as url:
        generate = Generator(RemoteModel(openai.OpenAI(base_url=url, api_key="unused")), Stay)
        with pytest.warns(strictcall.ConflictWarning, match="wanted 45 at /nights"):
            result = generate.result("45 nights", on_conflict="warn")
        with pytest.warns(strictcall.ConflictWarning):
            list(generate.stream("45 nights", on_conflict="warn"))
        with warnings.catch_warnings(action="error", category=strictcall.ConflictWarning):
            assert generate.result("45 nights", on_conflict="allow").conflicts == result.conflicts
    (conflict,) = result.conflicts
    assert (conflict.wanted, conflict.written) == (45, result.value.nights)
    assert result.fields == {}


@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_a_conflict_is_the_error_that_it_is_in_process(scripted, script, kind):
    script.say(('{"nights": 45}', '{"nights": 4}'))
    with pytest.raises(strictcall.ConflictError) as local:
        Generator(scripted, Stay)("45 nights", on_conflict="raise")
    with serving(scripted) as url:
        generate = Generator(RemoteModel(kind(base_url=url, api_key="unused")), Stay)
        with pytest.raises(strictcall.ConflictError) as whole:
            await generate.acall("45 nights", on_conflict="raise")
        with pytest.raises(strictcall.ConflictError) as streamed:
            [text async for text in generate.astream("45 nights", on_conflict="raise")]
    for remote in (whole.value, streamed.value):
        assert (str(remote), remote.conflicts) == (str(local.value), local.value.conflicts)
    # The client has not tried again.
    assert len(script.prompts) == 3


def test_a_repetition_is_the_error_that_it_is_in_process(tiny, url, monkeypatch):
    def repeating(request):
        raise strictcall.RepetitionError("The model repeats itself.")

    monkeypatch.setattr(tiny._runtime, "prepare", repeating)
    with pytest.raises(strictcall.RepetitionError, match="repeats itself") as raised:
        Generator(RemoteModel(openai.OpenAI(base_url=url, api_key="unused")), int)("Go")
    assert raised.value.__cause__.status_code == 422


def test_our_own_options_are_sent():
    sent = []
    options = {"locale": "de", "timezone": "UTC", "on_conflict": "raise", "cache_salt": "a"}
    Generator(RemoteModel(answering("a", sent=sent)))("Go", **options)
    assert sent[0].items() >= options.items()


class Cited(BaseModel):
    evidence: strictcall.Quote


def test_quotes_are_passages_whatever_the_server(url):
    sources, sent = ["No.", "It opens at nine."], []
    ours = Generator(RemoteModel(openai.OpenAI(base_url=url, api_key="unused")), Cited)
    quote = ours("When?", sources=sources, temperature=1).evidence
    assert sources[quote.source][quote.start : quote.end] == quote

    honest = Generator(RemoteModel(answering('{"evidence": "at nine"}', sent=sent)), Cited)
    quote = honest("When?", sources=sources).evidence
    assert (quote.source, quote.start) == (1, 9)
    assert "It opens at nine." in sent[0]["messages"][0]["content"]
    with pytest.raises(strictcall.InvalidResultError, match="may not enforce"):
        Generator(RemoteModel(answering('{"evidence": "at ten"}')), Cited)("When?", sources=sources)
