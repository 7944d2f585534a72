"""A GGUF's weights, metadata and tokenizer, loaded by us or borrowed from a `llama_cpp.Llama`."""

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from strictcall.engine import ollama_blobs
from strictcall.engine.digests import ModelFile
from strictcall.engine.native import devices
from strictcall.engine.native.devices import Device, ggml_function
from strictcall.engine.native.library import (
    OutOfMemoryError,
    bindings,
    claim_process,
    is_memory_failure,
    keeping_the_interpreter,
    native_errors,
    reason,
)
from strictcall.engine.native.tensors import Tensor, read_tensors
from strictcall.engine.placement.fitting import Headroom
from strictcall.errors import InvalidRequestError, ModelClosedError, ModelLoadError, warn_once
from strictcall.models import hub
from strictcall.options.loading import Settings
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.vocabulary import Vocabulary

EXPERTS = r"\.ffn_(up|down|gate|gate_up)_(ch|)exps"
_ALL_LAYERS = 2**31 - 1
_MOST_LAYERS = 512
_SAMPLING_KEYS = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repeat_penalty",
    "penalty_last_n": "last_n_tokens_size",
}

# Bytes. The worker tokenises texts up to this long between two passes.
_SHORT = 256


class _TensorPlacement(ctypes.Structure):
    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


class Weights:
    def __init__(
        self,
        path: Path,
        pointer: Any,
        lora: Any,
        overrides: Mapping[str, Any] | None,
        *,
        parts: list[ModelFile],
        adapter: ModelFile | None,
        owned: bool,
        gpu_layers: int,
        gpus: Sequence[Device],
    ) -> None:
        llama = bindings()
        self.path = path
        self._file = path.absolute()
        self.lora = lora
        self.parts = parts
        self.adapter = adapter
        self.overrides = dict(overrides or {})
        # As it was asked for: negative for all, and it may be more than the model has.
        self.gpu_layers = gpu_layers
        self.gpus = gpus
        self.offloaded = bool(gpu_layers and gpus)
        self.headroom: Headroom | None = None
        self._pointer = pointer
        self._owned = owned
        self._users = 0
        self._idle = threading.Condition()
        # llama.cpp applies overrides to the model, but reports the file's own values.
        self.metadata = _metadata(pointer) | {
            key: str(value).lower() if isinstance(value, bool) else str(value)
            for key, value in self.overrides.items()
        }
        self.architecture = own = self.metadata.get("general.architecture", "")
        # From the metadata, since a vocabulary-only load leaves llama.cpp's own figure at 0.
        self.trained_context: int = llama.llama_model_n_ctx_train(pointer) or self.number(
            "context_length"
        )
        self.generates = not (
            self.metadata.get(f"{own}.attention.causal") == "false"
            or llama.llama_model_has_encoder(pointer)
            or llama.llama_model_is_diffusion(pointer)
        )
        self.window: int = llama.llama_model_n_swa(pointer)
        self.recurrent: bool = llama.llama_model_is_recurrent(pointer) or self._is_hybrid()

    @classmethod
    def load(cls, path: Path, settings: Settings, gpu_layers: int, dry: bool = False) -> "Weights":
        """A `dry` load allocates nothing, and serves only to measure contexts."""
        claim_process()
        llama = bindings()
        if settings.numa:
            llama.llama_numa_init(int(settings.numa))
        params = _model_params(settings, gpu_layers, dry)
        files, place = _files(path, settings.lora_path), _place(params, gpu_layers)
        with native_errors() as errors:
            pointer = llama.llama_model_load_from_file(os.fsencode(path), params)
            if not pointer:
                kind = OutOfMemoryError if is_memory_failure(errors) else ModelLoadError
                if kind is ModelLoadError and (refusal := ollama_blobs.refusal(path, errors)):
                    raise refusal
                raise kind(f"{path} {_fault(path, errors)} ({reason(errors)}).")
            lora = None
            if settings.lora_path:
                lora = llama.llama_adapter_lora_init(pointer, os.fsencode(settings.lora_path))
                if not lora:
                    llama.llama_model_free(pointer)
                    raise ModelLoadError(
                        f"The LoRA adapter {settings.lora_path} did not load ({reason(errors)})."
                    )
        return cls(path, pointer, lora, settings.kv_overrides, **files, owned=True, **place)

    @classmethod
    def borrow(cls, llama: Any) -> "Weights":
        """Uses the weights of a `Llama`."""
        claim_process()
        if llama.model is None:
            raise ModelClosedError("This llama_cpp.Llama has been closed.")
        place = _place(llama.model_params, llama.model_params.n_gpu_layers)
        path = Path(llama.model_path)
        lora = llama._lora_adapter  # noqa: SLF001
        files = _files(path, Path(llama.lora_path) if lora else None)
        return cls(path, llama.model, lora, llama.kv_overrides, **files, owned=False, **place)

    def number(self, key: str) -> int:
        """A count among the architecture's own metadata, or 0."""
        value = self.metadata.get(f"{self.architecture}.{key}", "")
        return int(value) if value.isdigit() else 0

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        return read_tensors(self._file)

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        """What the GGUF recommends, under the names of a request's options."""
        found = {}
        for key, name in _SAMPLING_KEYS.items():
            if (value := self.metadata.get(f"general.sampling.{key}")) is not None:
                try:
                    found[name] = getattr(parse_options(Options, {name: value}), name)
                except InvalidRequestError as error:
                    warn_once(f"{self.path.name}'s general.sampling.{key} is not used: {error}")
        return found

    @contextlib.contextmanager
    def pointer(self) -> Iterator[Any]:
        """The native model, which `close` does not free until the block ends."""
        with self._idle:
            pointer = self._pointer
            if pointer is None:
                raise ModelClosedError("The model has been closed.")
            self._users += 1
        try:
            yield pointer
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify_all()

    def close(self) -> None:
        with self._idle:
            pointer, self._pointer = self._pointer, None
            self._idle.wait_for(lambda: not self._users)
        if pointer is not None and self._owned:
            if self.lora:
                bindings().llama_adapter_lora_free(self.lora)
            bindings().llama_model_free(pointer)

    def _is_hybrid(self) -> bool:
        if probe := getattr(bindings(), "llama_model_is_hybrid", None):
            return bool(probe(self._pointer))
        return any(".ssm." in key or ".shortconv." in key for key in self.metadata)


