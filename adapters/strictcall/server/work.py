"""What an endpoint is given, and what it hands back for the event loop to wait on.

An endpoint reads, checks, renders and compiles on a thread.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from strictcall.decisions import Decision
from strictcall.driver import Task
from strictcall.errors import InvalidRequestError
from strictcall.messages import Event, Reply, Request
from strictcall.server.catalog import Served
from strictcall.server.records import Record
from strictcall.server.store import ResponseStore
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json
from strictcall.wire.hints import without_idle_reasoning


@dataclass
class Call:
    fields: Json
    served: Served
    # What the response is to call the model.
    model_name: str
    # The digest of the request's API key.
    key: str
    record: Record
    store: ResponseStore
    # Options for requests that leave them out.
    defaults: Mapping[str, Any]
    # Set by a router that sends a conversation to the same server each time.
    thread: str

    def completed(self, request: Request) -> Request:
        """In the key's scope, and with the server's defaults, which are about choosing tools."""
        request = without_idle_reasoning(
            request, self.served.runtime.chat.reasoning_options(request)
        )
        given = {**self.defaults, **request.options.given()}
        if request.tools and given.get("max_tools"):
            request = request.with_options(**given)
        scope = (self.key, *request.scope) if self.key else request.scope
        return dataclasses.replace(request, scope=scope)

    def take_texts(self, name: str, most: int) -> list[str]:
        given = self.fields.pop(name, None)
        texts = [given] if isinstance(given, str) else given
        if not isinstance(texts, list) or not 0 < len(texts) <= most:
            raise InvalidRequestError(f"{name} must be a string or a list of 1 to {most} strings.")
        if not all(isinstance(text, str) for text in texts):
            raise InvalidRequestError(
                f"{name} must hold text, since a client's token ids are not this model's. "
                "With LangChain's OpenAIEmbeddings, pass check_embedding_ctx_length=False."
            )
        return texts


@dataclass
class Whole:
    tasks: Sequence[Task[Reply]]
    # It is given the replies, in order.
    write: Callable[..., Json]


@dataclass
class Stream:
    tasks: Sequence[Task[Reply]]
    # It is given an event, and the index of its task.
    write: Callable[[Event, int], list[Json]]
    fail: Callable[[Failure], list[Json]]
    # Whether events are named by their type. Otherwise the stream ends with [DONE].
    named: bool
    # The events that can be sent before the reply has any, and while it is silent.
    ping: Callable[[], list[Json]] = list


@dataclass
class Decisions:
    tasks: Sequence[Task[Decision]]
    write: Callable[[list[Decision]], Json]


@dataclass
class Queued:
    executor: Executor
    run: Callable[[], Json]


Work = Whole | Stream | Decisions | Queued | Json
Endpoint = Callable[[Call], Work]
