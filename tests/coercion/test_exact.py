"""No digit is lost between the grammar and the value, and no zone is added."""

import dataclasses
import json
import random
from datetime import UTC, datetime, time
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Literal

import pytest
from pydantic import AwareDatetime, BaseModel, Field, NaiveDatetime, TypeAdapter, v1

from strictcall import Generator, JsonSchema, SchemaError, exact_json
from strictcall.schema import InvalidValueError, schema_of

ETHER, BIG = "1.234567890123456789", 265252859812191058636308480000001


def test_json_keeps_digits_and_scale():
    text = f'{{"a": [10.10, 0.00000010, {ETHER}, {BIG}]}}'
    value = exact_json.loads(text)
    assert exact_json.dumps(value) == text
    assert repr(exact_json.plain(value)["a"]) == repr([10.1, 1e-07, Decimal(ETHER), BIG])
    for bad in ("NaN", "-Infinity", "1e" + "9" * 30, "1" * 4301):
        with pytest.raises(ValueError):
            exact_json.loads(bad)


def digits(rng, most):
    return "".join(rng.choices("0019" + "0123456789", k=rng.randint(1, most)))


def number(rng, integer):
    whole = int(digits(rng, rng.choice([1, 3, 40])))
    fraction = "" if integer or rng.random() < 0.3 else "." + digits(rng, rng.choice([2, 30]))
    return Decimal(f"{rng.choice(['', '', '-']) if whole or fraction else ''}{whole}{fraction}")


def neighbours(bound, integer):
    """The bound with more zeros, and what lies nearest to it at several scales."""
    for places in [0] if integer else [0, 1, 2, 31, 45]:
        for change in (-1, 0, 1):
            yield Decimal(f"{int(Fraction(bound) * 10**places) + change}e-{places}")


@pytest.mark.parametrize("seed", range(30))
def test_the_grammar_allows_exactly_the_numbers_in_range(tiny, seed):
    rng, integer = random.Random(seed), seed % 3 == 0
    low, high = sorted(number(rng, integer) for _ in range(2))
    step = None if seed % 5 else Decimal("5" if integer else "0.25")
    bounds = {"minimum": low, "maximum": high}
    bounds.pop(rng.choice([*bounds, None, None]), None)
    if step:
        bounds = {"minimum": low, "multipleOf": step}
    generator = Generator(tiny, JsonSchema({"type": "integer" if integer else "number", **bounds}))
    others = [number(rng, integer) for _ in range(20)]
    for value in (*neighbours(low, integer), *neighbours(high, integer), *others):
        valid = bounds.get("minimum", value) <= value <= bounds.get("maximum", value)
        valid = valid and not (step and Fraction(value) % Fraction(step))
        if value or not value.is_signed():
            assert generator.allows(f"{value:f}") == valid, (bounds, value)


@pytest.mark.parametrize(
    ("schema", "allowed", "refused"),
    [
        ({"type": "integer"}, ["9" * 1000], ["1.0", "01", "-0"]),
        ({"type": "number"}, ["0." + "3" * 1000, "-0.00", f"{ETHER}123456e-30"], ["1.", ".5"]),
        ({"type": "number", "exclusiveMinimum": 0}, ["0." + "0" * 50 + "1"], ["0.000", "-0.0"]),
        ({"type": "integer", "maximum": 2**256 - 1}, [str(2**256 - 1)], [str(2**256)]),
        ({"type": "number", "maximum": 1e308, "minimum": 5e-324}, ["9" * 308, "0.5"], ["0"]),
        ({"type": "number", "multipleOf": 0.5, "minimum": 0, "maximum": 5}, ["2.50", "3.00"], []),
        ({"enum": [Decimal(ETHER), 0.1]}, [ETHER, "0.1"], ["1.2345678901234567"]),
        (f'{{"type": "number", "maximum": {ETHER}}}', [ETHER], [f"{ETHER}1"]),
    ],
)
def test_only_a_bound_ends_a_number(tiny, schema, allowed, refused):
    generator = Generator(tiny, JsonSchema(schema))
    assert [text for text in allowed + refused if generator.allows(text)] == allowed


