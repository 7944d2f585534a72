"""Chooses a label by the model's probabilities and the answers of the nearest examples together."""

import dataclasses
import functools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, is_mentioned
from strictcall.driver import Ask, Program, complete
from strictcall.errors import InvalidResultError
from strictcall.examples import Examples
from strictcall.messages import Candidates, Conflict, Message, Reply, Request
from strictcall.outputs.text import ChoiceOutput
from strictcall.outputs.types import Output
from strictcall.retrieval.keywords import WORD, Scores
from strictcall.retrieval.similarity import index_of
from strictcall.retrieval.votes import Voters
from strictcall.schema import Schema
from strictcall.schema.shapes import Constant, Object, String, Value

# The model has seen the nearest examples too, and is surer than it should be.
_MODEL_WEIGHT = 0.5
# The neighbours' favourites that the model scores, beside its own.
_SCORED = 5
# So many examples show whether a label is judged, or found in the input.
_INSPECTED = 32


class Vote(NamedTuple):
    # The key of the field. None if the whole answer is the label.
    key: str | None
    # The neighbours' probability for each label.
    shares: Mapping[Any, float]
    # Whether most inputs of the examples do not state their label.
    is_judged: Callable[[], bool]


def label_votes(
    request: Request,
    examples: Examples,
    answers: Sequence[Message],
    text: str,
    similarities: Callable[[], Scores],
) -> list[Vote]:
    """One for each label of the answer about which the examples have proved to know something."""
    if (output := _result(request)) is None or request.options.prefill:
        return []
    ranker, votes = request.options.example_ranker, []

    def label_of(key: str | None, answer: Message) -> Any:
        return _label(output, key, answer.content or answer.tool_calls[0].arguments)

    def is_judged(key: str | None) -> bool:
        some = range(0, len(examples), math.ceil(len(examples) / _INSPECTED))
        pairs = ((label_of(key, answers[at]), [examples[at].input]) for at in some)
        stated = [is_mentioned(it, Conventions(None, None, texts)) for it, texts in pairs if it]
        return 2 * sum(stated) < len(stated)

    def voters(key: str | None, labels: Sequence[Any]) -> tuple[Voters, Callable[[str], Scores]]:
        given = [label_of(key, it) for it in answers]
        index, to_names = functools.partial(examples.index_by, ranker), _to_names(labels, ranker)
        return Voters(labels, given, index, lambda at: to_names(examples[at].input)), to_names

    for key, labels in _label_fields(output).items():
        name = ("voters", output.key, key, id(ranker))
        found, to_names = examples.once(name, functools.partial(voters, key, labels))
        if found.are_informed:
            shares = found.shares(similarities(), to_names(text))
            votes.append(Vote(key, shares, functools.partial(is_judged, key)))
    return votes


def _to_names(labels: Sequence[Any], ranker: Any) -> Callable[[str], Scores]:
    """How near a text is to each label's own words, such as those of `card_arrival`."""
    if ranker is not None:
        # An embedder would have to read each text twice.
        return lambda _: np.zeros(len(labels), np.float32)
    names = [" ".join(WORD.findall(it)) or it if isinstance(it, str) else "" for it in labels]
    index = functools.cache(lambda: index_of(names, None))
    return lambda text: index().similarities(text)


def weigh_labels(ask: Ask, votes: Sequence[Vote], request: Request) -> Program[Reply]:
    reply = yield from ask(request := dataclasses.replace(request, holds_reply=True))
    conflicts = tuple(
        dataclasses.replace(it, given=False) if _is_short_for_a_label(it, votes) else it
        for it in reply.conflicts
    )
    reply = dataclasses.replace(reply, conflicts=conflicts)
    for vote in votes:
        if reply.finish_reason != "length" and not request.refuses(reply.conflicts):
            reply = yield from _weighed(ask, request, reply, vote)
    return reply


def _is_short_for_a_label(conflict: Conflict, votes: Sequence[Vote]) -> bool:
    """Where the label is a judgement, `transfer` for `failed_transfer` is not a given value."""
    vote = next((it for it in votes if _pointer(it.key) == conflict.path), None)
    if not (vote and conflict.given and (wanted := _words(conflict.wanted))):
        return False
    return any(wanted <= _words(label) for label in vote.shares) and vote.is_judged()


def _words(label: Any) -> set[str]:
    return set(map(str.lower, WORD.findall(label))) if isinstance(label, str) else set()


