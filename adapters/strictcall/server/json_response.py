"""A JSON response, written so that a large one neither holds the GIL nor outlasts its request."""

from typing import Any

from starlette.responses import Response

from strictcall.cancellation import checkpoint
from strictcall.wire.json_text import write_json

# Items of a list. One may be a vector of thousands of numbers.
_SLICE = 16


class JsonResponse(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        members = (f"{write_json(name)}:{_in_slices(value)}" for name, value in content.items())
        return f"{{{','.join(members)}}}".encode()


def _in_slices(value: Any) -> str:
    if not isinstance(value, list) or len(value) <= _SLICE:
        return write_json(value)
    slices = []
    for start in range(0, len(value), _SLICE):
        checkpoint()
        slices.append(write_json(value[start : start + _SLICE])[1:-1])
    return f"[{','.join(slices)}]"
