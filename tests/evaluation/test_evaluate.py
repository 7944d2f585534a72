import datetime
import json
import pickle
import re
from typing import Literal

import pytest
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from pydantic import BaseModel, Field

import strictcall
from langchain_strictcall import ChatLlamaCpp
from strictcall import Generator, InvalidRequestError, evaluate
from strictcall.messages import Timings, Usage
from strictcall.result import fields_of


class Order(BaseModel):
    city: str
    count: int = Field(1, le=100)
    day: datetime.date | None = None


def judged(*pairs, **options):
    """Each pair is what the function returns, and what is expected."""
    return evaluate(lambda it: it, pairs, **options)


@pytest.mark.parametrize(
    ("got", "expected", "is_right"),
    [
        (1, 1.0, True),
        (1, True, False),
        ("1", 1, False),
        (" Sa\u0303o  Paulo", "São Paulo", True),
        ("porto", "Porto", False),
        ({"a": 1, "b": None}, {"a": 1}, True),
        ({"a": 1, "b": 2}, {"a": 1}, False),
        ([1, 2], [2, 1], False),
        ({0, 8}, {8, 0}, True),
        (datetime.date(2024, 3, 1), "2024-03-01", True),
        (Order(city="Rome"), {"city": "Rome"}, True),
        (Order(city="Rome"), {"city": "Rome", "cuont": 2}, False),
    ],
)
def test_comparison(got, expected, is_right):
    assert judged((got, expected)).accuracy == is_right


def test_the_rule_for_strings_can_be_replaced():
    assert judged((["porto"], ["Porto"]), normalize=str.casefold).accuracy == 1


def test_fields():
    report = judged(
        ({"id": 1, "tags": ["a", "b", "x"], "note": "n"}, {"id": 1, "tags": ["a", "b"]}),
        ({"id": 2, "tags": [], "note": "m"}, {"id": 3, "tags": ["c", "d"], "note": "m"}),
    )
    scores = {path: (it.accuracy, it.precision, it.recall) for path, it in report.fields.items()}
    assert scores == {"/id": (0.5, None, None), "/tags": (0, 2 / 3, 0.5), "/note": (0.5, 0.5, 1)}


def test_fields_of_the_items_of_a_list():
    fields = judged(([{"a": 1, "b": 2}], [{"a": 1, "b": 3}, {"a": 4, "b": 5}])).fields
    assert (fields["/*/a"].precision, fields["/*/a"].recall, fields[""].recall) == (1, 0.5, 0)


def test_interval_and_confusion():
    report = judged(*[("yes", "yes")] * 8, *[("yes", "no")] * 2)
    assert report.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert report.confusion == {"": {"yes": {"yes": 8}, "no": {"yes": 2}}}


def test_a_generator_has_errors_and_conflicts_apart(script, scripted):
    replies = {
        "first": '{"city": "Rome"}',
        "second": '{"city": "Oslo", "count": 2}',
        "third: 250": '{"city": "Rome", "count": 250}',
    }
    script.say(lambda prompt: next(it for key, it in replies.items() if key in prompt))
    pairs = [(it, {"city": "Rome"}) for it in [*replies, 5]]
    report = evaluate(Generator(scripted, Order), pairs)
    assert [it.outcome for it in report.cases] == ["right", "wrong", "conflict", "error"]
    assert (len(report.mistakes), len(report.errors), len(report.conflicts)) == (3, 1, 1)
    assert report.accuracy == report.fields["/city"].accuracy == 0.25
    assert report.mistakes[0].got == {"city": "Oslo", "count": 2, "day": None}
    assert report.usage.completion_tokens > 0
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_conflict_is_printed_with_the_value_that_was_returned(script, scripted):
    script.say('{"city": "Rome", "count": 250}')
    pairs = [("250 to Rome", {"city": "Rome"})]
    printed = str(evaluate(Generator(scripted, Order), pairs, on_conflict="allow"))
    assert re.search(r'got +{"count": \d+}\n +conflict +The model wanted .?250', printed)
    assert "Precision" not in str(judged((1, 2)))


