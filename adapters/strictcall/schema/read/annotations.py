"""Rewrites functions and TypedDicts, as people annotate them, into types that Pydantic reads."""

import enum
import functools
import inspect
import operator
import types
import typing
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, Required, get_args, get_origin

import docstring_parser
import pydantic
from pydantic.fields import FieldInfo
from typing_extensions import (
    ReadOnly,
    TypedDict,
    get_type_hints,
    is_typeddict,
)

_typed_dict: Any = TypedDict
# Whether each makes a key required. None leaves that as it is.
_QUALIFIERS: dict[Any, bool | None] = {Required: True, NotRequired: False, ReadOnly: None}


def summary(documented: Any) -> str:
    """A docstring without its sections on arguments, results and errors."""
    return (docstring_parser.parse(inspect.getdoc(documented) or "").description or "").strip()


def arguments_type(function: Callable[..., Any]) -> Any:
    """A TypedDict of the arguments that can be passed by name."""
    described = _descriptions(inspect.getdoc(function))
    hints = get_type_hints(function, include_extras=True)
    fields = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind, default = _described(hints.get(name, Any), described.get(name), {}), parameter.default
        if default is not parameter.empty:
            kind = Annotated[kind, default if isinstance(default, FieldInfo) else _field(default)]
        fields[name] = kind
    arguments = _typed_dict(function.__name__, fields)
    arguments.__doc__ = summary(function) or None
    return arguments


def readable(kind: Any, done: dict[Any, Any]) -> Any:
    """`done` holds the TypedDicts met so far, since they may refer to themselves."""
    if is_typeddict(kind):
        return done.get(kind) or _rebuilt(kind, done)
    origin, given = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return Annotated[readable(given[0], done), *given[1:]]
    if origin is None or origin is typing.Literal:
        return kind
    inner = tuple(readable(argument, done) for argument in given)
    if inner == given:
        return kind
    if origin in (typing.Union, types.UnionType):
        return functools.reduce(operator.or_, inner)
    return origin[inner]


def _rebuilt(kind: Any, done: dict[Any, Any]) -> Any:
    if getattr(kind, "__parameters__", None) or hasattr(kind, "__pydantic_config__"):
        return kind
    hints = get_type_hints(kind, localns={kind.__name__: kind}, include_extras=True)
    described = _descriptions(kind.__doc__)
    done[kind] = rebuilt = _typed_dict(kind.__name__, dict.fromkeys(hints, Any))
    rebuilt.__doc__ = kind.__doc__ and summary(kind)
    for name, hint in hints.items():
        required = name in kind.__required_keys__
        while (origin := get_origin(hint)) in _QUALIFIERS:
            required = _QUALIFIERS[origin] or (required and _QUALIFIERS[origin] is None)
            hint = get_args(hint)[0]
        notes = getattr(hint, "__metadata__", ())
        # LangChain's form: Annotated[type, default or ..., "description"].
        if notes and isinstance(notes[0], str | int | float | list | dict | None):
            has_default = len(notes) > 1 or not isinstance(notes[0], str)
            required = required and not has_default
        hint = _described(hint, described.get(name), done)
        rebuilt.__annotations__[name] = hint if required else NotRequired[hint]
    return rebuilt


def _described(kind: Any, description: str | None, done: dict[Any, Any]) -> Any:
    """A string among a type's annotations describes it. Its own `Field` has the last word."""
    base, *notes = get_args(kind) if get_origin(kind) is Annotated else (kind,)
    description = next((note for note in reversed(notes) if isinstance(note, str)), description)
    if description:
        notes.insert(0, pydantic.Field(description=description))
    base = readable(base, done)
    return Annotated[base, *notes] if notes else base


def _field(default: Any) -> Any:
    plain = isinstance(default, str | int | float | list | tuple | dict | enum.Enum | None)
    return pydantic.Field(default) if plain else pydantic.Field(default_factory=lambda: default)


def _descriptions(docstring: str | None) -> dict[str, str | None]:
    parsed = docstring_parser.parse(inspect.cleandoc(docstring or ""))
    return {parameter.arg_name: parameter.description for parameter in parsed.params}
