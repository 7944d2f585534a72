"""A llama.cpp context: forward passes, logits and the cache of several sequences."""

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictcall.engine.context import Logits, Span
from strictcall.engine.native.library import (
    OutOfMemoryError,
    bindings,
    is_memory_failure,
    keeping_the_interpreter,
    native_errors,
    reason,
)
from strictcall.engine.native.weights import Weights
from strictcall.engine.placement.hardware import available_cpus
from strictcall.errors import GenerationError, InvalidRequestError, ModelLoadError
from strictcall.options.loading import DEFAULT_CONTEXT, Settings

Vectors = NDArray[np.float32]

_INVALID = -1
# The most positions that one entry has, under M-RoPE.
_AXES = 4

_BATCH = 512
_SEQUENCES = 16
# Recurrent state is allocated up front for every sequence, and can be 100 MB each.
_RECURRENT_SEQUENCES = 4
MOST_SEQUENCES = 256
# Rows of logits for one request's draft. With many requests, each gets two.
_DRAFT_OUTPUTS = 64
_NON_CAUSAL = 1
_PARTIAL_STATE = 1
_CACHE_TYPES = {0: "f32", 1: "f16", 2: "q4_0", 3: "q4_1", 6: "q5_0", 7: "q5_1", 8: "q8_0"} | {
    20: "iq4_nl",
    30: "bf16",
}
_PASSED_THROUGH = (
    "rope_scaling_type pooling_type attention_type rope_freq_base rope_freq_scale yarn_ext_factor "
    "yarn_attn_factor yarn_beta_fast yarn_beta_slow yarn_orig_ctx offload_kqv op_offload swa_full "
    "no_perf type_k type_v"
)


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


def context_size(weights: Weights, settings: Settings) -> int:
    trained = weights.trained_context or DEFAULT_CONTEXT
    if settings.n_ctx is None:
        return min(DEFAULT_CONTEXT, trained)
    return settings.n_ctx or trained


def context_params(weights: Weights, settings: Settings) -> Any:
    """llama.cpp's defaults, overridden by what the user set."""
    params = bindings().llama_context_default_params()
    for name in ("type_k", "type_v"):
        if getattr(settings, name) not in (None, *_CACHE_TYPES):
            raise InvalidRequestError(f"{name} must be one of {_CACHE_TYPES}.")
    for name in _PASSED_THROUGH.split():
        if (value := getattr(settings, name)) is not None:
            setattr(params, name, value)
    if settings.flash_attn is not None:
        field = "flash_attn_type" if hasattr(type(params), "flash_attn_type") else "flash_attn"
        setattr(params, field, settings.flash_attn)
    params.n_ctx = context_size(weights, settings)
    params.n_batch = min(settings.n_batch or max(_BATCH, settings.n_ubatch or 0), params.n_ctx)
    params.n_ubatch = min(settings.n_ubatch or _BATCH, params.n_batch)
    params.n_threads = max(settings.n_threads or 0, 0) or available_cpus()
    params.n_threads_batch = max(settings.n_threads_batch or 0, 0) or params.n_threads
    params.kv_unified = True
    return params


def generation_params(weights: Weights, settings: Settings) -> Any:
    params = context_params(weights, settings)
    if settings.attention_type == _NON_CAUSAL:
        # llama.cpp aborts if it has to split such a pass.
        params.n_batch = params.n_ubatch
    if settings.swa_full is None:
        # Without checkpoints, only a full cache has a chance to keep an earlier window.
        params.swa_full = not _has_checkpoints()
    # A recurrent model has a spare one, for drafts.
    sequences = sequence_count(weights, settings) + weights.recurrent
    params.n_seq_max = min(sequences, params.n_ubatch, MOST_SEQUENCES)
    if hasattr(type(params), "n_outputs_max"):
        params.n_outputs_max = _outputs(params)
    return params


def sequence_count(weights: Weights, settings: Settings) -> int:
    """How many requests run at once."""
    default = _RECURRENT_SEQUENCES if weights.recurrent else _SEQUENCES
    return int(min(settings.n_seq_max or default, context_params(weights, settings).n_ubatch))


def _has_checkpoints() -> bool:
    return hasattr(bindings(), "llama_state_seq_get_data_ext")


