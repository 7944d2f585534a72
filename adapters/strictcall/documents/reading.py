"""`strictcall.read_document`: from a file of any known format to its text."""

import dataclasses
import functools
import io
import os
import re
import zipfile
from pathlib import Path, PurePath
from typing import Literal

from strictcall.cancellation import checkpoint
from strictcall.documents import mail
from strictcall.documents.document import Document, UnreadableError, page, without_text
from strictcall.documents.files import decoded
from strictcall.documents.images import image_url
from strictcall.errors import InvalidRequestError, StrictCallError

MAX_BYTES = 200_000_000
MAX_UNPACKED_BYTES = 200_000_000
# A DOCX or PPTX file is parsed whole, into many times the size of its XML.
MAX_XML_BYTES = 25_000_000
# Parsing them cannot be cancelled, so a request may hold only a small one.
MAX_INLINE_TAGS = 100_000
# E-mails that are files within e-mails.
_MAX_DEPTH = 4
_OFFICE = "application/vnd.openxmlformats-officedocument."
_BY_MEDIA_TYPE = {
    "application/pdf": "PDF",
    f"{_OFFICE}wordprocessingml.document": "DOCX",
    f"{_OFFICE}spreadsheetml.sheet": "XLSX",
    f"{_OFFICE}presentationml.presentation": "PPTX",
    "application/xhtml+xml": "HTML",
    "text/html": "HTML",
    "message/rfc822": "e-mail",
}
_BY_SUFFIX = {
    **{f".{kind.lower()}": kind for kind in ("PDF", "DOCX", "XLSX", "PPTX", "HTML")},
    **dict.fromkeys((".htm", ".xhtml"), "HTML"),
    **dict.fromkeys((".eml", ".mht", ".mhtml"), "e-mail"),
    **dict.fromkeys((".txt", ".md", ".csv", ".tsv"), "text"),
}
_BY_FOLDER = {"word": "DOCX", "xl": "XLSX", "ppt": "PPTX"}
_SIGNATURES = {
    "PDF": re.compile(rb"(?:\xef\xbb\xbf)?\s*%PDF-"),
    "image": re.compile(rb"(?s)\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|RIFF....WEBP"),
}
# For a file whose name and media type say nothing.
_LOOKS = {
    "HTML": re.compile(rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html)"),
    "e-mail": re.compile(rb"(?i)(?:[\w-]+:.*\n(?:[ \t].*\n)*+)*?mime-version:"),
}
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_UNKNOWN = (
    "is in none of the formats PDF, DOCX, XLSX, PPTX, HTML, e-mail, text and image. "
    "Save it as one of them"
)


def read_document(
    file: str | os.PathLike[str] | bytes,
    *,
    name: str = "",
    scans: Literal["raise", "skip"] = "raise",
) -> Document:
    """The text of a PDF, DOCX, XLSX, PPTX, HTML, e-mail, Markdown, CSV or text file.

    Args:
        file: Its path, or its bytes.
        name: What errors call it. For bytes, its suffix may tell the format.
        scans: What happens for a page that has a picture and no text. "skip" leaves it out.

    Raises:
        InvalidRequestError: It is missing, encrypted, damaged, of another format or past a limit.
    """
    if scans not in ("raise", "skip"):
        raise InvalidRequestError(f"scans must be 'raise' or 'skip', not {scans!r:.80}.")
    if isinstance(file, bytes | bytearray | memoryview):
        document = read_bytes(bytes(file), name)
    elif isinstance(file, str | os.PathLike):
        document = read_path(file, name)
    else:
        raise InvalidRequestError(f"A file is a path or bytes, not {type(file).__name__}.")
    if document.scans and (scans == "raise" or not document.text.strip()):
        raise InvalidRequestError(without_text(document))
    return dataclasses.replace(document, scans=())


def read_path(path: str | os.PathLike[str], name: str = "") -> Document:
    """With its scans."""
    if "://" in str(path)[:16]:
        raise InvalidRequestError("strictcall fetches no URL. Download the file and pass it.")
    if "\0" in str(path):
        raise InvalidRequestError(
            "A path cannot hold a NUL character. Pass a file's data as bytes."
        )
    try:
        with Path(path).expanduser().open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(size, str(path))
            # A pipe has no size.
            data = file.read(size or MAX_BYTES + 1)
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from None
    return read_bytes(data, name or os.fspath(path))


def read_bytes(
    data: bytes,
    name: str = "",
    media_type: str = "",
    charset: str | None = None,
    *,
    inline: bool = False,
) -> Document:
    """With its scans. `inline` says that it is a part of a request."""
    called = name or "The file"
    _check_size(len(data), called)
    try:
        return dataclasses.replace(_read(data, name, media_type, charset, inline=inline), name=name)
    except UnreadableError as error:
        raise InvalidRequestError(f"{called} {error}.") from error.__cause__
    except ImportError as error:
        raise InvalidRequestError(f"{called} needs strictcall's `documents` extra.") from error


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InvalidRequestError(f"{name} is over the limit of {MAX_BYTES:,} bytes. Split it.")