def _files(path: Path, adapter: Path | None) -> dict[str, Any]:
    parts = [ModelFile(part) for part in hub.parts_beside(path)]
    return {"parts": parts, "adapter": adapter and ModelFile(adapter)}


def _place(params: Any, gpu_layers: int) -> dict[str, Any]:
    gpus = devices.gpus_in_use(params.split_mode, params.main_gpu) if gpu_layers else []
    return {"gpu_layers": gpu_layers, "gpus": gpus}


def _fault(path: Path, errors: list[str]) -> str:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    said = " ".join(errors)
    if magic != b"GGUF":
        return "is not a GGUF file"
    if "file bounds" in said or "end of file" in said:
        return "is cut short; download it again"
    if is_memory_failure(errors):
        return "does not fit in memory"
    if "unknown model architecture" in said or "unknown pre-tokenizer" in said:
        return "needs a newer llama-cpp-python"
    if "failed to read" in said:
        return "is cut short or corrupt in its header; download it again"
    return "is corrupt, or cannot be loaded with these settings"


def _model_params(settings: Settings, gpu_layers: int, dry: bool) -> Any:
    if dry:
        settings = settings.model_copy(update={"use_mmap": False, "use_mlock": False})
    llama = bindings()
    params = llama.llama_model_default_params()
    params.n_gpu_layers = _ALL_LAYERS if gpu_layers < 0 else gpu_layers
    params.vocab_only = settings.vocab_only
    for name in ("split_mode", "main_gpu"):
        if (value := getattr(settings, name)) is not None:
            setattr(params, name, value)
    if settings.tensor_split:
        most = llama.llama_max_devices()
        if len(settings.tensor_split) > most:
            raise InvalidRequestError(f"tensor_split takes at most {most} shares.")
        params.tensor_split = (ctypes.c_float * most)(*settings.tensor_split)
    if not settings.vocab_only and (gpus := devices.gpus()):
        # So that the load numbers the devices as the plan did. The array ends with a null.
        params.handles = (ctypes.c_void_p * (len(gpus) + 1))(*(gpu.handle for gpu in gpus))
        params.devices = ctypes.addressof(params.handles)
    if settings.use_mmap is not None or settings.use_mlock:
        _set_load_mode(params, settings.use_mmap is not False, settings.use_mlock)
    if settings.kv_overrides:
        params.kv_overrides = _overrides(settings.kv_overrides)
    if settings.n_cpu_moe:
        # The field is a bare address, so the attribute keeps the array alive.
        params.placements = _experts_on_cpu(settings.n_cpu_moe)
        params.tensor_buft_overrides = ctypes.addressof(params.placements)
    if dry:
        params.no_alloc = True
    return params


