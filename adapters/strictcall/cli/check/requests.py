"""A call, a typed result and a batch. One that is invalid is a fault, and a wrong one is weak."""

import json
import time
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from strictcall.cli.check.report import Outcome
from strictcall.generator import Generator
from strictcall.model import Model

# With "allow", and with every value bounded, even the worst model has to give a valid result.
_OPTIONS: dict[str, Any] = {
    "temperature": 0,
    "enable_thinking": False,
    "on_conflict": "allow",
    "max_tokens": 200,
}
_CITIES = ("Porto", "Oslo", "Madrid", "Vienna", "Dublin", "Prague", "Rome", "Paris")


class Order(BaseModel):
    """Send goods to a city."""

    quantity: int = Field(ge=1, le=999)
    city: str = Field(max_length=16)


def call(model: Model) -> Outcome:
    wanted = Order(quantity=12, city="Lisbon")
    function = {"name": "send", "description": Order.__doc__}
    completion = model.create_chat_completion(
        [{"role": "user", "content": _request(wanted)}],
        stream=False,
        tools=[{"type": "function", "function": {**function, "parameters": _parameters()}}],
        tool_choice="required",
        parallel_tool_calls=False,
        **_OPTIONS,
    )
    [choice] = completion["choices"]
    if choice["finish_reason"] == "length":
        return Outcome("weak", "the model did not finish its call")
    calls = [it["function"] for it in choice["message"].get("tool_calls") or ()]
    if [it["name"] for it in calls] != ["send"]:
        return Outcome("fault", f"one call was demanded, and the reply is {choice['message']}")
    return _judged([calls[0]["arguments"]], [wanted], f"send({calls[0]['arguments']})")


def typed_result(model: Model) -> Outcome:
    wanted = Order(quantity=40, city="Berlin")
    result = Generator(model, Order).result(_request(wanted), **_OPTIONS)
    return _judged([result.text], [wanted], repr(result.value))


def batch(model: Model) -> Outcome:
    wanted = [Order(quantity=3 + 7 * at, city=city) for at, city in enumerate(_CITIES)]
    started = time.perf_counter()
    orders = Generator(model, Order).batch(list(map(_request, wanted)), **_OPTIONS)
    detail = f"{len(orders)} results in {time.perf_counter() - started:.1f} s"
    return _judged([json.dumps(dict(order)) for order in orders], wanted, detail)


def _parameters() -> dict[str, Any]:
    schema = Order.model_json_schema()
    return {key: schema[key] for key in ("type", "properties", "required")}


def _request(order: Order) -> str:
    return f"Send {order.quantity} kettles to {order.city}"


def _judged(texts: list[str], wanted: list[Order], detail: str) -> Outcome:
    try:
        orders = [Order.model_validate_json(text, strict=True) for text in texts]
    except ValidationError as error:
        return Outcome("fault", f"a result is not valid: {error.errors(include_url=False)}")
    wrong = [(own, right) for own, right in zip(orders, wanted, strict=True) if own != right]
    if not wrong:
        return Outcome("ok", detail)
    own, right = wrong[0]
    count = f"; {len(wrong)} of {len(wanted)} are like that" if len(wanted) > 1 else ""
    return Outcome("weak", f"valid, but {own!r} for {_request(right)!r}{count}")
