"""Run a typed extraction, then a tool call whose result is fed back."""

import argparse
import json
from typing import Any

from pydantic import BaseModel, Field

from strictcall.generator import Generator
from strictcall.model import Model
from strictcall.starter import starter_model


class Order(BaseModel):
    quantity: int = Field(ge=1)
    product: str
    city: str


def count_stock(product: str) -> str:
    """Give the number of units of one product in the warehouse."""
    return "41 in stock" if "kettle" in product.lower() else "none in stock"


def opening_hours(branch: str) -> str:
    """Give the opening hours of one shop branch."""
    return f"{branch} is open from 9 to 17"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", help="a GGUF file (default: the starter model)")


def run(arguments: argparse.Namespace) -> None:
    with Model(arguments.model or starter_model()) as model:
        print(f"Model: {model.model_path}\n")
        request = "Send 12 kettles to Lisbon"
        print(f"> {request}\n{Generator(model, Order)(request, temperature=0)!r}\n")
        _ask_with_tools(model, "How many kettles are left?")


def _ask_with_tools(model: Model, question: str) -> None:
    tools = {tool.__name__: tool for tool in (count_stock, opening_hours)}
    messages: list[dict[str, Any]] = [{"role": "user", "content": question}]

    def answer(tool_choice: str) -> Any:
        completion = model.create_chat_completion(
            messages, tools=[*tools.values()], tool_choice=tool_choice, temperature=0
        )
        messages.append(completion["choices"][0]["message"])
        return messages[-1]

    print(f"> {question}")
    for call in answer("required")["tool_calls"]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        result = tools[name](**json.loads(arguments))
        print(f"{name}({arguments}) returned {result!r}")
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    print(answer("none")["content"])
