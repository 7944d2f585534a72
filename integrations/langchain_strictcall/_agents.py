"""The classes of an agent's `response_format`.

`create_agent` hands a model only their JSON Schemas. Those have no validators, and cannot say that
a time needs no zone or that a number is a `Decimal`.
"""

import inspect
from typing import Any

# `bind_tools` may be reached through a binding, fallbacks or a subclass.
_DEPTH = 8


def response_classes() -> dict[str, Any]:
    """By name, if `create_agent` is the caller. It has no other way to pass them on."""
    frame = inspect.currentframe()
    for _ in range(_DEPTH):
        if not (frame := frame and frame.f_back):
            break
        if frame.f_globals.get("__name__") == "langchain.agents.factory":
            strategy = frame.f_locals.get("effective_response_format")
            specs = getattr(strategy, "schema_specs", [getattr(strategy, "schema_spec", None)])
            return {it.name: it.schema for it in specs if it and isinstance(it.schema, type)}
    return {}
