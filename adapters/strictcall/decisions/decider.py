"""The program of a decision."""

import contextlib
import functools
import hashlib
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

import numpy as np
from cachetools import LRUCache

from strictcall import cancellation, driver
from strictcall.decisions.calibration import CORRECTIONS, Calibration, Floats, calibrate, softmax
from strictcall.decisions.cases import Cases
from strictcall.decisions.prompts import requests_for
from strictcall.decisions.states import State, parse_state
from strictcall.driver import Program
from strictcall.errors import InvalidRequestError
from strictcall.messages import Reply, Request
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.retrieval.votes import Voters
from strictcall.runtime import Runtime
from strictcall.strategies.questions import Answer, parse_questions
from strictcall.wire.fields import located

_T = TypeVar("_T")
# Beside the examples' votes the model counts for less, until trials show otherwise.
_USUAL_WEIGHTS = {False: (1.0,), True: (0.7, 1.0)}
# So few trials run together that other requests still find a place.
_TRIALS_AT_ONCE = 4

# For each model, the scores of recent empty states and trials, and recent calibrations.
_known: weakref.WeakKeyDictionary[Runtime, LRUCache[bytes, Any]] = weakref.WeakKeyDictionary()
_known_lock = threading.Lock()
_KNOWN = 2048
_turns = itertools.count()


class DecisionOptions(TypedDict, total=False):
    examples: Iterable[Any] | None
    example_ranker: Any
    timeout: float | None


class Decision(NamedTuple):
    answers: dict[str, Answer]
    # The sum of the questions' prompts, each with the state.
    input_tokens: int
    cached_tokens: int


class Decider:
    """Questions and examples that have been checked, for any number of states."""

    def __init__(
        self,
        runtime: Runtime,
        questions: Mapping[Any, Any],
        *,
        examples: Any = None,
        example_ranker: Any = None,
        timeout: float | None = None,
        scope: tuple[str, ...] = (),
    ) -> None:
        check_decides(runtime)
        if examples is None and example_ranker is not None:
            raise InvalidRequestError("example_ranker needs examples to choose from.")
        self._runtime = runtime
        self._questions = parse_questions(questions)
        self._scope = scope
        self._options = parse_options(Options, {} if timeout is None else {"timeout": timeout})
        self._cases = Cases(() if examples is None else examples, self._questions, example_ranker)

    def task(self, state: Any) -> driver.Task[Decision]:
        return self._task(parse_state(state), self._questions)

    def task_for_each_question(self, state: Any) -> list[driver.Task[Decision]]:
        parsed = parse_state(state)
        return [self._task(parsed, [name]) for name in self._questions]

    def batch(self, states: Iterable[Any]) -> list[Decision]:
        """The first failure ends the batch."""
        if isinstance(states, str | bytes | Mapping) or not isinstance(states, Iterable):
            raise InvalidRequestError("states must be a list of states. For one, use decide.")
        tasks = []
        for at, state in enumerate(states):
            with located(f"states[{at}]"):
                tasks.append(functools.partial(self._task, parse_state(state), self._questions))
        # The first state goes alone, so that the others find what all of them need.
        decisions = [task().run() for task in tasks[:1]]
        window = max(2, 2 * self._runtime.sequences // len(self._questions))
        with contextlib.closing(driver.in_order(tasks[1:], window)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                decisions.append(outcome)
        return decisions

    def _task(self, state: State, names: Iterable[Any]) -> driver.Task[Decision]:
        return self._runtime.task(self._decide(state, list(names)))

    def _decide(self, state: State, names: list[Any]) -> Program[Decision]:
        base = Request((), self._options, scope=self._scope)
        # The state comes first, so that one that is too long fails before any work starts.
        asked = [requests_for(base, state, self._questions[name]) for name in names]
        replies: list[Reply] = yield [self._runtime.reply_to(request) for request, _ in asked]
        found = yield [
            self._answer(base, state, name, reply, for_empty)
            for name, reply, (_, for_empty) in zip(names, replies, asked, strict=True)
        ]
        read = sum(reply.usage.prompt_tokens for reply in replies)
        cached = sum(reply.usage.cached_tokens for reply in replies)
        return Decision(dict(zip(names, found, strict=True)), read, cached)

    def _answer(
        self, base: Request, state: State, name: Any, reply: Reply, for_empty: Request
    ) -> Program[Answer]:
        question = self._questions[name]
        leaning = yield from self._scores(for_empty)
        logits = CORRECTIONS[question.kind].apply(reply.scores, leaning)
        if not self._cases.labels[name]:
            return question.answer(softmax(logits).tolist())
        with _within_timeout(base):
            voters = self._cases.voters(name, question)
            evidence = self._evidence(logits, voters, state)
        calibration = yield from self._calibration(base, name, voters)
        return question.answer(calibration.probabilities(evidence).tolist())

    def _evidence(
        self, logits: Floats, voters: Voters, state: State, *, is_trial: bool = False
    ) -> Floats:
        if not voters.are_informed:
            return logits[:, None]
        return np.column_stack([logits, self._cases.votes(voters, state, is_trial=is_trial)])

    def _calibration(self, base: Request, name: Any, voters: Voters) -> Program[Calibration]:
        cases, right = self._cases, self._cases.labels[name]

        def fit() -> Program[Any]:
            positions = cases.trials(name)
            logits: dict[int, Floats] = {}
            # Callers who come at once start at different places, and so share the work.
            first = next(_turns) * _TRIALS_AT_ONCE % len(positions)
            order = positions[first:] + positions[:first]
            for start in range(0, len(order), _TRIALS_AT_ONCE):
                some = order[start : start + _TRIALS_AT_ONCE]
                found = yield [self._trial(base, name, at) for at in some]
                logits.update(zip(some, found, strict=True))
            with _within_timeout(base):
                evidence = [
                    self._evidence(logits[at], voters, cases.states[at], is_trial=True)
                    for at in positions
                ]
                usual, known = _USUAL_WEIGHTS[voters.are_informed], sorted(set(right.values()))
                fitted = calibrate(
                    np.array(evidence), [right[at] for at in positions], usual, known
                )
            # Keeping the ranker keeps its id from being used again.
            return fitted, cases.ranker

        key = self._questions[name], cases.examples.digest, right, id(cases.ranker)
        calibration, _ = yield from self._remembered(key, fit)
        return cast(Calibration, calibration)

    def _trial(self, base: Request, name: Any, at: int) -> Program[Floats]:
        question = self._questions[name]
        request, for_empty = requests_for(base, self._cases.states[at], question)
        with located(f"examples[{at}]"):
            scores = yield from self._scores(request)
        return CORRECTIONS[question.kind].apply(scores, (yield from self._scores(for_empty)))

    def _scores(self, request: Request) -> Program[tuple[float, ...]]:
        def score() -> Program[tuple[float, ...]]:
            return (yield from self._runtime.reply_to(request)).scores

        return self._remembered((request.prompt, request.candidates), score)

    def _remembered(self, what: object, find: Callable[[], Program[_T]]) -> Program[_T]:
        key = hashlib.sha256(ascii((self._scope, what)).encode()).digest()
        with _known_lock:
            known = _known.setdefault(self._runtime, LRUCache(_KNOWN))
            found = known.get(key)
        if found is None:
            found = yield from find()
            with _known_lock:
                known[key] = found
        return cast(_T, found)


def _within_timeout(request: Request) -> contextlib.AbstractContextManager[None]:
    return cancellation.limited(None, request.options.timeout, request.began)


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
