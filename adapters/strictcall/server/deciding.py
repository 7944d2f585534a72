"""The endpoints that answer typed questions: OpenAI's, and llama-server's System One."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from strictcall.cancellation import checkpoint
from strictcall.decisions import Decider, Decision
from strictcall.errors import InvalidRequestError
from strictcall.examples import MAX_EXAMPLES, pairs_of
from strictcall.messages import Usage
from strictcall.options.parsing import refuse_unknown
from strictcall.server.work import Call, Decisions
from strictcall.wire import openai_decisions
from strictcall.wire.fields import (
    Json,
    as_list,
    as_object,
    located,
    take_name,
    take_neutral,
)
from strictcall.wire.hints import take_hints
from strictcall.wire.openai_chat.request import USER_FIELDS, scope_of

MAX_QUESTIONS = 400

_SHARED_FIELDS = ("questions", "examples", "timeout", "cache_salt", *USER_FIELDS)
_FILE_FIELDS = ("files", "images")


def decisions(call: Call) -> Decisions:
    fields = call.fields
    take_neutral(fields, {"stream": False})
    refuse_unknown(fields, ["input", *openai_decisions.HINTS, *_SHARED_FIELDS])
    take_hints(fields, openai_decisions.HINTS)
    state = openai_decisions.parse_input(fields.get("input"))
    given = as_list(fields.get("questions"), "questions")
    _check_count(given)
    asked = openai_decisions.parse_questions(given)
    examples = []
    for at, (shown, answer) in enumerate(_examples(fields)):
        checkpoint()
        with located(f"examples[{at}]"):
            labels = openai_decisions.parse_answer(answer, asked)
            examples.append((openai_decisions.parse_input(shown), labels))

    def write(answers: list[Json], usage: Usage) -> Json:
        written = [it.write(answer) for it, answer in zip(asked.values(), answers, strict=True)]
        return {"answers": written, "usage": openai_decisions.write_usage(usage)}

    return _work(call, state, {key: it.question for key, it in asked.items()}, examples, write)


def system_one(call: Call) -> Decisions:
    fields = call.fields
    take_neutral(fields, {"stream": False})
    refuse_unknown(fields, ["state", *_FILE_FIELDS, *_SHARED_FIELDS])
    questions = as_object(fields.get("questions"), "questions")
    _check_count(questions)

    def write(answers: list[Json], usage: Usage) -> Json:
        written = dict(zip(questions, map(_system_one_answer, answers), strict=True))
        return {
            "answers": written,
            "usage": {"input_tokens": usage.prompt_tokens, "output_tokens": 0},
        }

    return _work(call, _system_one_state(fields), questions, _examples(fields), write)


def _system_one_state(fields: Json) -> Any:
    state = fields.get("state")
    urls = [url for name in _FILE_FIELDS for url in as_list(fields.get(name, []), name)]
    if not all(isinstance(url, str) and url.lower().startswith("data:image/") for url in urls):
        raise InvalidRequestError("Each of files and images must be an image as a data URL.")
    if not urls:
        return state
    images = [{"type": "image_url", "image_url": url} for url in urls]
    return images if state is None else [*images, state]


def _system_one_answer(answer: Json) -> Json:
    """In this format, confidence is 0 for an answer that is as spread out as a guess."""
    chances = list(answer.get("probabilities", {}).values())
    if (count := len(chances)) < 2:
        return answer
    if answer["type"] == "choice":
        spread, of_guess = 1 - max(chances), 1 - 1 / count
    else:
        likeliest = chances.index(max(chances))
        spread = sum(it * abs(level - likeliest) for level, it in enumerate(chances))
        of_guess = sum(abs(level - (count - 1) / 2) for level in range(count)) / count
    return answer | {"confidence": max(0.0, 1 - spread / of_guess)}


def _check_count(questions: Collection[Any]) -> None:
    if not 0 < len(questions) <= MAX_QUESTIONS:
        raise InvalidRequestError(f"questions must hold 1 to {MAX_QUESTIONS} questions.")


def _examples(fields: Json) -> list[tuple[Any, Any]]:
    return pairs_of(fields.get("examples", ()), "examples", MAX_EXAMPLES)


def _work(
    call: Call,
    state: Any,
    questions: Mapping[Any, Any],
    examples: Sequence[tuple[Any, Any]],
    write: Callable[[list[Json], Usage], Json],
) -> Decisions:
    """Each question is a task, so that one request does not take every sequence."""
    runtime, timeout = call.served.runtime, call.fields.get("timeout")
    salt = take_name(call.fields, "cache_salt")
    owners = (call.key, *scope_of(call.fields), salt and f"cache_salt={salt}")
    scope = tuple(filter(None, owners))
    decider = Decider(runtime, questions, examples=examples, timeout=timeout, scope=scope)

    def respond(found: list[Decision]) -> Json:
        call.record.prompt_tokens = tokens = sum(it.input_tokens for it in found)
        call.record.cached_tokens = cached = sum(it.cached_tokens for it in found)
        answers = [answer for it in found for answer in it.answers.values()]
        return {"model": call.model_name, **write(answers, Usage(tokens, 0, cached))}

    return Decisions(decider.task_for_each_question(state), respond)
