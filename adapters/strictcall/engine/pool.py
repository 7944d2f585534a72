"""Loads engines, and shares each among all who ask for the same files and settings."""

import atexit
import functools
import itertools
import queue
import sys
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from strictcall.engine.digests import Stamp
from strictcall.engine.engine import Engine
from strictcall.engine.native import borrowed
from strictcall.engine.native.library import OutOfMemoryError, claim_process, is_forked
from strictcall.engine.native.weights import Weights
from strictcall.engine.placement import offload
from strictcall.engine.projector_file import projector_for, with_offered
from strictcall.errors import ModelNotFoundError, warn
from strictcall.models import hub
from strictcall.models.located import OfferedProjector
from strictcall.options.loading import Settings

_abandoned: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()


@dataclass
class _Shared:
    engine: Engine | None = None
    users: int = 0
    loading: threading.Lock = field(default_factory=threading.Lock)


class EnginePool:
    def __init__(self) -> None:
        self._shared: dict[Hashable, _Shared] = {}
        self._lock = threading.RLock()

    def acquire(
        self, source: Any, settings: Settings, offered: OfferedProjector | None = None
    ) -> Engine:
        """The engine for a path or a `llama_cpp.Llama`. Pair it with `release`."""
        claim_process()
        offered, is_file = None if settings.vocab_only else offered, isinstance(source, Path)
        origin = _file_versions(source, settings, offered) if is_file else source
        key = (origin, settings.model_dump_json())
        with self._lock:
            _start_reaper()
            shared = self._shared.setdefault(key, _Shared())
            shared.users += 1
        try:
            # Only those who ask for the same engine wait for it.
            with shared.loading:
                if shared.engine is None and is_file:
                    shared.engine = self._load(source, settings, offered)
                shared.engine = shared.engine or _borrow(source, settings)
                return shared.engine
        except BaseException:
            self._leave(key)
            raise

    def release(self, engine: Engine) -> None:
        if is_forked() or sys.is_finalizing():
            return
        with self._lock:
            keys = [key for key, shared in self._shared.items() if shared.engine is engine]
        for key in keys:
            self._leave(key)

    def release_later(self, engine: Engine) -> None:
        """For finalizers, which can run on any thread and under any lock."""
        _abandoned.put(functools.partial(self.release, engine))

    def close(self) -> None:
        if is_forked():
            return
        with self._lock:
            while self._shared:
                if engine := self._shared.popitem()[1].engine:
                    engine.shut_down()

    def new_engine(
        self, path: Path, attempt: offload.Attempt, offered: OfferedProjector | None
    ) -> Engine:
        weights = Weights.load(path, attempt.settings, attempt.layers)
        weights.headroom = attempt.headroom
        return Engine(weights, attempt.settings, offered)

    def _leave(self, key: Hashable) -> None:
        # Under the lock, so that the memory is free before the same model is loaded again.
        with self._lock:
            if shared := self._shared.get(key):
                shared.users -= 1
                if not shared.users and (engine := self._shared.pop(key).engine):
                    engine.shut_down()

    def _load(self, path: Path, settings: Settings, offered: OfferedProjector | None) -> Engine:
        attempts = list(offload.attempts(path, with_offered(settings, offered)))
        for attempt, smaller in itertools.pairwise(attempts):
            try:
                return self._load_interruptibly(path, attempt, offered)
            except OutOfMemoryError as error:
                warn(f"{attempt} did not fit on the GPU; trying {smaller}. {error}", RuntimeWarning)
        return self._load_interruptibly(path, attempts[-1], offered)

    def _load_interruptibly(
        self, path: Path, attempt: offload.Attempt, offered: OfferedProjector | None
    ) -> Engine:
        """Loads on another thread: on this one, llama.cpp's log callback would swallow Ctrl-C."""
        with ThreadPoolExecutor(1, "strictcall-loader") as loader:
            loading = loader.submit(self.new_engine, path, attempt, offered)
            try:
                return loading.result()
            except KeyboardInterrupt:
                if not loading.exception():
                    loading.result().shut_down()
                raise


def _borrow(llama: Any, settings: Settings) -> Engine:
    engine = Engine(Weights.borrow(llama), settings)
    shut_down = weakref.WeakMethod(engine.shut_down)
    borrowed.before_close(llama, lambda: (method := shut_down()) and method())
    return engine


@functools.cache
def _start_reaper() -> None:
    def reap() -> None:
        while True:
            _abandoned.get()()

    threading.Thread(target=reap, name="strictcall-reaper", daemon=True).start()


def _file_versions(path: Path, settings: Settings, offered: OfferedProjector | None) -> Hashable:
    """An engine is not shared once any of its files has been replaced."""
    if not path.is_file():
        what = "is a folder, not a GGUF file" if path.is_dir() else "does not exist"
        raise ModelNotFoundError(f"The model path {path} {what}.")
    projector = None if offered else projector_for(path, settings)
    files = [*hub.parts_beside(path), settings.lora_path, projector]
    return offered, *(file and Stamp.of(file) for file in files)


ENGINES = EnginePool()
# Freeing during a pass crashes, and Metal aborts on buffers that were never freed.
atexit.register(ENGINES.close)
