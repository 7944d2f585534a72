"""Validation with jsonschema-rs: offline, with formats asserted, and in bounded time."""

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import jsonschema_rs

from strictcall.grammar.regex.parse import parse_search
from strictcall.pointer import Path
from strictcall.schema.quotes import quote
from strictcall.schema.read.formats import EXTRA_FORMATS

Failure = tuple[str, Path]

# Patterns run in linear time, except those with lookarounds or backreferences, which get this many
# steps and count as not matched after that.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=1_000_000)


def compile_validator(
    schema: Any, formats: Mapping[str, Callable[[str], bool]] | None = None, **options: Any
) -> jsonschema_rs.Validator:
    extra = {name: functools.partial(_has_format, name) for name in EXTRA_FORMATS}
    return jsonschema_rs.validator_for(
        schema,
        formats={**extra, **(formats or {})},
        validate_formats=True,
        retriever=_no_fetch,
        pattern_options=_PATTERNS,
        **options,
    )


def first_failure(validator: jsonschema_rs.Validator, value: Any) -> Failure | None:
    try:
        validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        unquoted = getattr(error.kind, "format", None) == quote.FORMAT
        reason = quote.not_a_passage(str(error.instance)) if unquoted else f"{error.message:.300}"
        return reason, tuple(error.instance_path)
    except ValueError as error:
        return str(error), ()
    return None


def matches(pattern: str, text: str) -> bool:
    return _pattern(pattern)[1].is_valid(text)


def accepted(pattern: str) -> str:
    """The pattern as the validator can read it. Raises `ValueError` if it cannot."""
    return _pattern(pattern)[0]


@functools.lru_cache(512)
def _pattern(pattern: str) -> tuple[str, jsonschema_rs.Validator]:
    for spelling in (pattern, parse_search(pattern).portable):
        with contextlib.suppress(ValueError):
            return spelling, compile_validator({"pattern": spelling})
    raise ValueError("it is malformed or too large")


def _has_format(name: str, text: str) -> bool:
    return bool(re.fullmatch(EXTRA_FORMATS[name], text, re.ASCII))


def _no_fetch(uri: str) -> Any:
    raise ValueError(f"references are never fetched, and {uri} is outside the schema")