def test_a_bad_answer_is_named_before_anything_runs(script, scripted):
    with pytest.raises(InvalidRequestError, match=r"pairs\[1\].*town"):
        evaluate(Generator(scripted, Order), [("a", {"city": "A"}), ("b", {"town": "B"})])
    assert not script.prompts


@pytest.mark.parametrize("kind", ["generator", "runnable", "function"])
def test_a_case_is_not_its_own_example(script, scripted, kind):
    pairs = [("Ship to Rome", {"city": "Rome"}), ("Ship to Oslo", {"city": "Oslo"})]
    script.say(lambda it: json.dumps(max(pairs, key=lambda pair: it.rfind(pair[0]))[1]))
    generate = Generator(scripted, Order, examples=pairs)
    target = {
        "generator": generate,
        "runnable": ChatLlamaCpp(client=scripted).with_structured_output(Order, examples=pairs),
        "function": lambda it: generate(f"Read this: {it}"),
    }[kind]
    assert evaluate(target, pairs).accuracy == 1
    assert {it.count(text) for it in script.prompts for text, _ in pairs} == {1}


def test_a_runnable_that_returns_messages():
    call = {"name": "ship", "args": {"city": "Rome"}}
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    replies = {"a": AIMessage("", tool_calls=[call | {"id": "1"}], usage_metadata=usage)}
    replies["b"] = AIMessage("Hello")
    report = evaluate(RunnableLambda(replies.__getitem__), [("a", call), ("b", "Hello"), ("c", "")])
    assert [it.outcome for it in report.cases] == ["right", "right", "error"]
    assert report.usage.total_tokens == 7


def with_confidences(*groups):
    same = {"text": "", "usage": Usage(1, 1, 0), "timings": Timings(0, 0, 0, 0)}
    pairs = [
        (strictcall.Result(value=is_right, fields=fields_of({"": confidence}), **same), True)
        for confidence, is_right, count in groups
        for _ in range(count)
    ]
    return judged(*pairs)


def test_threshold():
    report = with_confidences((0.9, True, 30), (0.8, True, 10), (0.5, True, 2), (0.5, False, 8))
    found = report.threshold(precision=0.95)
    assert (found.confidence, found.coverage, found.precision) == (0.8, 0.8, 1)
    assert report.threshold(precision=0.8).coverage == 1


def test_a_threshold_that_the_cases_cannot_show():
    found = with_confidences((0.9, True, 24)).threshold()
    assert not found
    assert "at least 25 right" in str(found)
    assert with_confidences((0.9, True, 25)).threshold()
    assert "no result has a confidence" in str(judged((1, 1)).threshold())
    with pytest.raises(InvalidRequestError, match="below 1"):
        judged((1, 1)).threshold(95)


def test_printing_and_saving(tmp_path):
    report = judged(({"\x1b<b>": "é"}, {"\x1b<b>": "e"}), ({}, {}))
    assert "1 of 2 right: 50.0%" in str(report)
    assert "\x1b" not in str(report)
    assert "&lt;b&gt;" in report._repr_html_()
    assert "<b>" not in report._repr_html_()
    report.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_bytes())
    assert (saved["version"], saved["accuracy"]) == (1, 0.5)
    assert saved["cases"][0]["got"] == {"\x1b<b>": "é"}


@pytest.mark.parametrize(
    ("target", "pairs", "options", "cause"),
    [
        (str, [], {}, "at least one"),
        ("granite", [(1, 1)], {}, "a function of one input"),
        (str, [(1, 1)], {"temperature": 0}, "Only a Generator takes temperature"),
    ],
)
def test_bad_arguments(target, pairs, options, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        evaluate(target, pairs, **options)


def test_on_granite(granite):
    class Shipment(BaseModel):
        city: Literal["Porto", "Rome"]
        count: int

    pairs = [
        ("Send 3 lamps to Porto", Shipment(city="Porto", count=3)),
        ("Send 2 desks to Rome", {"city": "Rome", "count": 7}),
    ]
    report = evaluate(Generator(granite, Shipment), pairs)
    assert (report.accuracy, report.fields["/city"].accuracy) == (0.5, 1)
    assert report.confusion == {"/city": {"Porto": {"Porto": 1}, "Rome": {"Rome": 1}}}
    assert 0 < report.cases[0].confidence <= 1
