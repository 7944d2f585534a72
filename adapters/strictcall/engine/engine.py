"""One loaded GGUF with its worker and compiled grammars, shared by all who ask for the same."""

import atexit
import functools
import itertools
import queue
import sys
import threading
import weakref
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from strictcall import hub
from strictcall.engine import offload
from strictcall.engine.context import Context
from strictcall.engine.digests import Stamp
from strictcall.engine.job import Job
from strictcall.engine.native import borrowed
from strictcall.engine.native.context import NativeContext, context_size
from strictcall.engine.native.embedding import Embedder
from strictcall.engine.native.image_encoder import ImageEncoder
from strictcall.engine.native.library import OutOfMemoryError, claim_process, is_forked
from strictcall.engine.native.projector import Projector
from strictcall.engine.native.reranking import Reranker
from strictcall.engine.native.tokenizer import read_vocabulary
from strictcall.engine.native.vision import VisionContext
from strictcall.engine.native.weights import Weights
from strictcall.engine.projector_file import projector_for, with_offered
from strictcall.engine.start import start_worker
from strictcall.engine.worker import Worker
from strictcall.errors import (
    InvalidRequestError,
    ModelClosedError,
    ModelNotFoundError,
    warn,
    warn_without_effect,
)
from strictcall.grammar.backends.compiler import Compiler
from strictcall.names.located import OfferedProjector
from strictcall.options.loading import Settings

_engines: dict[Hashable, "Engine"] = {}
_lock = threading.RLock()
_abandoned: "queue.SimpleQueue[Engine]" = queue.SimpleQueue()


class Engine:
    def __init__(
        self, weights: Weights, settings: Settings, offered: OfferedProjector | None = None
    ) -> None:
        self.weights = weights
        self.settings = settings
        self.context_size = context_size(weights, settings)
        # How many requests run at once. It is 0 until a worker has started.
        self.sequences = 0
        self.users = 0
        self._worker: Worker | None = None
        self.projector: Projector | None = None
        self.images: ImageEncoder | None = None
        self._closed = False
        self._changing = threading.Lock()
        try:
            self.vocabulary = read_vocabulary(weights)
            self.compiler = Compiler(self.vocabulary)
            self.embedder = Embedder(weights, settings, self.vocabulary)
            self.reranker = Reranker(weights, settings, self.vocabulary)
            if weights.generates and (source := offered or projector_for(weights.path, settings)):
                self.projector = Projector(source, weights, settings)
                most = settings.image_max_tokens
                self.images = ImageEncoder(self.projector, self.context_size, most)
            self._warn_of_unused_settings()
            pools = settings.embedding or not self.embedder.pools_by_default
            if weights.generates and not (settings.vocab_only or pools):
                self._start_worker()
        except BaseException:
            if self.projector:
                self.projector.close()
            weights.close()
            raise

    @classmethod
    def acquire(
        cls, source: Any, settings: Settings, offered: OfferedProjector | None = None
    ) -> "Engine":
        """The engine for a path or a `llama_cpp.Llama`. Pair it with `release`."""
        claim_process()
        if settings.vocab_only:
            offered = None
        origin = _file_versions(source, settings, offered) if isinstance(source, Path) else source
        key = (origin, settings.model_dump_json())
        with _lock:
            _start_reaper()
            if key not in _engines:
                is_file = isinstance(source, Path)
                _engines[key] = (
                    _load(source, settings, offered) if is_file else _borrow(source, settings)
                )
            _engines[key].users += 1
            return _engines[key]

    def release(self) -> None:
        if is_forked() or sys.is_finalizing():
            return
        with _lock:
            self.users -= 1
            if not self.users:
                for key in [key for key, engine in _engines.items() if engine is self]:
                    _engines.pop(key).shut_down()

    def release_later(self) -> None:
        """For finalizers, which can run on any thread and under any lock."""
        _abandoned.put(self)

    def submit(self, job: Job) -> None:
        worker = self._worker or self._start_worker()
        if self.images and job.images:
            self.images.submit(job, then=worker.submit)
        else:
            worker.submit(job)

    def queue(self) -> tuple[int, int]:
        """How many jobs are running, and how many wait for a place. It takes no lock."""
        running, waiting = self._worker.queue() if self._worker else (0, 0)
        return running, waiting + (self.images.jobs if self.images else 0)

    def _start_worker(self) -> Worker:
        if self.settings.vocab_only:
            raise InvalidRequestError("A model loaded with vocab_only=True cannot generate.")
        if not self.weights.generates:
            raise InvalidRequestError(
                f"{self.weights.path} is not a chat model: its architecture, "
                f"{self.weights.metadata['general.architecture']}, does not continue text."
            )
        with self._changing:
            if self._closed:
                raise ModelClosedError("The model has been closed.")
            if self._worker is None:
                worker = start_worker(self.weights, self.settings, self.vocabulary, self._wrap)
                self._worker, self.context_size = worker, worker.context_size
                if self.images:
                    self.images.context_size = worker.context_size
            return self._worker

    def _warn_of_unused_settings(self) -> None:
        if self.settings.n_cpu_moe and not self.weights.number("expert_count"):
            warn_without_effect("n_cpu_moe", "this model is no mixture of experts")
        for name in ("mmproj_path", "image_max_tokens"):
            if getattr(self.settings, name) and not self.projector:
                warn_without_effect(name, "this is no chat model with a projector for images")

    def _wrap(self, context: NativeContext) -> Context:
        self.sequences = context.sequences
        return VisionContext(context, self.images) if self.images else context

    def shut_down(self) -> None:
        if is_forked():
            return
        with self._changing:
            if not self._closed:
                self._closed = True
                if self.images:
                    self.images.close()
                if self._worker:
                    self._worker.stop()
                if self.projector:
                    self.projector.close()
                self.embedder.close()
                self.reranker.close()
                self.weights.close()


