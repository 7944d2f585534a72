"""Replays real exchanges with our server and with llama.cpp's, both running the starter model.

To record one again, start that server on loopback with an API key, delete its cassettes, and set
STRICTCALL_RECORD_URL (ending in /v1) and STRICTCALL_API_KEY. Choose its tests with -k.
"""

import os
import re
from pathlib import Path

import openai
import pytest
import vcr

from strictcall import (
    Choice,
    Generator,
    Grammar,
    Regex,
    RemoteModel,
    TruncatedError,
)
from tests.support.shop import Order

CASSETTES = Path(__file__).parent / "cassettes"
RECORD_URL = os.environ.get("STRICTCALL_RECORD_URL")
KETTLES = "Send 12 kettles to Lisbon"


def without_headers(request):
    request.headers = {}
    request.uri = re.sub(r":\d+/", ":8000/", request.uri)
    return request


@pytest.fixture(params=["strictcall", "llama_server"])
def remote(request):
    with (
        vcr.use_cassette(
            CASSETTES / f"{request.node.originalname[5:]}.{request.param}.yaml",
            record_mode="once" if RECORD_URL else "none",
            match_on=["method", "path", "body"],
            before_record_request=without_headers,
        ) as cassette,
        openai.OpenAI(
            base_url=RECORD_URL or "http://127.0.0.1:8000/v1",
            api_key=os.environ.get("STRICTCALL_API_KEY", "unused"),
            max_retries=0,
        ) as client,
    ):
        yield RemoteModel(client, request.param)
        assert RECORD_URL or cassette.all_played


def test_typed_result(remote):
    generate = Generator(remote, Order)
    assert generate(KETTLES, temperature=0, max_tokens=80).quantity == 12
    with pytest.raises(TruncatedError, match="max_tokens") as raised:
        generate(KETTLES, temperature=0, max_tokens=4)
    assert raised.value.partial.text.startswith("{")


def test_text_constraints(remote):
    question, options = "What is the capital of France? Name the city.", {"temperature": 0}
    assert Generator(remote, Choice(["Paris", "Madrid"]))(question, **options) == "Paris"
    sentence = Grammar('root ::= "It is " ("Paris" | "Madrid")', "gbnf")
    assert Generator(remote, sentence)(question, **options, top_k=5) == "It is Paris"
    year = Generator(remote, Regex(r"^(?i:in) \d{4}\.$"))
    assert re.fullmatch(r"(?i)in \d{4}\.", "".join(year.stream("When did WW2 end?", **options)))


def test_lark(remote):
    generate = Generator(remote, Grammar('start: "wet" | "dry"'))
    if remote.model_name == "strictcall":
        assert generate("Water is", temperature=0, max_tokens=60) in ("wet", "dry")
    else:
        # It ignores a grammar that is not a string, and writes free text.
        with pytest.raises(TruncatedError, match="may not enforce"):
            generate("Water is", temperature=0, max_tokens=60)
