"""Lets pickles of earlier releases find the classes that have moved since.

A pickle names a class by its module. When you move one that users can store, add a row here.
"""

import importlib
import sys
import types

# The module that a pickle names, and where each of its classes is now.
_MOVED = {
    "strictcall.grammar.schema.drafts": {"Check": "strictcall.schema"},
    "strictcall.grammar.schema.schema": {"InvalidValueError": "strictcall.schema.schema"},
    "strictcall.grammar.segments": dict.fromkeys(
        ("Hole", "HoleValues", "Segments"), "strictcall.outputs.segments"
    ),
    "strictcall.grammar.types": dict.fromkeys(
        ("Choice", "Grammar", "JsonSchema", "Regex"), "strictcall"
    ),
    "strictcall.remote": {"ShortenedWarning": "strictcall"},
    "strictcall.wrapping.client": {"Client": "strictcall.compat.client"},
    "strictcall.wrapping.described": {"Described": "strictcall.compat.described"},
}


def install() -> None:
    """Call it once the modules that still exist have been imported."""
    for old_name, homes in _MOVED.items():
        _forward(sys.modules.setdefault(old_name, types.ModuleType(old_name)), homes)


def _forward(module: types.ModuleType, homes: dict[str, str]) -> None:
    def find(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    vars(module)["__getattr__"] = find
