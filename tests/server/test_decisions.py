"""/v1/decisions and /v1/systemone give the answers of `Model.decide`."""

import json

import openai
import pytest
from langchain_core import decisions as core
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_openai import decisions as native
from openai.types.decision import Decision

from strictcall.runtime import Runtime
from tests.server.test_deadline import make_endless, posted, requests
from tests.support.http import serving, wait_until

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

QUESTIONS = {
    "late": {"type": "noul", "instructions": "Late?"},
    "team": {"type": "choice", "instructions": "Team?", "criteria": {"b": "Bills", "a": None}},
    "mood": {"type": "score", "instructions": "Mood?", "criteria": ["calm", "angry: Shouts"]},
}
LATE = {"type": "predicate", "instructions": "Late?"}
CHOICES = [{"value": "b", "description": "Bills"}, {"value": "a"}]
TEAM = {"type": "choice", "name": "team", "instructions": "Team?", "choices": CHOICES}
LEVELS = [{"label": "calm"}, {"label": "angry", "description": "Shouts"}]
MOOD = {"type": "score", "name": "mood", "instructions": "Mood?", "levels": LEVELS}
BODIES = {
    "/decisions": {"input": "Hi", "questions": [LATE]},
    "/systemone": {"state": "Hi", "questions": {"late": QUESTIONS["late"]}},
}
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


def near(value):
    return pytest.approx(value, abs=0.03)


def choice(*values):
    return TEAM | {"choices": [{"value": value} for value in values]}


@pytest.fixture
def scored(monkeypatch):
    """The requests that reach the model."""
    seen, reply_to = [], Runtime.reply_to
    monkeypatch.setattr(Runtime, "reply_to", lambda self, it: seen.append(it) or reply_to(self, it))
    return seen


def test_the_sdk_gets_the_answers_of_decide_in_order(http, tiny):
    with openai.OpenAI(base_url=str(http.base_url), api_key="unused") as client:
        raw = client.decisions.with_raw_response.create(
            model="any", input="Hi", questions=[LATE, TEAM, MOOD] * 2
        )
    found, expected = Decision.model_validate_json(raw.text), tiny.decide("Hi", QUESTIONS)
    assert [it.name for it in found.answers] == [None, "team", "mood"] * 2
    late, team, mood = found.answers[3:]
    assert late.probability == near(expected["late"]["noul"])
    by_value = {it.value: it.probability for it in team.probabilities}
    assert list(by_value) == ["b", "a"] and by_value == near(expected["team"]["probabilities"])
    assert by_value[team.choice] == team.confidence == max(by_value.values())
    assert [(it.value, it.label) for it in mood.probabilities] == [(0, "calm"), (1, "angry")]
    assert mood.score == near(expected["mood"]["score"])
    assert found.model == "any" and found.usage.total_tokens == found.usage.input_tokens > 0


def test_system_one_gives_the_answers_of_decide(http, tiny):
    body = http.post("/systemone", json={"state": {"a": 1}, "questions": QUESTIONS}).json()
    expected, (late, team, mood) = tiny.decide({"a": 1}, QUESTIONS), body["answers"].values()
    assert late == {"type": "noul", "noul": near(expected["late"]["noul"])}
    assert team["probabilities"] == near(expected["team"]["probabilities"])
    assert mood["legend"] == {"0": "calm", "1": "angry: Shouts"}
    assert mood["score"] == pytest.approx(mood["probabilities"]["1"])
    assert body["usage"]["input_tokens"] > body["usage"]["output_tokens"] == 0
    for answer in (team, mood):
        assert answer["confidence"] == pytest.approx(2 * max(answer["probabilities"].values()) - 1)


def test_both_routes_take_examples(http, tiny):
    inputs = [f"{it} {number}" for number, it in enumerate(["rain", "sunshine"] * 3)]

    def examples(first, second):
        return [{"input": it, "answer": first if "rain" in it else second} for it in inputs]

    given = examples({"team": "a", "mood": 1}, {"team": "b", "mood": "calm"})
    expected = tiny.decide("rain", QUESTIONS, examples=given)
    assert expected["team"]["choice"] == "a" and expected["mood"]["score"] > 0.5
    body = {"state": "rain", "questions": QUESTIONS, "examples": given}
    found = http.post("/systemone", json=body).json()["answers"]
    assert found["team"]["probabilities"] == near(expected["team"]["probabilities"])
    given = examples({"team": True, "mood": "angry"}, {"team": False, "mood": 0})
    body = {"input": "rain", "questions": [choice(False, True), MOOD], "examples": given}
    team, mood = http.post("/decisions", json=body).json()["answers"]
    assert team["choice"] is True and mood["score"] == near(expected["mood"]["score"])


def test_both_routes_show_the_model_their_images(http, scored):
    parts = [{"type": "input_text", "text": "Hi"}, IMAGE | {"detail": "auto"}]
    http.post(
        "/decisions", json=BODIES["/decisions"] | {"input": [{"role": "user", "content": parts}]}
    )
    http.post("/systemone", json=BODIES["/systemone"] | {"files": [IMAGE["image_url"]]})
    for (message,) in (it.prompt for it in scored):
        assert [it.url for it in message.images] == [IMAGE["image_url"]]
        assert "Hi" in message.content and "AAAA" not in message.content
    assert len(scored) == 2


