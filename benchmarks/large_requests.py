"""Large requests, each as a function of a size that returns the work to await."""

import asyncio
import random
import string
import time
from typing import Annotated, Literal, Union

import pydantic

from strictcall import Generator, Quote
from strictcall.cancellation import on_thread
from strictcall.model import runtime_of
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_reported

MESSAGES = [{"role": "user", "content": "Go."}]


def words(count):
    rng = random.Random(0)
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 9))) for _ in range(count)]


def branches(count, *, tagged, prefix="v"):
    def branch(number):
        tag = {"kind": {"const": f"k{number}"}} if tagged else {}
        properties = {**tag, f"{prefix}{number}": {"type": "string"}}
        return {"type": "object", "properties": properties, "required": list(properties)}

    return {"oneOf": list(map(branch, range(count)))}


def asking(model, messages=MESSAGES, **fields):
    """As the server does."""

    def read():
        return parse_reported(parse_messages(messages), {"max_tokens": 1, **fields})

    async def work():
        await (await on_thread(lambda: runtime_of(model).prepare(read()))).arun()

    return work


def with_schema(model, schema, **fields):
    return asking(model, response_format={"type": "json_object", "schema": schema}, **fields)


def six_requests(model, size, **fields):
    schemas = (branches(size, tagged=False, prefix=prefix) for prefix in "abcdef")
    calls = [with_schema(model, schema, **fields) for schema in schemas]

    async def work():
        for outcome in await asyncio.gather(*(call() for call in calls), return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    return work


def six_timeouts(model, size):
    return six_requests(model, size, timeout=0.05)


def tagged_one_of(model, size):
    return with_schema(model, branches(size, tagged=True))


def discriminated_union(model, size):
    kinds = [pydantic.create_model(f"M{it}", kind=(Literal[f"k{it}"], ...)) for it in range(size)]
    union = Annotated[Union[*kinds], pydantic.Field(discriminator="kind")]
    return asking(model, response_format=union)


def closing_choices(model, size):
    schema = {"type": "array", "items": {"enum": list(dict.fromkeys(words(size)))}, "minItems": 2}
    return with_schema(model, schema, max_tokens=30, on_length="close")


def quoted_characters(model, size):
    return asking(model, response_format=Quote, sources=[" ".join(words(size // 5))[:size]])


def stop_strings(model, size):
    return asking(model, stop=words(size))


def empty_messages(model, size):
    roles = ("user", "assistant")
    return asking(model, [{"role": roles[it % 2], "content": ""} for it in range(size - 1)])


def batch(model, size):
    prompts = list(map(str, range(size)))
    return lambda: asyncio.to_thread(Generator(model, Literal[0]).batch, prompts)


def abatch(model, size):
    prompts = list(map(str, range(size)))
    return lambda: Generator(model, Literal[0]).abatch(prompts)


def validator_milliseconds(model, size):
    slow = Annotated[bool, pydantic.AfterValidator(lambda value: time.sleep(size / 1000) or value)]
    return lambda: Generator(model, slow).acall("Go.")


# Each is also run at ten times its size.
USUAL_SIZES = {
    six_requests: 250,
    six_timeouts: 250,
    tagged_one_of: 100,
    discriminated_union: 300,
    closing_choices: 20_000,
    quoted_characters: 10_000,
    stop_strings: 1000,
    empty_messages: 1000,
    validator_milliseconds: 100,
    batch: 2000,
    abatch: 2000,
}
# Past their limits, these must be refused at once.
PAST_THE_LIMIT = {stop_strings: 100_000, empty_messages: 200_000}
