"""Reads a file that a request holds as data. Nothing that it names is opened or fetched."""

import base64
import email.message
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote_to_bytes

from strictcall.cancellation import checkpoint
from strictcall.documents.document import Document
from strictcall.documents.reading import read_bytes
from strictcall.errors import InvalidRequestError

FILE_TYPES = ("file", "input_file", "text-plain", "document", "resource")
_MAX_MEDIA_TYPE = 200
_SLICE = 2**16

Part = Mapping[str, Any]


def read_file_part(part: Part) -> Document:
    """A file, as OpenAI, Anthropic, LangChain or MCP spell it."""
    file = file_of(part)
    if file.get("text") is not None:
        return Document(first(file, "text"))
    if file.get("type") == "text":
        return Document(first(file, "data"))
    name = str(name_of(part) or "")[:200]
    data = first(file, "base64", "data", "blob", "file_data", "url", "file_url")
    if data.startswith("data:"):
        header, _, payload = data.removeprefix("data:").partition(",")
        return _decode(name, header or "text/plain", payload, packed=header.endswith(";base64"))
    if not data or data == first(file, "url", "file_url"):
        raise InvalidRequestError("a 'file' part must hold its data: strictcall fetches nothing.")
    assumed = "text/plain" if file.get("type") == "text-plain" else ""
    return _decode(name, media_type_of(file) or assumed, data)


def file_of(part: Part) -> Part:
    return inner(part, "file", "source", "resource")


def name_of(part: Part) -> Any:
    return part.get("title") or file_of(part).get("filename") or file_of(part).get("uri")


def first(fields: Part, *keys: str) -> str:
    for key in keys:
        if not isinstance(value := fields.get(key), str | None):
            raise InvalidRequestError(f"{key} must be a string, not {type(value).__name__}.")
        if value:
            return value
    return ""


def media_type_of(fields: Part) -> str:
    return first(fields, "mime_type", "media_type", "mimeType")


def inner(part: Part, *keys: str) -> Part:
    """The object that holds a part's data, which may be the part itself."""
    return next((it for key in keys if isinstance(it := part.get(key), Mapping)), part)


def _decode(name: str, media_type: str, payload: str, *, packed: bool = True) -> Document:
    media_type = media_type[:_MAX_MEDIA_TYPE]
    try:
        header = email.message.Message()
        header["content-type"] = media_type
        data = base64.b64decode(payload) if packed else _unquoted(payload)
        charset = header.get_content_charset()
    except ValueError as error:
        raise InvalidRequestError(f"a file cannot be decoded: {error}") from None
    return read_bytes(
        data, name, media_type.partition(";")[0].strip().lower(), charset, inline=True
    )


def _unquoted(payload: str) -> bytes:
    """In slices, since one call takes seconds and 100 bytes of memory for each escape."""
    slices, start = [], 0
    while start < len(payload):
        checkpoint()
        end = payload.find("%", start + _SLICE)
        end = len(payload) if end < 0 else end
        slices.append(unquote_to_bytes(payload[start:end]))
        start = end
    return b"".join(slices)
