"""Reads the schema, grammar and template files that users hand us."""

import os
from pathlib import Path

import webencodings

from strictcall.errors import InvalidRequestError


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 with a BOM as Windows writes it. Line endings become `\\n`."""
    try:
        data = Path(path).expanduser().read_bytes()
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidRequestError(
            f"{path} is not UTF-8 (byte {error.start}); save it so."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
