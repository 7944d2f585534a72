"""What questions are asked about: text, JSON data or messages, and the images in them."""

from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.documents.images import Image
from strictcall.errors import InvalidRequestError
from strictcall.strategies.questions import IMAGE_TYPES, checked_data, with_media
from strictcall.wire.history import read_content


class State(NamedTuple):
    # One line of JSON, which nothing in the state can end.
    line: str
    # What examples are compared with: the state itself, if it is a text.
    text: str
    images: tuple[Image, ...] = ()


def parse_state(given: Any) -> State:
    if isinstance(given, bytes | bytearray | None):
        raise InvalidRequestError(
            f"state must be text, JSON data or messages, not {type(given).__name__}."
        )
    images: list[Image] = []

    def take(block: dict[str, Any]) -> str:
        if block["type"] not in IMAGE_TYPES:
            raise InvalidRequestError(
                f"A state holds text, JSON and images, not a block of type {block['type']!r}."
            )
        images.extend(read_content([block], "user")[1])
        return f"[image {len(images)}]"

    data = _said(with_media(checked_data(given), take))
    line = exact_json.dumps(data, ensure_ascii=False)
    return State(line, data if isinstance(data, str) else line, tuple(images))


def _said(data: Any) -> Any:
    """A lone user message is what it says, so that it is judged as that text is."""
    match data:
        case {"role": "user", "content": str(text), **rest} if not rest:
            return text
        case [{"role": "user", "content": str(text), **rest}] if not rest:
            return text
    return data
