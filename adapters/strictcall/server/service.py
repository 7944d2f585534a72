"""How many requests may wait, and the steps of each under its deadline."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from strictcall.errors import ModelClosedError, warning_listener
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.server.access import Access
from strictcall.server.answering import Answer
from strictcall.server.body import parse_body, read_body
from strictcall.server.catalog import Catalog, Task
from strictcall.server.deadline import Deadline
from strictcall.server.generating import STREAMING
from strictcall.server.records import record_of
from strictcall.server.store import ResponseStore
from strictcall.server.work import Call, Endpoint
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json, take_name

# Where a router in front of the app puts a request's `Call.thread`.
THREAD_KEY = "strictcall.thread"


@dataclass
class Service:
    catalog: Catalog
    store: ResponseStore
    defaults: Mapping[str, Any]
    access: Access
    max_requests: int
    max_body_bytes: int
    # A request counts until its last byte is sent, and its last thread has ended.
    in_progress: set[Deadline] = field(default_factory=set)

    def work_route(self, path: str, task: Task | None, endpoint: Endpoint) -> Route:
        return Route(path, _Working(self, path, task, endpoint), methods=["POST"])

    def plain_route(
        self,
        path: str,
        answer: Callable[[Request], Awaitable[Response]],
        *,
        methods: tuple[str, ...] = ("GET",),
        guarded: bool = True,
    ) -> Route:
        async def respond(request: Request) -> Response:
            record_of(request.scope).route = path.replace(":path", "")
            if guarded:
                self.access.authorize(request)
            return await answer(request)

        return Route(path, respond, methods=list(methods))

    def end_requests(self) -> None:
        for deadline in self.in_progress:
            deadline.end(ModelClosedError("The server is shutting down."))


@dataclass
class _Working:
    """A plain ASGI app, so that a request's place is held until its last byte is sent."""

    service: Service
    path: str
    task: Task | None
    endpoint: Endpoint

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service, request, record = self.service, Request(scope, receive), record_of(scope)
        record.route = self.path
        key = service.access.authorize(request)
        if len(service.in_progress) >= service.max_requests:
            message = f"The queue is full, with {service.max_requests} requests. Try again soon."
            raise Failure(429, "queue_full", message, {"retry-after": "1"})
        deadline = Deadline(record.began)
        answer = Answer(request, send, deadline)
        service.in_progress.add(deadline)
        listener = warning_listener.set(answer.add_warning)
        try:
            try:
                async with deadline.enforced():
                    await self._work(request, key, answer, deadline)
            except ClientDisconnect:
                return
            except Exception as error:
                await answer.fail(error)
            await answer.finish()
        finally:
            warning_listener.reset(listener)
            try:
                await deadline.wait_for_threads()
            finally:
                service.in_progress.remove(deadline)

    async def _work(self, request: Request, key: str, answer: Answer, deadline: Deadline) -> None:
        body = await read_body(request, self.service.max_body_bytes)
        deadline.start(_watch_for_disconnect(request.receive, deadline))
        call = await deadline.run(lambda: self._call(request, key, parse_body(body)))
        options = parse_options(Options, {"timeout": call.fields.get("timeout")})
        if timeout := options.timeout or call.served.runtime.timeout:
            deadline.end_after(timeout)
        if call.fields.get("stream") is True and self.endpoint in STREAMING:
            answer.keep_alive()
        work = await deadline.run(lambda: self.endpoint(call))
        await answer.complete(work, call.served.choices_at_once)

    def _call(self, request: Request, key: str, fields: Json) -> Call:
        service, record = self.service, record_of(request.scope)
        asked = take_name(fields, "model")
        served = service.catalog.choose(asked, self.task)
        record.model = served.name
        name, thread = asked or served.name, request.scope.get(THREAD_KEY, "")
        return Call(fields, served, name, key, record, service.store, service.defaults, thread)


async def _watch_for_disconnect(receive: Receive, deadline: Deadline) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    deadline.end(ClientDisconnect())
