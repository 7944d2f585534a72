"""Stop strings: those that spell control tokens, and their limits."""

import pytest

import strictcall
from tests.support.shop import user


def content(model, **options):
    whole = model.create_chat_completion(user("Go"), **options)["choices"][0]["message"]["content"]
    chunks = model.create_chat_completion(user("Go"), stream=True, **options)
    assert "".join(it["choices"][0]["delta"].get("content") or "" for it in chunks) == whole
    return whole


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ("<|im_start|>", "One.\n"),
        ("\n<|im_start|>user", "One."),
        ("<|im_start|>system", "One.\nuser Two."),
        (None, "One.\nuser Two."),
    ],
)
def test_a_stop_may_spell_a_control_token(scripted, script, stop, expected):
    script.say("One.\n<|im_start|>user Two.")
    assert content(scripted, stop=stop) == expected


def test_the_stop_that_ends_first_counts(scripted, script):
    script.say("alpha beta gamma")
    assert content(scripted, stop=["beta gamma", "a g", *map(str, range(1000))]) == "alpha bet"


@pytest.mark.parametrize("stop", [[*map(str, range(100_000))], "x" * 5000])
def test_too_many_or_too_long_are_refused(tiny, stop):
    with pytest.raises(strictcall.InvalidRequestError, match=r"stop=.*(limit is 1,024|4096)"):
        content(tiny, stop=stop)
