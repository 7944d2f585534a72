"""Numbers cross the wire as they were written, in both directions."""

import json
from decimal import Decimal

import httpx
import openai
import pytest
from pydantic import BaseModel

import strictcall
from strictcall.messages import Conflict
from tests.server.replies import QUESTION
from tests.support.shop import user

ARGUMENTS = '{"id": 123456789012345678901234567890, "sum": 12345678901234567.890, "fee": 1.50}'
NUMBERS = {"id": {"type": "integer"}, "sum": {"type": "number"}, "fee": {"type": "number"}}
SCHEMA = {"type": "object", "properties": NUMBERS, "required": list(NUMBERS)}
# "@" stands for the arguments as an object, which `json.dumps` would round.
HISTORIES = {
    "/chat/completions": {
        "messages": [
            *user(QUESTION),
            {
                "role": "assistant",
                "tool_calls": [{"id": "1", "function": {"name": "pay", "arguments": ARGUMENTS}}],
            },
            {"role": "tool", "tool_call_id": "1", "content": "@"},
        ]
    },
    "/responses": {
        "input": [
            *user(QUESTION),
            {"type": "function_call", "call_id": "1", "name": "pay", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "1", "output": "@"},
        ]
    },
    "/messages": {
        "messages": [
            *user(QUESTION),
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "pay", "input": "@"}],
            },
            *user([{"type": "tool_result", "tool_use_id": "1", "content": ["@"]}]),
        ]
    },
}


@pytest.mark.parametrize("path", HISTORIES)
def test_the_model_is_shown_the_numbers_of_a_history(scripted_url, script, path):
    script.say("Paid.")
    body = json.dumps(HISTORIES[path]).replace('"@"', ARGUMENTS)
    response = httpx.post(scripted_url + path, content=body).json()
    if path == "/responses":
        again = {"input": "Sure?", "previous_response_id": response["id"]}
        assert httpx.post(scripted_url + path, json=again).is_success
    assert script.prompts[-1].count(ARGUMENTS) == 2


@pytest.mark.usefixtures("values_given")
def test_the_input_of_a_call_is_exact(scripted_url, script):
    script.say(f'<tool_call>{{"name": "pay", "arguments": {ARGUMENTS}}}</tool_call>')
    body = {"messages": user(QUESTION), "tools": [{"name": "pay", "input_schema": SCHEMA}]}
    response = httpx.post(f"{scripted_url}/messages", json=body)
    assert f'"input":{ARGUMENTS.replace(" ", "")}' in response.text


@pytest.mark.parametrize("number", ["1e999", "-1e999", "1e-999999999", "NaN", "1e" + "9" * 30])
def test_a_number_that_no_reader_can_take_is_refused(http, number):
    response = http.post("/responses", content=f'{{"input": "x", "metadata": {{"a": {number}}}}}')
    assert response.status_code == 400


class Payment(BaseModel):
    id: int
    sum: Decimal
    fee: Decimal


@pytest.fixture
def remote(scripted_url):
    with openai.OpenAI(base_url=scripted_url, api_key="unused") as client:
        yield strictcall.RemoteModel(client)


def test_a_remote_result_is_exact(remote, script):
    script.say(ARGUMENTS)
    paid = strictcall.Generator(remote, Payment)(ARGUMENTS)
    written = json.loads(ARGUMENTS, parse_int=str, parse_float=str)
    assert {name: str(value) for name, value in paid} == written


def test_a_remote_schema_is_exact(remote, script):
    most = "0.10000000000000000001"
    fee = f'{{"fee": {{"type": "number", "maximum": {most}}}}}'
    schema = strictcall.JsonSchema(
        f'{{"type": "object", "properties": {fee}, "required": ["fee"]}}'
    )
    script.say(f'{{"fee": {most}}}')
    assert strictcall.Generator(remote, schema)(most) == {"fee": Decimal(most)}


def test_a_remote_conflict_is_exact(agent_model, remote, monkeypatch):
    conflict = Conflict("", {"fee": Decimal("0.10000000000000000002")}, Decimal("1.50"), "enum")

    def refusing(request):
        raise strictcall.ConflictError("Refused.", None, [conflict])

    monkeypatch.setattr(agent_model._runtime, "prepare", refusing)
    with pytest.raises(strictcall.ConflictError) as raised:
        strictcall.Generator(remote, int)("Go")
    assert repr(raised.value.conflicts) == repr((conflict,))


def test_an_option_or_a_schema_may_spell_a_number_in_any_way(http):
    schema = '{"type": "number", "minimum": 2.50, "maximum": 25e-1, "multipleOf": 0.50}'
    options = '"temperature": 0.70, "min_p": 1e-5, "logit_bias": {"5": 1.00}, "timeout": 6E1'
    body = (
        f'{{"prompt": "a", "on_conflict": "allow", "grammar_json_functions": {schema}, {options}}}'
    )
    response = http.post("/completions", content=body)
    assert float(response.json()["choices"][0]["text"]) == 2.5
