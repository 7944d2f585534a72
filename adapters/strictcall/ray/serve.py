"""The HTTP server as Ray Serve replicas. Ray's own router keeps a session on one replica."""

import asyncio
import contextlib
import hashlib
import json
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Scope

from strictcall.cancellation import on_thread
from strictcall.errors import InvalidRequestError
from strictcall.ray.worker import load_on_worker
from strictcall.server.app import MAX_REQUESTS, create_app
from strictcall.server.body import MAX_BODY_BYTES, parse_body, read_body
from strictcall.server.errors import error_response
from strictcall.server.service import THREAD_KEY
from strictcall.server.store import MAX_STORE_BYTES, THREAD_LENGTH, thread_of
from strictcall.wire.errors import Failure

_ROUTER = "ray.serve.experimental.consistent_hash_router.ConsistentHashRouter"
# Ray queues without bound past this many requests, so it is kept above the app's own limit.
_NO_QUEUE = 100_000


def serve_app(
    model_path: str | os.PathLike[str],
    *,
    replicas: int = 1,
    model_kwargs: Mapping[str, Any] | None = None,
    ray_actor_options: Mapping[str, Any] | None = None,
    name: str | None = None,
    api_key: str | Sequence[str] | None = None,
    no_api_key: bool = False,
    max_requests: int = MAX_REQUESTS,
    max_body_bytes: int = MAX_BODY_BYTES,
    max_store_bytes: int = MAX_STORE_BYTES,
    cors_origins: Sequence[str] = (),
    allowed_hosts: Sequence[str] = (),
) -> Any:
    """An application for `ray.serve.run`. `model_path` must exist on every node."""
    # Imported here, so that Ray Data's workers do not spend seconds loading it.
    from ray import serve
    from ray.serve.config import RequestRouterConfig

    replica: Any = serve.deployment(
        name="model",
        num_replicas=replicas,
        max_ongoing_requests=_NO_QUEUE,
        ray_actor_options=dict(ray_actor_options or {}),
        request_router_config=RequestRouterConfig(
            request_router_class=_ROUTER,  # type: ignore[arg-type]
            # Otherwise a replica that is slow to report its queue loses its conversations.
            request_router_kwargs={"num_fallback_replicas": 0},
        ),
    )(_Replica)
    ingress: Any = serve.deployment(
        name="ingress", max_ongoing_requests=_NO_QUEUE, ray_actor_options={"num_cpus": 0}
    )(_Ingress)
    app_options = {
        "name": name,
        "api_key": api_key,
        "no_api_key": no_api_key,
        "max_requests": max_requests,
        "max_body_bytes": max_body_bytes,
        "max_store_bytes": max_store_bytes,
        "cors_origins": cors_origins,
        "allowed_hosts": allowed_hosts,
    }
    return ingress.bind(replica.bind(model_path, model_kwargs or {}, app_options), max_body_bytes)


class _Replica:
    def __init__(
        self, model_path: str, model_kwargs: Mapping[str, Any], app_options: dict[str, Any]
    ) -> None:
        self._app = create_app(load_on_worker(model_path, model_kwargs), **app_options)

    async def respond(self, scope: Scope, body: bytes) -> AsyncGenerator[Message]:
        """The ASGI messages of the app's response. Cancelling the call cancels the request."""
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        outgoing: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})
        task = asyncio.create_task(self._app(scope, incoming.get, outgoing.put))
        task.add_done_callback(lambda _: outgoing.put_nowait({}))
        try:
            while message := await outgoing.get():
                yield message
            await task
        finally:
            task.cancel()


class _Ingress:
    """Names each request's session, which OpenAI's clients do not."""

    def __init__(self, replicas: Any, max_body_bytes: int) -> None:
        self._replicas = replicas
        self._max_body_bytes = max_body_bytes

    async def __call__(self, request: Request) -> Response:
        try:
            body = await read_body(request, self._max_body_bytes)
        except Failure as failure:
            return error_response(request, failure)
        session = await on_thread(lambda: _session(request, body))
        keys = ("type", "method", "path", "root_path", "query_string", "headers", "server")
        scope = {key: request.scope.get(key) for key in keys} | {THREAD_KEY: session}
        messages = self._replicas.options(stream=True, session_id=session).respond.remote(
            scope, body
        )
        start = await anext(messages)
        response = StreamingResponse(_bodies(messages), start["status"])
        response.raw_headers = start["headers"]
        return response


async def _bodies(messages: Any) -> AsyncGenerator[bytes]:
    try:
        async for message in messages:
            yield message["body"]
    finally:
        messages.cancel()


def _session(request: Request, body: bytes) -> str:
    """A response's id holds its session, since only the replica that wrote it has it stored."""
    fields: dict[str, Any] = {}
    # A malformed body goes anywhere, and that replica says what is wrong with it.
    with contextlib.suppress(InvalidRequestError, Failure):
        fields = parse_body(body)
    named = fields.get("previous_response_id") or request.scope["path"].rpartition("/")[2]
    if isinstance(named, str) and named.startswith("resp_") and thread_of(named).isalnum():
        return thread_of(named)
    opening = request.headers.get("x-session-id", "").encode() or _opening(fields) or body
    return hashlib.sha256(opening).hexdigest()[:THREAD_LENGTH]


def _opening(fields: dict[str, Any]) -> bytes:
    """Every turn of a conversation repeats the messages up to the user's first."""
    turns: Any = fields.get("messages") or fields.get("input")
    if isinstance(turns, str) and "messages" not in fields:
        turns = [{"role": "user", "content": turns}]
    with contextlib.suppress(ValueError, TypeError, AttributeError, RecursionError):
        first = [turn.get("role") for turn in turns].index("user")
        return json.dumps(turns[: first + 1], sort_keys=True, default=str).encode()
    return b""
