"""`evaluate` takes a case's answer to a decision in each form that an example may have."""

import pytest

from strictcall import evaluate

ANSWER = {
    "type": "score",
    "score": 0.75,
    "legend": {0: "sad", 1: "glad"},
    "probabilities": {0: 0.25, 1: 0.75},
}


@pytest.mark.parametrize(("right", "wrong"), [(1, 0), ("glad", {"q": "sad"}), ({"q": "glad"}, "?")])
def test_an_answer_may_be_bare_and_a_level_may_be_named(right, wrong):
    report = evaluate(lambda _: {"q": ANSWER}, [("a", right), ("b", wrong)])
    assert [(it.outcome, it.confidence) for it in report.cases] == [
        ("right", 0.75),
        ("wrong", 0.75),
    ]
