"""A value with one reading is written in the schema's form, and an absent one is null."""

import datetime
import json

import pytest
from pydantic import BaseModel

from strictcall import Generator, JsonSchema, Model
from tests.decode.test_reporting import CURRENCY, TEXT, around, conflicts, reply


def formatted(name):
    return {"type": "string", "format": name}


DATE, NULLABLE = formatted("date"), {"type": ["string", "null"]}
# A property's schema, the model's spelling, and the reading.
READINGS = [
    *((DATE, it, "2024-03-14") for it in ("14 March 2024", "14/03/2024", "March 14th, 2024")),
    *((DATE, it, "2024-03-14") for it in ("2024/03/14", "14. März 2024", "2024-03-14T09:00:00")),
    (DATE, "2024-3-4", "2024-03-04"),
    (formatted("iso-time"), "3:30 pm", "15:30:00"),
    (formatted("date-time"), "14 March 2024 at 3:30 PM CET", "2024-03-14T15:30:00+01:00"),
    (formatted("iso-date-time"), "2024-03-14 15:30", "2024-03-14T15:30:00"),
    (formatted("duration"), "2 hours and 30 minutes", "PT2H30M"),
    (formatted("duration"), "3 months", "P3M"),
    (formatted("duration"), "PT1H5S", "PT1H0M5S"),
    ({"type": "integer"}, "1,200", 1200),
    ({"type": "number"}, "€1.250,75", 1250.75),
    ({"type": "boolean"}, "Yes", True),
    (CURRENCY, "eur", "EUR"),
    ({"enum": ["new_york", "newark"]}, "New York", "new_york"),
    (TEXT, 2139, "2139"),
    *((NULLABLE, it, None) for it in ("null", "N/A", "unknown", "Not specified")),
    ({"anyOf": [DATE, {"type": "null"}]}, "N/A", None),
    ({"type": ["integer", "null"]}, "unknown", None),
    # These say something.
    (NULLABLE, "unknown soldier", "unknown soldier"),
    (TEXT, "N/A", "N/A"),
    (NULLABLE, "", ""),
    ({"enum": ["unknown", "yes", None]}, "unknown", "unknown"),
]
SETTLED = {"integer": 1, "number": 1, "boolean": False, "string": "x"}


def say(script, schema, spelled, reading, last):
    """The model tries its own spelling first, and goes on from any other."""
    others = (reading, SETTLED.get(str(schema.get("type"))))
    script.say(tuple(reply(it, last) for it in (spelled, *others)))


@pytest.mark.parametrize("last", [True, False])
def test_one_reading_is_written(scripted, script, last):
    for schema, spelled, reading in READINGS:
        say(script, schema, spelled, reading, last)
        value, found = conflicts(scripted, around(schema, last))
        assert (value, found) == (json.loads(reply(reading, last)), None), spelled


def test_a_stream_shows_only_the_reading(script, tiny_path):
    model = Model(tiny_path)
    for schema, spelled, reading in READINGS:
        say(script, schema, spelled, reading, False)
        streamed = "".join(
            Generator(model, around(schema, False)).stream("Go", on_conflict="raise")
        )
        assert streamed == reply(reading, False), spelled


@pytest.mark.parametrize(
    ("schema", "spelled", "written"),
    [
        (DATE, "03/04/2024", "2024-03-04"),
        (formatted("duration"), "1:30", "PT1H30M"),
        ({"type": "number"}, "1.200", 1.2),
    ],
)
def test_two_readings_are_a_conflict(scripted, script, schema, spelled, written):
    say(script, schema, spelled, written, True)
    _, (found,) = conflicts(scripted, around(schema, True))
    assert (found["wanted"], found["written"]) == (spelled, written)


def test_a_date_without_its_year_is_a_conflict(scripted, script):
    script.say((reply("14 March", True), reply("1403-01-01", True)))
    assert conflicts(scripted, around(DATE, True))[1][0]["wanted"] == "14 March"


@pytest.mark.parametrize("last", [True, False])
def test_a_number_with_a_comma_and_no_quotes(scripted, script, last):
    script.say((reply(1200, last).replace("1200", "1,200"), reply(1200, last), reply(1, last)))
    result = Generator(scripted, around({"type": "integer"}, last)).result("The total is 1,200.")
    assert (result.value["x"], result.conflicts) == (1200, ())


@pytest.mark.parametrize("after", [{}, {"city": "Porto"}])
def test_null_for_an_optional_key_leaves_it_out(scripted, script, after):
    properties = {"name": TEXT, "age": {"type": "integer"}, **dict.fromkeys(after, TEXT)}
    ages = ({"age": None}, {"age": 30}, {})
    script.say(tuple(json.dumps({"name": "Ada", **age, **after}) for age in ages))
    schema = {"type": "object", "properties": properties, "required": ["name"]}
    assert conflicts(scripted, schema) == ({"name": "Ada", **after}, None)


class TruncationPolicy(BaseModel):
    day: datetime.date
    tracking_number: str | None


def test_on_a_real_model(granite):
    generate = Generator(granite, TruncationPolicy)
    for spelled in ("14 March 2024", "14/03/2024"):
        delivery = generate(f"It was delivered on {spelled}.", temperature=0, on_conflict="allow")
        assert delivery.day == datetime.date(2024, 3, 14)


def test_a_bare_answer_inside_an_object_is_that_answer(scripted, script):
    script.say(('{"answer": false}', "true", "false"))
    result = Generator(scripted, bool).result("Is it?")
    assert (result.value, result.conflicts) == (False, ())
    script.say(('{"answer": 250}', "25"))
    result = Generator(scripted, JsonSchema({"type": "integer", "maximum": 100})).result(
        "How much?", on_conflict="allow"
    )
    assert [(it.wanted, it.keyword) for it in result.conflicts] == [(250, "maximum")]