def _set_load_mode(params: Any, mmap: bool, mlock: bool) -> None:
    if hasattr(type(params), "load_mode"):
        flags = [flag for flag, on in (("MMAP", mmap), ("MLOCK", mlock)) if on]
        params.load_mode = getattr(bindings(), "LLAMA_LOAD_MODE_" + ("_".join(flags) or "NONE"))
    else:
        params.use_mmap, params.use_mlock = mmap, mlock


def _experts_on_cpu(layers: int) -> Any:
    cpu = ggml_function("ggml_backend_cpu_buffer_type", ctypes.c_void_p)()
    # The array ends with an entry that has no pattern.
    entries = (_TensorPlacement * 2)()
    numbers = "|".join(map(str, range(min(layers, _MOST_LAYERS))))
    entries[0].pattern, entries[0].buffer_type = rf"blk\.({numbers}){EXPERTS}".encode(), cpu
    return entries


def _overrides(values: Mapping[str, bool | int | float | str]) -> Any:
    llama = bindings()
    kinds = {bool: "bool", int: "i64", float: "f64", str: "str"}
    # The array ends with an entry whose key is empty.
    entries = (llama.llama_model_kv_override * (len(values) + 1))()
    for entry, (key, value) in zip(entries, values.items(), strict=False):
        if not key or max(len(key.encode()), len(str(value).encode())) > 127:
            raise InvalidRequestError(f"kv_overrides[{key!r}]: keys and values take 1-127 bytes.")
        kind = type(value)
        entry.key = key.encode()
        entry.tag = getattr(llama, f"LLAMA_KV_OVERRIDE_TYPE_{kind.__name__.upper()}")
        native = value.encode() if isinstance(value, str) else value
        setattr(entry.value, f"val_{kinds[kind]}", native)
    return entries


def _metadata(pointer: Any) -> dict[str, str]:
    llama = bindings()

    def read(function: Any, index: int) -> str:
        buffer = ctypes.create_string_buffer(function(pointer, index, None, 0) + 1)
        function(pointer, index, buffer, len(buffer))
        return buffer.value.decode(errors="replace")

    return {
        read(llama.llama_model_meta_key_by_index, index): read(
            llama.llama_model_meta_val_str_by_index, index
        )
        for index in range(llama.llama_model_meta_count(pointer))
    }


def read_vocabulary(weights: Weights) -> Vocabulary:
    llama = bindings()
    with weights.pointer() as model:
        vocab = llama.llama_model_get_vocab(model)
        ids = range(llama.llama_vocab_n_tokens(vocab))
        if not ids or llama.llama_vocab_type(vocab) == llama.LLAMA_VOCAB_TYPE_NONE:
            raise ModelLoadError(f"{weights.path} has no tokenizer, so it is no language model.")
        buffer = ctypes.create_string_buffer(256)
        pieces = []
        for token in ids:
            size = llama.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True)
            if size < 0:
                buffer = ctypes.create_string_buffer(-size)
                size = llama.llama_token_to_piece(vocab, token, buffer, len(buffer), 0, True)
            pieces.append(ctypes.string_at(buffer, size))
        attributes = [llama.llama_vocab_get_attr(vocab, token) for token in ids]
        ends = frozenset(token for token in ids if llama.llama_vocab_is_eog(vocab, token))
        bos, eos = llama.llama_vocab_bos(vocab), llama.llama_vocab_eos(vocab)
        adds_bos = llama.llama_vocab_get_add_bos(vocab)

    def having(attribute: int) -> frozenset[int]:
        return frozenset(token for token in ids if attributes[token] & attribute)

    quick = keeping_the_interpreter(llama.llama_tokenize)

    def tokenize(text: bytes, framed: bool = False) -> list[int]:
        native = quick if len(text) <= _SHORT else llama.llama_tokenize
        capacity = len(text) + 8
        with weights.pointer():
            while True:
                tokens = (ctypes.c_int32 * capacity)()
                count = native(vocab, text, len(text), tokens, capacity, framed, True)
                if count >= 0:
                    return list(tokens[:count])
                capacity = -count

    # Around a text, since the two ends may be the same token.
    plain, framed = tokenize(b"a"), tokenize(b"a", framed=True)
    opening = int(framed[: len(plain)] != plain)
    return Vocabulary(
        pieces=pieces,
        control=having(llama.LLAMA_TOKEN_ATTR_CONTROL | llama.LLAMA_TOKEN_ATTR_UNKNOWN) | ends,
        added=having(llama.LLAMA_TOKEN_ATTR_USER_DEFINED),
        ends=ends,
        bos=bos if bos >= 0 else None,
        eos=eos if eos >= 0 else None,
        adds_bos=adds_bos and bos >= 0,
        frame=(framed[:opening], framed[opening + len(plain) :]),
        tokenize=tokenize,
    )
