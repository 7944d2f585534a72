"""Keeps pickles apart from the layout of the source.

A pickle names a class by its module. Public classes give theirs as `strictcall`, and the private
ones that a pickle can hold give this one.
"""

import importlib
import sys
import types
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)

# Where each private class that is `stored` lives.
_HOMES = {
    "BoundTool": "tools",
    "Check": "schema.solve.value_sets",
    "Citation": "schema.quotes.quote",
    "Client": "compat.client",
    "Disagreement": "extraction.disagreements",
    "Examples": "examples",
    "Field": "result",
    "GrammarStepError": "errors",
    "HoleValues": "outputs.segments",
    "InvalidValueError": "schema.schema",
    "RemoteReply": "remote_reply",
    "Threshold": "evaluation.statistics",
    **dict.fromkeys(("Case", "FieldScore"), "evaluation.scores"),
    **dict.fromkeys(("DocumentText", "Scan"), "documents.document"),
    **dict.fromkeys(("Notation", "Tags"), "chat.dialect"),
    **dict.fromkeys(("Logprob", "Reply", "Timings", "ToolCall", "Usage"), "messages"),
}
# The modules and names in the pickles of 0.1.0 and 0.2.0 that no longer have their classes.
_OLD_MODULES = (
    *("compat.described", "grammar.schema", "grammar.schema.drafts", "grammar.schema.schema"),
    *("grammar.segments", "grammar.types", "remote", "schema.quote", "schema.value_sets"),
    *("wrapping", "wrapping.client", "wrapping.described"),
)
_OLD_NAMES = {"Described": "BoundTool"}


def stored(kind: _Class) -> _Class:
    """Marks a private class whose instances users can come to pickle."""
    kind.__module__ = __name__
    return kind


def __getattr__(name: str) -> Any:
    name, package = _OLD_NAMES.get(name, name), sys.modules["strictcall"]
    if name in _HOMES:
        return getattr(importlib.import_module(f"strictcall.{_HOMES[name]}"), name)
    if name in getattr(package, "__all__", ()):
        return getattr(package, name)
    raise AttributeError(name)


def install(package: types.ModuleType) -> None:
    """Call it once the package has its public names."""
    for public in (getattr(package, name) for name in package.__all__):
        if isinstance(public, type) and not issubclass(public, dict):
            public.__module__ = package.__name__
    for old in (f"strictcall.{name}" for name in _OLD_MODULES):
        vars(sys.modules.setdefault(old, types.ModuleType(old)))["__getattr__"] = __getattr__
