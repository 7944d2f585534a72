"""`evaluate`: from a target and labelled cases to a report."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Unpack

import pydantic
from tqdm.auto import tqdm

from strictcall import exact_json, pointer
from strictcall.errors import InvalidRequestError
from strictcall.evaluation.comparison import Normalize, key_of, plain_spacing
from strictcall.evaluation.report import Report
from strictcall.evaluation.scores import Case, scores_of
from strictcall.evaluation.targets import Answer, answer_of, as_decided, outcomes_of
from strictcall.example_answers import answer_text, calls_in, words_of
from strictcall.examples import evaluating, pairs_of
from strictcall.generator import Generator, Pairs, output_of
from strictcall.json_data import json_data
from strictcall.messages import Usage
from strictcall.options.request import RequestOptions
from strictcall.outputs.text import ChoiceOutput
from strictcall.outputs.types import Output
from strictcall.schema import Schema
from strictcall.schema.check.places import Place


def evaluate(
    target: Any,
    pairs: Pairs,
    *,
    normalize: Callable[[str], Hashable] = plain_spacing,
    progress: bool | None = None,
    **options: Unpack[RequestOptions],
) -> Report:
    """Runs labelled cases, and reports how often the results are right.

    A case that is also among the target's examples is not shown as an example for itself.

    Args:
        target: A `Generator`, a LangChain Runnable, or any function of one input.
        pairs: Each is an input and its right answer, as an object or as JSON data.
        normalize: Two strings are the same if it gives the same for both, as `str.casefold` does
            for "Porto" and "porto". By default only spacing and Unicode's forms may differ.
        progress: Show a progress bar on standard error. The default is to, on a terminal.
        **options: For every request of a `Generator`.
    """
    given = pairs_of(pairs, "pairs")
    if not given:
        raise InvalidRequestError("evaluate needs at least one pair of an input and its answer.")
    if not callable(normalize):
        raise InvalidRequestError(f"normalize must be a function of a string, not {normalize!r}.")
    output = output_of(target) if isinstance(target, Generator) else None
    inputs = [it for it, _ in given]
    expected = [_expected(at, answer, output) for at, (_, answer) in enumerate(given)]
    began = time.perf_counter()
    answers = _answers(target, inputs, options, progress)
    seconds = time.perf_counter() - began
    if output is None:
        expected = _like_results(expected, [it for _, it in given], answers)
    cases = tuple(
        _case(at, inputs[at], expected[at], answer, normalize) for at, answer in enumerate(answers)
    )
    is_label = functools.partial(_is_label, output) if output else None
    fields, confusion = scores_of(cases, normalize, is_label)
    counts = [dataclasses.astuple(it.usage) for it in answers if it.usage]
    usage = Usage(*map(sum, zip(*counts, strict=True))) if counts else None
    return Report(cases=cases, fields=fields, confusion=confusion, seconds=seconds, usage=usage)


def _answers(
    target: Any, inputs: list[Any], options: RequestOptions, progress: bool | None
) -> list[Answer]:
    answers = [Answer()] * len(inputs)
    with (
        evaluating(_texts(inputs)),
        contextlib.closing(outcomes_of(target, inputs, options)) as outcomes,
        tqdm(
            total=len(inputs), unit="case", disable=None if progress is None else not progress
        ) as bar,
    ):
        for index, outcome in outcomes:
            answers[index] = answer_of(outcome)
            bar.update()
    return answers


def _texts(given: Any) -> Iterator[str]:
    """An input may be messages, or the variables of a prompt template."""
    if isinstance(given, str):
        yield given
    elif isinstance(given, Mapping | list | tuple):
        for part in given.values() if isinstance(given, Mapping) else given:
            yield from _texts(part)
    elif hasattr(given, "content"):
        yield from _texts(given.content)


def _expected(at: int, answer: Any, output: Output | None) -> Any:
    """Plain data is read as a result is, so that it gains the same defaults and spelling."""
    try:
        data = json_data(answer)
        if output is None or _is_built(answer):
            return data
        if isinstance(output, ChoiceOutput) and any(
            key_of(json_data(it), str) == key_of(data, str) for it in output.values.values()
        ):
            return data
        return json_data(output.load(answer_text(data, output)))
    except (ValueError, RecursionError) as error:
        reason = str(error).rstrip(".")
        raise InvalidRequestError(f"The answer of pairs[{at}] is not valid: {reason}.") from None


def _is_built(answer: Any) -> bool:
    """Its validators have run, and may change it if they run again."""
    return isinstance(answer, pydantic.BaseModel) or dataclasses.is_dataclass(answer)


def _like_results(expected: list[Any], given: list[Any], answers: Sequence[Answer]) -> list[Any]:
    """With no schema at hand, the results show how the expected answers are to be read."""
    if any(it.decision for it in answers):
        pairs = zip(expected, answers, strict=True)
        return [as_decided(data, it.decision) if it.decision else data for data, it in pairs]
    if any(it.is_message for it in answers):
        return [
            [{"name": name, "args": args} for name, args in calls_in(it) or ()] or words_of(it)
            for it in expected
        ]
    kinds = {type(it.value) for it in answers if it.value is not None}
    if len(kinds) != 1 or not issubclass(kind := kinds.pop(), pydantic.BaseModel):
        return expected
    read = list(expected)
    for at, data in enumerate(expected):
        # An answer that the class refuses, or has no keys for, stays as it is, and is a mistake.
        if isinstance(given[at], Mapping):
            with contextlib.suppress(ValueError):
                unknown = {key: it for key, it in data.items() if key not in kind.model_fields}
                read[at] = unknown | json_data(kind.model_validate_json(exact_json.dumps(data)))
    return read


def _case(at: int, given: Any, expected: Any, answer: Answer, normalize: Normalize) -> Case:
    try:
        got = json_data(answer.value)
    except (ValueError, RecursionError) as error:
        got, answer = None, Answer(failure=("error", f"The result is not data: {error}"))
    is_same = key_of(expected, normalize) == key_of(got, normalize)
    # A value that was returned in spite of a conflict is what the caller gets, and may be right.
    mistake = ("conflict", answer.conflict) if answer.conflict else ("wrong", None)
    outcome, message = answer.failure or (("right", None) if is_same else mistake)
    return Case(
        index=at,
        input=given,
        expected=expected,
        got=got,
        outcome=outcome,
        message=message,
        confidence=answer.confidence,
    )


def _is_label(output: Output, path: str) -> bool:
    if not isinstance(output, Schema):
        return isinstance(output, ChoiceOutput)
    place = Place(output, tuple(pointer.keys(path)))
    return bool(place.choices) or place.types - {"null"} == {"boolean"}
