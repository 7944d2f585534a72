"""A model that is about to repeat a call in vain is told once."""

import json

import pytest

from langchain_strictcall import ChatLlamaCpp
from tests.support.generic import answer, call, calls

JOB = {"type": "object", "properties": {"job": {"type": "integer"}}, "required": ["job"]}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": JOB}}
    for name in ("status", "log")
]
TOLD = "has just had the same result twice"
PENDING = ("status", '{"job": 7}', "pending")
LOG = ("log", '{"job": 7}', "empty")
AGAIN = call("status", job=7)


def history(*steps):
    """A step is a tool's name, its arguments and its result, or else what the user says."""
    messages = [{"role": "user", "content": "What is the status of job 7?"}]
    for number, step in enumerate(steps):
        if isinstance(step, str):
            messages.append({"role": "user", "content": step})
            continue
        function = {"name": step[0], "arguments": step[1]}
        made = {"id": f"c{number}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": step[2]})
    return messages


@pytest.fixture(params=["whole", "streamed"])
def reply(request, script, starter_path):
    llm = ChatLlamaCpp(model_path=starter_path).bind_tools(TOOLS)

    def reply(*steps):
        if request.param == "whole":
            return llm.invoke(history(*steps))
        first, *rest = llm.stream(history(*steps))
        return sum(rest, first)

    return reply


def made(message):
    return [(it["name"], it["args"]) for it in message.tool_calls]


def test_a_model_that_is_told_may_answer(reply, script):
    script.say(AGAIN, answer("It is pending."))
    message = reply(PENDING, PENDING)
    assert (message.text, made(message)) == ("It is pending.", [])
    assert "confidences" not in message.response_metadata
    assert [prompt.count(TOLD) for prompt in script.prompts] == [0, 1]


def test_a_model_that_insists_gets_its_call(reply, script):
    script.say(AGAIN)
    message = reply(PENDING, PENDING)
    assert made(message) == [("status", {"job": 7})]
    assert len(message.response_metadata["confidences"]) == 1
    assert len(script.prompts) == 2


def test_the_calls_beside_a_repetition_are_withdrawn_too(reply, script):
    script.say(calls(("log", {"job": 7}), ("status", {"job": 7})), call("log", job=7))
    assert made(reply(PENDING, PENDING)) == [("log", {"job": 7})]
    assert "another call in the same reply" in script.prompts[1]


@pytest.mark.parametrize(
    ("steps", "is_told"),
    [
        ([PENDING], False),
        ([PENDING, ("status", '{"job":7}', "pending")], True),
        ([PENDING, ("status", '{"job": 7}', "running")], False),
        ([PENDING, "Look again.", PENDING], False),
        ([LOG, LOG], False),
        ([PENDING, LOG, PENDING, LOG], True),
        ([PENDING, LOG, PENDING, ("log", '{"job": 8}', "empty")], False),
    ],
)
def test_what_counts_as_a_loop(scripted, script, steps, is_told):
    script.say(AGAIN)
    scripted.create_chat_completion(history(*steps), tools=TOOLS)
    assert (TOLD in script.prompts[-1]) == is_told


@pytest.mark.parametrize("arguments", ["", '{"job": 1.50}'])
def test_odd_arguments_in_the_history_do_no_harm(scripted, script, arguments):
    script.say(AGAIN)
    step = ("status", arguments, "Error")
    response = scripted.create_chat_completion(history(step, step), tools=TOOLS)
    (only,) = response["choices"][0]["message"]["tool_calls"]
    assert json.loads(only["function"]["arguments"]) == {"job": 7}


def test_granite_is_told_and_replies_again(granite):
    # It has to call, and has nothing else to call.
    fields = {"tools": TOOLS[:1], "tool_choice": "required", "temperature": 0}
    messages = history(PENDING, PENDING)
    told = granite.create_chat_completion(messages, **fields)
    once = granite.create_chat_completion(messages[:3], **fields)
    (only,) = told["choices"][0]["message"]["tool_calls"]
    assert json.loads(only["function"]["arguments"]) == {"job": 7}
    assert told["usage"]["completion_tokens"] > 1.5 * once["usage"]["completion_tokens"]