def _read(
    data: bytes, name: str, media_type: str, charset: str | None, depth: int = 0, *, inline: bool
) -> Document:
    kind = "archive"
    try:
        kind = _kind(data, name, media_type)
        if inline and kind in _BY_FOLDER.values():
            _check_tags(data)
        document = _read_as(kind, data, charset, depth, inline=inline)
    except InvalidRequestError as error:
        raise UnreadableError(f"cannot be read: {str(error).rstrip('.')}") from None
    except (UnreadableError, StrictCallError, ImportError):
        raise
    except Exception as error:  # Each library raises many kinds.
        raise UnreadableError(
            f"is damaged, or no {kind} file: {error!s:.200}".rstrip(".")
        ) from error
    # An e-mail's body may well be empty.
    needs_text = kind in ("PDF", "DOCX", "PPTX") or (kind == "HTML" and not depth)
    if needs_text and not (document.text.strip() or document.scans):
        raise UnreadableError("has no text. If it holds pictures, save it as a PDF")
    return document


def _kind(data: bytes, name: str, media_type: str) -> str:
    """What a binary file begins with counts for more than what it is called."""
    head = data[:4096]
    if kind := next((kind for kind, mark in _SIGNATURES.items() if mark.match(head)), None):
        return kind
    if head.startswith(b"PK\x03\x04"):
        return _office_kind(data)
    if head.startswith(_OLD_OFFICE):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise UnreadableError("is encrypted. Save a copy without its password")
        raise UnreadableError("is in an older Office format. Save it as DOCX, XLSX, PPTX or EML")
    if head.startswith(b"{\\rtf"):
        raise UnreadableError(_UNKNOWN)
    if kind := _BY_MEDIA_TYPE.get(media_type) or _BY_SUFFIX.get(PurePath(name).suffix.lower()):
        return kind
    if media_type.startswith("text/"):
        return "text"
    return next((kind for kind, look in _LOOKS.items() if look.match(head)), "unknown")


def _office_kind(data: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = archive.infolist()
    # zipfile unpacks no more than a member's stated size.
    if (size := sum(member.file_size for member in members)) > MAX_UNPACKED_BYTES:
        raise UnreadableError(f"unpacks to {size:,} bytes; the limit is {MAX_UNPACKED_BYTES:,}")
    folders = (member.filename.partition("/")[0] for member in members)
    if not (kind := next(filter(None, map(_BY_FOLDER.get, folders)), None)):
        raise UnreadableError(_UNKNOWN)
    size = sum(it.file_size for it in members if it.filename.lower().endswith((".xml", ".rels")))
    if kind != "XLSX" and size > MAX_XML_BYTES:
        raise UnreadableError(
            f"has {size:,} bytes of XML; the limit is {MAX_XML_BYTES:,}. Split it"
        )
    return kind


def _check_tags(data: bytes) -> None:
    count = 0
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        for member in archive.infolist():
            checkpoint()
            if member.filename.lower().endswith((".xml", ".rels")):
                count += archive.read(member).count(b"<")
            if count > MAX_INLINE_TAGS:
                raise UnreadableError(
                    f"has over {MAX_INLINE_TAGS:,} XML tags, the limit in a request. "
                    "Pass the text that read_document gives"
                )


def _read_as(kind: str, data: bytes, charset: str | None, depth: int, *, inline: bool) -> Document:
    """A format's library is imported when it is first needed."""
    match kind:
        case "PDF":
            from strictcall.documents import pdf

            return pdf.read(data)
        case "DOCX":
            from strictcall.documents import word

            return word.read(data)
        case "XLSX":
            from strictcall.documents import sheets

            return sheets.read(data)
        case "PPTX":
            from strictcall.documents import slides

            return slides.read(data)
        case "HTML":
            from strictcall.documents import web_page

            return web_page.read(data, charset)
        case "e-mail":
            if depth == _MAX_DEPTH:
                raise UnreadableError(f"is an e-mail within {_MAX_DEPTH} others")
            return mail.read(data, functools.partial(_read, depth=depth + 1, inline=inline))
        case "image":
            return page(1, "", functools.partial(image_url, data))
    return _text(data, charset, is_named_text=kind == "text")


def _text(data: bytes, charset: str | None, *, is_named_text: bool) -> Document:
    try:
        text = decoded(data, charset)
    except LookupError:
        raise UnreadableError(f"has the unknown charset {charset!r:.40}") from None
    except UnicodeDecodeError as error:
        if not is_named_text and b"\0" in data:
            raise UnreadableError(_UNKNOWN) from None
        problem = f"is not {charset or 'UTF-8'} (byte {error.start}); save it so"
        raise UnreadableError(problem) from None
    if "\0" in text:
        problem = "has NUL bytes, so it is no UTF-8 text; save it so"
        raise UnreadableError(problem if is_named_text else _UNKNOWN)
    return Document(text)
