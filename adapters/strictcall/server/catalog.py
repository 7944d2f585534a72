"""The models of one server. A request only chooses among them: it can load none."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from strictcall.errors import InvalidRequestError
from strictcall.model import Model, runtime_of
from strictcall.runtime import Runtime
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json

Models = Model | Sequence[Model] | Mapping[str, Model]
Task = Literal["chat", "embed", "rerank", "images"]


@dataclass(frozen=True)
class Served:
    name: str
    runtime: Runtime
    since: int = field(default_factory=lambda: int(time.time()))
    # Requests that embed or rank take turns at the model. Their wait must not use up other threads.
    scorer: Executor = field(default_factory=lambda: ThreadPoolExecutor(64, "strictcall-scoring"))

    @property
    def choices_at_once(self) -> int:
        """Of one request, so that sequences are left for the others."""
        return max(4, self.runtime.sequences // 4)

    @cached_property
    def tasks(self) -> list[Task]:
        """What the model was trained for, or loaded for."""
        if self.runtime.reranks:
            return ["rerank"]
        with contextlib.suppress(InvalidRequestError):
            self.runtime.check_embeds()
            return ["embed"]
        return ["chat", "images"] if self.runtime.sees_images else ["chat"]

    def card(self) -> Json:
        """With the fields that both OpenAI's and Anthropic's clients read."""
        return {
            "id": self.name,
            "object": "model",
            "created": self.since,
            "owned_by": "strictcall",
            "max_model_len": self.runtime.context_size,
            "tasks": self.tasks,
            "type": "model",
            "display_name": self.name,
            "created_at": datetime.fromtimestamp(self.since, UTC).isoformat(),
            "lifecycle": "active",
        }


class Catalog:
    def __init__(self, models: Models, name: str | None) -> None:
        """`name` replaces that of the first model."""
        if isinstance(models, Mapping):
            named = [(key, runtime_of(model)) for key, model in models.items()]
        else:
            runtimes = map(runtime_of, models if isinstance(models, Sequence) else [models])
            named = [(runtime.name, runtime) for runtime in runtimes]
        if not named:
            raise InvalidRequestError("A server needs at least one model.")
        named[0] = (name or named[0][0], named[0][1])
        self._served: dict[str, Served] = {}
        for key, runtime in named:
            if key in self._served:
                raise InvalidRequestError(f"Two models are named {key!r}. Give each its own name.")
            self._served[key] = Served(key, runtime)

    def __iter__(self) -> Iterator[Served]:
        return iter(self._served.values())

    def choose(self, name: Any, task: Task | None = None) -> Served:
        """With one model, any name means it. With no name, the first that is fit for `task`."""
        first = next(iter(self))
        if len(self._served) == 1:
            return first
        if not name:
            return next((it for it in self if task in it.tasks), first)
        if isinstance(name, str) and name in self._served:
            return self._served[name]
        names = ", ".join(map(repr, self._served))
        raise Failure(404, "model_not_found", f"No model here is named {name!r:.80}: only {names}.")
