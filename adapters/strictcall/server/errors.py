"""Answers an error in the shape that the client expects."""

import logging

from starlette.exceptions import HTTPException
from starlette.requests import Request

from strictcall.server.json_response import JsonResponse
from strictcall.wire.anthropic import errors as anthropic
from strictcall.wire.errors import Failure, as_failure
from strictcall.wire.fields import Json
from strictcall.wire.openai_chat import errors as openai

_logger = logging.getLogger(__name__)


def error_response(request: Request, failure: Failure) -> JsonResponse:
    write = anthropic.error_body if speaks_anthropic(request) else openai.error_body
    return JsonResponse(write(failure), failure.status, failure.headers)


def error_event(request: Request, failure: Failure) -> Json:
    """Ends a stream that had only been pinged. Each API's clients raise for it."""
    if speaks_anthropic(request):
        return anthropic.error_body(failure)
    flat = {"type": "error", "code": failure.code, "message": failure.message, "param": None}
    return flat | {"sequence_number": 0} | openai.error_body(failure)


def speaks_anthropic(request: Request) -> bool:
    return "anthropic-version" in request.headers or "/v1/messages" in request.scope["path"]


def failure_of(error: Exception) -> Failure:
    if isinstance(error, HTTPException):
        return Failure(error.status_code, None, error.detail, error.headers or {})
    if failure := as_failure(error):
        return failure
    _logger.error("A request failed unexpectedly.", exc_info=error)
    message = "The server failed on this request. Its log has the cause."
    return Failure(500, None, message, {"x-should-retry": "false"})
