"""Seeded property tests: both engines against each other and against Python's jsonschema."""

import itertools
import json
import random
import re
from fractions import Fraction

import jsonschema
import pytest

from strictcall import exact_json
from strictcall.decode.values import ValueReader
from strictcall.errors import GrammarError, SchemaError
from strictcall.schema import InvalidValueError, schema_of
from strictcall.schema.read.formats import FORMATS
from strictcall.schema.read.keywords import KNOWN
from tests.schema import fuzzing
from tests.schema.fuzzing import ENGINES, admits, dump, wander


def _pattern(validator, pattern, instance, schema):
    # Python's $ also matches before a final newline, and its \d is not only ASCII.
    pattern = pattern.replace("$", r"\Z").replace(".", "[^\n\r\u2028\u2029]")
    if isinstance(instance, str) and not re.search(pattern, instance, re.ASCII):
        yield jsonschema.ValidationError(pattern)


def _multiple(validator, step, instance, schema):
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(step)):
        yield jsonschema.ValidationError(str(step))


Judge = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"pattern": _pattern, "multipleOf": _multiple}
)


def spellings(value):
    """The value in every order of its keys."""
    if isinstance(value, list):
        yield from map(list, itertools.product(*map(spellings, value)))
    elif isinstance(value, dict):
        for keys in itertools.permutations(value):
            for values in itertools.product(*(spellings(value[key]) for key in keys)):
                yield dict(zip(keys, values, strict=True))
    else:
        yield value


def check_schema(seed):
    rng = random.Random(seed)
    source = {"allOf": [fuzzing.schema(rng)]}
    judge = Judge(source)
    values = [fuzzing.value(rng) for _ in range(40)]
    try:
        schema = schema_of(source, closed=False)
    except SchemaError as error:
        assert "unsatisfiable" in str(error)
        assert not any(map(judge.is_valid, values)), source
        return
    matcher = ENGINES["llguidance"].compile(schema.rule())
    for value in values:
        if judge.is_valid(value):
            assert any(admits(matcher, dump(it)) for it in spellings(value)), (source, value)
            assert schema.load(dump(value)) == value
            if admits(matcher, dump(value)):
                assert not ValueReader(schema.cursor()).feed(dump(value), (0, 0)), (source, value)
        else:
            assert schema.checked_after or not admits(matcher, dump(value)), (source, value)
            with pytest.raises(InvalidValueError):
                schema.load(dump(value))
    for text in filter(None, (wander(matcher, rng) for _ in range(5))):
        repeats_key = dump(json.loads(text, object_pairs_hook=list)).count('"') != dump(
            json.loads(text)
        ).count('"')
        # Python's jsonschema reads patternProperties in Python's own way.
        if not (schema.checked_after or repeats_key or "patternProperties" in dump(source)):
            assert judge.is_valid(json.loads(text)), (source, text)


@pytest.mark.parametrize("start", range(0, 400, 100))
def test_the_grammar_is_the_schema_unless_a_check_is_named(start):
    for seed in range(start, start + 100):
        check_schema(seed)


def check_engines(seed):
    rng = random.Random(seed)
    fields = {name: {"type": rng.choice(fuzzing.TYPES[:5])} for name in fuzzing.NAMES}
    for field in fields.values():
        field["allOf"] = [fuzzing.schema(rng, 1)]
    fields["ab"] = {"type": "array", "items": fields["ab"], "maxItems": rng.choice([2, 5])}
    source = {"type": "object", "properties": fields, "required": ["b"] * rng.randrange(2)}
    try:
        rule = schema_of(source).rule(any_order=rng.random() < 0.5)
        indexed = ENGINES["outlines"].compile(rule)
    except (SchemaError, GrammarError):
        return False
    parsed = ENGINES["llguidance"].compile(rule)
    for one, other in [(indexed, parsed), (parsed, indexed)] * 4:
        if text := wander(one, rng):
            assert admits(other, text), (source, text)
            at = rng.randrange(len(text))
            changed = text[:at] + rng.choice('a1", }') + text[at + 1 :]
            assert admits(one, changed) == admits(other, changed), (source, changed)
    return True


def test_the_engines_agree():
    assert sum(map(check_engines, range(30))) >= 20


def check_numbers(seed):
    rng = random.Random(seed)

    def number():
        return rng.choice([int, float])(
            round(rng.uniform(-1, 1) * 10 ** rng.randrange(5), rng.randrange(3))
        )

    low, high = sorted([number(), number()])
    options = {
        rng.choice(["minimum", "exclusiveMinimum"]): low,
        rng.choice(["maximum", "exclusiveMaximum"]): high,
        "multipleOf": rng.choice([1, 2, 5, 25, 100, 0.01, 0.05, 0.5, 2.5, 0.125, 0.00002]),
    }
    source = {key: it for key, it in options.items() if rng.random() < 0.6}
    source["type"] = rng.choice(["integer", "number"])
    judge = Judge(source)
    exact_judge = Judge(exact_json.loads(json.dumps(source)))
    near = [it + step for it in (low, high, 0, number()) for step in (-100, -1, -0.05, 0, 0.01, 1)]
    values = [int(it) if it == int(it) else round(it, 4) for it in near]
    try:
        schema = schema_of(source)
    except SchemaError:
        assert not any(map(judge.is_valid, values)), source
        return
    matcher = ENGINES["llguidance"].compile(schema.rule())
    assert not schema.checked_after, source
    for value in values:
        assert admits(matcher, dump(value)) == judge.is_valid(value), (source, value)
    for _ in range(10):
        text = wander(matcher, rng)
        schema.load(text)
        assert exact_judge.is_valid(exact_json.loads(text)), (source, text)


def test_numbers_are_exact():
    for seed in range(200):
        check_numbers(seed)


@pytest.mark.parametrize("name", [name for name, regex in FORMATS.items() if regex])
def test_what_a_format_allows_is_valid(name):
    schema = schema_of({"type": "string", "format": name})
    matcher, rng = ENGINES["llguidance"].compile(schema.rule()), random.Random(0)
    texts = [text for _ in range(30) if (text := wander(matcher, rng))]
    assert texts
    for text in texts:
        schema.load(text)


def test_a_damaged_schema_compiles_or_gets_a_schema_error():
    junk = [None, -1, 1.5, "", "#", "#/nowhere", "(", [], [1], [[]], {}, {"a": 1}, True, 1e999]
    keywords = sorted(KNOWN | {"$id", "id", "$schema", "$anchor"})
    rng = random.Random(0)
    outcomes = set()
    for _ in range(1500):
        damaged = {rng.choice(keywords): rng.choice(junk) for _ in range(rng.randint(1, 2))}
        source = rng.choice([damaged, {"properties": {"a": damaged}}, {"not": damaged}])
        try:
            outcomes.add(bool(ENGINES["llguidance"].compile(schema_of(source).rule())))
        except SchemaError:
            outcomes.add(False)
    assert outcomes == {True, False}
