"""`LlamaCppClassifier` is a `BaseDecisionModel` with the answers of `Model.decide`."""

import pickle

import pytest
from langchain_core.decisions import BaseDecisionModel, Box, Choice, Noul, NoulCriteria, Score
from langchain_core.exceptions import ModelInvalidRequestError
from langchain_core.messages import AIMessage, HumanMessage

from langchain_strictcall import ChatLlamaCpp, LlamaCppClassifier
from strictcall import evaluate
from strictcall.model import runtime_of

QUESTIONS = {
    "late": Noul(instructions="Late?", criteria=NoulCriteria(true="Overdue.")),
    "team": Choice(instructions="Team?", criteria={"billing": "Invoices.", "tech": None}),
    "mood": Score(instructions="Mood?", criteria=["calm", "angry"]),
}
REQUEST = {"state": "Hi", "questions": QUESTIONS}


async def test_every_form_gives_the_answers_of_decide(tiny, tiny_path):
    expected = tiny.decide("Hi", QUESTIONS)
    with LlamaCppClassifier(model=tiny_path) as classifier:
        assert isinstance(classifier, BaseDecisionModel)
        with pickle.loads(pickle.dumps(classifier)) as copy:
            responses = [copy.invoke(REQUEST), await classifier.ainvoke(REQUEST)]
        responses += classifier.batch([REQUEST] * 2)
    for it in responses:
        assert it.model == "tiny"
        assert it.usage["input_tokens"] > it.usage["output_tokens"] == 0
        assert it.nouls["late"].noul == pytest.approx(expected["late"]["noul"], abs=0.03)
        team = expected["team"]["probabilities"]
        assert it.choices["team"].probabilities == pytest.approx(team, abs=0.03)
        assert it.scores["mood"].legend == {0: "calm", 1: "angry"}


def test_it_shares_the_chat_models_engine(tiny_path):
    with ChatLlamaCpp(model=tiny_path) as chat, LlamaCppClassifier(model_path=tiny_path) as it:
        assert runtime_of(it.client)._engine is runtime_of(chat.client)._engine


def test_messages_are_read_as_roles_and_texts(tiny):
    classifier = LlamaCppClassifier(client=tiny)
    messages = [HumanMessage("Hi", id="1"), AIMessage("Yes?")]
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]
    first, second = (classifier.invoke(REQUEST | {"state": {"a": it}}) for it in (messages, turns))
    assert first.usage == second.usage


def test_it_takes_examples_and_is_evaluated(tiny):
    teams = ["billing", "tech"] * 3
    pairs = [(f"{team} {number}", {"team": team}) for number, team in enumerate(teams)]
    examples = [(HumanMessage(text), answer) for text, answer in pairs]
    classifier = LlamaCppClassifier(client=tiny, examples=examples)
    questions = {"team": QUESTIONS["team"]}
    cases = [({"state": text, "questions": questions}, answer) for text, answer in pairs]
    report = evaluate(classifier, cases)
    assert report.accuracy == 1 and report.usage.prompt_tokens > 0
    assert all(0.5 < case.confidence < 1 for case in report.cases)


def test_refusals_are_langchains_errors(tiny, tiny_path):
    classifier = LlamaCppClassifier(client=tiny)
    with pytest.raises(ModelInvalidRequestError, match="box"):
        classifier.invoke({"state": "Hi", "questions": {"cat": Box(instructions="The cat")}})
    image = HumanMessage([{"type": "image", "base64": "AAAA", "mime_type": "image/png"}])
    with pytest.raises(ModelInvalidRequestError, match="image"):
        classifier.invoke(REQUEST | {"state": image})
    with pytest.raises(ModelInvalidRequestError, match="remove temperature"):
        LlamaCppClassifier(model=tiny_path, temperature=0.5)


def test_granite_routes_a_message(granite):
    team = Choice(instructions="What is it about?", criteria={"weather": None, "payments": None})
    request = {"state": HumanMessage("My card was charged twice."), "questions": {"team": team}}
    assert LlamaCppClassifier(client=granite).invoke(request).choices["team"].choice == "payments"
