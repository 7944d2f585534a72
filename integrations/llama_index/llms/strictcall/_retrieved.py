"""The nodes that a response synthesizer is answering from, which are what a `Quote` may cite.

A synthesizer hands its model only a prompt, in which they are mixed with the question and the
template. They are seen here as the arguments of its span.
"""

import contextlib
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from inspect import BoundArguments
from typing import Any

from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import NullSpanHandler

from strictcall import Quote
from strictcall.messages import Reply
from strictcall.schema.quotes.quote import finding


@dataclass(frozen=True)
class Retrieved:
    synthesizer: BaseSynthesizer
    nodes: Sequence[Any]
    # The synthesizer turns an answer into JSON and back, which would lose their offsets.
    quotes: dict[str, Quote] = field(default_factory=dict)

    def find(self, text: str) -> Quote:
        return self.quotes.get(text) or Quote(text)


_current: ContextVar[Retrieved | None] = ContextVar("retrieved", default=None)
_open: dict[str, contextlib.ExitStack] = {}


def retrieved_nodes() -> Sequence[Any]:
    retrieved = _current.get()
    return retrieved.nodes if retrieved else ()


def remember_quotes(reply: Reply) -> None:
    if retrieved := _current.get():
        retrieved.quotes.update((str(it.quote), it.quote) for it in reply.quotes)


class _Syntheses(NullSpanHandler):
    def span_enter(  # type: ignore[override]
        self, id_: str, bound_args: BoundArguments, instance: Any = None, **_: Any
    ) -> None:
        if not isinstance(instance, BaseSynthesizer):
            return
        given, outer = bound_args.arguments, _current.get()
        nodes = given.get("nodes") or given.get("text_chunks")
        # `synthesize` has the nodes, and passes their texts on to its own `get_response`.
        if nodes and not (outer and outer.synthesizer is instance):
            retrieved = Retrieved(instance, nodes)
            _open[id_] = stack = contextlib.ExitStack()
            stack.callback(_current.reset, _current.set(retrieved))
            stack.enter_context(finding(retrieved.find))

    def span_exit(self, id_: str, **_: Any) -> None:  # type: ignore[override]
        if stack := _open.pop(id_, None):
            stack.close()

    def span_drop(self, id_: str, **_: Any) -> None:  # type: ignore[override]
        self.span_exit(id_)


get_dispatcher().add_span_handler(_Syntheses())
