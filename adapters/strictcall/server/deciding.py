"""The endpoints that answer typed questions: OpenAI's, and llama-server's System One."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from strictcall.decisions import Decider, Decision
from strictcall.errors import InvalidRequestError
from strictcall.messages import Usage
from strictcall.options.parsing import refuse_unknown
from strictcall.server.work import Call, Decisions
from strictcall.wire import openai_decisions
from strictcall.wire.fields import (
    Json,
    as_list,
    as_object,
    located,
    refuse_unsupported,
    take_name,
    take_neutral,
)
from strictcall.wire.hints import take_hints
from strictcall.wire.openai_chat.request import USER_FIELDS, scope_of

MAX_QUESTIONS = 400

_SHARED_FIELDS = ("questions", "timeout", "cache_salt", *USER_FIELDS)


def decisions(call: Call) -> Decisions:
    fields = call.fields
    take_neutral(fields, {"stream": False})
    refuse_unknown(fields, ["input", *openai_decisions.HINTS, *_SHARED_FIELDS])
    take_hints(fields, openai_decisions.HINTS)
    state = openai_decisions.parse_input(fields.get("input"))
    given = as_list(fields.get("questions"), "questions")
    _check_count(given)
    asked = []
    for index, question in enumerate(given):
        with located(f"questions[{index}]"):
            asked.append(openai_decisions.parse_question(question))

    def write(answers: list[Json], usage: Usage) -> Json:
        written = [it.write(answer) for it, answer in zip(asked, answers, strict=True)]
        return {"answers": written, "usage": openai_decisions.write_usage(usage)}

    named = [(it.name or str(index), it.question) for index, it in enumerate(asked)]
    return _work(call, state, named, write)


def system_one(call: Call) -> Decisions:
    fields = call.fields
    take_neutral(fields, {"stream": False})
    refuse_unsupported(fields, dict.fromkeys(("files", "images"), "a decision reads text and JSON"))
    refuse_unknown(fields, ["state", *_SHARED_FIELDS])
    questions = as_object(fields.get("questions"), "questions")
    _check_count(questions)

    def write(answers: list[Json], usage: Usage) -> Json:
        written = dict(zip(questions, map(_system_one_answer, answers), strict=True))
        return {
            "answers": written,
            "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": 0},
        }

    return _work(call, fields.get("state"), list(questions.items()), write)


def _system_one_answer(answer: Json) -> Json:
    """In this format a choice's confidence is 0 when all its labels are equally likely."""
    count = len(answer.get("probabilities", ()))
    if answer["type"] != "choice" or count == 1:
        return answer
    return answer | {"confidence": max(0.0, (count * answer["confidence"] - 1) / (count - 1))}


def _check_count(questions: Collection[Any]) -> None:
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise InvalidRequestError(f"questions must hold 1 to {MAX_QUESTIONS} questions.")


def _work(
    call: Call,
    state: Any,
    questions: Sequence[tuple[str, Any]],
    write: Callable[[list[Json], Usage], Json],
) -> Decisions:
    """Each question is a task, so that one request does not take every sequence."""
    runtime, timeout = call.served.runtime, call.fields.get("timeout")
    salt = take_name(call.fields, "cache_salt")
    owners = (call.key, *scope_of(call.fields), salt and f"cache_salt={salt}")
    scope = tuple(filter(None, owners))
    deciders = [Decider(runtime, {name: it}, timeout, scope) for name, it in questions]

    def respond(found: list[Decision]) -> Json:
        call.record.prompt_tokens = tokens = sum(it.input_tokens for it in found)
        call.record.cached_tokens = cached = sum(it.cached_tokens for it in found)
        answers = [answer for it in found for answer in it.answers.values()]
        return {"model": call.model_name, **write(answers, Usage(tokens, 0, cached))}

    return Decisions([decider.task(state) for decider in deciders], respond)
