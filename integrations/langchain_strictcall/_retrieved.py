"""The documents that a chain has retrieved, which are what a `Quote` may cite.

A chain hands its model only a prompt, in which they are mixed with the question and the template.
They are seen here through callbacks, once a program has asked for a result that holds a quote.
"""

import functools
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from cachetools import LRUCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import ensure_config
from langchain_core.tracers.context import register_configure_hook

# A run that is abandoned, as a stream may be, never says that it has ended.
_MAX_RUNS = 65_536

_Retrievals = list[list[str]]


class _Runs(BaseCallbackHandler):
    """Gives each run under way the retrievals of its whole chain."""

    run_inline = True
    ignore_llm = ignore_chat_model = True

    def __init__(self) -> None:
        self._retrievals: LRUCache[UUID | None, _Retrievals] = LRUCache(_MAX_RUNS)
        self._lock = threading.Lock()

    def of(self, run_id: UUID | None) -> _Retrievals:
        with self._lock:
            return list(self._retrievals.get(run_id, ()))

    def on_chain_start(
        self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **__: Any
    ) -> None:
        with self._lock:
            self._retrievals[run_id] = self._retrievals.get(parent_run_id, [])

    def on_chain_end(self, *_: Any, run_id: UUID, **__: Any) -> None:
        with self._lock:
            self._retrievals.pop(run_id, None)

    on_chain_error = on_chain_end

    def on_retriever_end(
        self, documents: Sequence[Document], *, parent_run_id: UUID | None = None, **_: Any
    ) -> None:
        # The parent of a retriever that another one wraps is no chain, so it is left out.
        with self._lock:
            self._retrievals.get(parent_run_id, []).append([it.page_content for it in documents])


@functools.cache
def watch_retrievers() -> _Runs:
    runs = _Runs()
    register_configure_hook(ContextVar("strictcall_runs", default=runs), inheritable=True)
    return runs


def retrieved_sources(prompt: str, config: RunnableConfig | None) -> list[str]:
    """Each retriever's documents in its own order. One that `prompt` lacks is empty."""
    run_id = getattr(ensure_config(config).get("callbacks"), "parent_run_id", None)
    shown = []
    for texts in dict.fromkeys(map(tuple, watch_retrievers().of(run_id))):
        places = [_place(text, prompt) for text in texts]
        if found := [place for place in places if place >= 0]:
            kept = [text if at >= 0 else "" for text, at in zip(texts, places, strict=True)]
            shown.append((min(found), kept))
    return [text for _, texts in sorted(shown) for text in texts]


def _place(text: str, prompt: str) -> int:
    """A template that is given the list itself writes each document's `repr`."""
    text = text.strip()
    return max(prompt.find(text), prompt.find(repr(text)[1:-1])) if text else -1
