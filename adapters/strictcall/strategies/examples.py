"""Chooses the examples that a request shows."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from strictcall.driver import Ask, complete
from strictcall.errors import InvalidRequestError, warn
from strictcall.example_answers import checked_answers
from strictcall.examples import Examples, best_of
from strictcall.messages import Message, Request
from strictcall.retrieval.similarity import check_ranker
from strictcall.strategies.example_labels import label_votes, weigh_labels
from strictcall.strategies.example_leaks import without_leaks
from strictcall.strategies.trim import Window

# Up to so many are all shown, in their own order, so that the cache holds them.
FEW = 12
# Of more, these are evaluated anew for each input. The nearest is shown whatever its length.
NEAREST = 8
_NEAREST_CHARACTERS = 3_000
# The share of the context that examples leave to the reply, unless `max_tokens` is less.
_FOR_THE_REPLY = 0.25


def prepare_examples(request: Request) -> tuple[Examples, tuple[Message, ...]]:
    """The request's examples, and the assistant's turn for each. Raises for a bad one."""
    check_ranker(request.options.example_ranker)
    if request.options.examples is None:
        raise InvalidRequestError("example_ranker needs examples to choose from.")
    examples = Examples.of(request.options.examples)
    if examples and isinstance(request.prompt, str):
        raise InvalidRequestError("Examples need chat messages: a raw prompt is used as it is.")
    answers = checked_answers(examples, request.output, request.tools)
    if len(examples) > FEW:
        examples.index_by(request.options.example_ranker)
    return examples, answers


def with_examples(request: Request, given: Request, window: Window | None) -> tuple[Request, Ask]:
    """The request with the examples to show, and how to complete it.

    `given` is the same request before its tools were narrowed and its sources added. Without
    `window` the model is a server's, which tells neither its context nor its probabilities.
    """
    examples, answers = prepare_examples(given)
    if not examples:
        return request, complete
    said = [it.content for it in given.messages if it.role == "user" and not it.added]
    text = said[-1] if said else ""
    similarities = functools.cache(
        lambda: examples.similarities(text, given.options.example_ranker)
    )

    def showing(positions: Sequence[int]) -> Request:
        pairs = ((Message("user", examples[at].input, added=True), answers[at]) for at in positions)
        return dataclasses.replace(request, examples=tuple(itertools.chain(*pairs)))

    def fits(positions: Sequence[int]) -> bool:
        if window is None:
            return True
        most = int(window.size * _FOR_THE_REPLY)
        return window.holds(showing(positions), min(request.options.max_tokens or most, most))

    usable = _usable(request, answers)
    usable[examples.left_out(text)] = False
    chosen = [int(at) for at in np.flatnonzero(usable)] if len(examples) <= FEW else None
    if chosen is None or (chosen and not fits(chosen)):
        ranked = best_of(np.where(usable, similarities(), np.float32(-np.inf)), NEAREST)
        chosen = _fitting(list(_affordable(ranked, examples, answers)), fits)
        if ranked and not chosen:
            warn("No example fits in the context beside this input, so none is shown. Raise n_ctx.")
    ask: Ask = functools.partial(without_leaks, complete)
    if window and (votes := label_votes(given, examples, answers, text, similarities)):
        ask = functools.partial(weigh_labels, ask, votes)
    return showing(chosen), ask


def _usable(request: Request, answers: Sequence[Message]) -> "np.typing.NDArray[np.bool_]":
    """No example shows a reply that this request forbids."""
    if not request.tools:
        return np.ones(len(answers), bool)
    names, may_talk = {tool.name for tool in request.callable_tools}, not request.must_call
    return np.array(
        [
            all(it.name in names for it in calls) if (calls := answer.tool_calls) else may_talk
            for answer in answers
        ]
    )


def _affordable(
    ranked: Sequence[int], examples: Examples, answers: Sequence[Message]
) -> Iterator[int]:
    spent = 0
    for at in ranked:
        calls = sum(len(call.arguments) for call in answers[at].tool_calls)
        spent += len(examples[at].input) + len(answers[at].content) + calls
        if spent > _NEAREST_CHARACTERS and at != ranked[0]:
            return
        yield at


def _fitting(ranked: list[int], fits: Callable[[Sequence[int]], bool]) -> list[int]:
    """The nearest comes last, next to the input."""
    if fits(ranked[::-1]):
        return ranked[::-1]
    chosen: list[int] = []
    for at in ranked:
        if fits([at, *chosen]):
            chosen.insert(0, at)
    return chosen
