"""Hands a forward pass to llama.cpp: by `llama_decode`, or by its successor, `llama_process`."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictcall.engine.context import Span
from strictcall.engine.native.library import bindings
from strictcall.errors import GenerationError

Vectors = NDArray[np.float32]

_INVALID = -1
# The most positions that one entry has, under M-RoPE.
_AXES = 4


class _Entries(NamedTuple):
    tokens: list[int]
    positions: list[int]
    sequences: list[int]
    # The indices of the entries that give an output.
    outputs: list[int]
    # A row of positions for each entry, in place of `positions`.
    axes: NDArray[np.int32] | None


class Batch:
    def __init__(self, context: Any, capacity: int) -> None:
        self._capacity = capacity
        # The deprecated call takes whole arrays, where its successor needs three calls a token.
        kind = _Arrays if hasattr(bindings(), "llama_decode") else _Extended
        self._native = kind(context, capacity)

    def run(
        self,
        spans: Sequence[Span],
        *,
        every_output: bool = False,
        inputs: Vectors | None = None,
        axes: NDArray[np.int32] | None = None,
    ) -> int:
        """Returns llama.cpp's status. `inputs` and `axes` replace tokens and positions."""
        entries = tokens, positions, sequences, outputs, _ = _Entries([], [], [], [], axes)
        for span in spans:
            tokens += span.tokens
            positions += range(span.position, span.end)
            sequences += [span.sequence] * len(span.tokens)
            outputs += [len(tokens) - 1 - distance for distance in span.also]
            if span.wants_logits:
                outputs.append(len(tokens) - 1)
        if not 0 < len(tokens) <= self._capacity:
            raise GenerationError(f"A forward pass takes 1 to {self._capacity} tokens.")
        if every_output:
            outputs[:] = range(len(tokens))
        vectors = None if inputs is None else np.ascontiguousarray(inputs, np.float32)
        return self._native.run(entries, vectors)

    def close(self) -> None:
        self._native.close()


class _Arrays:
    def __init__(self, context: Any, capacity: int) -> None:
        self._context = context
        self._tokens, self._positions, self._sequences = np.zeros((3, capacity), np.int32)
        self._outputs = np.zeros(capacity, np.int8)
        self._counts = np.ones(capacity, np.int32)
        self._addresses = self._sequences.ctypes.data + 4 * np.arange(capacity, dtype=np.uintp)
        self._batch = batch = bindings().llama_batch()
        arrays: dict[str, NDArray[Any]] = {
            "token": self._tokens,
            "pos": self._positions,
            "n_seq_id": self._counts,
            "seq_id": self._addresses,
            "logits": self._outputs,
        }
        for name, array in arrays.items():
            setattr(batch, name, array.ctypes.data_as(type(getattr(batch, name))))

    def run(self, entries: _Entries, inputs: Vectors | None) -> int:
        batch = self._batch
        batch.n_tokens = count = len(entries.tokens)
        self._tokens[:count] = entries.tokens
        self._positions[:count] = entries.positions
        self._sequences[:count] = entries.sequences
        self._outputs[:count] = 0
        self._outputs[entries.outputs] = 1
        if inputs is not None:
            batch = type(batch).from_buffer_copy(batch)
            batch.token, batch.embd = None, inputs.ctypes.data_as(type(batch.embd))
            if entries.axes is not None:
                by_axis = np.ascontiguousarray(entries.axes.T)
                batch.pos = by_axis.ctypes.data_as(type(batch.pos))
        return int(bindings().llama_decode(self._context, batch))

    def close(self) -> None:
        """The arrays are Python's own."""


class _Extended:
    def __init__(self, context: Any, _: int) -> None:
        self._context = context
        self._batch = bindings().llama_batch_ext_init(context)

    def run(self, entries: _Entries, inputs: Vectors | None) -> int:
        llama, batch = bindings(), self._batch
        llama.llama_batch_ext_clear(batch)
        for index, (token, position, sequence) in enumerate(zip(*entries[:3], strict=True)):
            if inputs is None:
                added = llama.llama_batch_ext_add_token(batch, sequence, token)
            else:
                data = inputs[index].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
                vector = llama.llama_embd(data, 1, inputs.shape[1])
                added = llama.llama_batch_ext_add_embd(batch, sequence, vector)
            row = [position] * _AXES if entries.axes is None else entries.axes[index].tolist()
            axes = (ctypes.c_int32 * _AXES)(*row)
            if added < 0 or not llama.llama_batch_ext_set_pos(batch, index, axes):
                return _INVALID
        for index in entries.outputs:
            llama.llama_batch_ext_set_output_logits(batch, index, True)
        return int(llama.llama_process(self._context, llama.LLAMA_PROCESS_TYPE_DECODE, batch))

    def close(self) -> None:
        bindings().llama_batch_ext_free(self._batch)
