"""Pairs of an input and its answer, and those that are nearest to a new input."""

import contextlib
import functools
import hashlib
import threading
import unicodedata
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast, overload

import numpy as np
import pydantic_core
from cachetools import LRUCache

from strictcall import cancellation, exact_json
from strictcall._pickles import stored
from strictcall.errors import InvalidRequestError
from strictcall.json_data import json_data
from strictcall.retrieval.keywords import Scores
from strictcall.retrieval.similarity import Index, index_of

MAX_EXAMPLES = 10_000
INPUT_KEYS = ("input", "text", "prompt", "question")
ANSWER_KEYS = ("answer", "expected", "output", "label")

_T = TypeVar("_T")
_CACHED_SETS = 8
_CACHED_RESULTS = 16
# The inputs of the cases that `evaluate` is running, as `_folded` gives them.
_cases: ContextVar[frozenset[str] | None] = ContextVar("cases", default=None)
_known: "LRUCache[Hashable, Examples]" = LRUCache(_CACHED_SETS)
_known_lock = threading.Lock()


class Example(NamedTuple):
    input: str
    # As JSON data.
    answer: Any


class Neighbour(NamedTuple):
    input: str
    answer: Any
    # At most 1. Higher is nearer.
    similarity: float
    position: int


@stored
class Examples(Sequence[Example]):
    """Checked pairs, which never change. It is what `examples=` is turned into."""

    def __init__(self, pairs: Iterable[Any], classes: Sequence[str] = ()) -> None:
        given = pairs_of(pairs, "examples", MAX_EXAMPLES)
        self._pairs = tuple(_example(at, *pair) for at, pair in enumerate(given))
        # The class of each answer as it was given, which names the tool if it is a call.
        self.classes = tuple(classes) or tuple(type(answer).__name__ for _, answer in given)
        self._results: LRUCache[Hashable, Any] = LRUCache(_CACHED_RESULTS)
        self._lock = threading.RLock()

    @classmethod
    def of(cls, given: Any) -> "Examples":
        """Equal pairs give the same object, so that they are checked and indexed once."""
        if isinstance(given, Examples):
            return given
        pairs = pairs_of(given, "examples", MAX_EXAMPLES)
        try:
            text = pydantic_core.to_json(pairs)
        except ValueError:
            return cls(pairs)
        key: Any = hashlib.sha256(text).digest(), tuple(type(answer) for _, answer in pairs)
        with _known_lock:
            found = _known.get(key)
        if found is None:
            found = cls(pairs)
            with _known_lock:
                found = _known.setdefault(key, found)
        return found

    @overload
    def __getitem__(self, index: int) -> Example: ...

    @overload
    def __getitem__(self, index: slice) -> Sequence[Example]: ...

    def __getitem__(self, index: int | slice) -> Example | Sequence[Example]:
        return self._pairs[index]

    def __len__(self) -> int:
        return len(self._pairs)

    def __repr__(self) -> str:
        """Caches of replies tell examples apart by it, and traces are spared their text."""
        return f"Examples({len(self)} pairs, {self.digest})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ([tuple(pair) for pair in self._pairs], self.classes)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(exact_json.dumps([self._pairs, self.classes]).encode()).hexdigest()

    def nearest(self, text: str, count: int, ranker: Any = None) -> list[Neighbour]:
        """The nearest first. `ranker` is an embedder, or None for BM25."""
        scores = self.similarities(text, ranker)
        return [Neighbour(*self[at], float(scores[at]), at) for at in best_of(scores, count)]

    def similarities(self, text: str, ranker: Any = None) -> Scores:
        """One for each example. It is -inf for those that are `left_out`."""
        if not self:
            return np.zeros(0, np.float32)
        scores = self.index_by(ranker).similarities(text)
        scores[self.left_out(text)] = -np.inf
        return scores

    def index_by(self, ranker: Any = None) -> Index:
        # The frameworks' embedders do not hash. Keeping one keeps its id from being used again.
        texts = (pair.input for pair in self._pairs)
        return self.once(("index", id(ranker)), lambda: (index_of(list(texts), ranker), ranker))[0]

    def left_out(self, text: str) -> list[int]:
        """Under `evaluate`, the positions of the examples that are the case which `text` asks."""
        if (cases := _cases.get()) is None:
            return []
        positions, asked = self._positions, _folded(text)
        # A chain may have put its own words around the case.
        held = [] if asked in cases else [case for case in cases if case in asked]
        return [at for own in (asked, *held) for at in positions.get(own, ())]

    def once(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What `make` gives, which is kept with these examples."""
        with self._lock:
            if key not in self._results:
                self._results[key] = make()
            return cast(_T, self._results[key])

    @functools.cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, pair in enumerate(self._pairs):
            positions.setdefault(_folded(pair.input), []).append(at)
        return positions


@contextlib.contextmanager
def evaluating(inputs: Iterable[str]) -> Iterator[None]:
    """Inside it, none of these inputs is an example for itself."""
    token = _cases.set(frozenset(map(_folded, inputs)))
    try:
        yield
    finally:
        _cases.reset(token)


def is_evaluating() -> bool:
    return _cases.get() is not None


def with_examples_read(options: Mapping[str, Any]) -> Any:
    """The same options, fit to be used for many requests."""
    if (given := options.get("examples")) is None:
        return options
    return {**options, "examples": Examples.of(given)}


def best_of(scores: Scores, count: int) -> list[int]:
    """The positions of the highest scores. Of equal ones the first win, and -inf never does."""
    return [int(at) for at in np.argsort(-scores, kind="stable")[:count] if scores[at] > -np.inf]


def pairs_of(given: Any, name: str, limit: int | None = None) -> list[tuple[Any, Any]]:
    """Each is two items, or a dict with an "input" and an "answer"."""
    if isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable):
        raise InvalidRequestError(
            f"{name} must be a list of pairs of an input and its answer, "
            f"not {type(given).__name__}."
        )
    pairs = []
    for at, item in enumerate(given):
        if at == limit:
            raise InvalidRequestError(f"There are more {name} than the limit of {limit:,}.")
        if (pair := pair_of(item)) is None:
            raise InvalidRequestError(
                f"{name}[{at}] must be a pair of an input and its answer, or a dict with "
                f"'input' and 'answer'; not {item!r:.80}."
            )
        pairs.append(pair)
    return pairs


def pair_of(item: Any) -> tuple[Any, Any] | None:
    if isinstance(item, list | tuple):
        return (item[0], item[1]) if len(item) == 2 else None
    if not isinstance(item, Mapping):
        return None
    keys = [next((it for it in names if it in item), None) for names in (INPUT_KEYS, ANSWER_KEYS)]
    return (item[keys[0]], item[keys[1]]) if all(keys) else None


def _example(at: int, text: Any, answer: Any) -> Example:
    cancellation.checkpoint()
    if not isinstance(text, str) or not text.strip():
        raise InvalidRequestError(f"The input of examples[{at}] must be a text, not {text!r:.80}.")
    try:
        example = Example(str(text), json_data(answer))
        exact_json.dumps(example, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"examples[{at}] cannot be written as JSON: {error}.") from None
    return example


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