def _borrow(llama: Any, settings: Settings) -> Engine:
    engine = Engine(Weights.borrow(llama), settings)
    shut_down = weakref.WeakMethod(engine.shut_down)
    borrowed.before_close(llama, lambda: (method := shut_down()) and method())
    return engine


def _load(path: Path, settings: Settings, offered: OfferedProjector | None) -> Engine:
    attempts = list(offload.attempts(path, with_offered(settings, offered)))
    for attempt, smaller in itertools.pairwise(attempts):
        try:
            return _load_interruptibly(path, attempt, offered)
        except OutOfMemoryError as error:
            warn(f"{attempt} did not fit on the GPU; trying {smaller}. {error}", RuntimeWarning)
    return _load_interruptibly(path, attempts[-1], offered)


def _load_interruptibly(
    path: Path, attempt: offload.Attempt, offered: OfferedProjector | None
) -> Engine:
    """Loads on another thread: on this one, llama.cpp's log callback would swallow Ctrl-C."""
    with ThreadPoolExecutor(1, "strictcall-loader") as pool:
        loading = pool.submit(_engine_for, path, attempt, offered)
        try:
            return loading.result()
        except KeyboardInterrupt:
            if not loading.exception():
                loading.result().shut_down()
            raise


def _engine_for(path: Path, attempt: offload.Attempt, offered: OfferedProjector | None) -> Engine:
    weights = Weights.load(path, attempt.settings, attempt.layers)
    weights.headroom = attempt.headroom
    return Engine(weights, attempt.settings, offered)


@functools.cache
def _start_reaper() -> None:
    def reap() -> None:
        while True:
            _abandoned.get().release()

    threading.Thread(target=reap, name="strictcall-reaper", daemon=True).start()


def _file_versions(path: Path, settings: Settings, offered: OfferedProjector | None) -> Hashable:
    """An engine is not shared once any of its files has been replaced."""
    if not path.is_file():
        what = "is a folder, not a GGUF file" if path.is_dir() else "does not exist"
        raise ModelNotFoundError(f"The model path {path} {what}.")
    projector = None if offered else projector_for(path, settings)
    files = [*hub.parts_beside(path), settings.lora_path, projector]
    return offered, *(file and Stamp.of(file) for file in files)


@atexit.register
def _close_all() -> None:
    # Freeing during a pass crashes, and Metal aborts on buffers that were never freed.
    if not is_forked():
        with _lock:
            while _engines:
                _engines.popitem()[1].shut_down()
