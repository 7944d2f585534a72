"""Reads the body of a request, within limits."""

import asyncio
import numbers
import re
from typing import Any

from starlette.requests import Request

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import InvalidRequestError
from strictcall.wire.errors import Failure
from strictcall.wire.fields import without_nulls
from strictcall.wire.json_text import read_json

MAX_BODY_BYTES = 8 * 2**20
MAX_BODY_BYTES_WITH_IMAGES = 32 * 2**20
# Parsing holds the GIL, and takes far more time and memory for a value than for its few bytes.
MAX_VALUES = 2**20
_SLICE_BYTES = 2**18
_UPLOAD_SECONDS = 60
_SWITCH = re.compile(r"[\w-]{0,64}")
_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")


async def read_body(request: Request, limit: int) -> bytes:
    too_large = Failure(413, "request_too_large", f"The body is over the limit of {limit:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    raise too_large
    except TimeoutError:
        raise Failure(408, None, f"The body did not arrive in {_UPLOAD_SECONDS} s.") from None
    return bytes(body)


def parse_body(body: bytes) -> dict[str, Any]:
    """The fields that are not null."""
    check_values(body)
    try:
        fields = read_json(body.decode("utf-8-sig"))
        if _SURROGATE.search(body) and isinstance(fields, dict):
            # What reads a history decides about the halves of surrogate pairs in it.
            others = fields | {"messages": None, "input": None}
            exact_json.dumps(others, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"The body is not valid JSON in UTF-8: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequestError("The body must be a JSON object.")
    if fields.get("tool_ranker") is not None:
        raise InvalidRequestError("tool_ranker is the server's to set, with --tool-ranker.")
    if fields.get("example_ranker") is not None:
        raise InvalidRequestError("example_ranker is refused: over HTTP, BM25 chooses examples.")
    _check_template_switches(fields.get("chat_template_kwargs") or {})
    return without_nulls(fields)


def check_values(text: bytes) -> None:
    """Counts the commas, colons and opening brackets outside JSON's strings."""
    if len(text) <= MAX_VALUES:
        return
    count, in_string, escaped = 0, 0, b""
    for start in range(0, len(text), _SLICE_BYTES):
        checkpoint()
        part = (escaped + text[start : start + _SLICE_BYTES]).replace(b"\\\\", b"")
        escaped = b"\\" if part.endswith(b"\\") else b""
        runs = part.replace(b'\\"', b"").split(b'"')
        count += sum(map(b"".join(runs[in_string::2]).count, (b",", b":", b"[", b"{")))
        in_string = (in_string + len(runs) - 1) % 2
        if count > MAX_VALUES:
            message = f"The request is over the limit of {MAX_VALUES:,} JSON keys and values."
            raise Failure(413, "request_too_large", message)


def _check_template_switches(switches: Any) -> None:
    """Templates paste these into the prompt unescaped, so a client may only flip switches."""
    if not isinstance(switches, dict):
        raise InvalidRequestError("chat_template_kwargs must be an object.")
    for name, value in switches.items():
        plain = (
            _SWITCH.fullmatch(value)
            if isinstance(value, str)
            else isinstance(value, numbers.Number)
        )
        if "template" in name or not plain:
            raise InvalidRequestError(
                f"chat_template_kwargs[{name!r:.80}] is refused: over HTTP each must be a boolean, "
                "a number or one word, and none can name a template."
            )
