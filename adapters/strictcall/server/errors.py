"""Errors in OpenAI's shape."""

import json
import logging
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from strictcall import errors

_logger = logging.getLogger(__name__)
# The first that fits applies.
_KINDS: tuple[tuple[type[Exception], int, str | None], ...] = (
    (errors.ContextOverflowError, 400, "context_length_exceeded"),
    (errors.SchemaError, 400, "invalid_schema"),
    (errors.GrammarError, 400, "invalid_grammar"),
    (errors.InvalidRequestError, 400, None),
    (errors.TruncatedError, 422, "max_tokens_reached"),
    (errors.InvalidResultError, 422, "invalid_result"),
    (errors.RequestTimeoutError, 504, "timeout"),
    (errors.ModelClosedError, 503, "model_closed"),
    (errors.StrictCallError, 500, "generation_failed"),
)
_HTTP_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "queue_full"}


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        # Escaped to ASCII, since an error may quote a lone surrogate from the request.
        return json.dumps(content, separators=(",", ":")).encode()


def error_response(error: Exception) -> JsonResponse:
    status, body = describe(error)
    if isinstance(error, HTTPException):
        return JsonResponse(body, status, error.headers)
    # OpenAI's clients would repeat a request that can only fail again.
    return JsonResponse(body, status, {} if status == 503 else {"x-should-retry": "false"})


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    status, code, message = _classify(error)
    kind = "invalid_request_error" if status < 500 else "server_error"
    return status, {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _classify(error: Exception) -> tuple[int, str | None, str]:
    if isinstance(error, HTTPException):
        return error.status_code, _HTTP_CODES.get(error.status_code), error.detail
    if isinstance(error, RecursionError):
        return 400, None, "The request is nested too deeply."
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            return status, code, str(error)
    _logger.error("A request failed unexpectedly.", exc_info=error)
    return 500, None, "The server failed on this request. Its log has the cause."
