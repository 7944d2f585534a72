"""Turns a request's images into tokens, and encodes them before its job reaches the worker.

In a prompt, each tile of an image is a run of negative ids that come from a hash of the pixels.
So equal images are equal tokens, and the scheduler and the prefix cache need to know no more.
"""

import contextlib
import hashlib
import logging
import math
import secrets
import threading
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from strictcall import cancellation
from strictcall.documents.images import Pixels, read_pixels, resized
from strictcall.engine.job import Job
from strictcall.engine.native.mtmd import ChunkCopy, Chunks, gives_positions
from strictcall.engine.native.projector import Chunk, Projector
from strictcall.errors import (
    GenerationError,
    InvalidRequestError,
    ModelClosedError,
    StrictCallError,
    warn_without_effect,
)

_ENCODING_BYTES = 256 * 2**20
_LAYOUTS = 1024
# Images that are cut into tiles and wait to be encoded. Each can take tens of megabytes.
_WAITING = 4
# So many jobs take turns at the projector, tile by tile.
_JOBS = 4
_SMALLEST_SIDE = 16
# More tokens than a pass on a CPU takes.
_LONG_TILE = 128
_POLL_SECONDS = 0.05

# A small file can hold an image of hundreds of megabytes, so few are read at a time.
_readers = threading.BoundedSemaphore(2)
_logger = logging.getLogger("strictcall.engine")


class _Layout(NamedTuple):
    digest: bytes
    # What the image is scaled to before it is cut.
    size: tuple[int, int]
    tokens: list[int]
    # By the id that ends each: its place among the chunks, and what it is.
    tiles: dict[int, tuple[int, Chunk]]


@dataclass(eq=False)
class EncodedTile:
    length: int
    positions: int
    # Whether it is read over several of the scheduler's passes, so that streams go on between.
    is_divided: bool
    chunk: ChunkCopy
    vectors: NDArray[np.float32]


@dataclass(eq=False)
class ImageTokens:
    """An image of some request. Its tiles stay encoded for as long as this is referred to."""

    url: str
    layout: _Layout
    is_cached: bool
    encoded: dict[int, EncodedTile] = field(default_factory=dict)

    @property
    def tokens(self) -> list[int]:
        return self.layout.tokens


class _Stop(threading.Event):
    """Jobs have a flag where `stopping` takes an event."""

    def __init__(self, job: Job, closed: threading.Event) -> None:
        super().__init__()
        self._job = job
        self._closed = closed

    def is_set(self) -> bool:
        return self._job.cancelled or self._closed.is_set()