def _outputs(params: Any) -> int:
    return int(min(params.n_batch, max(_DRAFT_OUTPUTS, 2 * params.n_seq_max)))


def open_context(weights: Weights, settings: Settings, params: Any) -> Any:
    llama = bindings()
    with weights.pointer() as model, native_errors() as errors:
        pointer = llama.llama_init_from_model(model, params)
    if not pointer:
        raise (OutOfMemoryError if is_memory_failure(errors) else ModelLoadError)(
            f"No context of {params.n_ctx} tokens could be made for {weights.path} "
            f"({reason(errors)}). If memory is short, lower n_ctx or n_gpu_layers."
        )
    if weights.lora:
        if hasattr(llama, "llama_set_adapters_lora"):
            adapters = (llama.llama_adapter_lora_p_ctypes * 1)(weights.lora)
            scales = (ctypes.c_float * 1)(settings.lora_scale)
            failed = llama.llama_set_adapters_lora(pointer, adapters, 1, scales)
        else:
            failed = llama.llama_set_adapter_lora(pointer, weights.lora, settings.lora_scale)
        if failed:
            llama.llama_free(pointer)
            raise ModelLoadError("llama.cpp could not apply the LoRA adapter.")
    return pointer


class NativeContext:
    """Not thread-safe: one worker owns it."""

    def __init__(self, weights: Weights, settings: Settings, vocabulary_size: int) -> None:
        self._llama = llama = bindings()
        params = generation_params(weights, settings)
        if weights.recurrent and params.n_ubatch < 2:
            raise InvalidRequestError("A recurrent model needs n_batch and n_ubatch of 2 or more.")
        self._suppressed = _suppressed_tokens(weights, vocabulary_size)
        self.pointer = open_context(weights, settings, params)
        self._memory = llama.llama_get_memory(self.pointer)
        self.size: int = params.n_ctx
        self.sequences = sequence_count(weights, settings)
        self.spare = self.sequences if params.n_seq_max > self.sequences else None
        # llama.cpp may lower it, and older releases raise a small one.
        self.batch_size: int = min(params.n_batch, llama.llama_n_batch(self.pointer))
        self.outputs = min(_outputs(params), self.batch_size)
        self.trims = not weights.recurrent and settings.attention_type != _NON_CAUSAL
        self._batch = Batch(self.pointer, self.batch_size)
        self._vocabulary_size = vocabulary_size
        self._window = weights.window
        self._recurrent = weights.recurrent
        self.needs_checkpoints = (self._recurrent or self._window > 0) and _has_checkpoints()
        # Whether the window's layers have fewer cells than the others, and so must recycle them.
        cells = self._window * params.n_seq_max + params.n_ubatch
        self._recycles = self._window > 0 and not params.swa_full and cells < self.size
        # The sequences that have been copied into, and not yet cut to their length.
        self._copies: set[int] = set()
        self._rows: int | None = None
        self._remove = keeping_the_interpreter(llama.llama_memory_seq_rm)
        self._share = keeping_the_interpreter(llama.llama_memory_seq_cp)
        self._first_position = keeping_the_interpreter(llama.llama_memory_seq_pos_min)

    def decode(
        self,
        spans: Sequence[Span],
        inputs: Vectors | None = None,
        axes: NDArray[np.int32] | None = None,
    ) -> bool:
        """Starts one forward pass. False means that the cache is full and nothing changed.

        For part of an image, `inputs` and `axes` take the place of the tokens and their positions.
        """
        self._rows = None
        rows = sum(span.wants_logits + len(span.also) for span in spans)
        if rows > self.outputs:
            raise GenerationError(f"A forward pass gives at most {self.outputs} rows of logits.")
        with native_errors() as errors:
            status = self._batch.run(spans, inputs=inputs, axes=axes)
        if status not in (0, 1):
            raise GenerationError(f"The forward pass failed with code {status} ({reason(errors)}).")
        self._rows = None if status else rows
        return not status

    def logits(self) -> Logits:
        """Waits for the pass, and gives its spans' rows in order. The next overwrites them."""
        if not self._rows:
            self._llama.llama_synchronize(self.pointer)
            return np.empty((0, self._vocabulary_size), np.float32)
        pointer = self._llama.llama_get_logits(self.pointer)
        if not pointer:
            raise GenerationError("The forward pass gave no logits.")
        address = ctypes.addressof(pointer.contents)
        view = (ctypes.c_float * (self._rows * self._vocabulary_size)).from_address(address)
        logits = np.frombuffer(memoryview(view), dtype=np.float32).reshape(self._rows, -1)
        if self._suppressed:
            logits[:, self._suppressed] = -np.inf
        return logits

    def clear(self, sequence: int) -> None:
        self._remove(self._memory, self._checked(sequence), -1, -1)
        self._copies.discard(sequence)

    def copy(self, source: int, target: int) -> None:
        """Shares a whole sequence: a ranged copy of recurrent state is silently wrong."""
        self.clear(target)
        self._share(self._memory, self._checked(source), target, -1, -1)
        self._copies.add(target)

    def can_trim(self, sequence: int, length: int) -> bool:
        """Whether cutting a longer sequence to `length` leaves all that the next token needs."""
        if self._recurrent:
            return False
        # Cells outside a sliding window are recycled, and seq_rm does not notice.
        first = self._first_position(self._memory, self._checked(sequence))
        return bool(0 <= first <= (max(0, length - self._window) if self._window else 0))

    def trim(self, sequence: int, length: int) -> bool:
        if not self._remove(self._memory, self._checked(sequence), length, -1):
            return False
        is_copy = sequence in self._copies
        self._copies.discard(sequence)
        if not (is_copy and self._recycles and self.needs_checkpoints):
            return True
        # llama.cpp never recycles a shared cell, so those before the window would fill the cache.
        # A restored state has only the window, in cells of its own.
        is_stale = self._first_position(self._memory, sequence) < length - self._window
        return not is_stale or self.restore(sequence, self.save(sequence))

    def save(self, sequence: int) -> bytes:
        """The state that trimming cannot bring back: recurrent state and the sliding window."""
        llama, sequence = self._llama, self._checked(sequence)
        size = llama.llama_state_seq_get_size_ext(self.pointer, sequence, _PARTIAL_STATE)
        buffer = (ctypes.c_uint8 * size)()
        size = llama.llama_state_seq_get_data_ext(
            self.pointer, buffer, size, sequence, _PARTIAL_STATE
        )
        return ctypes.string_at(buffer, size)

    def restore(self, sequence: int, state: bytes) -> bool:
        self._copies.discard(sequence)
        return bool(
            self._llama.llama_state_seq_set_data_ext(
                self.pointer, _address(state), len(state), self._checked(sequence), _PARTIAL_STATE
            )
        )

    def dump(self, sequence: int) -> memoryview:
        llama, sequence = self._llama, self._checked(sequence)
        size = llama.llama_state_seq_get_size(self.pointer, sequence)
        buffer = (ctypes.c_uint8 * size)()
        size = llama.llama_state_seq_get_data(self.pointer, buffer, size, sequence)
        return memoryview(buffer).cast("B")[:size]

    def load(self, sequence: int, state: bytes) -> bool:
        load, sequence = self._llama.llama_state_seq_set_data, self._checked(sequence)
        return bool(load(self.pointer, _address(state), len(state), sequence))

    def close(self) -> None:
        self._batch.close()
        self._llama.llama_free(self.pointer)

    def _checked(self, sequence: int) -> int:
        if not (0 <= sequence < self.sequences or sequence == self.spare):
            raise GenerationError(f"Sequence {sequence} is outside 0 to {self.sequences - 1}.")
        return sequence


def _address(data: bytes) -> Any:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.POINTER(ctypes.c_uint8))


def _suppressed_tokens(weights: Weights, vocabulary_size: int) -> list[int]:
    """The tokens that the GGUF says must never be sampled."""
    llama, count = bindings(), ctypes.c_int32()
    if not hasattr(llama, "llama_vocab_get_suppress_tokens"):
        return []
    with weights.pointer() as model:
        vocabulary = llama.llama_model_get_vocab(model)
        tokens = llama.llama_vocab_get_suppress_tokens(vocabulary, ctypes.byref(count))
        return [tokens[at] for at in range(count.value) if 0 <= tokens[at] < vocabulary_size]
