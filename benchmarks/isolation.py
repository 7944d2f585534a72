"""Measures what the costliest requests that the limits allow do to a server's other clients.

python benchmarks/isolation.py [KIND ...]

The server is a process of its own on loopback, with starter models. While each costly request is
sent again and again, /health and a small request to the same model are timed. Then its client
leaves, and it is sent once more with a timeout: "idle" is how long the server used the CPU
after each.
"""

import argparse
import asyncio
import base64
import contextlib
import io
import json
import subprocess
import sys
import time

import httpx
from PIL import Image

GOALS = {"/health": 0.2, "small request": 1.0, "idle after leaving": 1.0, "idle after timeout": 1.0}
MODELS = ("chat=smollm2", "embedder", "reranker", "vision=smolvlm")
CHAT = "/v1/chat/completions"
TIMEOUT = 0.5
# The server is idle once it uses under a fifth of a core for this long.
WINDOW = 0.2
WORDS = "The kettle from Lisbon costs 12 euros. "


def chat(content="Hello", **fields):
    return CHAT, {"model": "chat", "messages": [{"role": "user", "content": content}], **fields}


def words(characters):
    return (WORDS * (characters // len(WORDS) + 1))[:characters]


def image(number):
    picture, file = Image.new("1", (8000, 8000)), io.BytesIO()
    picture.putpixel((number, 0), 1)
    picture.save(file, "PNG")
    url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def tools(count):
    def parameters(number):
        fields = {f"field_{number}_{at}": {"type": "string", "maxLength": 9} for at in range(20)}
        return {"type": "object", "properties": fields}

    return [{"name": f"tool_{at}", "parameters": parameters(at)} for at in range(count)]


def earlier_call(characters):
    call = {"id": "1", "function": {"name": "f", "arguments": json.dumps({"a": words(characters)})}}
    history = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]
    return CHAT, {"model": "chat", "messages": history}


def file(characters):
    data = "data:text/plain;charset=utf-8," + "%61" * characters
    return chat([{"type": "file", "file": {"filename": "a.txt", "file_data": data}}])


def scoring(count, text):
    return {
        "embedder": ("/v1/embeddings", {"model": "embedder", "input": [text] * count}),
        "reranker": (
            "/v1/rerank",
            {"model": "reranker", "query": "a", "documents": [text] * count},
        ),
    }


def deciding(path, state, count, labels, **fields):
    """So many questions, each with so many labels, in the form that the route takes."""
    names = [f"{at} {WORDS}" for at in range(labels)]
    asked = {str(at): {"type": "choice", "instructions": f"{at}?"} for at in range(count)}
    if path == "systemone":
        questions = {name: it | {"criteria": dict.fromkeys(names)} for name, it in asked.items()}
        return "/v1/systemone", {"model": "chat", "state": state, "questions": questions, **fields}
    questions = [it | {"choices": [{"value": name} for name in names]} for it in asked.values()]
    return "/v1/decisions", {"model": "chat", "input": state, "questions": questions, **fields}


def labelled(count):
    return [{"input": f"{at} {WORDS}", "answer": f"{at % 2} {WORDS}"} for at in range(count)]


SMALL = {
    "chat": chat("Hi", max_tokens=8),
    "vision": chat("Hi", max_tokens=8, model="vision"),
    **scoring(1, "Hi"),
}
ENDLESS = {"type": "regex", "value": "[a-z ]{2000}"}
COSTLY = {
    "prompt": lambda: chat(words(25_000), cache_prompt=False),
    "characters": lambda: chat("\N{TEAPOT} " * 499_000),
    "messages": lambda: (CHAT, {"model": "chat", "messages": chat()[1]["messages"] * 10_000}),
    "arguments": lambda: earlier_call(990_000),
    "file": lambda: file(990_000),
    "large file": lambda: file(10_000_000),
    "values": lambda: chat(metadata={"a": [[]] * 500_000}),
    "keys": lambda: chat(metadata={f"{at}": 0.5 for at in range(500_000)}),
    "numbers": lambda: chat(metadata={"a": [10**4000] * 8000}),
    "choices": lambda: chat(n=128, grammar=ENDLESS),
    "stops": lambda: chat(stop=[f"{at}" + "a" * 4000 for at in range(1024)], grammar=ENDLESS),
    "logprobs": lambda: chat(logprobs=True, top_logprobs=100, grammar=ENDLESS, stream=True),
    "tools": lambda: chat(tools=tools(1024)),
    "grammar": lambda: chat(grammar={"type": "lark", "value": "start: A A\nA: /a+/"}),
    "forced": lambda: chat(grammar=f'root ::= "{words(9_900)}" [ab]', cache_prompt=False),
    "sources": lambda: chat("a" * 900_000, sources=[f"aaaa{at}a" for at in range(4090)]),
    "images": lambda: chat([image(at) for at in range(8)], model="vision", cache_prompt=False),
    "tokenize": lambda: ("/tokenize", {"content": words(1_000_000), "with_pieces": True}),
    "detokenize": lambda: ("/detokenize", {"tokens": [1000] * 1_000_000}),
    "stored": lambda: (
        "/v1/responses",
        {"input": [{"role": "user", "content": "a", "id": "a" * 30_000_000}], "max_tokens": 1},
    ),
    "decisions": lambda: deciding("decisions", words(20_000), 400, 2),
    "labels": lambda: deciding("systemone", "Hi", 400, 255),
    "labelled cases": lambda: deciding("systemone", "Hi", 1, 2, examples=labelled(10_000)),
    "embeddings": lambda: scoring(2048, words(15_000))["embedder"],
    "rerank": lambda: scoring(2048, words(15_000))["reranker"],
}


async def slowest(send, seconds):
    worst, end = 0.0, time.monotonic() + seconds
    while (began := time.monotonic()) < end:
        (await send()).raise_for_status()
        worst = max(worst, time.monotonic() - began)
        await asyncio.sleep(0.05)
    return worst


async def seconds_until_idle(client):
    async def cpu_seconds():
        lines = (await client.get("/metrics")).text.splitlines()
        return next(float(it.split()[1]) for it in lines if it.startswith("process_cpu_seconds"))

    began, used = time.monotonic(), await cpu_seconds()
    while True:
        quiet_from, before = time.monotonic(), used
        await asyncio.sleep(WINDOW)
        used = await cpu_seconds()
        if used - before < WINDOW / 5 or quiet_from - began > 20:
            return quiet_from - began


async def measure(client, path, fields, seconds):
    """The figures of `GOALS`, and the statuses that the costly request got."""
    small_path, small = SMALL[fields.get("model", "chat")]
    body, timed = (json.dumps(it).encode() for it in (fields, fields | {"timeout": TIMEOUT}))
    statuses = set()

    async def repeat():
        while True:
            statuses.add((await client.post(path, content=body)).status_code)

    await client.post(small_path, json=small)
    costly = asyncio.create_task(repeat())
    figures = await asyncio.gather(
        slowest(lambda: client.get("/health"), seconds),
        slowest(lambda: client.post(small_path, json=small), seconds),
    )
    costly.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await costly
    figures.append(await seconds_until_idle(client))
    began = time.monotonic()
    statuses.add((await client.post(path, content=timed)).status_code)
    late = max(0.0, time.monotonic() - began - TIMEOUT)
    figures.append(late + await seconds_until_idle(client))
    return figures, statuses


async def report(url, kinds, seconds):
    """Whether every goal was met."""
    met = True
    print(f"| Request | Statuses | {' | '.join(f'{name}, s' for name in GOALS)} |")
    print("|---" * (len(GOALS) + 2) + "|")
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
        for kind in kinds:
            figures, statuses = await measure(client, *COSTLY[kind](), seconds)
            pairs = list(zip(figures, GOALS.values(), strict=True))
            cells = [f"{it:.2f}" if it <= goal else f"**{it:.2f}**" for it, goal in pairs]
            met &= all(it <= goal for it, goal in pairs) and 500 not in statuses
            seen = " ".join(map(str, sorted(statuses)))
            print(f"| {kind} | {seen} | {' | '.join(cells)} |", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", help=f"default: all of {', '.join(COSTLY)}")
    parser.add_argument("--seconds", type=float, default=3, help="beside each kind of request")
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(COSTLY):
        parser.error(f"there is no kind {min(unknown)!r}")
    command = [sys.executable, "-m", "strictcall", "serve", *MODELS, "--port", "0", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1].removesuffix("/v1")
            met = asyncio.run(report(url, arguments.kinds or COSTLY, arguments.seconds))
        finally:
            server.kill()
    print("\nEvery goal was met." if met else "\nThe figures in bold miss their goal.")
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
