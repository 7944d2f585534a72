"""Passes that give one vector for a whole text, on a context that is made at first use."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from strictcall.cancellation import checkpoint
from strictcall.engine.context import Span
from strictcall.engine.native.context import Batch, Vectors, context_params, open_context
from strictcall.engine.native.library import bindings, native_errors, reason
from strictcall.engine.native.weights import Weights
from strictcall.engine.native.windows import Window
from strictcall.errors import GenerationError, ModelClosedError
from strictcall.options.loading import Settings

NONE, MEAN, RANK = 0, 1, 4
_SEQUENCES = 32
# A text is evaluated in one pass, whose memory grows with the square of its length.
_DEFAULT_TOKENS = 2048
# Short texts share a pass. On a CPU, a larger one only adds attention that is masked out.
_CPU_PASS = 256


def named_pooling(weights: Weights, settings: Settings) -> int | None:
    """The pooling that the settings ask for, or else the GGUF."""
    if settings.pooling_type not in (None, -1):
        return int(settings.pooling_type)
    return weights.number("pooling_type") or None


def longest_text(weights: Weights, settings: Settings) -> int:
    trained = weights.trained_context or _DEFAULT_TOKENS
    return min(trained, _DEFAULT_TOKENS if settings.n_ctx is None else settings.n_ctx or trained)


def first_params(weights: Weights, settings: Settings) -> Any:
    """Of the context that is made first. A text that is longer gets a larger one."""
    return _params(weights, settings, MEAN, min(longest_text(weights, settings), _DEFAULT_TOKENS))


def _params(weights: Weights, settings: Settings, pooling: int, tokens: int) -> Any:
    params = context_params(weights, settings)
    params.n_seq_max = sequences = min(tokens, 1 if weights.recurrent else _SEQUENCES)
    # llama.cpp aborts on a pooling context whose tokens do not divide among its sequences.
    params.n_ctx = params.n_batch = params.n_ubatch = math.ceil(tokens / sequences) * sequences
    params.embeddings = True
    params.pooling_type = pooling
    return params


class Pooler:
    def __init__(self, weights: Weights, settings: Settings, pooling: int) -> None:
        self._weights = weights
        self._settings = settings
        self._pooling = pooling
        self._lock = threading.Lock()
        self._next = threading.Lock()
        self._context: Any = None
        self._capacity = 0
        self._closed = False
        self.size = longest_text(weights, settings)

    def run(
        self,
        windows: Iterable[Window],
        width: int,
        rows: Callable[[Window], Vectors] | None = None,
    ) -> Iterator[tuple[Window, Vectors]]:
        """Each window with its vector. `rows` gives its input vectors, in place of its tokens'."""
        for group in self._groups(windows):
            inputs = np.concatenate([rows(window) for window in group]) if rows else None
            vectors = np.empty((len(group), width), np.float32)
            with self._turn():
                checkpoint()
                self._pass([window.tokens for window in group], inputs)
                for sequence in range(len(group)):
                    pooled = bindings().llama_get_embeddings_seq(self._context, sequence)
                    vectors[sequence] = pooled[:width]
            yield from zip(group, vectors, strict=True)

    def close(self) -> None:
        with self._turn():
            self._closed = True
            self._free()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Whoever waits holds `_next`, so a long request cannot take two passes in a row."""
        with contextlib.ExitStack() as held:
            with self._next:
                held.enter_context(self._lock)
            yield

    def _groups(self, windows: Iterable[Window]) -> Iterator[list[Window]]:
        budget = min(self.size, _DEFAULT_TOKENS if self._weights.offloaded else _CPU_PASS)
        most = 1 if self._weights.recurrent else _SEQUENCES
        group: list[Window] = []
        used = 0
        for window in windows:
            if group and (len(group) == most or used + len(window.tokens) > budget):
                yield group
                group, used = [], 0
            group.append(window)
            used += len(window.tokens)
        if group:
            yield group

    def _pass(self, texts: list[list[int]], inputs: Vectors | None) -> None:
        if self._closed:
            raise ModelClosedError("The model has been closed.")
        llama, count = bindings(), sum(map(len, texts))
        if count > self._capacity:
            self._open(min(self.size, max(_DEFAULT_TOKENS, 1 << (count - 1).bit_length())))
        if memory := llama.llama_get_memory(self._context):
            llama.llama_memory_clear(memory, False)
        spans = [Span(sequence, 0, tokens, True) for sequence, tokens in enumerate(texts)]
        with contextlib.closing(Batch(self._context, count)) as batch, native_errors() as errors:
            if batch.run(spans, every_output=True, inputs=inputs):
                raise GenerationError(f"The forward pass failed ({reason(errors)}).")

    def _open(self, capacity: int) -> None:
        self._free()
        params = _params(self._weights, self._settings, self._pooling, capacity)
        self._context = open_context(self._weights, self._settings, params)
        self._capacity = capacity

    def _free(self) -> None:
        if self._context:
            bindings().llama_free(self._context)
        self._context, self._capacity = None, 0
