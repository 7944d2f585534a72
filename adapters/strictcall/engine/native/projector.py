"""A vision model's projector, through llama.cpp's mtmd: pixels in, input vectors out."""

import contextlib
import ctypes
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictcall import cancellation
from strictcall.documents.images import Pixels
from strictcall.engine import ollama_blobs
from strictcall.engine.digests import ModelFile
from strictcall.engine.native.context import context_params
from strictcall.engine.native.library import bindings, is_memory_failure, native_errors, reason
from strictcall.engine.native.mtmd import ChunkCopy, Chunks, mtmd_bindings
from strictcall.engine.native.weights import Weights
from strictcall.errors import (
    GenerationError,
    InvalidRequestError,
    ModelClosedError,
    ModelLoadError,
    warn,
)
from strictcall.models.located import OfferedProjector
from strictcall.options.loading import Settings

# On a CPU, an encoding can end after each so many operations of its graph.
_OPERATIONS_AT_ONCE = 8
_POLL_SECONDS = 0.05


class _NotForImagesError(ModelLoadError):
    """Such as a projector for audio."""


class Chunk(NamedTuple):
    """A tile of an image, or the text that the model wants around tiles."""

    length: int
    # Fewer than its length where the model gives tokens positions in two dimensions.
    positions: int
    # None for a tile.
    text: list[int] | None
    needs_one_pass: bool


