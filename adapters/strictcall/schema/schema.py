"""A checked JSON Schema, with its grammar rule and its validation."""

import contextlib
import copy
import json
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, cast

import jsonschema_rs

from strictcall import exact_json
from strictcall._pickles import stored
from strictcall.errors import InvalidResultError, SchemaError
from strictcall.grammar.rules import Rule
from strictcall.pointer import Path
from strictcall.schema.check.cursor import CheckIndex, Cursor, Hook, at, with_decimals
from strictcall.schema.check.validation import Failure, compile_validator, first_failure
from strictcall.schema.check.validators import MAX_TARGETS, Validators
from strictcall.schema.quotes.passages import Passages, Sources
from strictcall.schema.quotes.quote import FORMAT as QUOTE
from strictcall.schema.quotes.quote import Citation, finder, finding, with_quotes
from strictcall.schema.quotes.quoted import as_in_sources, citations, in_words
from strictcall.schema.read.document import Document
from strictcall.schema.read.formats import DECIMAL
from strictcall.schema.read.python_formats import portable
from strictcall.schema.shapes import Object
from strictcall.schema.solve.prune import prune, reachable
from strictcall.schema.solve.resolve import Resolver
from strictcall.schema.solve.solver import Solver
from strictcall.schema.solve.value_sets import Check, Subschemas, slot_of
from strictcall.schema.write.writer import Writer

MAX_CHARACTERS = 8_000_000


@stored
class InvalidValueError(InvalidResultError):
    """`path` leads to the part of the value that failed."""

    path: Path = ()
    message = ""


@dataclass(frozen=True)
class PythonType:
    """What a schema that was made from a Python type keeps of it."""

    # From valid JSON text to the Python value. It runs the type's validators.
    convert: Callable[[str], Any]
    # The reason and the place that an error of `convert` gives.
    explain: Callable[[ValueError], Failure]
    # The schema as JSON, with the formats that say what the type really takes.
    enforced: str
    hook: Hook | None = None
    checks: tuple[Check, ...] = ()


