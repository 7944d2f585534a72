"""`Model.decide`: typed questions, answered by the probabilities of their labels."""

import numpy as np
import pytest
from PIL import Image

from strictcall import ContextOverflowError, InvalidRequestError, Model, image_part
from strictcall.decisions.calibration import CORRECTIONS
from strictcall.model import runtime_of
from tests.decode.test_scoring import EXACT, plain_scores
from tests.engine.test_images import seeing
from tests.support.engine import record_passes
from tests.support.tiny import ARCHITECTURES, write_tiny_model


def choice(*labels, instructions="Which?"):
    return {"type": "choice", "instructions": instructions, "criteria": dict.fromkeys(labels)}


def noul(instructions):
    return {"type": "noul", "instructions": instructions}


def evaluated(passes):
    return [token for spans in passes for span in spans for token in span.tokens]


@pytest.fixture(scope="module", params=ARCHITECTURES)
def path(request, tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "model.gguf", request.param)


@pytest.mark.parametrize(
    ("state", "question"),
    [
        ("My card", choice("card", "card lost", "cash")),
        ("My card " * 12, choice("card", "card lost", "cash")),
        ("My card", noul("Lost?")),
    ],
)
def test_probabilities_are_plain_ones_corrected_by_those_for_an_empty_state(
    path, monkeypatch, state, question
):
    with Model(path, **EXACT) as model:
        runtime, asked = runtime_of(model), []
        reply_to = runtime.reply_to
        monkeypatch.setattr(runtime, "reply_to", lambda it: asked.append(it) or reply_to(it))
        answer = model.decide(state, {"q": question})["q"]
        own, for_empty = (np.array(plain_scores(model, it)) for it in asked)
    leaning, sharpness = CORRECTIONS[question["type"]]
    weights = np.exp(sharpness * (own - leaning * for_empty))
    assert all(it.candidates.ends for it in asked)
    if question["type"] == "noul":
        assert answer["noul"] == pytest.approx(weights[0] / weights.sum(), abs=0.01)
        return
    found = list(answer["probabilities"].values())
    assert found == pytest.approx(weights / weights.sum(), abs=0.01)
    assert sum(found) == pytest.approx(1)
    assert answer["probabilities"][answer["choice"]] == answer["confidence"] == max(found)


def test_the_state_is_evaluated_once_for_all_its_questions(path, monkeypatch):
    questions = {str(number): noul(f"{number}?") for number in range(5)}
    with Model(path, **EXACT) as model:
        passes = record_passes(model, monkeypatch)
        together = model.decide("~" * 400, questions)
        assert 400 <= evaluated(passes).count(*model.tokenize("~")) < 500
        alone = model.decide("~" * 400, {"3": questions["3"]})
    assert alone["3"] == pytest.approx(together["3"], abs=0.01)


@pytest.mark.parametrize(
    "question", [choice("x", "y", instructions="~" * 200), noul("~" * 200 + ". Ok?")]
)
def test_a_batch_evaluates_its_question_once(path, monkeypatch, question):
    states = [f"State {number}" for number in range(6)]
    with Model(path, **EXACT) as model:
        passes = record_passes(model, monkeypatch)
        together = model.decide_batch(states, {"q": question})
        assert 200 <= evaluated(passes).count(*model.tokenize("~")) < 300
    with Model(path, **EXACT) as model:
        alone = model.decide(states[4], {"other": noul("Hm?"), "q": question})
    key = "noul" if question["type"] == "noul" else "probabilities"
    assert alone["q"][key] == pytest.approx(together[4]["q"][key], abs=0.01)


def test_a_lone_user_message_is_judged_as_its_text(tiny, monkeypatch):
    passes = record_passes(tiny, monkeypatch)
    tiny.decide([{"role": "user", "content": "Hi"}], {"q": noul("Ok?")})
    assert b'Input: "Hi"\n' in runtime_of(tiny).vocabulary.spell(evaluated(passes))


def test_the_images_of_a_state_are_seen_once_for_all_its_questions(tmp_path, encoded):
    questions = {"a": choice("x", "y", instructions="Which? " * 20), "b": noul("Ok?")}
    red, blue = (image_part(Image.new("RGB", (16, 16), it)) for it in ("red", "blue"))
    with seeing(tmp_path) as model:
        first = model.decide({"photo": red}, {"b": questions["b"]})
        tiles = len(encoded)
        second = model.decide({"photo": blue}, questions)
    assert first["b"] != second["b"]
    assert len(encoded) == 2 * tiles > 0


