"""Python types as schemas, and the places where their validators run."""

import dataclasses
import enum
import typing
from typing import Annotated, Literal, NotRequired

import pydantic
import pytest
import typing_extensions
from pydantic import v1

from strictcall.errors import SchemaError
from strictcall.schema import Check, InvalidValueError, schema_of
from strictcall.tools import parse_tool


def even(number):
    if number % 2:
        raise ValueError("must be even")
    return number


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Tree(typing.TypedDict):
    """A tree."""

    name: Annotated[str, ..., "What it is called"]
    age: Annotated[int | None, None, "In years"]
    parts: NotRequired[list["Tree"]]


class Leaf(typing_extensions.TypedDict, total=False):
    colour: typing_extensions.Required[Colour]
    size: int


class Span(pydantic.BaseModel):
    start: int
    end: int

    @pydantic.model_validator(mode="after")
    def ordered(self):
        assert self.start <= self.end, "runs backwards"
        return self


class Booking(pydantic.BaseModel):
    name: str
    seats: Annotated[int, pydantic.AfterValidator(even)] = pydantic.Field(alias="Seats")
    spans: list[Span]
    spare: Span | None = None
    next: "Booking | None" = None


class Legacy(v1.BaseModel):
    seats: int

    @v1.validator("seats")
    def is_even(cls, seats):
        return even(seats)


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Colour, '"red"', Colour.RED),
        (Literal["a", 1], "1", 1),
        (list[Point], '[{"x": 1}]', [Point(1)]),
        (Leaf, '{"colour": "red"}', {"colour": Colour.RED}),
        (
            list[Tree],
            '[{"name": "a", "parts": [{"name": "b"}]}]',
            [{"name": "a", "parts": [{"name": "b"}]}],
        ),
        (Legacy, '{"seats": 2}', Legacy(seats=2)),
    ],
)
def test_a_type_loads_as_itself(kind, text, value):
    assert schema_of(kind).load(text) == value


def test_a_typed_dict_in_langchains_style():
    tree = schema_of(Tree).json_schema["$defs"]["Tree"]
    assert tree["required"] == ["name"]
    assert tree["properties"]["name"]["description"] == "What it is called"
    assert tree["properties"]["age"]["description"] == "In years"
    assert parse_tool(Tree).description == "A tree."


def test_a_function_is_described_by_its_docstring():
    def find(schema: str, _id: Annotated[int, "The key"], near: Tree | None = None, **more):
        """Finds a row.

        Args:
            schema: Where to look.
        """
        raise AssertionError("never called")

    tool = parse_tool(find)
    fields = tool.schema.json_schema["properties"]
    assert tool.description == "Finds a row."
    assert [field.get("description") for field in fields.values()] == [
        "Where to look.",
        "The key",
        None,
    ]
    assert tool.schema.json_schema["required"] == ["schema", "_id"]
    assert tool.schema.load('{"schema": "a", "_id": 1}') == {"schema": "a", "_id": 1, "near": None}


@pytest.mark.parametrize("source", ["int", None, 3, object(), type("Opaque", (), {})])
def test_what_is_no_schema_is_refused(source):
    with pytest.raises(SchemaError):
        schema_of(source)


def test_validators_run_as_soon_as_their_value_is_complete():
    schema = schema_of(Booking)
    assert Check("validator", "#/properties/Seats") in schema.checked_after
    for cursor in (schema.cursor(), schema.cursor().child("next", {}).child("next", {})):
        assert not cursor.needs_check
        assert cursor.child("name", {}) is None
        assert "must be even" in cursor.child("Seats", {}).problem(3)
        assert cursor.child("Seats", {}).problem(4) is None
        assert not cursor.child("spans", {}).needs_check
        assert "backwards" in cursor.child("spans", {}).child(0, []).problem({"start": 2, "end": 1})
        assert cursor.child("spare", {}).problem(None) is None
        assert "backwards" in cursor.child("spare", {}).problem({"start": 2, "end": 1})
    with pytest.raises(InvalidValueError, match="backwards") as caught:
        schema.load('{"name": "", "Seats": 2, "spans": [{"start": 2, "end": 1}]}')
    assert caught.value.path == ("spans", 0)


def test_a_version_1_validator_runs_on_its_field():
    assert "must be even" in schema_of(Legacy).cursor().child("seats", {}).problem(3)
    with pytest.raises(InvalidValueError, match="must be even"):
        schema_of(Legacy).load('{"seats": 3}')


def test_a_validator_that_needs_the_whole_object_waits_for_it():
    class Repaired(pydantic.BaseModel):
        seats: Annotated[int, pydantic.AfterValidator(even)]

        @pydantic.model_validator(mode="before")
        @classmethod
        def doubled(cls, data):
            return {"seats": data["seats"] * 2}

    class Compared(pydantic.BaseModel):
        low: int
        high: Annotated[int, pydantic.AfterValidator(lambda it, info: even(it - info.data["low"]))]

    for kind, key in ((Repaired, "seats"), (Compared, "high")):
        assert schema_of(kind).checked_after == (Check("validator", "#"),)
        assert schema_of(kind).cursor().child(key, {}) is None