class Schema:
    """An output or a tool's arguments."""

    typed = True

    def __init__(
        self, text: str, closed: bool, python: PythonType | None = None, *, of_tool: bool = False
    ) -> None:
        if len(text) > MAX_CHARACTERS:
            raise SchemaError(
                f"The schema has {len(text)} characters; the limit is {MAX_CHARACTERS}."
            )
        # What the prompt shows.
        self.json_schema: dict[str, Any] = json.loads(text)
        self._enforced = python.enforced if python else text
        self.key: tuple[Hashable, ...] = (text, closed, of_tool, python is None)
        if self._enforced != text:
            self.key += (self._enforced,)
        self.size = len(text)
        self._of_tool = of_tool
        self._closed = closed
        self._python = python
        document = Document(self.enforced_schema, self._enforced)
        self.has_quotes = document.has_quotes
        self._top = document.root
        self._literal = document.literal and document.targets <= MAX_TARGETS
        if path := self._solve(None, None):
            raise SchemaError(f"The schema is unsatisfiable: no value is valid at {path}.")

    @property
    def enforced_schema(self) -> Any:
        """`json_schema` with exact numbers, and with formats for what a Python type takes."""
        return exact_json.plain_loads(self._enforced)

    @property
    def portable_schema(self) -> Any:
        """What to send to a server, which would demand a zone if it were sent `json_schema`."""
        return portable(self._enforced) if self._python else self.enforced_schema

    def quoting(self, sources: Sources, *, in_grammar: bool = True) -> "Schema":
        """The schema of one request, whose quotes can only be passages of `sources`.

        Its `json_schema` is for the prompt alone.
        """
        bound = copy.copy(self)
        for name in ("checked_after", "_index"):
            vars(bound).pop(name, None)
        bound.json_schema = in_words(str(self.key[0]))
        bound.key = (*self.key, sources.digest) if in_grammar else self.key
        if path := bound._solve(sources, Passages.of(sources) if in_grammar else None):  # noqa: SLF001
            cause = "No passage of the sources fits" if sources.longest else "There is no text for"
            raise SchemaError(f"{cause} the quote at {path}. Pass sources= that hold one.")
        return bound

    def citations(self, text: str) -> list[Citation]:
        """The quotes of a text that `load` has accepted."""
        find = (self._validators.find or finder.get()) if self.has_quotes else None
        return list(citations(self.root, json.loads(text), find)) if find else []

    def rule(self, writer: Writer | None = None, *, any_order: bool = False) -> Rule:
        """With `any_order`, the optional members of the top level may come anywhere."""
        return (writer or Writer()).root(self.root, any_order)

    @cached_property
    def checked_after(self) -> tuple[Check, ...]:
        """What validation enforces instead of the grammar."""
        checks = set(self._python.checks if self._python else ())
        for value in reachable(self.root):
            for shape in value.shapes:
                checks |= shape.deferred_checks
                for extra in shape.extras if isinstance(shape, Object) else ():
                    checks |= extra.key.deferred_checks
        # The grammar of each request enforces these.
        checks = {check for check in checks if check.keyword != QUOTE}
        return tuple(sorted(checks, key=lambda check: (check.path, check.keyword)))

    def types_at(self, path: Path) -> frozenset[str]:
        values = {self.root}
        for step in path:
            values = {it for value in values for shape in value.shapes for it in at(shape, step)}
        return frozenset(name for value in values for name in value.types)

    def cursor(self) -> Cursor | None:
        """The cursor at the top of a value. None if there is no check beyond the grammar."""
        hook = self._python.hook if self._python else None
        return Cursor(self._index, (self.root,), hook) if hook or self._index.watched else None

    @cached_property
    def has_decimals(self) -> bool:
        return f'"{DECIMAL}"' in self._enforced

    def parse(self, text: str) -> Any:
        """Plain JSON, not validated, in which a fraction is a `Decimal` where the type has one."""
        value = exact_json.loads(text)
        return with_decimals(value, [self.root] if self.has_decimals else [], Decimal)

    def load(self, text: str) -> Any:
        try:
            value = exact_json.loads(text, object_pairs_hook=_object, parse_float=_fraction)
            exact_json.dumps(value, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            raise _invalid((f"it is not JSON: {error}", ())) from error
        if self.has_quotes and (quoted := as_in_sources(text, self.citations(text))) != text:
            # Lengths and patterns hold for what the caller gets.
            return self.load(quoted)
        for validator in filter(None, (self._validator, self._original)):
            if failure := first_failure(validator, value):
                raise _invalid(failure)
        if not self._python:
            quotes = (it.as_dict() for it in self.citations(text))
            return with_quotes(exact_json.plain(value), quotes)
        if self.has_decimals:
            # Pydantic reads a JSON number through a float, and a string exactly.
            text = exact_json.dumps(with_decimals(value, [self.root], str))
        try:
            with finding(self._validators.find) if self.has_quotes else contextlib.nullcontext():
                return self._python.convert(text)
        except ValueError as error:
            reason, steps = self._python.explain(error)
            raise _invalid((reason, _within(value, steps))) from error

    def _solve(self, sources: Sources | None, passages: Passages | None) -> str | None:
        """Returns the path of the subschema to blame if no value is valid."""
        self._validators = Validators(sources)
        self._validator = self._validators.of(self._top)
        solver = Solver(self._validators, passages, self._closed, self._closes_empty)
        resolver = Resolver(solver, self._closed)
        self.root = resolver.resolve(slot_of(self._top))
        return prune(self.root, resolver.values)

    def _closes_empty(self, slot: Subschemas) -> bool:
        """A class without fields has none, and a tool without parameters takes none."""
        return self._python is not None or (self._of_tool and slot == slot_of(self._top))

    @cached_property
    def _index(self) -> CheckIndex:
        return CheckIndex(reachable(self.root), self._validators)

    @cached_property
    def _original(self) -> jsonschema_rs.Validator | None:
        """The schema as it was given, unless the validator cannot take it to the letter."""
        try:
            return compile_validator(self.enforced_schema) if self._literal else None
        except (ValueError, jsonschema_rs.ReferencingError):
            return None


def _invalid(failure: Failure) -> InvalidValueError:
    reason, path = failure
    message = f"{reason} (at /{'/'.join(map(str, path))})"
    error = InvalidValueError(f"The result is not valid: {message}")
    error.path, error.message = path, message
    return error


def _within(value: Any, steps: Path) -> Path:
    """The steps that lead into the value. Pydantic also names the branches of unions."""
    path = []
    for step in steps:
        keys = range(len(value)) if isinstance(value, list) else value
        if isinstance(value, dict | list) and step in keys:
            path.append(step)
            value = value[cast(Any, step)]
    return tuple(path)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        raise ValueError("an object has a key twice")
    return value


def _fraction(text: str) -> Decimal:
    """A float field would take 1e999 as infinity."""
    exponent = text.lower().partition("e")[2]
    if exponent and (math.isinf(float(text)) or abs(int(exponent)) > exact_json.MAX_DIGITS):
        raise ValueError(f"the exponent of {text:.40} is out of range")
    return Decimal(text)
