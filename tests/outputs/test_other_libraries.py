"""Outlines' own types are output types as they are."""

import pytest

from strictcall import Generator, SchemaError

types = pytest.importorskip("outlines.types")
SEVEN = {"type": "integer", "minimum": 7, "maximum": 7}


def test_outlines_types_give_their_values(tiny):
    for output_type, expected in [
        (types.JsonSchema(SEVEN), 7),
        (types.CFG('start: "x" "y"'), "xy"),
        (types.Choice(["only"]), "only"),
        (types.Regex("a{2}"), "aa"),
    ]:
        assert Generator(tiny, output_type)("Go") == expected


@pytest.mark.parametrize(
    ("term", "valid", "invalid"),
    [
        ("No. " + types.digit.between(2, 3) + types.optional("!"), "No. 123!", "Nox 123"),
        (types.either("a|b", types.integer), "a|b", "a"),
        (types.date, "2024-02-28", "2024-13-01"),
        (types.number, "-1.5", "1,5"),
        (types.uuid4, "123e4567-e89b-42d3-a456-426614174000", "123e4567"),
        (types.email, "a@example.org", "a.example.org"),
    ],
)
def test_outlines_terms_mean_what_they_mean_there(tiny, term, valid, invalid):
    generator = Generator(tiny, term)
    for text, allowed in ((valid, True), (invalid, False)):
        assert generator.allows(text) is term.matches(text) is allowed


def test_a_whitespace_pattern_is_refused(tiny):
    with pytest.raises(SchemaError, match="whitespace_pattern"):
        Generator(tiny, types.JsonSchema(SEVEN, whitespace_pattern=" *"))
