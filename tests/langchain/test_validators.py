"""A class's validators hold although LangChain hands the model less than the class."""

import json
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.tools import InjectedToolArg, StructuredTool
from pydantic import BaseModel, Field, field_validator, model_validator, v1

from langchain_strictcall._tools import to_tool
from tests.support.generic import call


def even(cls, value):
    if value % 2:
        raise ValueError("it must be even")
    return value


class Seats(BaseModel):
    count: int
    _even = field_validator("count")(even)


class Booking(Seats):
    user: Annotated[str, InjectedToolArg]
    rows: int = Field(default=1, alias="rowCount")

    @model_validator(mode="after")
    def fills_the_rows(self):
        if self.count < self.rows:
            raise ValueError("a row would be empty")
        return self

    @model_validator(mode="after")
    def is_allowed(self):
        if not self.is_known:
            raise ValueError("who is that?")
        return self

    @field_validator("rows")
    @classmethod
    def is_within_the_quota(cls, rows, info):
        if not info.data.get("user"):
            raise ValueError("no quota")
        return rows

    @property
    def is_known(self):
        return self.user.startswith("u")


class LegacyBooking(v1.BaseModel):
    count: int
    user: Annotated[str, InjectedToolArg]
    _even = v1.validator("count", allow_reuse=True)(even)


def booking_tool(schema):
    return StructuredTool.from_function(
        lambda **it: it, name="book", description="Book seats.", args_schema=schema
    )


@pytest.mark.parametrize("schema", [Booking, LegacyBooking])
def test_an_injected_argument_leaves_the_other_validators(script, clever, schema):
    script.say((call("book", count=3), call("book", count=4)))
    tool = booking_tool(schema)
    (made,) = clever.bind_tools([tool], on_conflict="allow").invoke("Go").tool_calls
    assert made["args"] == {"count": 4}
    assert to_tool(tool).schema.checked_after
    assert "user" not in to_tool(tool).schema.json_schema["properties"]
    with pytest.raises(ValueError, match="user"):
        tool.invoke(made["args"])


def test_only_validators_that_read_it_are_left_to_the_tool():
    tool = booking_tool(Booking)
    load = to_tool(tool).schema.load
    assert load('{"count": 2, "rowCount": 2}').rows == 2
    with pytest.raises(RuntimeError, match="a row would be empty"):
        load('{"count": 2, "rowCount": 3}')
    with pytest.raises(ValueError, match="who is that"):
        tool.invoke({"count": 2, "user": "x"})


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy, lambda schema: schema])
def test_an_agents_response_format_keeps_its_validators(script, clever, strategy):
    script.say([it for n in (3, 4) for it in (json.dumps({"count": n}), call("Seats", count=n))])
    clever.on_conflict = "allow"
    state = create_agent(clever, response_format=strategy(Seats)).invoke({"messages": "Go"})
    assert state["structured_response"] == Seats(count=4)
    assert len(script.prompts) == 1
