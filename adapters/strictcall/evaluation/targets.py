"""Runs a Generator, a Runnable or a function over inputs, and reads what each returns."""

import inspect
import math
from collections import abc
from typing import Any, NamedTuple

from strictcall.errors import ConflictError, InvalidRequestError
from strictcall.generator import Generator, results_of
from strictcall.messages import Usage
from strictcall.options.request import RequestOptions
from strictcall.result import Result
from strictcall.strategies.questions import is_answer, likeliest

# A Runnable's batch tells of no progress, so it gets this many inputs at a time.
_BATCH = 32


class Answer(NamedTuple):
    value: Any = None
    # "error" or "conflict", and what it was.
    failure: tuple[str, str] | None = None
    confidence: float | None = None
    usage: Usage | None = None
    is_message: bool = False
    # What the model wanted instead of the value that it returned.
    conflict: str = ""
    # Of a decision, the answers with their probabilities. `value` has the likeliest of each.
    decision: abc.Mapping[str, Any] | None = None


def outcomes_of(
    target: Any, inputs: list[Any], options: RequestOptions
) -> abc.Generator[tuple[int, Any]]:
    """Each input's position, and what was returned or raised for it."""
    if isinstance(target, Generator):
        return results_of(target, inputs, options)
    if options:
        raise InvalidRequestError(
            f"Only a Generator takes {', '.join(options)} from evaluate. Set it on the target."
        )
    if hasattr(target, "batch") and hasattr(target, "invoke"):
        return _in_batches(target, inputs)
    if not callable(target) or inspect.iscoroutinefunction(target):
        raise InvalidRequestError(
            "evaluate takes a Generator, a Runnable, or a function of one input that is not "
            f"async; not {target!r:.80}."
        )
    return _one_by_one(target, inputs)


def answer_of(outcome: Any) -> Answer:
    if isinstance(outcome, Exception):
        kind = "conflict" if isinstance(outcome, ConflictError) else "error"
        usage = getattr(getattr(outcome, "partial", None), "usage", None)
        message = f"{type(outcome).__name__}: {outcome}"
        return Answer(failure=(kind, message), usage=usage if isinstance(usage, Usage) else None)
    if isinstance(outcome, Result):
        bent = (
            f"The model wanted {it.wanted!r} at {it.path or 'the root'}."
            for it in outcome.conflicts
        )
        whole = outcome.fields.get("")
        confidence = whole.confidence if whole else None
        return Answer(outcome.value, None, confidence, outcome.usage, conflict=" ".join(bent))
    # From `with_structured_output(include_raw=True)`.
    if isinstance(outcome, dict) and outcome.keys() >= {"raw", "parsed", "parsing_error"}:
        answer = answer_of(outcome["parsing_error"] or outcome["parsed"])
        return answer._replace(usage=_usage(outcome["raw"]))
    if hasattr(outcome, "tool_calls") and hasattr(outcome, "usage_metadata"):
        calls = [{"name": it["name"], "args": it["args"]} for it in outcome.tool_calls]
        return Answer(calls or outcome.content, usage=_usage(outcome), is_message=True)
    return _decided(outcome) or Answer(outcome)


def _decided(outcome: Any) -> Answer | None:
    """What `Model.decide` or a LangChain decision model returns, as the label of each answer."""
    answers, usage = outcome, None
    if hasattr(outcome, "nouls") and hasattr(outcome, "answers"):
        answers = {name: it.model_dump() for name, it in outcome.answers.items()}
        if counts := outcome.usage:
            usage = Usage(counts["input_tokens"], counts["output_tokens"], 0)
    if not (isinstance(answers, dict) and answers and all(map(is_answer, answers.values()))):
        return None
    labels, chances = zip(*map(likeliest, answers.values()), strict=True)
    value = dict(zip(answers, labels, strict=True))
    return Answer(value, None, math.prod(chances), usage, decision=answers)


def as_decided(expected: Any, decision: abc.Mapping[str, Any]) -> Any:
    """A case may give the only answer bare, and a level in place of its number."""
    if not isinstance(expected, dict):
        if len(decision) > 1:
            return expected
        expected = dict.fromkeys(decision, expected)
    read = dict(expected)
    for name, given in expected.items():
        legend = decision.get(name, {}).get("legend", {})
        if type(given) is not int:
            read[name] = next((at for at, level in legend.items() if level == given), given)
    return read


def _usage(message: Any) -> Usage | None:
    if not (counts := getattr(message, "usage_metadata", None)):
        return None
    cached = counts.get("input_token_details", {}).get("cache_read", 0)
    reasoning = counts.get("output_token_details", {}).get("reasoning", 0)
    return Usage(counts["input_tokens"], counts["output_tokens"], cached, reasoning)


def _in_batches(runnable: Any, inputs: list[Any]) -> abc.Generator[tuple[int, Any]]:
    for start in range(0, len(inputs), _BATCH):
        some = inputs[start : start + _BATCH]
        yield from enumerate(runnable.batch(some, return_exceptions=True), start)


def _one_by_one(
    function: abc.Callable[[Any], Any], inputs: list[Any]
) -> abc.Generator[tuple[int, Any]]:
    for index, given in enumerate(inputs):
        try:
            outcome = function(given)
        except Exception as error:
            outcome = error
        yield index, outcome
