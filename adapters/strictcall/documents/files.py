"""Reads the schema, grammar and template files that users hand us."""

import os
from pathlib import Path

import webencodings

from strictcall.errors import InvalidRequestError


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 with a BOM as Windows writes it. Line endings become `\\n`."""
    try:
        return decoded(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidRequestError(
            f"{path} is not UTF-8 (byte {error.start}); save it so."
        ) from None


def decoded(data: bytes, charset: str | None = None) -> str:
    """Only the web's charsets: some of Python's other codecs take quadratic time."""
    # Mail programs declare ASCII, their default, for UTF-8 too.
    label = "utf-8" if charset in (None, "us-ascii") else str(charset).replace("latin-", "latin")
    text: str = webencodings.decode(data, label, errors="strict")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")
