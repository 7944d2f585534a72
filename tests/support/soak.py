"""Mixed, rough requests from threads and asyncio at once. benchmarks/soak.py runs it long."""

import asyncio
import itertools
import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import jsonschema

import strictcall
from strictcall import Generator, JsonSchema
from tests.support.engine import endless, wait_until_idle
from tests.support.shop import user

LEAVES = [
    {"type": "boolean"},
    {"type": "integer", "minimum": -5, "maximum": 500},
    {"type": "number"},
    {"type": "string", "maxLength": 12},
    {"type": "string", "maxLength": 500_000},
    {"type": "string", "pattern": r"^\d{2}-\w+$"},
    {"type": "string", "format": "date"},
    {"enum": ["é", "<|im_end|>", None, 3]},
    {"type": "array", "items": {"enum": [1, 2, 3]}, "uniqueItems": True},
]


def random_schema(rng, depth=2):
    kind = rng.choice(["leaf", "leaf", "array", "object", "anyOf"]) if depth else "leaf"
    if kind == "leaf":
        return rng.choice(LEAVES)
    parts = [random_schema(rng, depth - 1) for _ in range(rng.randint(1, 3))]
    if kind == "array":
        return {"type": "array", "items": parts[0], "maxItems": 3}
    if kind == "anyOf":
        return {"anyOf": parts}
    properties = {f"key{index}": part for index, part in enumerate(parts)}
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


class Case:
    """Its schema holds its own number, so a reply that went to the wrong caller is invalid."""

    def __init__(self, model, number):
        self.model = model
        self.rng = rng = random.Random(number)
        properties = {"ticket": {"const": number}, "value": random_schema(rng)}
        self.schema = {"type": "object", "properties": properties, "required": list(properties)}
        self.prompt = f"Request {number}. " * rng.randint(1, 10)
        self.generate = Generator(model, JsonSchema(self.schema))
        self.options = {
            "temperature": 1,
            "seed": number,
            "max_tokens": 90,
            "on_length": rng.choice(["close", "close", "raise"]),
        }

    def valid(self, value):
        jsonschema.validate(value, self.schema)
        return "valid"

    def value(self):
        return self.valid(self.generate(self.prompt, **self.options))

    def streamed(self):
        return self.valid(json.loads("".join(self.generate.stream(self.prompt, **self.options))))

    def tool(self):
        tools = [{"name": "record", "parameters": self.schema}]
        completion = self.model.create_chat_completion(
            user(self.prompt), tools=tools, tool_choice="record", **self.options
        )
        (call,) = completion["choices"][0]["message"]["tool_calls"]
        return self.valid(json.loads(call["function"]["arguments"]))

    def abandoned(self):
        stream = Generator(self.model).stream(self.prompt, **endless(self.model))
        list(itertools.islice(stream, self.rng.randint(0, 3)))
        return "abandoned"

    def timeout(self):
        Generator(self.model)(
            self.prompt, timeout=self.rng.uniform(0.001, 0.05), **endless(self.model)
        )
        return "beat its timeout"

    def oversize(self):
        self.generate("word " * self.model.n_ctx())
        raise AssertionError("an oversize prompt was accepted")

    async def awaited(self):
        return self.valid(await self.generate.acall(self.prompt, **self.options))

    async def cancelled(self):
        task = asyncio.ensure_future(
            Generator(self.model).acall(self.prompt, **endless(self.model))
        )
        await asyncio.sleep(self.rng.uniform(0, 0.05))
        task.cancel()
        await asyncio.wait([task])
        return "cancelled"


ACTIONS = ["value", "value", "streamed", "tool", "abandoned", "timeout", "oversize"]
ASYNC_ACTIONS = ["awaited", "awaited", "cancelled"]
EXPECTED = (
    strictcall.TruncatedError,
    strictcall.RequestTimeoutError,
    strictcall.ContextOverflowError,
)


def soak(model, numbers, threads=32):
    """How often each outcome came. An invalid result or an unexpected error is raised."""

    def on_thread(number):
        case = Case(model, number)
        try:
            return getattr(case, case.rng.choice(ACTIONS))()
        except (*EXPECTED, strictcall.InvalidResultError) as error:
            return type(error).__name__

    async def on_loop(number, limit):
        async with limit:
            case = Case(model, number)
            try:
                return await getattr(case, case.rng.choice(ASYNC_ACTIONS))()
            except (*EXPECTED, strictcall.InvalidResultError) as error:
                return type(error).__name__

    async def tasks():
        limit = asyncio.Semaphore(threads // 2)
        return await asyncio.gather(
            *(on_loop(number, limit) for number in numbers if not number % 3)
        )

    with ThreadPoolExecutor(threads) as pool:
        threaded = pool.map(on_thread, [number for number in numbers if number % 3])
        outcomes = Counter(asyncio.run(tasks())) + Counter(threaded)
    wait_until_idle(model)
    return outcomes
