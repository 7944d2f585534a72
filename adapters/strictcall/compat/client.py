"""A wrapper's hold on its model, which `keep_alive` ends while the model is not in use."""

import contextlib
import dataclasses
import os
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pytimeparse2

from strictcall._pickles import stored
from strictcall.compat.arguments import Arguments, request_fields, split
from strictcall.driver import Task
from strictcall.errors import (
    InvalidRequestError,
    ModelClosedError,
    TemplateError,
    warn_without_effect,
)
from strictcall.messages import Reply, Request, TruncationPolicy
from strictcall.model import Model, runtime_of
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.runtime import Runtime
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.request import parse_request

# Raw text, or OpenAI's messages.
PromptInput = str | Sequence[Mapping[str, Any]]

# The steps of one call must not each load the model again.
_SHORTEST = 1.0


@stored
class Client:
    """Pickles and copies as its settings; the copy loads its model at first use."""

    def __init__(self, source: Any, loading: Arguments) -> None:
        """`source` is a path, a `llama_cpp.Llama` or a `Model`."""
        if isinstance(source, Model) and loading.keys() - {"verbose"}:
            raise InvalidRequestError(
                f"The Model is already loaded, so {', '.join(loading)} must be passed to it."
            )
        self.source = source
        self._loading = loading
        self._model = source if isinstance(source, Model) else None
        self._keep_alive = idle_seconds(loading.get("keep_alive"))
        self._timer: IdleTimer | None = None
        self._closed = False
        # What keeps an idle model from being closed: work under way, and users' own references.
        self._working = 0
        self._tasks: weakref.WeakSet[Task[Reply]] = weakref.WeakSet()
        self._handed_out = False
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Client, (self.source, self._loading)

    def __deepcopy__(self, _: object) -> "Client":
        return self.copy()

    def copy(self) -> "Client":
        """Another hold on the same model, to be closed apart from this one."""
        return Client(self.source, self._loading)

    def is_for(self, source: Any, loading: Arguments) -> bool:
        """Whether these would give the same model."""
        return bool(source == self.source and loading == self._loading)

    def load(self) -> Model:
        """The model, which is loaded now if it has to be."""
        if not self._keep_alive and (model := self._model):
            return model
        with self._lock:
            if self._closed:
                raise ModelClosedError("The model has been closed.")
            if self._timer:
                self._timer.touch()
            if self._model is None:
                settings = {name: it for name, it in self._loading.items() if name != "keep_alive"}
                self._model = Model(self.source, **settings)
                if self._keep_alive:
                    self._timer = IdleTimer(self._keep_alive, self._let_go)
            return self._model

    def hand_out(self) -> Model:
        """The model for a user, who may go on using it after `keep_alive` has run out."""
        with self.using() as model:
            self._handed_out = True
            return model

    @contextlib.contextmanager
    def using(self) -> Iterator[Model]:
        """The model, for work that may take longer than `keep_alive`."""
        with self._lock:
            self._working += 1
        try:
            yield self.load()
        finally:
            with self._lock:
                self._working -= 1
                if self._timer:
                    self._timer.touch()

    @property
    def runtime(self) -> Runtime:
        """The door to the model."""
        return self.load()._runtime  # noqa: SLF001

    @property
    def window(self) -> int:
        """How many of a batch's calls to have under way: enough to keep every pass full."""
        return max(32, 2 * self.runtime.sequences)

    @property
    def sees_images(self) -> bool:
        """Whether the model has a projector."""
        return self.runtime.sees_images

    def close(self) -> None:
        """A `Model` that the user passed in stays open."""
        with self._lock:
            self._closed = True
            if self._timer:
                self._timer.cancel()
            if self._model is not None and self._model is not self.source:
                self._model.close()

    def _let_go(self) -> None:
        """Closes the model, since the traceback of a failed call may refer to it for long."""
        with self._lock:
            timer, model = self._timer, self._model
            if not (timer and model and timer.is_due):
                return
            if self._working or any(not task.done for task in self._tasks):
                timer.touch()
                return
            timer.cancel()
            if not self._handed_out:
                model.close()
            self._model, self._timer, self._handed_out = None, None, False

    def identity(self) -> str:
        """What decides the model's replies, for cache keys. The first may take seconds."""
        with self.using() as model:
            return runtime_of(model).identity

    def settings(self) -> Arguments:
        """The file and the load settings, for traces."""
        loading = {name: str(value) for name, value in self._loading.items()}
        return {"model_path": str(self.runtime.path), **loading}

    def template_tokens(self) -> int | None:
        """What the chat template adds to a short conversation. None if there is no template."""
        turns = [{"role": "system", "content": "."}, {"role": "user", "content": "."}]
        try:
            return len(self.load().tokenize_chat(turns))
        except TemplateError:
            return None

    def request(
        self,
        prompt: PromptInput,
        defaults: Mapping[str, Any],
        given: Mapping[str, Any],
        truncation: TruncationPolicy = "reply",
    ) -> Request:
        """One call's request, with the defaults that it does not override."""
        runtime, fields = self.runtime, request_fields(defaults, given)
        name = fields.pop("model", runtime.name)
        if name not in (runtime.name, str(runtime.path), self.source):
            raise InvalidRequestError(
                f"model={name!r} cannot be chosen per call: this object runs {runtime.name!r}."
            )
        request = parse_request(
            prompt if isinstance(prompt, str) else parse_messages(prompt), fields
        )
        # Agents and programs pass on a call or a typed result without the reply around it.
        is_passed_on = request.output.typed if request.output else bool(request.tools)
        if truncation == "reply" and is_passed_on:
            truncation = "value"
        return dataclasses.replace(request, truncation=truncation)

    def task(
        self,
        prompt: PromptInput,
        defaults: Mapping[str, Any],
        given: Mapping[str, Any],
        truncation: TruncationPolicy = "reply",
        retrieved: Sequence[Any] = (),
    ) -> Task[Reply]:
        """The same, rendered and compiled. The prompt was made from what was `retrieved`."""
        with self.using():
            request = self.request(prompt, defaults, given, truncation)
            task = self.runtime.prepare(_citing(request, retrieved))
            if timer := self._timer:
                with self._lock:
                    self._tasks.add(task)
                weakref.finalize(task, timer.touch)
        return task

    def check(self, defaults: Mapping[str, Any]) -> None:
        """Loads the model, and fails now on a default that would fail every request."""
        with self.using() as model:
            if output := self.request([{"role": "user"}], defaults, {}).output:
                runtime_of(model).compile(output)


