"""Chooses a grammar engine for a rule, and keeps what it compiled."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Literal

from strictcall.grammar.llguidance import LLGuidance
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.rules import Rule
from strictcall.grammar.vocabulary import Vocabulary

Backend = Literal["auto", "llguidance"]

_CACHED_GRAMMARS = 64


class Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._lock = threading.Lock()
        self._engines: dict[frozenset[int], LLGuidance] = {}
        self._compiled: OrderedDict[Hashable, Matcher] = OrderedDict()

    def matcher(
        self,
        key: Hashable,
        build: Callable[[], Rule],
        backend: Backend,
        markers: frozenset[int] = frozenset(),
    ) -> Matcher:
        """A fresh matcher for the rule that `key` identifies. `markers` count as text."""
        key = (key, backend, markers)
        with self._lock:
            if key not in self._compiled:
                if markers not in self._engines:
                    self._engines[markers] = LLGuidance(self._vocabulary, markers)
                self._compiled[key] = self._engines[markers].compile(build())
                if len(self._compiled) > _CACHED_GRAMMARS:
                    self._compiled.popitem(last=False)
            self._compiled.move_to_end(key)
            return self._compiled[key].copy()