class Projector:
    """Any thread may `cut`, one at a time may `encode`, and only the worker may `decode`."""

    def __init__(
        self, source: Path | OfferedProjector, weights: Weights, settings: Settings
    ) -> None:
        self._source = source
        self._content = ModelFile(source) if isinstance(source, Path) else source.key
        self._path = source if isinstance(source, Path) else None
        self._fetching: Future[Path | None] | None = None
        self._weights = weights
        self._settings = settings
        self._threads: int = context_params(weights, settings).n_threads_batch
        self._pointer: Any = None
        self._users = 0
        self._closed = False
        self._idle = threading.Condition()
        self._is_cancelled: Callable[[], bool] = lambda: False
        self._operations = itertools.count(1)
        self._callback: Any = None
        with weights.pointer() as model:
            # Only releases that can take images have it.
            width = getattr(bindings(), "llama_model_n_embd_inp", None)
            self.width: int = width(model) if width else 0
        # One that was only found or offered waits for the first image, so that text costs no more.
        if isinstance(source, Path) and settings.mmproj_path:
            with self._native():
                pass

    @property
    def is_expected(self) -> bool:
        """Whether the model has one, as far as is known without a request to the hub."""
        return isinstance(self._source, Path) or self._source.is_certain or bool(self._path)

    @property
    def digest(self) -> str:
        return self._content if isinstance(self._content, str) else self._content.digest

    def why_unavailable(self) -> str | None:
        """Fetches and loads it. If the model turns out to have none for images, this says why."""
        try:
            if isinstance(self._source, OfferedProjector) and self._path is None:
                self._path = self._fetch(self._source)
            if self._path is None:
                return "Its repository has no projector."
            with self._native():
                return None
        except ModelLoadError as error:
            if self.is_expected and not isinstance(error, _NotForImagesError):
                raise
            return f"{str(error).removesuffix('.')}."

    def cut(self, pixels: Pixels) -> Chunks:
        """Scales an image and cuts it into tiles. No user's text goes near mtmd's marker."""
        mtmd, chunks = mtmd_bindings(), Chunks()
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(text=marker, add_special=False, parse_special=True)
        text.text_len = len(marker)
        data = ctypes.cast(ctypes.c_char_p(pixels.rgb), ctypes.POINTER(ctypes.c_uint8))
        with self._native() as pointer, native_errors() as errors:
            bitmap = mtmd.mtmd_bitmap_init(pixels.width, pixels.height, data)
            failed = mtmd.mtmd_tokenize(
                pointer, chunks.pointer, text, (ctypes.c_void_p * 1)(bitmap), 1
            )
            mtmd.mtmd_bitmap_free(bitmap)
        if failed:
            raise InvalidRequestError(
                f"The model cannot take an image of {pixels.width} by {pixels.height} pixels "
                f"({reason(errors)})."
            )
        return chunks

    def describe(self, chunks: Chunks) -> list[Chunk]:
        with self._native() as pointer:
            return [self._describe(pointer, chunks[index]) for index in range(len(chunks))]

    def encode(self, chunk: Any, is_cancelled: Callable[[], bool]) -> NDArray[np.float32]:
        """`is_cancelled` must stay true once it is."""
        mtmd, self._is_cancelled = mtmd_bindings(), is_cancelled
        shape = mtmd.mtmd_input_chunk_get_n_tokens(chunk), self.width
        try:
            with self._native() as pointer, native_errors() as errors:
                if not is_cancelled() and mtmd.mtmd_encode_chunk(pointer, chunk):
                    raise GenerationError(f"An image could not be encoded ({reason(errors)}).")
                # A graph that has ended early reports success.
                if is_cancelled():
                    raise GenerationError("The request was cancelled while an image was encoded.")
                vectors = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(pointer), shape)
                return np.array(vectors, np.float32)
        finally:
            self._is_cancelled = lambda: False

    def decode(
        self, context: Any, chunk: ChunkCopy, vectors: NDArray[np.float32], *place: int
    ) -> bool:
        """`place` is a position and a sequence. False means that the cache has no room."""
        run = mtmd_bindings().mtmd_helper_decode_image_chunk
        data = vectors.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        # Later releases take a callback and its data too.
        no_callback = [kind() for kind in run.argtypes[8:]]
        rest = bindings().llama_n_ubatch(context), ctypes.byref(ctypes.c_int32()), *no_callback
        with self._native() as pointer, native_errors() as errors:
            status = run(pointer, context, chunk.pointer, data, *place, *rest)
        if status not in (0, 1):
            raise GenerationError(f"An image's pass failed with code {status} ({reason(errors)}).")
        return not status

    def axes(self, chunk: ChunkCopy, position: int) -> NDArray[np.int32]:
        """For each token of a tile that starts at `position`, its four positions under M-RoPE."""
        mtmd = mtmd_bindings()
        length = mtmd.mtmd_input_chunk_get_n_tokens(chunk.pointer)
        with self._native() as pointer:
            if not mtmd.mtmd_decode_use_mrope(pointer):
                return np.arange(position, position + length, dtype=np.int32)[:, None].repeat(4, 1)
        found = (mtmd.mtmd_decoder_pos * length)()
        image = mtmd.mtmd_input_chunk_get_tokens_image(chunk.pointer)
        mtmd.mtmd_helper_image_get_decoder_pos(image, position, found)
        # mtmd gives t, x, y and z, and llama.cpp takes y before x.
        return np.frombuffer(found, np.int32).reshape(length, 4)[:, [0, 2, 1, 3]]

    def close(self) -> None:
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self._users)
            if self._pointer:
                mtmd_bindings().mtmd_free(self._pointer)
                self._pointer = None

    def _describe(self, pointer: Any, chunk: Any) -> Chunk:
        mtmd = mtmd_bindings()
        length = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        if mtmd.mtmd_input_chunk_get_type(chunk) != mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            ask = mtmd.mtmd_decode_use_non_causal
            needs_one_pass = ask(*(pointer, chunk)[: len(ask.argtypes)])
            return Chunk(length, mtmd.mtmd_input_chunk_get_n_pos(chunk), None, needs_one_pass)
        text = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())[:length]
        # mtmd writes -1 for a token that the vocabulary lacks.
        if min(text, default=0) < 0:
            raise ModelLoadError(self._mismatch("the model lacks its marks for images"))
        return Chunk(length, length, text, needs_one_pass=False)

    def _fetch(self, offered: OfferedProjector) -> Path | None:
        """Requests share one download, which goes on when they give up."""
        with self._idle:
            if self._fetching is None or (self._fetching.done() and self._fetching.exception()):
                self._fetching = _in_background(offered.fetch)
            fetching = self._fetching
        while wait([fetching], _POLL_SECONDS).not_done:
            cancellation.checkpoint()
        return fetching.result()

    @contextlib.contextmanager
    def _native(self) -> Iterator[Any]:
        """The loaded projector, which `close` does not free until the block ends."""
        with self._idle:
            if self._closed:
                raise ModelClosedError("The model has been closed.")
            self._pointer = self._pointer or self._load(self._weights.offloaded)
            self._users += 1
        try:
            yield self._pointer
        finally:
            with self._idle:
                self._users -= 1
                self._idle.notify_all()

    def _load(self, on_gpu: bool) -> Any:
        mtmd = mtmd_bindings()
        params = mtmd.mtmd_context_params_default()
        params.use_gpu, params.n_threads, params.print_timings = on_gpu, self._threads, False
        if on_gpu and hasattr(type(params), "device"):
            # Fitting keeps room for it there. Left to itself, mtmd takes GPU 0.
            params.device = self._weights.gpus[0].handle
        # On a GPU this takes its working memory now, while there is a way back.
        params.warmup = on_gpu
        if self._settings.image_max_tokens:
            params.image_max_tokens = self._settings.image_max_tokens
        if not on_gpu and hasattr(type(params), "cb_eval"):
            params.cb_eval = self._callback = type(params.cb_eval)(self._on_operation)
        with self._weights.pointer() as model, native_errors() as errors:
            pointer = mtmd.mtmd_init_from_file(os.fsencode(str(self._path)), model, params)
        if not pointer and on_gpu and is_memory_failure(errors):
            warn(f"{self._path} did not fit on the GPU, so it runs on the CPU.", RuntimeWarning)
            return self._load(on_gpu=False)
        if not pointer:
            raise ModelLoadError(self._mismatch(reason(errors)))
        if not mtmd.mtmd_support_vision(pointer):
            mtmd.mtmd_free(pointer)
            raise _NotForImagesError(f"{self._path} is a projector, but not for images.")
        return pointer

    def _on_operation(self, _tensor: object, is_planning: bool, _data: object) -> bool:
        """ggml asks whether to pause after an operation, and in a pause, whether to go on."""
        if is_planning:
            return next(self._operations) % _OPERATIONS_AT_ONCE == 0
        return not self._is_cancelled()

    def _mismatch(self, why: str) -> str:
        if self._path and ollama_blobs.is_blob(self._path):
            return (
                f"The projector {self._path} {ollama_blobs.NEEDS_PATCHES} ({why}). Text works. "
                "For images, pass the same model's mmproj file from huggingface.co as mmproj_path."
            )
        return (
            f"{self._path} does not work as the projector of {self._weights.path.name} ({why}). "
            "mmproj_path must be the mmproj file of the same model."
        )


def _in_background(work: Callable[[], Path | None]) -> Future[Path | None]:
    """Unlike an executor's thread, this one does not keep a program from ending."""
    future: Future[Path | None] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="strictcall-download", daemon=True).start()
    return future