@pytest.mark.parametrize("values", [[True, False], ["true", True, '"true"']])
def test_a_choices_values_keep_their_types(http, values):
    body = {"input": "Hi", "questions": [choice(*values)]}
    (answer,) = http.post("/decisions", json=body).json()["answers"]
    assert [it["value"] for it in answer["probabilities"]] == values and answer["choice"] in values


def test_the_model_reads_all_that_langchain_sends(http, scored):
    classifier = native.OpenAIClassifier(model="any", base_url=str(http.base_url), api_key="unused")
    call = AIMessage("Wait", tool_calls=[{"name": "find", "args": {"q": "cats"}, "id": "1"}])
    messages = [HumanMessage("Hello"), call, ToolMessage("Seven", tool_call_id="1")]
    questions = {"late": core.Noul(instructions="Late?")}
    classifier.invoke({"state": messages, "questions": questions})
    prompt = scored[0].prompt[0].content
    assert all(word in prompt for word in ("Hello", "Wait", "find", "cats", "Seven"))
    scored.clear()
    classifier.invoke({"state": {"days": 3}, "questions": questions})
    assert 'Input: {"days": 3}\n' in scored[0].prompt[0].content


@pytest.mark.parametrize(
    ("path", "fields", "cause"),
    [
        ("/decisions", {"input": None}, "input must be"),
        ("/decisions", {"input": "\ud800"}, "surrogate"),
        ("/decisions", {"input": "word " * 5000}, "context"),
        ("/decisions", {"input": [{"role": "user", "content": [IMAGE]}]}, "cannot see"),
        ("/decisions", {"input": [{"type": "function_call_output", "call_id": "1"}]}, "call_id"),
        ("/decisions", {"questions": [LATE | {"instructions": [IMAGE]}]}, "input_image"),
        ("/decisions", {"questions": [LATE | {"choices": CHOICES}]}, "choices"),
        ("/decisions", {"questions": [LATE | {"type": []}]}, "type must be"),
        ("/decisions", {"questions": [LATE] * 401}, "1 to 400"),
        ("/decisions", {"questions": [choice("a", "a")]}, "unique"),
        ("/decisions", {"questions": [choice("a", 1)]}, "string or a boolean"),
        ("/decisions", {"questions": [choice(*map(str, range(256)))]}, "255"),
        ("/decisions", {"temperature": 1}, "temperature"),
        ("/systemone", {"state": None}, "state must be"),
        ("/systemone", {"questions": {}}, "1 to 400"),
        ("/systemone", {"questions": {"cat": {"type": "box"}}}, "box"),
        ("/systemone", {"images": [IMAGE["image_url"]]}, "cannot see"),
        ("/systemone", {"files": ["data:audio/wav;base64,AAAA"]}, "must be an image"),
        ("/systemone", {"examples": "cases.csv"}, "list of pairs"),
        ("/decisions", {"examples": [{"input": "Hi", "answer": "maybe"}]}, "examples[0]"),
        ("/systemone", {"stream": True}, "stream"),
    ],
)
def test_what_cannot_be_honoured_is_refused(http, path, fields, cause):
    response = http.post(path, content=json.dumps(BODIES[path] | fields))
    assert response.status_code == 400 and cause in response.json()["error"]["message"]


def test_a_hint_is_named(http):
    body = http.post("/decisions", json=BODIES["/decisions"] | {"prompt_cache_key": "a"}).json()
    assert "prompt_cache_key" in body["warnings"][0]


@pytest.mark.parametrize("path", BODIES)
def test_each_key_user_and_salt_has_its_own_scope(http, tiny, scored, path):
    asked = [("a", {}), ("b", {}), ("a", {"safety_identifier": "x"}), ("a", {"cache_salt": "x"})]
    with serving(tiny, api_key=["a", "b"]) as url:
        assert http.post(url + path, json=BODIES[path]).status_code == 401
        for key, fields in asked * 2:
            response = http.post(url + path, json=BODIES[path] | fields, headers={"x-api-key": key})
            assert response.is_success
    assert len({it.scope for it in scored}) == len(asked)


@pytest.mark.parametrize("path", BODIES)
def test_work_ends_with_a_timeout_or_a_disconnect(http, monkeypatch, path):
    running = make_endless(monkeypatch, "reply_to")
    assert http.post(path, json=BODIES[path] | {"timeout": 0.05}).status_code == 504
    wait_until(lambda: requests(http.base_url) == 0, 10)
    with posted(http.base_url, path, BODIES[path]):
        wait_until(lambda: running)
    wait_until(lambda: requests(http.base_url) == 0, 10)
    assert not running


def test_granite_routes_a_message_for_each_client(granite, http):
    text, asked = "My card was charged twice.", "What is it about?"
    topics = {"weather": None, "payments": None}
    with serving(granite) as url:
        where = {"model": "granite", "base_url": url, "api_key": "unused"}
        questions = {"it": native.Choice(instructions=asked, choices=topics)}
        first = native.OpenAIDecisions(**where).invoke({"input": text, "questions": questions})
        questions = {"it": core.Choice(instructions=asked, criteria=topics)}
        second = native.OpenAIClassifier(**where).invoke({"state": text, "questions": questions})
        questions = {"it": {"type": "choice", "instructions": asked, "criteria": topics}}
        third = http.post(f"{url}/systemone", json={"state": text, "questions": questions}).json()
    assert first.choices["it"].choice == second.choices["it"].choice == "payments"
    assert third["answers"]["it"]["choice"] == "payments"
