"""The ASGI app and its routes."""

from collections.abc import Sequence
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from strictcall.errors import InvalidRequestError, StrictCallError
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.retrieval.rankers import ranker_of
from strictcall.server import deciding, generating, scoring, tokens
from strictcall.server.access import Access, BrowserGuard
from strictcall.server.body import MAX_BODY_BYTES, MAX_BODY_BYTES_WITH_IMAGES
from strictcall.server.catalog import Catalog, Models, Task
from strictcall.server.errors import error_response, failure_of
from strictcall.server.json_response import JsonResponse
from strictcall.server.metrics import Metrics
from strictcall.server.records import Recording, record_of
from strictcall.server.service import Service
from strictcall.server.store import MAX_STORE_BYTES, ResponseStore
from strictcall.server.work import Endpoint
from strictcall.wire.errors import Failure
from strictcall.wire.fields import without_nulls

MAX_REQUESTS = 256

# Each with the task by which a model is chosen, if the request names none.
_ENDPOINTS: dict[str, tuple[Task | None, Endpoint]] = {
    "/v1/chat/completions": ("chat", generating.chat_completions),
    "/v1/completions": ("chat", generating.completions),
    "/v1/responses": ("chat", generating.responses),
    "/v1/responses/input_tokens": ("chat", generating.count_response_tokens),
    "/v1/messages": ("chat", generating.messages),
    "/v1/messages/count_tokens": ("chat", generating.count_message_tokens),
    "/v1/decisions": ("chat", deciding.decisions),
    "/v1/systemone": ("chat", deciding.system_one),
    "/v1/embeddings": ("embed", scoring.embeddings),
    "/v1/rerank": ("rerank", scoring.rerank),
    "/rerank": ("rerank", scoring.rerank),
    "/tokenize": (None, tokens.tokenize),
    "/v1/tokenize": (None, tokens.tokenize),
    "/detokenize": (None, tokens.detokenize),
    "/v1/detokenize": (None, tokens.detokenize),
}


def create_app(
    model: Models,
    *,
    name: str | None = None,
    api_key: str | Sequence[str] | None = None,
    no_api_key: bool = False,
    max_requests: int = MAX_REQUESTS,
    max_body_bytes: int | None = None,
    max_store_bytes: int = MAX_STORE_BYTES,
    cors_origins: Sequence[str] = (),
    allowed_hosts: Sequence[str] = (),
    max_tools: int | None = None,
    tool_ranker: Any = None,
) -> Starlette:
    """The server as an ASGI app.

    Args:
        model: A `Model`, a list of them, or a dict of them by name. They stay yours to close.
        name: The name of the first model, in place of its own.
        api_key: What every route but health requires, as a bearer token or in `x-api-key`.
            Of several, each has its own cached prefixes and stored responses.
        no_api_key: Whether to answer beyond loopback although there is no key.
        max_requests: The most requests that may be running and waiting together.
        max_body_bytes: The largest body: 8 MiB, or 32 MiB if a model reads images.
        max_store_bytes: The memory for responses that `previous_response_id` can name.
        cors_origins: The origins of the web pages that may call the server, or "*".
        allowed_hosts: The names beside its own that `Host` may hold, such as a proxy's, or "*".
        max_tools: The default of a request's `max_tools`.
        tool_ranker: The embedder or reranker that chooses those tools, in place of BM25.
    """
    catalog = Catalog(model, name)
    access = Access(api_key, no_api_key, cors_origins, allowed_hosts)
    if max_body_bytes is None:
        sees = any("images" in served.tasks for served in catalog)
        max_body_bytes = MAX_BODY_BYTES_WITH_IMAGES if sees else MAX_BODY_BYTES
    if min(max_requests, max_body_bytes, max_store_bytes) < 1:
        raise InvalidRequestError(
            "max_requests, max_body_bytes and max_store_bytes must be at least 1."
        )
    given = without_nulls({"max_tools": max_tools, "tool_ranker": tool_ranker})
    defaults = parse_options(Options, given).given()
    ranker_of(tool_ranker)  # Refuses what cannot rank, before any request meets it.
    store = ResponseStore(max_store_bytes, max_body_bytes)
    service = Service(catalog, store, defaults, access, max_requests, max_body_bytes)
    metrics = Metrics(catalog, lambda: len(service.in_progress))
    working = [service.work_route(path, *served) for path, served in _ENDPOINTS.items()]
    guards = [Middleware(BrowserGuard, access), *_cors(access.origins)]
    app = Starlette(
        routes=[*working, *_plain_routes(service, metrics)],
        middleware=[Middleware(Recording, metrics.count), *guards],
        exception_handlers=dict.fromkeys((HTTPException, Failure, StrictCallError), _handle),
    )
    app.state.service = service
    return app


def _plain_routes(service: Service, metrics: Metrics) -> list[Route]:
    catalog = service.catalog

    async def models(request: Request) -> Response:
        cards = [served.card() for served in catalog]
        ends = {"first_id": cards[0]["id"], "last_id": cards[-1]["id"], "has_more": False}
        return JsonResponse({"object": "list", "data": cards, **ends})

    async def model(request: Request) -> Response:
        return JsonResponse(catalog.choose(request.path_params["name"]).card())

    async def stored(request: Request) -> Response:
        key, response_id = service.access.authorize(request), request.path_params["id"]
        if request.query_params.get("stream", "false") != "false":
            raise InvalidRequestError("stream is not supported for a stored response.")
        if request.method != "DELETE":
            return Response(service.store.response(key, response_id), media_type="application/json")
        service.store.forget(key, response_id)
        return JsonResponse({"id": response_id, "object": "response", "deleted": True})

    async def figures(request: Request) -> Response:
        return metrics.response(request.headers.get("accept", ""))

    async def health(request: Request) -> Response:
        for served in catalog:
            served.runtime.check_open()
        return JsonResponse({"status": "ok", "requests": len(service.in_progress)})

    return [
        service.plain_route("/v1/models", models),
        service.plain_route("/v1/models/{name:path}", model),
        service.plain_route("/v1/responses/{id}", stored, methods=("GET", "DELETE")),
        service.plain_route("/metrics", figures),
        service.plain_route("/health", health, guarded=False),
        service.plain_route("/v1/health", health, guarded=False),
    ]


def _cors(allowed: Sequence[str]) -> list[Middleware]:
    if not allowed:
        return []
    exposed = ["request-id", "retry-after", "x-request-id", "x-should-retry"]
    anything: dict[str, Any] = {"allow_methods": ["*"], "allow_headers": ["*"]}
    return [Middleware(CORSMiddleware, allowed, expose_headers=exposed, **anything)]


async def _handle(request: Request, error: Exception) -> Response:
    failure = failure_of(error)
    record_of(request.scope).note_failure(failure)
    return error_response(request, failure)