def _citing(request: Request, retrieved: Sequence[Any]) -> Request:
    """A result's quotes come from what was retrieved, and not from the question or a template."""
    results = [request.output, *(tool.schema for tool in request.tools if tool.is_result)]
    quotes = any(getattr(result, "has_quotes", False) for result in results)
    if not (retrieved and quotes) or request.options.sources is not None:
        return request
    options = parse_options(Options, request.options.given() | {"sources": retrieved})
    return dataclasses.replace(request, options=options, shows_sources=False)


def source_and_path(client: Any, model_path: Any) -> tuple[Any, str]:
    """What a `Client` is made from, and its file. Either argument may be a loaded model."""
    source = client or model_path
    if not source:
        raise InvalidRequestError(
            "Pass model_path or model: a GGUF file, 'owner/repo:Q4_K_M' on huggingface.co, "
            "or 'granite' for a small model to try."
        )
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "model_path", None)
    if path is None:
        raise InvalidRequestError(
            f"A {type(source).__name__} is no model. client takes a llama_cpp.Llama or a "
            "strictcall.Model; remove an HTTP client, since the model runs in this process."
        )
    return source, os.fspath(path)


def encoder_loading(source: Any, arguments: Mapping[str, Any], kind: str) -> Arguments:
    """The arguments of a model that writes no text. `kind` names it in errors."""
    loading, others = split(arguments)
    if loading.pop("n_batch", None):
        warn_without_effect("n_batch", "a pass takes up to n_ctx tokens")
    if others.pop("seed", None) is not None:
        warn_without_effect("seed", "nothing is sampled")
    if others.pop("timeout", None) is not None:
        warn_without_effect("timeout", "there is no server to wait for")
    others.pop("user", None)
    if unused := request_fields(others, {}):
        raise InvalidRequestError(f"{kind} writes no text, so remove {', '.join(unused)}.")
    return loading if isinstance(source, Model) else {"embedding": True, **loading}


def idle_seconds(keep_alive: Any) -> float | None:
    """Takes seconds, or a duration such as "1h30m". A negative one means for ever, as does None."""
    if isinstance(keep_alive, str) and (seconds := pytimeparse2.parse(keep_alive)) is not None:
        keep_alive = seconds
    if not isinstance(keep_alive, int | float | None):
        raise InvalidRequestError(
            f"keep_alive must be seconds or a duration such as '5m', not {keep_alive!r:.80}."
        )
    if keep_alive is None or not 0 <= keep_alive < threading.TIMEOUT_MAX:
        return None
    return max(keep_alive, _SHORTEST)


class IdleTimer:
    """Calls a method whenever its object has not been used for `seconds`, until it is cancelled."""

    def __init__(self, seconds: float, method: Callable[[], None]) -> None:
        self._seconds = seconds
        self._over = over = threading.Event()
        self._method = weakref.WeakMethod(method, lambda _: over.set())
        self.touch()
        threading.Thread(target=self._wait, name="strictcall-keep-alive", daemon=True).start()

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._used + self._seconds

    def touch(self) -> None:
        """Starts the time again."""
        self._used = time.monotonic()

    def cancel(self) -> None:
        """The method will not be called again."""
        self._over.set()

    def _wait(self) -> None:
        while not self._over.wait(self._used + self._seconds - time.monotonic()):
            if self.is_due and (method := self._method()):
                method()
                del method  # It would keep its object alive during the next wait.
