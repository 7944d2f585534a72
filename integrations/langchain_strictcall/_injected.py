"""A tool's `args_schema` without the arguments that LangChain injects, but with its validators.

LangChain's own `tool_call_schema` copies only the fields' types.
"""

import inspect
from collections.abc import Iterator, Set
from types import CodeType
from typing import Annotated, Any

from pydantic import BaseModel, Field, create_model
from pydantic.json_schema import SkipJsonSchema

_HIDDEN = SkipJsonSchema()  # type: ignore[type-arg, unused-ignore]


def without_injected(declared: type[Any], injected: Set[str]) -> type[Any] | None:
    """A validator that reads an injected value is left to the tool, which runs them all."""
    if not issubclass(declared, BaseModel):
        return _in_pydantic_1(declared, injected)
    hidden: Any = (Annotated[Any, _HIDDEN], Field(default=None, validate_default=False))
    shown: type[BaseModel] = create_model(
        declared.__name__,
        __base__=declared,
        __doc__=declared.__doc__,
        **dict.fromkeys(injected, hidden),
    )
    found = shown.__pydantic_decorators__
    for kind in ("field_validators", "model_validators", "validators", "root_validators"):
        validators = getattr(found, kind)
        for name in [name for name, it in validators.items() if _reads(it.func, injected, shown)]:
            del validators[name]
    shown.model_rebuild(force=True)
    return shown


def _in_pydantic_1(declared: type[Any], injected: Set[str]) -> type[Any] | None:
    members = (member for base in declared.__mro__ for member in vars(base).values())
    if any(_reads(it, injected, declared) for it in members if isinstance(it, classmethod)):
        return None
    shown: Any = type(declared.__name__, (declared,), {"__doc__": declared.__doc__})
    for name in injected:
        del shown.__fields__[name]
    return shown  # type: ignore[no-any-return]


def _reads(validator: Any, fields: Set[str], owner: type[Any]) -> bool:
    """Whether it names one of `fields`, or uses a function of its class or module that does."""
    waiting, seen = [validator], set()
    while waiting:
        held = waiting.pop()
        function = getattr(held, "fget", None) or getattr(held, "__func__", held)
        if not inspect.isfunction(function) or function in seen:
            continue
        seen.add(function)
        if function.__module__.partition(".")[0] == "pydantic":
            continue
        for name in _names(function.__code__):
            if name in fields:
                return True
            waiting += (inspect.getattr_static(owner, name, None), function.__globals__.get(name))
    return False


def _names(code: CodeType) -> Iterator[str]:
    for part in (*code.co_names, *code.co_consts):
        if isinstance(part, CodeType):
            yield from _names(part)
        elif isinstance(part, str):
            yield part
