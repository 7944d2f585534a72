"""`on_overflow="trim"`: what stays, what goes, and what the cache keeps."""

import json
import re

import httpx
import pytest
from llama_index.core.llms import ChatMessage

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from strictcall.errors import ContextOverflowError
from tests.support.generic import answer, call
from tests.support.http import serving

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = [{"type": "function", "function": {"name": "read", "parameters": PATH}}]
START = [
    {"role": "system", "content": "Be careful."},
    {"role": "user", "content": "Read every file."},
]


def step(*results):
    """One reply that reads a file for each of the (path, text) pairs, and its results."""
    calls = [
        {
            "id": path,
            "type": "function",
            "function": {"name": "read", "arguments": json.dumps({"path": path})},
        }
        for path, _ in results
    ]
    return [
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": path, "content": text} for path, text in results),
    ]


def contents(number, lines=20):
    return f"text{number}x " + "The line is much like the others.\n" * lines + f"end{number}x"


def numbers(kind, prompt):
    return re.findall(kind + r"(\d+)x", prompt)


def run_agent(model, script, steps):
    """Returns each response."""
    messages, responses = list(START), []
    for number in range(steps):
        script.say(call("read", path=f"file{number}x"))
        response = model.create_chat_completion(messages, tools=READ)
        message = response["choices"][0]["message"]
        (made,) = message["tool_calls"]
        result = contents(number, 5 + number * 7 % 30)
        messages += [message, {"role": "tool", "tool_call_id": made["id"], "content": result}]
        responses.append(response)
    return responses


def cached_share(responses):
    usages = [response["usage"] for response in responses]
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    return cached / sum(usage["prompt_tokens"] for usage in usages)


@pytest.fixture
def small(script, starter_path):
    script.say(answer("Done."))
    with strictcall.Model(starter_path, n_ctx=1024, on_overflow="trim") as model:
        yield model


def test_a_long_run_keeps_its_task_and_its_cache(script, starter_path):
    with strictcall.Model(starter_path, n_ctx=4096, on_overflow="trim") as model:
        responses = run_agent(model, script, 40)
    assert cached_share(responses) >= 0.7
    assert "trimmed" not in responses[5]["choices"][0]
    for number, prompt in enumerate(script.prompts[1:]):
        assert "Be careful." in prompt
        assert "Read every file." in prompt
        assert contents(number, 5 + number * 7 % 30) in prompt.replace("\\n", "\n")
        assert numbers("file", prompt) == numbers("text", prompt)
    last = script.prompts[-1]
    assert responses[-1]["choices"][0]["trimmed"] == {
        "dropped_messages": 2 * (39 - len(numbers("file", last))),
        "shortened_results": last.count("characters left out"),
    }
    assert "Some earlier turns were left out" in last


def test_parallel_calls_go_with_their_results(small, script):
    pairs = ([(f"file{n}x", contents(n, 6)) for n in (at, at + 1)] for at in range(0, 40, 2))
    messages = START + [message for pair in pairs for message in step(*pair)]
    small.create_chat_completion(messages, tools=READ)
    kept = numbers("file", script.prompts[-1])
    assert kept == numbers("text", script.prompts[-1])
    assert kept[-2:] == ["38", "39"]
    assert len(kept) in range(2, 40, 2)


@pytest.mark.parametrize("lines", [200, 100_000])
def test_a_huge_result_is_cut_with_a_mark(small, script, lines):
    messages = START + step(("a", contents(1, lines)), ("b", contents(2, 2)))
    (choice,) = small.create_chat_completion(messages, tools=READ)["choices"]
    assert choice["trimmed"] == {"dropped_messages": 0, "shortened_results": 1}
    assert re.search(r"(?s)text1x.*\[\.\.\. [\d,]+ characters left out.*end1x", script.prompts[-1])
    assert script.prompts[-1].count("left out") == 1


def test_the_default_raises_and_names_the_option(small):
    messages = START + step(("a", contents(1, 200)))
    with pytest.raises(ContextOverflowError, match="on_overflow='trim'"):
        small.create_chat_completion(messages, tools=READ, on_overflow="raise")


def test_the_users_words_are_never_cut(small):
    later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "a b " * 900}]
    with pytest.raises(ContextOverflowError, match="Trimming keeps"):
        small.create_chat_completion(START + later)


def test_both_frameworks_take_the_option(script, starter_path):
    script.say("Fine.")
    turns = [(role, contents(n, 5)) for n in range(15) for role in ("user", "assistant")][:-1]
    chat = ChatLlamaCpp(model_path=starter_path, n_ctx=1024, on_overflow="trim")
    trimmed = chat.invoke(turns).response_metadata["trimmed"]
    assert trimmed["dropped_messages"] > 0
    first, *rest = chat.stream(turns)
    assert sum(rest, first).response_metadata["trimmed"] == trimmed
    llm = LlamaCPP(model_path=starter_path, context_window=1024, on_overflow="trim")
    reply = llm.chat([ChatMessage(role=role, content=text) for role, text in turns])
    assert reply.additional_kwargs["trimmed"]["dropped_messages"] > 0


def test_a_request_over_http_takes_the_option(script, starter_path):
    script.say(answer("Done."))
    body = {"messages": START + step(("a", contents(1, 5000))), "tools": READ}
    with strictcall.Model(starter_path, n_ctx=1024) as model, serving(model) as url:
        refused, taken = (
            httpx.post(f"{url}/chat/completions", json=body | fields, timeout=60).json()
            for fields in ({}, {"on_overflow": "trim"})
        )
    assert "on_overflow='trim'" in refused["error"]["message"]
    assert taken["choices"][0]["trimmed"]["shortened_results"] == 1


def test_truncation_auto_trims_on_responses(script, starter_path):
    script.say("Done.")
    turns = [{"role": role, "content": contents(1, 60)} for role in ("user", "assistant")]
    body = {"input": [*START, *turns * 3, {"role": "user", "content": "Go on."}]}
    with strictcall.Model(starter_path, n_ctx=1024) as model, serving(model) as url:
        refused, taken = (
            httpx.post(f"{url}/responses", json=body | {"truncation": it}, timeout=60).json()
            for it in ("disabled", "auto")
        )
    assert "on_overflow='trim'" in refused["error"]["message"]
    assert (taken["status"], taken["truncation"]) == ("completed", "auto")


def test_granite_answers_from_what_is_left(granite_path):
    log = "The line is much like the others.\n" * 300 + "The build failed with code 4173."
    messages = [{"role": "user", "content": "Read build.log. With what code did the build fail?"}]
    messages += step(("build.log", log))
    with strictcall.Model(granite_path, n_ctx=512, on_overflow="trim") as model:
        response = model.create_chat_completion(messages, tools=READ, temperature=0)
    (choice,) = response["choices"]
    assert "4173" in choice["message"]["content"]
    assert choice["trimmed"]["shortened_results"] == 1
