"""A conflict as responses hold it, and as a `RemoteModel` reads it back."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from strictcall import exact_json
from strictcall.messages import Conflict
from strictcall.wire.fields import Json
from strictcall.wire.json_text import holds_decimal, write_json

_VALUES = ("wanted", "written")


def conflict_dict(conflict: Conflict) -> Json:
    """SDKs read a fraction as a float, so a value that holds a `Decimal` comes as text too."""
    fields = conflict.as_dict()
    texts = {
        f"{name}_json": write_json(fields[name]) for name in _VALUES if holds_decimal(fields[name])
    }
    return fields | texts


def read_conflict(fields: Mapping[str, Any]) -> Conflict:
    known = {it.name: fields[it.name] for it in dataclasses.fields(Conflict) if it.name in fields}
    for name in _VALUES:
        text = fields.get(f"{name}_json")
        known[name] = exact_json.loads(text) if text else fields.get(name)
    return Conflict(**known)
