"""Reads OpenAI's messages and their content. Every other format restates its own in these.

A person can change what they wrote, so a part that a model cannot read is refused in their turn.
A tool's result or an earlier reply stays in the history for good, so there it becomes a note.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from typing import Any, get_args

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.documents.document import DocumentText, as_document, images_of, joined, without_text
from strictcall.documents.images import Image
from strictcall.documents.inline import (
    FILE_TYPES,
    file_of,
    first,
    inner,
    media_type_of,
    name_of,
    read_file_part,
)
from strictcall.errors import ContextOverflowError, InvalidRequestError, warn
from strictcall.messages import Message, Role, ToolCall
from strictcall.wire.fields import as_object, located, string_at

MAX_MESSAGES = 10_000
MAX_CALLS_IN_MESSAGE = 1024
MAX_ARGUMENTS_LENGTH = 1_000_000

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {
    "developer": "system",
    "function": "tool",
}

Part = Mapping[str, Any]
Pieces = list[str | Image]
_MEDIA = {"audio", "input_audio", "video", "video_url"}
_ENCODED_BYTES = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{1000}")
# A part of a known type has one of these. Without any, it is a tool's own record.
_PAYLOADS = {
    *("text", "refusal", "json", "content", "uri", "file", "source", "resource", "tool_name"),
    *("base64", "data", "url", "image_url", "file_data", "file_url", "file_id"),
}


def parse_messages(messages: Any) -> tuple[Message, ...]:
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InvalidRequestError("messages must be a list of at least one message.")
    check_count(messages)
    return parse_placed_messages([(f"messages[{at}]", it) for at, it in enumerate(messages)])


def parse_placed_messages(messages: Sequence[tuple[str, Any]]) -> tuple[Message, ...]:
    """Each comes with its place in the request, for errors."""
    check_count(messages)
    parsed: list[Message] = []
    unanswered = _Unanswered(())
    for index, (place, fields) in enumerate(messages):
        checkpoint()
        with located(place):
            message = _message(as_object(fields, "a message"), index, unanswered)
        if message.role == "assistant":
            unanswered = _Unanswered(message.tool_calls)
        parsed.append(message)
    return tuple(parsed)


def check_count(messages: Sized) -> None:
    if len(messages) > MAX_MESSAGES:
        raise InvalidRequestError(
            f"The conversation has {len(messages):,} messages; the limit is {MAX_MESSAGES:,}."
        )


class _Unanswered:
    """The calls of the last assistant message that have no result yet."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._calls = dict(enumerate(calls))
        self._places: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        for place, call in self._calls.items():
            for key in (("id", call.id), ("name", call.name), ("name", "")):
                self._places[key].append(place)

    def take(self, call_id: str, name: str) -> ToolCall | None:
        # A legacy result has a name and no id; many others have an id and no name.
        places = self._places[("id", call_id) if call_id else ("name", name)]
        while places:
            if call := self._calls.pop(places.popleft(), None):
                return call
        return None


def _message(fields: Mapping[str, Any], index: int, unanswered: _Unanswered) -> Message:
    role = _ROLES.get(string_at(fields, "role"))
    if role is None:
        raise InvalidRequestError(f"role must be one of {', '.join(_ROLES)}.")
    (content, images), name = read_content(fields.get("content"), role), _text(fields, "name")
    if role == "tool":
        call_id = _text(fields, "tool_call_id")
        if call := unanswered.take(call_id, name):
            call_id, name = call.id, call.name
        return Message(role, content, (), call_id or f"call_{index}", name or "tool", images=images)
    if role == "assistant" and (refusal := _text(fields, "refusal")) not in content:
        content = f"{content}\n{refusal}" if content else refusal
    calls = fields.get("tool_calls") or []
    if not calls and fields.get("function_call"):
        calls = [{"function": fields["function_call"]}]
    if not isinstance(calls, Sequence) or (calls and role != "assistant"):
        raise InvalidRequestError("tool_calls must be a list, in an assistant message.")
    if len(calls) > MAX_CALLS_IN_MESSAGE:
        raise InvalidRequestError(
            f"it has {len(calls):,} calls; the limit is {MAX_CALLS_IN_MESSAGE:,}."
        )
    return Message(
        role,
        content,
        tuple(_call(call, f"call_{index}_{number}") for number, call in enumerate(calls)),
        name=name or None,
        reasoning=_text(fields, "reasoning_content") or _text(fields, "reasoning"),
        images=images,
    )


def _call(fields: Any, default_id: str) -> ToolCall:
    checkpoint()
    call = as_object(fields, "a tool call")
    if call.get("type") == "custom":
        function = as_object(call.get("custom"), "a custom call")
        arguments = {"input": function.get("input")}
    else:
        function = as_object(call.get("function"), "a call's function")
        arguments = function.get("arguments") or {}
    name = _text(function, "name")
    if not name:
        warn("An earlier call has no name. The model is shown it as a call to 'unknown'.")
    return ToolCall(_text(call, "id") or default_id, name or "unknown", _arguments(arguments))


def _arguments(given: Any) -> str:
    """A broken call keeps its place, so that the error sent back for it has one."""
    if isinstance(given, str) and len(given) > MAX_ARGUMENTS_LENGTH:
        raise ContextOverflowError(
            f"an earlier call has {len(given):,} characters of arguments; "
            f"the limit is {MAX_ARGUMENTS_LENGTH:,}."
        )
    try:
        value = exact_json.loads(given, strict=False) if isinstance(given, str) else given
        if isinstance(value, Mapping):
            return well_formed(exact_json.dumps(dict(value), ensure_ascii=False, default=str))
    except (TypeError, ValueError, RecursionError):
        pass
    warn("The arguments of an earlier call are not a JSON object. The model is shown none.")
    return "{}"