class ImageEncoder:
    """Any thread may `look` and `submit`. Only the worker may `evaluate`."""

    def __init__(self, projector: Projector, context_size: int, most_tokens: int | None) -> None:
        self.context_size = context_size
        self.pass_size = context_size
        self._projector = projector
        self._most_tokens = most_tokens
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._jobs: set[Job] = set()
        self._job_threads = ThreadPoolExecutor(_JOBS, "strictcall-images")
        self._projector_thread = ThreadPoolExecutor(1, "strictcall-projector")
        self._layouts: LRUCache[bytes, _Layout] = LRUCache(_LAYOUTS)
        self._waiting: LRUCache[bytes, Chunks] = LRUCache(_WAITING)
        self._alive: weakref.WeakValueDictionary[int, EncodedTile] = weakref.WeakValueDictionary()
        # A conversation's images must all fit, or each turn would encode them again.
        room = max(_ENCODING_BYTES, context_size * projector.width * 4)
        self._recent: LRUCache[int, EncodedTile] = LRUCache(
            room, lambda tile: min(tile.vectors.nbytes + tile.chunk.size, room)
        )

    @property
    def jobs(self) -> int:
        """How many wait for their images."""
        return len(self._jobs)

    def why_unavailable(self) -> str | None:
        return self._projector.why_unavailable()

    def tokenize(self, url: str, scope: str | None) -> ImageTokens:
        """Reads an image and gives it its tokens.

        Only requests of one `scope` share work, which their timing would show. None shares none.
        """
        salt = hashlib.sha256(scope.encode()).digest() if scope else secrets.token_bytes(32)
        key = salt + hashlib.sha256(url.encode(errors="replace")).digest()
        with self._lock:
            layout = self._layouts.get(key)
        if layout is None:
            with _reading():
                layout = self._lay_out(read_pixels(url), salt)
        if scope:
            with self._lock:
                self._layouts[key] = layout
        return ImageTokens(url, layout, is_cached=bool(scope))

    def submit(self, job: Job, then: Callable[[Job], None]) -> None:
        """Hands the job on once its images are encoded, so that the worker never waits for that."""
        images = [image for image in job.images if isinstance(image, ImageTokens)]
        if missing := [image for image in images if not self._collect(image)]:
            with self._lock:
                if self._closed.is_set():
                    raise ModelClosedError("The model has been closed.")
                self._jobs.add(job)
                self._job_threads.submit(self._prepare, job, missing, then)
        else:
            then(job)

    def tile_of(self, token: int) -> EncodedTile:
        if tile := self._alive.get(token | 1):
            return tile
        raise GenerationError("The prompt holds an image that its job does not carry.")

    def axes(self, tile: EncodedTile, position: int) -> NDArray[np.int32]:
        return self._projector.axes(tile.chunk, position)

    def evaluate(self, context: Any, tile: EncodedTile, sequence: int, position: int) -> bool:
        """False means that the cache has no room for all of it."""
        return self._projector.decode(context, tile.chunk, tile.vectors, position, sequence)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._job_threads.shutdown()
        self._projector_thread.shutdown()

    def _collect(self, image: ImageTokens) -> bool:
        """Takes hold of the tiles that are encoded already, and says whether that is all."""
        with self._lock:
            for token in image.layout.tiles:
                if tile := self._alive.get(token):
                    image.encoded[token] = tile
                    if image.is_cached:
                        self._recent[token] = tile
            is_whole = len(image.encoded) == len(image.layout.tiles)
            if is_whole:
                self._waiting.pop(image.layout.digest, None)
        return is_whole

    def _prepare(self, job: Job, images: list[ImageTokens], then: Callable[[Job], None]) -> None:
        stop = _Stop(job, self._closed)
        try:
            with cancellation.limited(stop):
                for image in images:
                    if not (stop.is_set() or self._collect(image)):
                        self._encode_image(image, stop)
            self._jobs.discard(job)
            if self._closed.is_set():
                raise ModelClosedError("The model has been closed.")
            then(job)
        except Exception as error:
            self._jobs.discard(job)
            if not job.cancelled:
                job.deliver(self._named(error))

    def _named(self, error: Exception) -> StrictCallError:
        if self._closed.is_set():
            return ModelClosedError("The model was closed during the call.")
        if isinstance(error, StrictCallError):
            return error
        named = GenerationError(f"An image could not be encoded: {type(error).__name__}: {error}")
        named.__cause__ = error
        return named

    def _encode_image(self, image: ImageTokens, stop: _Stop) -> None:
        with self._lock:
            chunks = self._waiting.get(image.layout.digest)
        if chunks is None:
            with _reading():
                chunks = self._projector.cut(resized(read_pixels(image.url), image.layout.size))
        for token in image.layout.tiles:
            self._projector_thread.submit(self._encode_tile, image, chunks, token, stop).result()

    def _encode_tile(self, image: ImageTokens, chunks: Chunks, token: int, stop: _Stop) -> None:
        # Another job may have had it encoded meanwhile.
        self._collect(image)
        if token in image.encoded:
            return
        index, chunk = image.layout.tiles[token]
        vectors = self._projector.encode(chunks[index], stop.is_set)
        is_long = chunk.length > min(self.pass_size, _LONG_TILE)
        is_divided = is_long and not chunk.needs_one_pass and gives_positions()
        copy = ChunkCopy(chunks[index])
        tile = EncodedTile(chunk.length, chunk.positions, is_divided, copy, vectors)
        with self._lock:
            self._alive[token] = tile
        self._collect(image)

    def _lay_out(self, pixels: Pixels, salt: bytes) -> _Layout:
        pixels, chunks = self._cut_to_fit(pixels)
        digest = hashlib.sha256(pixels.rgb).digest() + salt + f"{pixels.width}".encode()
        layout = _Layout(digest, (pixels.width, pixels.height), [], {})
        for index, chunk in enumerate(self._projector.describe(chunks)):
            if chunk.text is None:
                layout.tokens.extend(_tile_ids(digest, index, chunk.length))
                layout.tiles[layout.tokens[-1]] = index, chunk
            else:
                layout.tokens.extend(chunk.text)
        most = self._most_tokens
        if most and sum(chunk.length for _, chunk in layout.tiles.values()) > most:
            warn_without_effect("image_max_tokens", "this model cannot read images in so few")
        with self._lock:
            self._waiting[digest] = chunks
        return layout

    def _cut_to_fit(self, whole: Pixels) -> tuple[Pixels, Chunks]:
        """Scales an image down until each tile that must be read in one pass fits in one."""
        pixels, scale, before = whole, 1.0, 0
        while True:
            cancellation.checkpoint()
            chunks = self._projector.cut(pixels)
            described = self._projector.describe(chunks)
            length = max((chunk.length for chunk in described if chunk.needs_one_pass), default=0)
            if length <= self.pass_size:
                break
            # The count stays the same while the projector scales the image down further than this.
            scale *= min(math.sqrt(self.pass_size / length), 0.75 if length == before else 0.98)
            size, before = (round(whole.width * scale), round(whole.height * scale)), length
            if max(size) < _SMALLEST_SIDE or not min(size):
                raise InvalidRequestError(
                    f"This model reads an image in one pass, and needs {length} tokens for it "
                    f"where a pass takes {self.pass_size}. Raise n_batch and n_ubatch."
                )
            pixels = resized(whole, size)
        if pixels is not whole:
            _logger.info("An image is scaled to %d by %d pixels to fit a pass.", *pixels[:2])
            if (self._most_tokens or 0) > self.pass_size:
                warn_without_effect("image_max_tokens", "an image must fit a pass; raise n_ubatch")
        return pixels, chunks


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    cancellation.checkpoint()
    while not _readers.acquire(timeout=_POLL_SECONDS):
        cancellation.checkpoint()
    try:
        yield
    finally:
        _readers.release()


def ends_tile(token: int) -> bool:
    return token % 2 == 1


def _tile_ids(digest: bytes, index: int, length: int) -> list[int]:
    """An even id, repeated, and then an odd one. They fit in 64 bits."""
    number = int.from_bytes(hashlib.sha256(b"%b/%d" % (digest, index)).digest()[:8]) >> 4
    return [-2 * number - 2] * (length - 1) + [-2 * number - 1]
