"""One loaded GGUF with its worker and compiled grammars."""

import threading

from strictcall.engine.context import Context
from strictcall.engine.job import Job
from strictcall.engine.native.context import NativeContext, context_size
from strictcall.engine.native.embedding import Embedder
from strictcall.engine.native.image_encoder import ImageEncoder
from strictcall.engine.native.library import is_forked
from strictcall.engine.native.projector import Projector
from strictcall.engine.native.reranking import Reranker
from strictcall.engine.native.vision import VisionContext
from strictcall.engine.native.weights import Weights, read_vocabulary
from strictcall.engine.projector_file import projector_for
from strictcall.engine.start import start_worker
from strictcall.engine.worker import Worker
from strictcall.errors import (
    InvalidRequestError,
    ModelClosedError,
    warn_without_effect,
)
from strictcall.grammar.backends.compiler import Compiler
from strictcall.models.located import OfferedProjector
from strictcall.options.loading import Settings


class Engine:
    def __init__(
        self, weights: Weights, settings: Settings, offered: OfferedProjector | None = None
    ) -> None:
        self.weights = weights
        self.settings = settings
        self.context_size = context_size(weights, settings)
        # How many requests run at once. It is 0 until a worker has started.
        self.sequences = 0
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
                worker = start_worker(
                    self.weights, self.settings, self.vocabulary, self.new_context
                )
                self._worker, self.context_size = worker, worker.context_size
                self.sequences = worker.sequences
                if self.images:
                    self.images.context_size = worker.context_size
            return self._worker

    def _warn_of_unused_settings(self) -> None:
        if self.settings.n_cpu_moe and not self.weights.number("expert_count"):
            warn_without_effect("n_cpu_moe", "this model is no mixture of experts")
        for name in ("mmproj_path", "image_max_tokens"):
            if getattr(self.settings, name) and not self.projector:
                warn_without_effect(name, "this is no chat model with a projector for images")

    def new_context(self, settings: Settings) -> Context:
        """What runs the forward passes."""
        native = NativeContext(self.weights, settings, len(self.vocabulary.pieces))
        try:
            return VisionContext(native, self.images) if self.images else native
        except BaseException:
            native.close()
            raise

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