def _text(fields: Mapping[str, Any], key: str) -> str:
    return well_formed(string_at(fields, key))


def read_content(content: Any, role: Role) -> tuple[str, tuple[Image, ...]]:
    """The text that stands for a message's content, and its images. Newlines join the parts."""
    pieces = _read_parts(content, role)
    if role in ("tool", "assistant"):
        return join_parts(well_formed(it) if isinstance(it, str) else it for it in pieces)
    text, images = join_parts(pieces)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InvalidRequestError(f"The text is not valid Unicode: {error}") from None
    return text, images


def well_formed(text: str) -> str:
    """Replaces half of a surrogate pair, which is left where a program cut UTF-16 text short."""
    formed = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    # The text of a document keeps its pages.
    return text if formed == text else formed


def _read_parts(content: Any, role: Role) -> Pieces:
    if content is None or isinstance(content, str):
        return [content] if content else []
    if isinstance(content, Sequence) and not isinstance(content, bytes):
        return [piece for part in content for piece in _read_part(part, role)]
    if role != "tool":
        raise InvalidRequestError("content must be a string or a list of parts.")
    return _read_part(content, role)


def _read_part(part: Any, role: Role) -> Pieces:
    checkpoint()
    if isinstance(part, str):
        return [part]
    kind = part.get("type") if isinstance(part, Mapping) else None
    if role in ("system", "user"):
        kind = string_at(as_object(part, "a content part"), "type")
        if kind not in _READERS:
            raise InvalidRequestError(
                f"a content part of type {kind!r:.80} is not supported: "
                "strictcall takes text only, and images for a model that can see."
            )
        return _READERS[kind](part, role)
    try:
        return _read_leniently(part, kind if isinstance(kind, str) else "", role)
    except InvalidRequestError as error:
        label = kind[:40] if isinstance(kind, str) else "data"
        where = "a tool's result" if role == "tool" else "an earlier reply"
        warn(f"A note stands for a part of type {label!r} in {where}: {error}")
        return [f"[{label} not shown]"]


def _read_leniently(part: Any, kind: str, role: Role) -> Pieces:
    if kind in _MEDIA:
        raise InvalidRequestError("no model here can hear or watch it.")
    # A bare type is a block that a framework could not convert.
    if kind in _READERS and (part.keys() & _PAYLOADS or len(part) == 1):
        return _READERS[kind](part, role)
    # A tool may return records, and a record may have a field named "type".
    text = _as_json(part)
    if isinstance(part, bytes) or _ENCODED_BYTES.search(text):
        raise InvalidRequestError("it holds bytes, not text.")
    if kind:
        warn(f"A content part of the unknown type {kind[:40]!r} is shown to the model as JSON.")
    return [text]


def _as_json(value: Any) -> str:
    try:
        return exact_json.dumps(value, ensure_ascii=False, allow_nan=True, default=str)
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidRequestError(f"it cannot be written as JSON: {error}") from None


def _lines(*texts: Any) -> Pieces:
    return [text for text in texts if text and isinstance(text, str)]


def _cited(part: Part, role: Role) -> Pieces:
    """A passage with its title and source."""
    link = part.get("source") or part.get("url") or part.get("uri")
    heading = _lines(part.get("title") or part.get("name"), link, part.get("description"))
    return heading + _read_parts(part.get("content"), role)


def _image(part: Part, role: Role) -> Pieces:
    """An image, as OpenAI, Anthropic, LangChain or MCP spell it."""
    if role not in ("user", "tool"):
        raise InvalidRequestError("an image can only be in a user's turn or a tool's result.")
    image = inner(part, "image_url", "source")
    url = first(image, "url", "image_url")
    if data := first(image, "base64", "data"):
        url = f"data:{media_type_of(image)};base64,{data}"
    if url[:5].lower() != "data:":
        raise InvalidRequestError(
            f"an {part['type']!r} part must hold a data URL: strictcall takes text only and "
            "inline images, fetches no URL and opens no file. See strictcall.image_part."
        )
    return [Image(url)]


def _file(part: Part, role: Role) -> Pieces:
    """A file's text, followed by its pages that have none."""
    file, heading = file_of(part), _lines(name_of(part), part.get("context"))
    if "content" in file:
        return heading + _read_parts(file["content"], role)
    document = read_file_part(part)
    if document.scans and role not in ("user", "tool"):
        raise InvalidRequestError(without_text(document))
    return [*heading, DocumentText.of(replace(document, scans=())), *images_of(document)]


_READERS: dict[str, Callable[[Part, Role], Pieces]] = {
    **dict.fromkeys(("text", "input_text", "output_text"), lambda it, _: [string_at(it, "text")]),
    "refusal": lambda part, _: [string_at(part, "refusal")],
    "tool_reference": lambda part, _: [f"{string_at(part, 'tool_name')} can now be called."],
    "json": lambda part, _: [_as_json(part.get("json"))],
    **dict.fromkeys(("search_result", "citable", "resource_link"), _cited),
    **dict.fromkeys(FILE_TYPES, _file),
    **dict.fromkeys(("image", "image_url", "input_image"), _image),
}


def join_parts(parts: Iterable[str | Image]) -> tuple[str, tuple[Image, ...]]:
    """A message's texts, with a line break between them, and its images with their places."""
    texts: list[str] = []
    images, length = [], 0
    for part in parts:
        if isinstance(part, Image):
            images.append(replace(part, at=length))
        else:
            length += len(part) + bool(texts)
            texts.append(part)
    if any(isinstance(text, DocumentText) for text in texts):
        return DocumentText.of(joined(map(as_document, texts), "\n")), tuple(images)
    return "\n".join(texts), tuple(images)
