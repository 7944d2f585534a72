"""Answers typed questions about a state by scoring each label. Nothing is sampled."""

import contextlib
import dataclasses
import functools
import json
import threading
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from strictcall import driver
from strictcall.driver import Program
from strictcall.errors import InvalidRequestError
from strictcall.messages import Candidates, Message, Reply, Request
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.runtime import Runtime
from strictcall.strategies.questions import Answer, Question, parse_questions, state_text

_PREFILL = '{"answer": "'
_EMPTY_STATE = state_text("")

_Scores = tuple[float, ...]
# For each model, the scores that recent questions get for an empty state.
_priors: weakref.WeakKeyDictionary[Runtime, LRUCache[Any, _Scores]] = weakref.WeakKeyDictionary()
_priors_lock = threading.Lock()


class Decision(NamedTuple):
    answers: dict[str, Answer]
    # The sum of the questions' prompts, each with the state.
    input_tokens: int
    cached_tokens: int


class Decider:
    """Questions that have been checked, for any number of states."""

    def __init__(
        self,
        runtime: Runtime,
        questions: Mapping[str, Any],
        timeout: float | None = None,
        scope: tuple[str, ...] = (),
    ) -> None:
        check_decides(runtime)
        self._runtime = runtime
        self._questions = parse_questions(questions)
        self._scope = scope
        self._options = parse_options(Options, {} if timeout is None else {"timeout": timeout})

    def task(self, state: Any) -> driver.Task[Decision]:
        return self._runtime.task(self._decide(state_text(state)))

    def batch(self, states: Iterable[Any]) -> list[Decision]:
        """The first failure ends the batch."""
        if isinstance(states, str | bytes | Mapping):
            raise InvalidRequestError("states must be a list of states. For one, use decide.")
        texts = list(map(state_text, states))
        # The first state goes alone, so that the others find the scores for an empty one.
        decisions = [self._runtime.task(self._decide(text)).run() for text in texts[:1]]
        tasks = (functools.partial(self._runtime.task, self._decide(it)) for it in texts[1:])
        window = max(2, 2 * self._runtime.sequences // len(self._questions))
        with contextlib.closing(driver.in_order(tasks, window)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                decisions.append(outcome)
        return decisions

    def _decide(self, state: str) -> Program[Decision]:
        base = Request((), self._options, scope=self._scope)
        questions = self._questions.values()
        # The state comes first, so that one that is too long fails before any work starts.
        replies: list[Reply] = yield [self._score(base, state, it) for it in questions]
        priors: list[_Scores] = yield [self._prior(base, it) for it in questions]
        answers = {
            name: question.answer(_probabilities(reply.scores, prior))
            for (name, question), reply, prior in zip(
                self._questions.items(), replies, priors, strict=True
            )
        }
        read = sum(reply.usage.prompt_tokens for reply in replies)
        return Decision(answers, read, sum(reply.usage.cached_tokens for reply in replies))

    def _score(self, base: Request, state: str, question: Question) -> Program[Reply]:
        """The state precedes the question, so that all its questions share it in the cache."""
        asked = _wording(question)
        texts = tuple(_quoted(label)[1:-1] for label in question.labels)
        prompt = (Message("user", f"Input: {state}\n\n{asked}"),)
        # A small model tells yes from no far better as the first word of a free reply.
        prefill, ends = ("", ()) if question.kind == "noul" else (_PREFILL, ('"',))
        candidates = Candidates(texts, ends, own_text=asked)
        request = dataclasses.replace(base, prompt=prompt, candidates=candidates)
        return self._runtime.reply_to(request.with_options(prefill=prefill))

    def _prior(self, base: Request, question: Question) -> Program[_Scores]:
        key = self._scope, _wording(question), question.labels
        with _priors_lock:
            known = _priors.setdefault(self._runtime, LRUCache(256))
            scores = known.get(key)
        if scores is None:
            scores = (yield from self._score(base, _EMPTY_STATE, question)).scores
            with _priors_lock:
                known[key] = scores
        return scores


def check_decides(runtime: Runtime) -> None:
    """A model that was trained for decisions has a prompt and a read-out of its own."""
    runtime.check_open()
    metadata = runtime.metadata
    kind = metadata.get(f"{metadata.get('general.architecture')}.decision.type")
    if kind or "tokenizer.chat_template.systemone" in metadata:
        raise InvalidRequestError(
            f"{runtime.name} is a native decision model ({kind or 'systemone'}), whose own "
            "format is not supported. Use a chat model, or serve it with llama-server."
        )


def _wording(question: Question) -> str:
    options = list(zip(question.labels, question.descriptions, strict=True))
    if question.kind == "noul":
        meanings = [f"{label} means: {text}" for label, text in options if text]
        return "\n".join([*meanings, question.instructions])
    if question.kind == "choice":
        options.sort()  # So the order in which the labels were given cannot matter.
    lines = [f"- {_quoted(label)}{': ' if text else ''}{text}" for label, text in options]
    return "\n".join([f"Question: {question.instructions}", "Answer with one of:", *lines])


def _quoted(label: str) -> str:
    return json.dumps(label, ensure_ascii=False)


def _probabilities(scores: _Scores, prior: _Scores) -> list[float]:
    """Dividing by the probabilities for an empty state takes out the model's leaning."""
    corrected = np.subtract(scores, prior)
    weights = np.exp(corrected - corrected.max())
    return [float(it) for it in weights / weights.sum()]
