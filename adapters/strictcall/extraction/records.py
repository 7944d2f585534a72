"""What the model said of a piece, apart from the values that are loaded from it."""

import dataclasses
import json
import re
from typing import Any

from strictcall import exact_json
from strictcall.messages import Conflict, Reply, Timings, Usage
from strictcall.result import Result, fields_of

# A change to its JSON form needs a new checkpoint version.
Record = list[Result[None]]

_BEFORE_ITEM = re.compile(r"\s*[\[,]\s*")
_AFTER_ITEM = re.compile(r"\s*[\],]")


def record_of(reply: Reply) -> Record:
    return [_entry_of(reply, *item) for item in enumerate(_item_texts(reply.text))]


def _item_texts(reply: str) -> list[str]:
    """The whole members of a JSON array, which may be cut off, as they were written."""
    decoder, texts, position = json.JSONDecoder(), [], 0
    while before := _BEFORE_ITEM.match(reply, position):
        try:
            _, position = decoder.raw_decode(reply, before.end())
        except ValueError:
            break
        if _AFTER_ITEM.match(reply, position):
            texts.append(reply[before.end() : position])
    return texts


def _entry_of(reply: Reply, position: int, text: str) -> Result[None]:
    def within(path: str) -> str | None:
        inside = f"{path}/".startswith(f"/{position}/")
        return path.removeprefix(f"/{position}") if inside else None

    conflicts = tuple(
        dataclasses.replace(conflict, path=path)
        for conflict in reply.conflicts
        if (path := within(conflict.path)) is not None
    )
    confidences = {
        path: confidence
        for pointer, confidence in (reply.confidences or {}).items()
        if (path := within(pointer)) is not None
    }
    return Result(
        value=None,
        text=text,
        usage=reply.usage,
        timings=reply.timings,
        shortened=reply.shortened,
        conflicts=conflicts,
        fields=fields_of(confidences),
    )


def dumps(record: Record) -> str:
    return exact_json.dumps(
        [
            {
                "text": entry.text,
                "usage": dataclasses.asdict(entry.usage),
                "timings": dataclasses.asdict(entry.timings),
                "shortened": entry.shortened,
                "conflicts": list(map(dataclasses.asdict, entry.conflicts)),
                "confidences": {path: field.confidence for path, field in entry.fields.items()},
            }
            for entry in record
        ]
    )


def loads(text: str) -> Record:
    """Raises `ValueError` if it is no record."""
    try:
        return list(map(_stored_entry, exact_json.plain(exact_json.loads(text))))
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(repr(error)) from None


def _stored_entry(stored: dict[str, Any]) -> Result[None]:
    exact_json.loads(stored["text"])
    return Result(
        value=None,
        text=stored["text"],
        usage=Usage(**stored["usage"]),
        timings=Timings(**stored["timings"]),
        shortened=stored["shortened"],
        # Format 1 does not say whose value was refused.
        conflicts=tuple(Conflict(**{"given": True} | fields) for fields in stored["conflicts"]),
        fields=fields_of(stored["confidences"]),
    )
