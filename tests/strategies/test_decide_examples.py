"""Labelled cases vote on a decision and calibrate it, and `evaluate` reads its answers."""

import numpy as np
import pytest

from strictcall import InvalidRequestError, evaluate
from strictcall.decisions.calibration import calibrate, softmax
from strictcall.model import runtime_of
from tests.strategies.test_decide import choice, noul

QUESTIONS = {
    "team": choice("x", "y"),
    "wet": noul("Wet?"),
    "mood": {"type": "score", "instructions": "How?", "criteria": ["sad", "glad"]},
}
RAIN, SUN = {"team": "x", "wet": True, "mood": 0}, {"team": "y", "wet": False, "mood": 1}
PAIRS = [
    (f"{weather} {when}", answer)
    for weather, answer in [("rain", RAIN), ("sunshine", SUN)]
    for when in ("now", "soon", "today")
]


def test_calibration_finds_the_weight_and_the_bias_that_made_the_labels():
    random = np.random.default_rng(0)
    evidence = random.normal(0, 3, (2000, 3, 1))
    truth = softmax(0.3 * evidence[..., 0] + [1, 0, -1])
    right = [random.choice(3, p=it) for it in truth]
    found = calibrate(evidence, right, [1.0], [0, 1, 2])
    assert found.weights == pytest.approx([0.3], abs=0.05)
    assert found.biases == pytest.approx([1, 0, -1], abs=0.15)


def test_examples_of_one_label_give_it_no_bias():
    found = calibrate(np.zeros((5, 2, 1)), [0] * 5, [1.0], [0])
    assert found.probabilities(np.zeros((2, 1))) == pytest.approx([0.5, 0.5])


def test_examples_teach_a_model_that_knows_nothing(tiny):
    def decide(state):
        return tiny.decide(state, QUESTIONS, examples=PAIRS)

    report = evaluate(decide, [("rain again", RAIN), ("sunshine again", SUN)])
    assert report.accuracy == 1 and set(report.fields) == {"/team", "/wet", "/mood"}
    answers = decide("rain again")
    sure = answers["team"]["confidence"] * answers["wet"]["noul"] * answers["mood"]["confidence"]
    assert report.cases[0].confidence == pytest.approx(sure, abs=0.02)
    alone = tiny.decide("rain again", {"wet": QUESTIONS["wet"]}, examples=PAIRS)
    assert alone["wet"] == pytest.approx(answers["wet"], abs=0.02)


def test_probabilities_follow_examples_that_no_word_tells_apart(tiny):
    examples = [("Same", number % 4 == 0) for number in range(16)]
    answer = tiny.decide("Same", {"q": noul("Ok?")}, examples=examples)["q"]
    assert answer["noul"] == pytest.approx(0.25, abs=0.07)


def test_no_case_votes_on_itself_under_evaluate(tiny):
    pairs = [*PAIRS, ("fog", SUN)]
    questions = {"team": QUESTIONS["team"]}

    def decide(state):
        return tiny.decide(state, questions, examples=pairs)

    (case,) = evaluate(decide, [("fog", {"team": "y"})]).cases
    assert case.confidence < 0.8 < decide("fog")["team"]["probabilities"]["y"]


def test_the_model_answers_the_examples_once(tiny, monkeypatch):
    runtime, asked = runtime_of(tiny), []
    reply_to = runtime.reply_to
    monkeypatch.setattr(runtime, "reply_to", lambda it: asked.append(it) or reply_to(it))
    for state in ("a", "b"):
        tiny.decide(state, {"wet": QUESTIONS["wet"]}, examples=PAIRS)
    assert len(asked) == 2 + 1 + len(PAIRS)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"examples": [("a", {"team": "z"})]}, r"examples\[0\].*question's labels"),
        ({"examples": [("a", {"wet": "no"})]}, "True or False"),
        ({"examples": [("a", {"mood": 2})]}, "from 0 to 1"),
        ({"examples": [("a", {"mood": True})]}, "from 0 to 1"),
        ({"examples": [("a", {"teem": "x"})]}, "teem"),
        ({"examples": [("a", "x")]}, "dict by"),
        ({"examples": [({"type": "image", "base64": "AAAA"}, RAIN)]}, "image"),
        ({"examples": [("a" * 20_000, RAIN)]}, r"examples\[0\].*context"),
        ({"examples": "cases.csv"}, "list of pairs"),
        ({"example_ranker": object()}, "needs examples"),
        ({"exampels": PAIRS}, "Did you mean"),
    ],
)
def test_bad_examples_are_refused(tiny, options, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        tiny.decide("Hi", QUESTIONS, **options)


def test_granite_learns_labels_that_say_nothing(granite):
    examples = [
        ("Will it rain today?", "A"),
        ("Is there rain in Oslo?", "A"),
        ("My card was charged.", "B"),
        ("I lost my card.", "B"),
    ]
    states = ["Does it rain in Rome?", "Please block my card."]
    found = granite.decide_batch(states, {"q": choice("A", "B")}, examples=examples)
    assert [it["q"]["choice"] for it in found] == ["A", "B"]