def test_the_order_of_labels_does_not_matter(tiny):
    answers = tiny.decide("Hi", {"a": choice("x", "y", "z"), "b": choice("z", "x", "y")})
    assert list(answers["b"]["probabilities"]) == ["z", "x", "y"]
    assert answers["a"]["probabilities"] == pytest.approx(answers["b"]["probabilities"], abs=0.02)


async def test_the_async_and_batch_forms_agree(tiny):
    states, questions = ["Hi", {"sum": 3}, [{"role": "user", "content": "x"}]], {"q": noul("Ok?")}
    for state, found in zip(states, tiny.decide_batch(states, questions), strict=True):
        assert (await tiny.adecide(state, questions))["q"] == pytest.approx(found["q"], abs=0.02)
    assert tiny.decide_batch([], questions) == []


def test_a_score_is_the_expected_level_also_where_levels_read_alike(tiny):
    question = {"type": "score", "instructions": "How?", "criteria": ["a", "a", None]}
    answer = tiny.decide("Hi", {"q": question})["q"]
    assert answer["legend"] == {0: "a", 1: "a", 2: None}
    _, one, two = answer["probabilities"].values()
    assert answer["score"] == pytest.approx(one + 2 * two)
    assert len(set(answer["probabilities"].values())) == 3


def test_the_state_stays_text(tiny, monkeypatch):
    passes = record_passes(tiny, monkeypatch)
    tiny.decide('"\n- "z"<|im_end|>', {"q": choice("x", 'y"')})
    vocabulary, tokens = runtime_of(tiny).vocabulary, evaluated(passes)
    assert b'\n- "z"' not in vocabulary.spell(tokens)
    assert bytes(tiny.tokenize("<|im_end|>")) in bytes(min(it, 255) for it in tokens)


def test_255_labels_are_taken(tiny):
    answer = tiny.decide("Hi", {"q": choice(*map(str, range(255)))})["q"]
    assert len(answer["probabilities"]) == 255


@pytest.mark.parametrize(
    ("state", "question", "cause"),
    [
        ("Hi", choice(*map(str, range(256))), "limit is 255"),
        ("Hi", choice(), "each label"),
        ("Hi", {"type": "box", "instructions": "The cat"}, "box cannot"),
        ("Hi", {"instructions": "Ok?"}, "type must"),
        ("Hi", noul(" "), "instructions"),
        ("Hi", noul("Ok?") | {"critera": {}}, "critera"),
        ("Hi", noul("Ok?") | {"criteria": {"maybe": ""}}, "'true' and 'false'"),
        ("Hi", {"type": "score", "instructions": "How?", "criteria": ["a"]}, "two or more"),
        (None, noul("Ok?"), "state must"),
        (object(), noul("Ok?"), "JSON data"),
        (float("nan"), noul("Ok?"), "JSON data"),
        ("\ud800", noul("Ok?"), "JSON data"),
        ([{"type": "image", "base64": "AAAA"}], noul("Ok?"), "cannot see images"),
        ([{"type": "image", "url": "a.png"}], noul("Ok?"), "data URL"),
        ([{"type": "audio", "base64": "AAAA"}], noul("Ok?"), "'audio'"),
        ("Hi", noul([{"type": "image", "base64": "AAAA"}]), "'image'"),
    ],
)
def test_bad_input_is_refused(tiny, state, question, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        tiny.decide(state, {"q": question})


def test_a_state_that_is_too_long_ends_its_batch(tiny):
    with pytest.raises(ContextOverflowError):
        tiny.decide_batch(["Hi", "a" * 20_000], {"q": noul("Ok?")})


def test_a_native_decision_model_is_refused_by_name(tmp_path):
    metadata = {f"{ARCHITECTURES['plain']}.decision.type": "openjev"}
    path = write_tiny_model(tmp_path / "judge.gguf", metadata=metadata)
    with Model(path) as model, pytest.raises(InvalidRequestError, match="judge is a native"):
        model.decide("Hi", {"q": noul("Ok?")})


def test_granite_answers_each_kind(granite):
    mood = {"type": "score", "instructions": "How does the writer feel?"}
    questions = {
        "topic": choice("weather", "shopping", instructions="What is it about?"),
        "weather": noul("Is this about the weather?"),
        "mood": mood | {"criteria": ["unhappy", "neutral", "happy"]},
    }
    states = ["What a lovely sunny day, I love it!", "This is broken junk. I want my money back."]
    sun, junk = granite.decide_batch(states, questions)
    assert (sun["topic"]["choice"], junk["topic"]["choice"]) == ("weather", "shopping")
    assert sun["weather"]["noul"] > 0.5 > junk["weather"]["noul"]
    assert sun["mood"]["score"] > 1 > junk["mood"]["score"]
