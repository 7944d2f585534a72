"""Run a typed extraction, then an agent with two tools."""

import argparse
import json
from typing import Any

from pydantic import BaseModel, Field

from strictcall.cli.loading import add_load_options, load_options
from strictcall.errors import GenerationError
from strictcall.generator import Generator
from strictcall.model import Model
from strictcall.models import names

_MAX_STEPS = 5
_STOCK = {"kettle": 41, "toaster": 7}
_HOURS = {"lisbon": "9:00 to 17:00", "porto": "10:00 to 19:00"}


class Order(BaseModel):
    quantity: int = Field(ge=1)
    product: str
    city: str


def count_stock(product: str) -> str:
    """Give the number of units of one product in the warehouse."""
    return f"{_STOCK.get(product.lower().removesuffix('s'), 0)} in stock"


def opening_hours(city: str) -> str:
    """Give the opening hours of the shop in one city."""
    return _HOURS.get(city.lower(), "no shop there")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", nargs="?", default="granite", help=f"{names.HELP} (default: %(default)s)"
    )
    add_load_options(parser)


def run(arguments: argparse.Namespace) -> None:
    with Model(arguments.model, **load_options(arguments)) as model:
        print(f"Model: {model.model_path}\n")
        request = "Send 12 kettles to Lisbon"
        print(f"> {request}\n{Generator(model, Order)(request, temperature=0)!r}\n")
        _run_agent(model, "How many kettles are in stock, and when is the shop in Porto open?")


def _run_agent(model: Model, question: str) -> None:
    """The model decides which tools to call, and when it can answer."""
    tools = {tool.__name__: tool for tool in (count_stock, opening_hours)}
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]
    print(f"> {question}", flush=True)
    for _ in range(_MAX_STEPS):
        completion = model.create_chat_completion(messages, tools=[*tools.values()], temperature=0)
        message = completion["choices"][0]["message"]
        if not message.get("tool_calls"):
            print(message["content"])
            return
        messages.append(message)
        for call in message["tool_calls"]:
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            result = tools[name](**json.loads(arguments))
            print(f"{name}({arguments}) returned {result!r}", flush=True)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise GenerationError(f"The model was still calling tools after {_MAX_STEPS} steps.")