def _weighed(ask: Ask, request: Request, reply: Reply, vote: Vote) -> Program[Reply]:
    output = _result(request)
    text = reply.tool_calls[0].arguments if reply.tool_calls else reply.text
    if output is None or reply.prose is not None:
        return reply
    written = _label(output, vote.key, text)
    # A text can only stand where the model has begun a text, and a truth where it has not.
    shares = {it: share for it, share in vote.shares.items() if type(it) is type(written)}
    found = _place(reply.raw_text, vote.key, _spelled(output, written)) if len(shares) > 1 else None
    if found is None or (vote.key is not None and text.count(json.dumps(vote.key)) > 1):
        return reply
    labels = list(dict.fromkeys([written, *sorted(shares, key=lambda it: -shares[it])[:_SCORED]]))
    before, end = reply.raw_text[: found.start(1)], reply.raw_text[found.end(1) :][:1]
    candidates = Candidates(tuple(_spelled(output, it) for it in labels), (end,))
    scoring = dataclasses.replace(request.with_options(prefill=before), candidates=candidates)
    scored = yield from complete(scoring)
    chances = combined(dict(zip(labels, scored.scores, strict=True)), shares)
    best, path = max(chances, key=chances.__getitem__), _pointer(vote.key)
    reply = _counting(reply, scored)
    if best != written:
        try:
            again = yield from ask(
                request.with_options(prefill=before + _spelled(output, best) + end)
            )
        except InvalidResultError:  # A validator refuses that label here.
            return reply
        reply = _continued(reply, again, text, path)
    if reply.confidences is None or (path and path not in reply.confidences):
        return reply
    return dataclasses.replace(reply, confidences=_with(reply.confidences, path, chances[best]))


def combined(logprobs: Mapping[Any, float], shares: Mapping[Any, float]) -> dict[Any, float]:
    """The probability of each label that the model has scored. The others keep a part."""
    # A model that hesitates is mostly guessing, while one that is sure may know more than any word.
    trust = _MODEL_WEIGHT * math.exp(max(logprobs.values())) ** 2
    weights = {it: trust * score + math.log(shares[it]) for it, score in logprobs.items()}
    total = float(np.logaddexp.reduce(list(weights.values())))
    covered = sum(shares[it] for it in logprobs) / sum(shares.values())
    return {it: covered * math.exp(weight - total) for it, weight in weights.items()}


def _result(request: Request) -> Output | None:
    """The type of the answer, where that is all that a reply can be."""
    if not request.tools:
        return request.output
    tool = request.tools[0]
    return tool.schema if len(request.tools) == 1 and tool.is_result and request.must_call else None


def _label_fields(output: Output) -> dict[str | None, list[Any]]:
    fields: dict[str | None, list[Any]] = {}
    if isinstance(output, ChoiceOutput):
        fields = {None: list(output.values)}
    elif isinstance(output, Schema):
        fields = {None: _choices(output.root)}
        if len(shapes := output.root.shapes) == 1 and isinstance(shapes[0], Object):
            fields = {member.name: _choices(member.value) for member in shapes[0].members}
    return {key: labels for key, labels in fields.items() if len(labels) > 1}


def _choices(value: Value) -> list[Any]:
    labels: list[Any] = []
    for shape in value.shapes:
        if isinstance(shape, Constant):
            labels.append(shape.value)
        elif isinstance(shape, String) and shape.choices:
            labels += shape.choices
        else:
            return []
    return labels


def _label(output: Output, key: str | None, text: str) -> Any:
    if isinstance(output, ChoiceOutput):
        return text
    data = exact_json.loads(text)
    return data if key is None else data.get(key)


def _spelled(output: Output, label: Any) -> str:
    if isinstance(output, ChoiceOutput):
        return str(label)
    text = json.dumps(label, ensure_ascii=False)
    return text[1:-1] if isinstance(label, str) else text


def _place(raw_text: str, key: str | None, spelled: str) -> re.Match[str] | None:
    """In any dialect's notation. Reasoning comes first, so the last place is the answer's."""
    lead = "" if key is None else rf"(?<!\w){re.escape(key)}(?:\W|<[^<>]*>)+?"
    return [None, *re.finditer(rf"{lead}(?<!\w)({re.escape(spelled)})(?!\w)", raw_text)][-1]


def _pointer(key: str | None) -> str:
    return "" if key is None else pointer.step(key)


def _counting(reply: Reply, scored: Reply) -> Reply:
    own, more = reply.timings, scored.timings
    timings = dataclasses.replace(
        own,
        forward_passes=own.forward_passes + more.forward_passes,
        generation_ms=own.generation_ms + more.prompt_ms + more.generation_ms,
    )
    return dataclasses.replace(reply, timings=timings)


def _continued(first: Reply, again: Reply, text: str, path: str) -> Reply:
    """What stands before the label was dictated to `again`, so `first` knows it better."""
    keys = map(pointer.step, exact_json.loads(text)) if path else iter(())
    earlier = list(iter(keys.__next__, path))

    def is_earlier(place: str) -> bool:
        return "/".join(place.split("/")[:2]) in earlier

    conflicts = tuple(it for it in first.conflicts if is_earlier(it.path))
    reply = again.after(dataclasses.replace(first, conflicts=conflicts))
    if not (first.confidences and reply.confidences):
        return reply
    known = {place: it for place, it in first.confidences.items() if is_earlier(place)}
    return dataclasses.replace(reply, confidences=reply.confidences | known)


def _with(confidences: Mapping[str, float], path: str, confidence: float) -> dict[str, float]:
    """The whole is as sure as all its fields together."""
    changed = {**confidences, path: confidence}
    if path and "" in changed:
        changed[""] = math.prod(it for place, it in changed.items() if place.count("/") == 1)
    return changed
