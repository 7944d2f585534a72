"""Finds the validators of a Pydantic type, and the earliest place where each can soundly run."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

import pydantic_core

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import SchemaError
from strictcall.pointer import step
from strictcall.schema.check.cursor import Hook
from strictcall.schema.check.validation import Failure
from strictcall.schema.quotes import quote
from strictcall.schema.read.python_formats import legacy_value
from strictcall.schema.solve.value_sets import Check

Core = dict[str, Any]

# Types that refuse some of what their JSON Schema allows.
_FUSSY = frozenset("complex decimal json multi-host-url timedelta url".split())
_DATE_LIMITS = frozenset("ge gt le lt now_op tz_constraint".split())
_WRAPPERS = frozenset("dataclass default function-after model nullable".split())
_FIELDS = frozenset({"dataclass-args", "model-fields", "typed-dict"})
_ARRAYS = frozenset({"frozenset", "list", "set"})
_NOT_SCHEMAS = frozenset("default expected json_schema_input_schema metadata serialization".split())


def explain(error: ValueError) -> Failure:
    if not hasattr(error, "errors"):
        return str(error), ()
    first = error.errors()[0]
    return first["msg"], tuple(first["loc"])


class Hooks:
    """The hooks of a Pydantic 2 core schema."""

    def __init__(self, core: Any) -> None:
        self.checks: list[Check] = []
        wrapped = core["type"] == "definitions"
        self._definitions = {it["ref"]: it for it in core["definitions"]} if wrapped else {}
        self._inside: dict[str, Hook] = {}
        for chain in (it for it in self._below(core) if it["type"] == "chain"):
            if any(map(_is_quote, self._below(chain["steps"][0]))):
                raise SchemaError(
                    "With pattern= or StringConstraints, Pydantic turns a Quote into a plain str. "
                    "Use Field(json_schema_extra={'pattern': ...}), which the grammar enforces."
                )
        self.root = self._hook(core["schema"] if wrapped else core, None, "#")

    def _hook(self, core: Core, config: Any, path: str) -> Hook | None:
        if not any(map(_validates, self._below(core))):
            return None
        hook, inner, inner_config, own = Hook(), core, config, False
        name = None
        while inner["type"] == "definition-ref" or _see_through(inner):
            if inner["type"] == "definition-ref":
                name = inner["schema_ref"]
                inner = self._definitions[name]
            else:
                own = own or _validates(inner)
                inner_config, inner = inner.get("config", inner_config), inner["schema"]
        if name in self._inside:
            known = self._inside[name]
            hook.members, hook.each = known.members, known.each
            own = own or known.check is not None
        else:
            self._inside.update({name: hook} if name else {})
            own = not self._descend(hook, inner, inner.get("config", inner_config), path) or own
        if own:
            hook.check = functools.partial(_run, self._validator(core, config))
            self.checks.append(Check("validator", path))
        return hook

    def _descend(self, hook: Hook, core: Core, config: Any, path: str) -> bool:
        """False if some check has to wait for the whole of this value."""
        kind = core["type"]
        if kind in _ARRAYS and "items_schema" in core:
            hook.each = self._hook(core["items_schema"], config, f"{path}/items")
            return True
        if kind == "dict" and "values_schema" in core:
            hook.each = self._hook(core["values_schema"], config, f"{path}/additionalProperties")
            return not any(map(_validates, self._below(core.get("keys_schema"))))
        if kind not in _FIELDS:
            return False
        fields, alone = core["fields"], "extras_schema" not in core
        for name, field in fields.items() if isinstance(fields, dict) else _by_name(fields):
            key = field.get("validation_alias", name)
            # Such a validator may read the other fields.
            if not isinstance(key, str) or any(map(_takes_info, self._below(field, _FIELDS))):
                alone = alone and not any(map(_validates, self._below(field)))
            elif inner := self._hook(field["schema"], config, f"{path}/properties{step(key)}"):
                hook.members[key] = inner
        return alone

    def _below(self, core: Any, stop: frozenset[str] = frozenset()) -> Iterator[Core]:
        waiting, seen = [core], set()
        while waiting:
            checkpoint()
            found = waiting.pop()
            if isinstance(found, list | tuple):
                waiting += found
            elif isinstance(found, dict) and id(found) not in seen:
                seen.add(id(found))
                if not isinstance(found.get("type"), str):
                    waiting += found.values()
                elif found["type"] not in stop:
                    yield found
                    waiting += (it for key, it in found.items() if key not in _NOT_SCHEMAS)
                    waiting.append(self._definitions.get(found.get("schema_ref")))

    def _validator(self, core: Core, config: Any) -> pydantic_core.SchemaValidator:
        definitions = list(self._definitions.values())
        whole = {"type": "definitions", "schema": core, "definitions": definitions}
        return pydantic_core.SchemaValidator(whole if definitions else core, config)


def _by_name(fields: list[Core]) -> list[tuple[str, Core]]:
    return [(field["name"], field) for field in fields]


def _see_through(core: Core) -> bool:
    """Whether the inner schema gets the value unchanged, and its errors stand."""
    forgiving = core.get("on_error", "raise") != "raise" or core.get("custom_init")
    return core["type"] in _WRAPPERS and not forgiving


def _validates(core: Core) -> bool:
    kind = core["type"]
    if _is_quote(core):
        return False
    if kind in ("date", "datetime", "time"):
        return not _DATE_LIMITS.isdisjoint(core)
    if kind == "model" and core.get("post_init"):
        return bool(core["cls"].model_post_init.__name__ != "init_private_attributes")
    runs_code = core.get("post_init") or core.get("custom_init") or kind.startswith("function-")
    return bool(runs_code) or kind in _FUSSY


def _is_quote(core: Core) -> bool:
    return core["type"] == "function-wrap" and core["function"]["function"] is quote.validate


def _takes_info(core: Core) -> bool:
    return bool(core["type"] == "with-info")


def _run(validator: pydantic_core.SchemaValidator, value: Any) -> str | None:
    try:
        validator.validate_json(exact_json.dumps(value))
    except ValueError as error:
        return explain(error)[0]
    return None


class LegacyHooks:
    """The hooks of a Pydantic 1 model: one for each field that can be validated alone."""

    def __init__(self, model: Any) -> None:
        hook, whole = Hook(), bool(model.__pre_root_validators__ or model.__post_root_validators__)
        self.checks: list[Check] = []
        for field in model.__fields__.values():
            if not _legacy_validates(field, set()):
                continue
            signatures = (inspect.signature(it.func) for it in field.class_validators.values())
            alone = all(len(signature.parameters) == 2 for signature in signatures)
            if alone and not model.__pre_root_validators__ and not model.__custom_root_type__:
                hook.members[field.alias] = Hook(functools.partial(_legacy_run, model, field))
                self.checks.append(Check("validator", f"#/properties{step(field.alias)}"))
            else:
                whole = True
        if whole:
            self.checks.append(Check("validator", "#"))
        self.root = hook if hook.members else None


def _legacy_validates(field: Any, seen: set[Any]) -> bool:
    inner, model = list(field.sub_fields or ()), field.type_
    if hasattr(model, "__post_root_validators__") and model not in seen:
        seen.add(model)
        if model.__pre_root_validators__ or model.__post_root_validators__:
            return True
        inner += model.__fields__.values()
    return bool(field.class_validators) or any(_legacy_validates(it, seen) for it in inner)


def _legacy_run(model: Any, field: Any, value: Any) -> str | None:
    from pydantic.v1 import ValidationError

    _, errors = field.validate(legacy_value(model, value), {}, loc=field.alias, cls=model)
    return explain(ValidationError([errors], model))[0] if errors else None
