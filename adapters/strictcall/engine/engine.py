"""One loaded GGUF with its worker and compiled grammars, shared by all who ask for the same."""

import atexit
import functools
import queue
import threading
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from strictcall.engine.job import Job
from strictcall.engine.native.context import Context, context_size
from strictcall.engine.native.embedding import Embedder
from strictcall.engine.native.library import claim_process, is_forked
from strictcall.engine.native.tokenizer import read_vocabulary
from strictcall.engine.native.weights import Weights
from strictcall.engine.settings import Settings
from strictcall.engine.worker import Worker
from strictcall.errors import InvalidRequestError, ModelNotFoundError
from strictcall.grammar.compiler import Compiler

# Prompt tokens per pass while other requests are generating.
_CPU_CHUNK = 128

_engines: dict[Hashable, "Engine"] = {}
_lock = threading.RLock()
_abandoned: "queue.SimpleQueue[Engine]" = queue.SimpleQueue()


class Engine:
    def __init__(self, weights: Weights, settings: Settings) -> None:
        self.weights = weights
        self.settings = settings
        self.context_size = context_size(weights, settings)
        self._users = 0
        self._worker: Worker | None = None
        try:
            self.vocabulary = read_vocabulary(weights)
            self.compiler = Compiler(self.vocabulary)
            self.embedder = Embedder(weights, settings, self.vocabulary)
            if not (settings.vocab_only or settings.embedding):
                context = Context(weights, settings, len(self.vocabulary.pieces))
                self._worker = Worker(context, self.vocabulary, _CPU_CHUNK)
        except BaseException:
            weights.close()
            raise

    @classmethod
    def acquire(cls, source: Any, settings: Settings) -> "Engine":
        """The engine for a path or a `llama_cpp.Llama`. Pair it with `release`."""
        claim_process()
        origin = _file_identity(source) if isinstance(source, Path) else source
        key = (origin, settings.model_dump_json())
        with _lock:
            _start_reaper()
            if key not in _engines:
                if isinstance(source, Path):
                    weights = Weights.load(source, settings, -1)
                else:
                    weights = Weights.borrow(source, on_close=lambda: _close(key))
                _engines[key] = cls(weights, settings)
            _engines[key]._users += 1
            return _engines[key]

    def release(self) -> None:
        if is_forked():
            return
        with _lock:
            self._users -= 1
            if not self._users:
                for key in [key for key, engine in _engines.items() if engine is self]:
                    _close(key)

    def release_later(self) -> None:
        """For finalizers, which can run on any thread and under any lock."""
        _abandoned.put(self)

    def submit(self, job: Job) -> None:
        if self._worker is None:
            mode = "vocab_only" if self.settings.vocab_only else "embedding"
            raise InvalidRequestError(f"A model loaded with {mode}=True cannot generate.")
        self._worker.submit(job)

    def _shut_down(self) -> None:
        if self._worker:
            self._worker.stop()
        self.embedder.close()
        self.weights.close()


@functools.cache
def _start_reaper() -> None:
    def reap() -> None:
        while True:
            _abandoned.get().release()

    threading.Thread(target=reap, name="strictcall-reaper", daemon=True).start()


def _file_identity(path: Path) -> Hashable:
    if not path.is_file():
        what = "is a folder, not a GGUF file" if path.is_dir() else "does not exist"
        raise ModelNotFoundError(f"The model path {path} {what}.")
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns


def _close(key: Hashable) -> None:
    if is_forked():
        return
    with _lock:
        if engine := _engines.pop(key, None):
            engine._shut_down()


@atexit.register
def _close_all() -> None:
    # Freeing during a pass crashes, and Metal aborts on buffers that were never freed.
    for key in list(_engines):
        _close(key)
