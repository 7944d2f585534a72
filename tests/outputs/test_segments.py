import enum
import json
from typing import Literal

import pytest
from pydantic import BaseModel

from strictcall import (
    Choice,
    Generator,
    Grammar,
    GrammarError,
    Hole,
    Regex,
    Segments,
    TruncatedError,
)
from tests.support.shop import user


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Point(BaseModel):
    x: int


def test_known_text_costs_no_sampling(starter):
    known = "\nThe following line gives the number of kettles that were asked for in all.\nCount: "
    form = Segments(["City: ", Hole("city", Regex("[A-Z][a-z]+")), known, Hole("count", int), "\n"])
    reply = starter.create_chat_completion(
        user("Send 12 kettles to Lisbon"), grammar=form, temperature=0, max_tokens=60
    )
    (choice,) = reply["choices"]
    assert choice["values"] == {"city": "Lisbon", "count": 12}
    assert choice["message"]["content"] == f"City: Lisbon{known}12\n"
    assert reply["timings"]["forward_passes"] <= 9 < 18 <= reply["timings"]["forced_tokens"]


def test_known_text_is_healed_where_it_meets_a_hole(starter):
    form = Segments(["The capital of France is ", Hole("city", stop=".")])
    reply = starter.create_chat_completion(
        user("What is the capital of France?"), grammar=form, temperature=0, logprobs=True
    )
    (choice,) = reply["choices"]
    assert choice["values"] == {"city": "Paris"}
    assert " Paris" in [entry["token"] for entry in choice["logprobs"]["content"]]


@pytest.mark.parametrize(
    ("parts", "text", "values"),
    [
        (
            [Hole("a", Size), "/", Hole("b", Literal["x", "xy"]), Hole("c", Choice([1, 2]))],
            "large/xy2",
            {"a": Size.LARGE, "b": "xy", "c": 2},
        ),
        (
            ["At ", Hole("p", Point), " for ", Hole("n", float), ". ", Hole("ok", bool)],
            'At {"x": 3} for 2.5. true',
            {"p": Point(x=3), "n": 2.5, "ok": True},
        ),
        (
            [Hole("a", Regex("[a-z ]+")), " and ", "then ", Hole("b")],
            "an apple and then é and more",
            {"a": "an apple", "b": "é and more"},
        ),
        (['"', Hole("a"), '", "', Hole("b"), '"'], '"", "x y"', {"a": "", "b": "x y"}),
        ([Hole("a", stop=["!", "END"]), " B"], "EN ENEND B", {"a": "EN EN"}),
        ([Hole("a", stop="\n"), "\nB", Hole("b", stop=";")], "x\nBy", {"a": "x", "b": "y"}),
        ([Hole("a", stop=";"), Hole("b", stop=";")], "x;y;", {"a": "x", "b": "y"}),
        ([Hole("g", Grammar('root ::= "a"+', "gbnf")), "ab"], "aaab", {"g": "aa"}),
        (["only text"], "only text", {}),
    ],
)
def test_each_hole_gets_its_typed_value(scripted, script, parts, text, values):
    script.say(text)
    generate = Generator(scripted, Segments(parts))
    assert generate("Go") == values
    assert "".join(generate.stream("Go")) == text


def test_the_worst_model_fills_every_hole(tiny):
    holes = [Hole("n", Regex(r"[1-9]\d?")), Hole("s", Regex("[a-z]{1,5}")), Hole("b", bool)]
    form = Segments(['{"n": ', holes[0], ', "s": "', holes[1], '", "b": ', holes[2], "}"])
    for seed in range(20):
        reply = tiny.create_chat_completion(user("Go"), grammar=form, temperature=1, seed=seed)
        (choice,) = reply["choices"]
        values = choice["values"] | {"n": int(choice["values"]["n"])}
        assert json.loads(choice["message"]["content"]) == values
    with pytest.raises(TruncatedError):
        Generator(tiny, form)("Go", max_tokens=9)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Segments([Hole("a", int), " ", Hole("a")]), "Two holes are named 'a'"),
        (lambda: Segments([Hole("a"), Hole("b")]), "'a' needs a stop"),
        (lambda: Segments([Hole("a", int, stop=".")]), "'a' ends by itself"),
        (lambda: Segments(["a", 3]), "a string or a Hole"),
        (lambda: Segments("abc"), "takes a list"),
        (lambda: Segments([]), "1 to 500 parts"),
        (lambda: Hole(""), "needs a name"),
        (lambda: Hole("a", stop=""), "not empty"),
        (lambda: Hole("a", Segments(["x"])), "do not nest"),
    ],
)
def test_bad_segments_are_refused(make, message):
    with pytest.raises(GrammarError, match=message):
        make()
