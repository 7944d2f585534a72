"""A vision model's projector, through llama.cpp's mtmd: pixels in, input vectors out.

In a prompt, each tile of an image is a run of negative ids that come from a hash of the pixels.
So equal images are equal tokens, and the scheduler and the prefix cache need to know no more.
"""

import contextlib
import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from strictcall.engine.digests import ModelFile
from strictcall.engine.native.context import context_params
from strictcall.engine.native.library import bindings, is_memory_failure, native_errors, reason
from strictcall.engine.native.mtmd import Chunks, mtmd_bindings
from strictcall.engine.native.weights import Weights
from strictcall.errors import (
    GenerationError,
    InvalidRequestError,
    ModelClosedError,
    ModelLoadError,
    warn,
    warn_without_effect,
)
from strictcall.images import Pixels, read_pixels
from strictcall.options.loading import Settings

_ENCODING_BYTES = 256 * 2**20
_LAYOUTS = 1024
# Images that are cut into tiles and wait to be encoded. Each can take tens of megabytes.
_WAITING = 4

# A small file can hold an image of hundreds of megabytes, so few are read at a time.
_reading = threading.BoundedSemaphore(2)


class Tile(NamedTuple):
    # Among the image's chunks, which also hold the text that the model wants around tiles.
    chunk: int
    length: int
    # Fewer than its length where the model gives tokens positions in two dimensions.
    positions: int


class _Layout(NamedTuple):
    digest: bytes
    tokens: list[int]
    # By the id that ends each.
    tiles: dict[int, Tile]


@dataclass(eq=False)
class Picture:
    """An image of some request. Its tiles can be evaluated for as long as this is referred to."""

    url: str
    layout: _Layout

    @property
    def tokens(self) -> list[int]:
        return self.layout.tokens


