"""Reads an e-mail: its headers, its body and its attachments."""

import codecs
import email
import email.policy
from collections.abc import Callable, Iterator
from email.message import EmailMessage
from typing import Any

from strictcall.documents.document import Document, UnreadableError, joined, limited

MAX_PARTS = 200
_HEADERS = ("From", "To", "Cc", "Bcc", "Reply-To", "Date", "Subject")
_SIGNATURES = ("pkcs7-signature", "x-pkcs7-signature", "pgp-signature")
_ENCRYPTED = ("encrypted", "pkcs7-mime", "x-pkcs7-mime")

# From a file's bytes, name, media type and charset.
ReadFile = Callable[[bytes, str, str, str | None], Document]


def read(data: bytes, read_file: ReadFile) -> Document:
    message = email.message_from_bytes(
        data.removeprefix(codecs.BOM_UTF8), policy=email.policy.default
    )
    if not message.keys():
        raise UnreadableError("is damaged, or no e-mail: it begins with no header")
    if message.get_content_subtype() in _ENCRYPTED:
        raise UnreadableError("is encrypted. Save a decrypted copy")
    if sum(1 for _ in message.walk()) > MAX_PARTS:
        raise UnreadableError(f"has over {MAX_PARTS} parts")
    return joined(limited(it for it in _message(message, read_file) if it.text or it.scans))


def _message(message: EmailMessage, read_file: ReadFile) -> Iterator[Document]:
    lines = (f"{name}: {value}" for name in _HEADERS for value in message.get_all(name, ()))
    yield Document("\n".join(lines).encode(errors="surrogateescape").decode(errors="replace"))
    yield from _part(message, read_file)


def _part(part: Any, read_file: ReadFile) -> Iterator[Document]:
    kind = part.get_content_type()
    if kind == "message/rfc822":
        yield Document("Attached e-mail:")
        yield from _message(part.get_content(), read_file)
    elif kind == "multipart/alternative" and part.is_multipart():
        # The last is the fullest: the plain text may only say "view this in a browser".
        forms = [it for it in part.iter_parts() if it.get_body(("related", "html", "plain"))]
        for inner in forms[-1:] or part.iter_parts():
            yield from _part(inner, read_file)
    elif part.is_multipart():
        for inner in part.get_payload():
            yield from _part(inner, read_file)
    elif part.get_content_maintype() == "multipart":
        raise UnreadableError("is damaged: its parts cannot be told apart")
    elif part.get_content_subtype() not in _SIGNATURES:
        yield from _leaf(part, read_file)


def _leaf(part: Any, read_file: ReadFile) -> Iterator[Document]:
    name, kind = part.get_filename() or "", part.get_content_type()
    if encoding := part["Content-Transfer-Encoding"]:
        # The library leaves "base64" undecoded if a space or a comment follows the word.
        part.replace_header("Content-Transfer-Encoding", encoding.cte)
    arguments = (part.get_payload(decode=True), name, kind, part.get_content_charset())
    if part.get_content_maintype() == "text" and not (name or part.is_attachment()):
        yield read_file(*arguments)
        return
    try:
        # Most pictures are logos, which should not keep a text model from the rest.
        if part.get_content_maintype() == "image":
            raise UnreadableError("is a picture")
        attached = read_file(*arguments)
    except UnreadableError as error:
        yield Document(f"Attachment {name or kind} was not read: it {error}.")
    else:
        yield Document(f"Attachment {name or kind}:")
        yield attached
