"""Compares 32 concurrent HTTP clients with 32 concurrent calls in process.

python benchmarks/server.py [MODEL.gguf]

The server is a process of its own, started as users start it. The two take turns on the same
requests, and each reply is checked against the message that it answers.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

import strictcall

CLIENTS = 32
SYSTEM = "Extract the order from the customer's message."
PRODUCTS = ["kettles", "toasters", "lamps", "chairs", "mugs"]
CITIES = ["Lisbon", "Porto", "Madrid", "Paris", "Rome", "Berlin", "Oslo"]
SCHEMA = {
    "type": "object",
    "properties": {
        "number": {"type": "integer"},
        "quantity": {"type": "integer", "minimum": 1, "maximum": 999},
        "product": {"type": "string", "maxLength": 20},
        "city": {"type": "string", "maxLength": 20},
        "urgent": {"type": "boolean"},
        "payment": {"enum": ["card", "cash", "invoice"]},
    },
    "required": ["number", "quantity", "product", "city", "urgent", "payment"],
}


def request(number):
    """The schema pins the order's number, so a reply that reaches the wrong client shows."""
    product, city = PRODUCTS[number % len(PRODUCTS)], CITIES[number % len(CITIES)]
    text = f"Order {number}: send {number % 40 + 2} {product} to {city} today. I pay by card."
    schema = {**SCHEMA, "properties": {**SCHEMA["properties"], "number": {"const": number}}}
    return {
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": text}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "o", "schema": schema}},
        "temperature": 0,
        # The starter model gets some orders wrong, and only speed counts here.
        "on_conflict": "allow",
    }


async def rate(complete, numbers):
    """Replies per second."""
    started = time.perf_counter()
    replies = await asyncio.gather(*(complete(request(number)) for number in numbers))
    seconds = time.perf_counter() - started
    for number, reply in zip(numbers, replies, strict=True):
        if json.loads(reply["choices"][0]["message"]["content"])["number"] != number:
            raise SystemExit(f"Request {number} got another's reply: {reply}")
    return len(numbers) / seconds


async def compare(model, url, rounds, seconds):
    async with httpx.AsyncClient(base_url=url, timeout=300) as client:
        with ThreadPoolExecutor(CLIENTS) as threads:

            async def in_process(body):
                return await asyncio.wrap_future(
                    threads.submit(model.create_chat_completion, **body)
                )

            async def over_http(body):
                return (await client.post("/chat/completions", json=body)).raise_for_status().json()

            deadline = time.monotonic() + seconds
            rates = {in_process: [], over_http: []}
            for complete in rates:
                await rate(complete, [999])
            print("| Round | In process, replies/s | HTTP, replies/s | Ratio |\n|---|---|---|---|")
            ratios = []
            while not ratios or (len(ratios) < rounds and time.monotonic() < deadline):
                first = 100 + CLIENTS * len(ratios)
                for complete in list(rates)[:: -1 if len(ratios) % 2 else 1]:
                    rates[complete].append(await rate(complete, range(first, first + CLIENTS)))
                local, http = (measured[-1] for measured in rates.values())
                ratios.append(http / local)
                print(
                    f"| {len(ratios)} | {local:.2f} | {http:.2f} | {ratios[-1]:.0%} |", flush=True
                )
    print(f"\nMedian: HTTP reaches {statistics.median(ratios):.0%} of the throughput in process.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", help="a GGUF file (default: the starter model)")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument(
        "--seconds", type=float, default=140, help="no round starts after this long"
    )
    arguments = parser.parse_args()
    path = str(arguments.model or strictcall.starter_model())
    command = [sys.executable, "-m", "strictcall", "serve", path, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            with strictcall.Model(path) as model:
                url = server.stdout.readline().split()[-1]
                asyncio.run(compare(model, url, arguments.rounds, arguments.seconds))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