class Projector:
    """Any thread may `look`. Only the worker may `evaluate`."""

    def __init__(self, path: Path, weights: Weights, settings: Settings) -> None:
        self.path = path
        self.file = ModelFile(path)
        self._weights = weights
        self._settings = settings
        params = context_params(weights, settings)
        self.context_size: int = params.n_ctx
        self.pass_size: int = params.n_ubatch
        self._threads: int = params.n_threads_batch
        self._pointer: Any = None
        self._users = 0
        self._closed = False
        self._idle = threading.Condition()
        self._lock = threading.Lock()
        self._layouts: LRUCache[bytes, _Layout] = LRUCache(_LAYOUTS)
        self._waiting: LRUCache[bytes, Chunks] = LRUCache(_WAITING)
        self._encodings: LRUCache[int, NDArray[np.float32]] = LRUCache(
            _ENCODING_BYTES, lambda vectors: min(vectors.nbytes, _ENCODING_BYTES)
        )
        self._pictures: weakref.WeakValueDictionary[int, Picture] = weakref.WeakValueDictionary()
        # One that was only found waits for the first image, so that text costs no more.
        if settings.mmproj_path:
            with self._native():
                pass

    def look(self, url: str) -> Picture:
        """Reads an image and gives it its tokens. It is encoded when the prompt is evaluated."""
        key = hashlib.sha256(url.encode(errors="replace")).digest()
        with self._lock:
            layout = self._layouts.get(key)
        if layout is None:
            with _reading:
                layout = self._lay_out(read_pixels(url))
        with self._lock:
            self._layouts[key] = layout
            picture = self._pictures.get(next(iter(layout.tiles))) or Picture(url, layout)
            self._pictures.update(dict.fromkeys(layout.tiles, picture))
        return picture

    def tile_ending_in(self, token: int) -> Tile | None:
        return self._picture(token).layout.tiles[token] if _ends_tile(token) else None

    def evaluate(self, context: Any, token: int, sequence: int, position: int) -> bool:
        """Runs the tile that `token` ends. False means that the cache has no room for all of it."""
        mtmd, picture = mtmd_bindings(), self._picture(token)
        digest, tile = picture.layout.digest, picture.layout.tiles[token]
        with self._lock:
            chunks = self._waiting.get(digest)
        chunks = chunks or self._cut(read_pixels(picture.url))
        with self._lock:
            self._waiting[digest] = chunks
            if token == next(reversed(picture.layout.tiles)):
                del self._waiting[digest]
        if token not in self._encodings:
            self._encodings[token] = self._encode(chunks[tile.chunk], tile.length)
        vectors = self._encodings[token].ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        run = mtmd.mtmd_helper_decode_image_chunk
        # Later releases take a callback and its data too.
        no_callback = [kind() for kind in run.argtypes[8:]]
        where = (position, sequence, self.pass_size, ctypes.byref(ctypes.c_int32()))
        with self._native() as pointer, native_errors() as errors:
            status = run(pointer, context, chunks[tile.chunk], vectors, *where, *no_callback)
        if status not in (0, 1):
            raise GenerationError(f"An image's pass failed with code {status} ({reason(errors)}).")
        return not status

    def close(self) -> None:
        with self._idle:
            self._closed = True
            self._idle.wait_for(lambda: not self._users)
            if self._pointer:
                mtmd_bindings().mtmd_free(self._pointer)
                self._pointer = None

    def _picture(self, token: int) -> Picture:
        with self._lock:
            picture = self._pictures.get(token)
        if picture is None:
            raise GenerationError("The prompt holds an image that its job does not carry.")
        return picture

    def _lay_out(self, pixels: Pixels) -> _Layout:
        mtmd, chunks = mtmd_bindings(), self._cut(pixels)
        digest = hashlib.sha256(pixels.rgb).digest() + f"{pixels.width}".encode()
        layout = _Layout(digest, [], {})
        for index in range(len(chunks)):
            chunk = chunks[index]
            length = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
            if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
                text = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.c_size_t())
                # mtmd writes -1 for a token that the vocabulary lacks.
                if min(text[:length], default=0) < 0:
                    raise ModelLoadError(self._mismatch("the model lacks its marks for images"))
                layout.tokens.extend(text[:length])
                continue
            self._check_fits_a_pass(chunk, length)
            layout.tokens.extend(_tile_ids(digest, index, length))
            positions = mtmd.mtmd_input_chunk_get_n_pos(chunk)
            layout.tiles[layout.tokens[-1]] = Tile(index, length, positions)
        most = self._settings.image_max_tokens
        if most and sum(tile.length for tile in layout.tiles.values()) > most:
            warn_without_effect("image_max_tokens", "this model cannot read images in so few")
        with self._lock:
            self._waiting[digest] = chunks
        return layout

    def _check_fits_a_pass(self, chunk: Any, length: int) -> None:
        is_whole = mtmd_bindings().mtmd_decode_use_non_causal
        with self._native() as pointer:
            if length > self.pass_size and is_whole(*(pointer, chunk)[: len(is_whole.argtypes)]):
                raise InvalidRequestError(
                    f"This model reads an image in one pass, and this one has {length} tokens "
                    f"where a pass takes {self.pass_size}. Raise n_batch and n_ubatch, or lower "
                    "image_max_tokens."
                )

    def _cut(self, pixels: Pixels) -> Chunks:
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

    def _encode(self, chunk: Any, length: int) -> NDArray[np.float32]:
        mtmd = mtmd_bindings()
        with self._weights.pointer() as model:
            width = bindings().llama_model_n_embd_inp(model)
        with self._native() as pointer, native_errors() as errors:
            if mtmd.mtmd_encode_chunk(pointer, chunk):
                raise GenerationError(f"An image could not be encoded ({reason(errors)}).")
            vectors = np.ctypeslib.as_array(mtmd.mtmd_get_output_embd(pointer), (length, width))
            return np.array(vectors, np.float32)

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
        # On a GPU this takes its working memory now, while there is a way back.
        params.warmup = on_gpu
        if self._settings.image_max_tokens:
            params.image_max_tokens = self._settings.image_max_tokens
        with self._weights.pointer() as model, native_errors() as errors:
            pointer = mtmd.mtmd_init_from_file(os.fsencode(self.path), model, params)
        if not pointer and on_gpu and is_memory_failure(errors):
            warn(f"{self.path.name} did not fit on the GPU, so it runs on the CPU.", RuntimeWarning)
            return self._load(on_gpu=False)
        if not pointer:
            raise ModelLoadError(self._mismatch(reason(errors)))
        if not mtmd.mtmd_support_vision(pointer):
            mtmd.mtmd_free(pointer)
            raise ModelLoadError(f"{self.path} is a projector, but not for images.")
        return pointer

    def _mismatch(self, why: str) -> str:
        return (
            f"{self.path} does not work as the projector of {self._weights.path.name} ({why}). "
            "mmproj_path must be the mmproj file of the same model."
        )


def _tile_ids(digest: bytes, index: int, length: int) -> list[int]:
    """An even id, repeated, and then an odd one. They fit in 64 bits."""
    number = int.from_bytes(hashlib.sha256(b"%b/%d" % (digest, index)).digest()[:8]) >> 4
    return [-2 * number - 2] * (length - 1) + [-2 * number - 1]


def _ends_tile(token: int) -> bool:
    return token % 2 == 1
