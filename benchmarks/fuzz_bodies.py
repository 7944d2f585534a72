"""Fuzzes the readers of the APIs' bodies, through the whole app and a tiny model.

    python -m benchmarks.fuzz_bodies chat responses messages decisions systemone --minutes 10

A finding is a crash, a 5xx, a response that is not JSON, or an input that passes the cap on CPU
time or memory. Each is printed with its number, which `--only` runs again. No socket is opened.
It needs POSIX.
"""

import asyncio
import copy
import functools
import json
import random
import tempfile
from pathlib import Path

import httpx

import strictcall
from benchmarks import fuzzing
from benchmarks.fuzz_seeds import DECIDING, SEEDS
from strictcall.server import create_app
from strictcall.server.body import MAX_BODY_BYTES
from strictcall.wire.openai_chat.request import FIELDS
from tests.support.tiny import AGENT_TEMPLATE, write_tiny_model

PATHS = {kind: f"/{kind}" for kind in SEEDS} | {"chat": "/chat/completions"}
# A random model writes without end, which is no fault of a reader.
MAX_TOKENS = 40
# Nor are 400 questions with many labels.
MAX_SECONDS = 2
# `json.dumps` cannot write these, so they replace a mark in its text.
RAW = [
    *[
        "1e999",
        "-1e999",
        "1e-999",
        "1e-99999999",
        "0.10000000000000000001",
        "1.50",
        "2e0",
        "NaN",
        "-0.0",
    ],
    *["9" * 400, "9" * 5000, "0." + "1" * 4000],
]
DEEP = [
    opener * n + "0" + closer * n
    for n in (60, 300, 900)
    for opener, closer in ("[]", ('{"a":', "}"))
]
SCRAPS = [
    *[None, True, False, -1, 0, 1, 2, 2**31, 2**70, 0.5, 1e308],
    *["", " ", "a", "é\0", "\ud800", "{}", "[", "data:,", "<|im_end|>", "{{ 1 }}", "none", "auto"],
    *[[], [[]], [None], [""], [{}], {}, {"": ""}, {"type": []}, {"type": "text"}, {"name": {}}],
    *(f"@{index}@" for index in range(len(RAW + DEEP))),
]
UNITS = ["a", "a ", "é", "\\", '"', "[", "+", "\n", "%41", "AAAA", "<|im_end|>", ";a=b"]


def places(value):
    """Every container in `value`, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


GRAFTS = [(key, node[key]) for seeds in SEEDS.values() for node, key in places(seeds)]
NAMES = sorted({key for key, _ in GRAFTS if isinstance(key, str)} | set(FIELDS))


def damage(rng, body):
    node, key = rng.choice([*places(body)] or [(body, "a")])
    scrap = copy.deepcopy(rng.choice(SCRAPS) if rng.random() < 0.7 else rng.choice(GRAFTS)[1])
    namesakes = [value for name, value in GRAFTS if name == key]
    match rng.randrange(6):
        case 0 if node:
            del node[key]
        case 1 if namesakes:
            node[key] = copy.deepcopy(rng.choice(namesakes))
        case 2 if isinstance(node, dict):
            node[rng.choice(NAMES)] = scrap
        case 3:
            body[rng.choice(FIELDS)] = scrap
        case _:
            node[key] = scrap


def inflate(rng, body):
    """Grows one value to near the limit of a body, or of a count."""
    node, key = rng.choice([*places(body)])
    value, size = node[key], rng.choice([10**4, 10**5, 9 * 10**5, MAX_BODY_BYTES - 10**4])
    times = size // (len(json.dumps(value)) + 12)
    times = min(times, rng.choice([1000, 4000, 9900, times, times]))
    if isinstance(node, list) and rng.random() < 0.6:
        text = json.dumps(value)
        node[key:key] = (json.loads(text.replace('"f"', f'"f{it}"')) for it in range(times))
    elif isinstance(node, dict) and rng.random() < 0.2:
        node |= {str(it): value for it in range(times)}
    else:
        start = value if isinstance(value, str) else ""
        cut, unit = rng.choice([len(start), rng.randint(0, len(start))]), rng.choice(UNITS)
        node[key] = start[:cut] + unit * (size // (len(json.dumps(unit)) - 2)) + start[cut:]


def bounded(kind, body):
    """The body with a limit on the work that it may rightly ask for."""
    if kind in DECIDING:
        return body | ({"timeout": MAX_SECONDS} if body.get("timeout") in (None, 600) else {})
    limits = {}
    for name in {"max_tokens", "max_completion_tokens"} & body.keys() | {"max_tokens"}:
        if body.get(name) in (None, -1) or (type(body[name]) is int and body[name] > MAX_TOKENS):
            limits[name] = MAX_TOKENS
    return body | limits


def make_input(kind, number, *, large=True):
    rng = random.Random(f"{kind} {number}")
    body = json.loads(json.dumps(rng.choice(SEEDS[kind])))
    if rng.random() < 0.06 and large:
        inflate(rng, body)
    else:
        for _ in range(rng.choice([1, 1, 1, 2, 4])):
            damage(rng, body)
    text = json.dumps({"stream": rng.random() < 0.3 and kind not in DECIDING} | bounded(kind, body))
    for index, raw in enumerate(RAW + DEEP):
        text = text.replace(f'"@{index}@"', raw)
    data = text.encode()
    if rng.random() < 0.03:
        at = rng.randrange(len(data))
        data = data[:at] + rng.randbytes(rng.randint(0, 2)) + data[at + rng.randint(0, 3) :]
    return data


@functools.cache
def load_app():
    with tempfile.TemporaryDirectory() as folder:
        path = write_tiny_model(Path(folder) / "tiny.gguf", template=AGENT_TEMPLATE)
        return create_app(
            strictcall.Model(path, n_ctx=4096, seed=0, n_threads=1, n_threads_batch=1)
        )


def refuse_constant(name):
    raise AssertionError(f"The response holds {name}.")


def run_input(kind, data, app=None):
    """Returns "refused" or "ran". Raises for a finding."""

    async def post():
        transport = httpx.ASGITransport(app or load_app())
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1/v1") as client:
            return await client.post(PATHS[kind], content=data)

    response = asyncio.run(post())
    texts = [response.text]
    if response.headers["content-type"].startswith("text/event-stream"):
        lines = response.text.split("\n")
        texts = [line.removeprefix("data: ") for line in lines if line.startswith("data: {")]
    bodies = [json.loads(text, parse_constant=refuse_constant) for text in texts]
    errors = [body["error"] for body in bodies if body.get("error")]
    for error in errors:
        # A request's own `timeout` is a 504.
        failed = response.status_code >= 500 or error["type"] in ("server_error", "api_error")
        assert not failed or error["code"] == "timeout", error["message"]
    # A random model's conflict is a 422.
    return "refused" if errors and response.status_code != 422 else "ran"


if __name__ == "__main__":
    fuzzing.main(__doc__, list(PATHS), make_input, run_input)
