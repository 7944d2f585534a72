"""Reads the schema, grammar and template files that users hand us."""

import codecs
import os
from pathlib import Path

from strictcall.errors import InvalidRequestError


def read_text(path: str | os.PathLike[str]) -> str:
    """UTF-8, or UTF-16 with a BOM as Windows writes it. Line endings become `\\n`."""
    try:
        data = Path(path).expanduser().read_bytes()
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except OSError as error:
        raise InvalidRequestError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InvalidRequestError(
            f"{path} is not UTF-8 (byte {error.start}); save it so."
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
