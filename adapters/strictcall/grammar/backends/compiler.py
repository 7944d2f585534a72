"""Chooses a grammar engine for a rule, and keeps what it compiled."""

import contextlib
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeVar

from cachetools import LRUCache

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.backends.llguidance import LLGuidance, is_broken
from strictcall.grammar.backends.outlines import Outlines, is_small
from strictcall.grammar.backends.thread import POLL_SECONDS
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.rules import Rule
from strictcall.vocabulary import Vocabulary

Backend = Literal["auto", "llguidance", "outlines"]

_CACHED_GRAMMARS = 64
_CACHED_INDEXES = 8
_CACHED_QUOTING = 4
_CACHED_VIEWS = 4
_T = TypeVar("_T")


@dataclass
class _Entry(Generic[_T]):
    value: _T | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Cache(Generic[_T]):
    """Keeps the values that were used last. Making one delays only those who ask for the same."""

    def __init__(self, size: int) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[Hashable, _Entry[_T]] = LRUCache(size)

    def get(self, key: Hashable, make: Callable[[], _T]) -> _T:
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
        while not entry.lock.acquire(timeout=POLL_SECONDS):
            checkpoint()
        try:
            if entry.value is None or is_broken(entry.value):
                entry.value = make()
            return entry.value
        finally:
            entry.lock.release()


class SourcesDigest(bytes):
    """Stands, at any depth in a rule's key, for the texts that the rule quotes."""


def _names_sources(key: Hashable) -> bool:
    return any(map(_names_sources, key)) if isinstance(key, tuple) else type(key) is SourcesDigest


class Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._views = _Cache[LLGuidance | Outlines](_CACHED_VIEWS)
        self._grammars = _Cache[Matcher](_CACHED_GRAMMARS)
        self._indexes = _Cache[Matcher](_CACHED_INDEXES)
        # These are large, and most are used once. They must not push out the others.
        self._quoting = _Cache[Matcher](_CACHED_QUOTING)

    def matcher(
        self,
        key: Hashable,
        build: Callable[[], Rule],
        backend: Backend,
        markers: frozenset[int] = frozenset(),
    ) -> Matcher:
        """A fresh matcher for the rule that `key` identifies. `markers` count as text."""

        def compile_on(engine: type[LLGuidance | Outlines], rule: Rule) -> Matcher:
            view = self._views.get(
                (engine.__name__, markers), lambda: engine(self._vocabulary, markers)
            )
            return view.compile(rule)

        def compile_rule() -> Matcher:
            rule = build()
            if backend == "auto" and is_small(rule):
                # Both engines allow the same texts, so "auto" may take either.
                with contextlib.suppress(GrammarError):
                    return compile_on(Outlines, rule)
            return compile_on(Outlines if backend == "outlines" else LLGuidance, rule)

        cache = self._indexes if backend == "outlines" else self._grammars
        cache = self._quoting if _names_sources(key) else cache
        return cache.get((key, backend, markers), compile_rule).copy()