def test_validation_is_exact():
    with pytest.raises(InvalidValueError, match="4300 digits"):
        schema_of(int).load("1" * 4301)
    for schema, valid, invalid in [
        ({"maximum": 1}, "1.000", "1.00000000000000000001"),
        ({"multipleOf": 0.01}, "12345678901234567890.13", "12345678901234567890.131"),
        ({"multipleOf": 7}, str(7 * BIG), str(7 * BIG + 1)),
    ]:
        assert schema_of(schema).load(valid) == Decimal(valid)
        with pytest.raises(InvalidValueError):
            schema_of(schema).load(invalid)


@pytest.mark.parametrize("keyword", ["minimum", "multipleOf", "const"])
def test_a_number_past_the_limit_in_a_schema_is_refused(keyword):
    with pytest.raises(SchemaError, match=keyword):
        schema_of({keyword: Decimal("1e-999999999")})


class Cash(BaseModel):
    kind: Literal["cash"]
    amount: Annotated[Decimal, Field(gt=0, strict=True)]


class Note(BaseModel):
    kind: Literal["note"]
    amount: float | str


@dataclasses.dataclass
class Line:
    price: Decimal | None
    share: float


class Old(v1.BaseModel):
    prices: list[Decimal]
    start: datetime


def pay(amount: Decimal, start: NaiveDatetime): ...


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        (Decimal, "10.10", Decimal("10.10")),
        (
            dict[str, Decimal],
            f'{{"a": {ETHER}, "b": {BIG}}}',
            {"a": Decimal(ETHER), "b": Decimal(BIG)},
        ),
        (tuple[Decimal, float, int], f"[1.0, 1.50, {BIG}]", (Decimal("1.0"), 1.5, BIG)),
        (Line, '{"price": 100.10, "share": 0.50}', Line(Decimal("100.10"), 0.5)),
        (
            Cash | Note,
            '{"kind": "cash", "amount": 1.50}',
            Cash(kind="cash", amount=Decimal("1.50")),
        ),
        (Cash | Note, '{"kind": "note", "amount": 1.50}', Note(kind="note", amount=1.5)),
        ({"type": "array"}, f"[0.50, {ETHER}, {BIG}]", [0.5, Decimal(ETHER), BIG]),
        (
            Old,
            '{"prices": [10.10], "start": "2025-03-04T09:30:00"}',
            Old(prices=[Decimal("10.10")], start=datetime(2025, 3, 4, 9, 30)),
        ),
        (
            pay,
            '{"amount": 10.10, "start": "2025-03-04T09:30:00"}',
            {"amount": Decimal("10.10"), "start": datetime(2025, 3, 4, 9, 30)},
        ),
        (datetime, '"2025-03-04T09:30:00"', datetime(2025, 3, 4, 9, 30)),
        (time, '"09:30:00"', time(9, 30)),
    ],
)
def test_a_value_is_what_the_model_wrote(scripted, script, kind, text, expected):
    script.say(text)
    result = Generator(scripted, kind).result("Go")
    assert (repr(result.value), result.text, result.conflicts) == (repr(expected), text, ())


@pytest.mark.parametrize(
    ("kind", "naive", "zoned"),
    [
        (datetime, True, True),
        (NaiveDatetime, True, False),
        (AwareDatetime, False, True),
        # As LlamaIndex describes a function's parameter.
        (Annotated[datetime, Field(json_schema_extra={"format": "date-time"})], True, True),
        (Annotated[datetime, Field(gt=datetime(2000, 1, 1, tzinfo=UTC))] | None, True, True),
        ({"type": "string", "format": "date-time"}, False, True),
    ],
)
def test_the_type_says_whether_a_time_has_a_zone(tiny, kind, naive, zoned):
    allows = Generator(tiny, kind).allows
    assert (allows('"2025-03-04T09:30:00"'), allows('"2025-03-04T09:30:00Z"')) == (naive, zoned)


def test_arguments_hold_a_decimal_only_where_the_type_has_one():
    parsed = schema_of(Line).parse('{"price": 100.10, "share": 0.50}')
    assert repr(parsed) == repr({"price": Decimal("100.10"), "share": 0.5})


def test_the_prompt_keeps_pydantics_schema_and_a_server_gets_patterns():
    kind = tuple[NaiveDatetime, Decimal]
    assert schema_of(kind).json_schema == TypeAdapter(kind).json_schema()
    sent = schema_of(kind).portable_schema
    assert "format" not in json.dumps(sent)
    assert schema_of(sent).load('["2025-03-04T09:30:00", "1.50"]')
    with pytest.raises(InvalidValueError):
        schema_of(sent).load('["2025-03-04T09:30:00Z", "1.50"]')
