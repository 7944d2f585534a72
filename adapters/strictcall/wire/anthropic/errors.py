"""Writes errors in Anthropic's shape."""

from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json

_TYPES = {
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


def error_body(failure: Failure) -> Json:
    """It is also the event that ends a stream."""
    general = "invalid_request_error" if failure.status < 500 else "api_error"
    error = {"type": _TYPES.get(failure.status, general), "message": failure.message}
    if failure.code == "context_length_exceeded":
        # Anthropic's clients know this error by these words.
        error["message"] = f"prompt is too long. {failure.message}"
    return {"type": "error", "error": error | {"code": failure.code} | failure.details}
