"""The output types that users name, and the one interface that they all come to."""

import abc
import enum
import json
import os
import re
import sys
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from strictcall import exact_json
from strictcall.documents.files import read_text
from strictcall.errors import GrammarError, SchemaError, warn
from strictcall.grammar.rules import Rule
from strictcall.outputs.text import SYNTAXES, ChoiceOutput, text_output
from strictcall.schema import schema_of
from strictcall.schema.read.wrappers import bare_schema, stray_keys

Syntax = Literal["lark", "gbnf", "yacc"]
_SUFFIXES: dict[str, Syntax] = {".lark": "lark", ".gbnf": "gbnf", ".y": "yacc", ".yacc": "yacc"}
_FLAGS = {"a": re.ASCII, "i": re.IGNORECASE, "s": re.DOTALL, "x": re.VERBOSE}


class Output(Protocol):
    """A constraint on the text of a reply."""

    @property
    def key(self) -> Hashable:
        """Equal for outputs with equal rules."""

    @property
    def typed(self) -> bool:
        """False if a part of the text is still of use, so that a chat may return it cut off."""

    @property
    def json_schema(self) -> dict[str, Any] | None:
        """What the prompt shows the model."""

    def rule(self) -> Rule: ...

    def load(self, text: str) -> Any:
        """The value of a whole text, or `InvalidResultError`. It may run users' validators."""


class Constraint(abc.ABC):
    """The base of our own output types. They hold plain data, so they compare and pickle."""

    @abc.abstractmethod
    def _output(self) -> Output: ...


@dataclass(frozen=True)
class JsonSchema(Constraint):
    """JSON that matches a JSON Schema of any draft. The value is the parsed JSON.

    A plain dict is an output type too, and may also be a tool or a response format that holds a
    schema. This class takes its dict to the letter.
    """

    schema: Mapping[str, Any]
    """The schema, as a dict or as JSON text. Its references are never fetched."""
    closed: bool = True
    """Whether an object that lists properties gets no others unless it says so."""

    def _output(self) -> Output:
        schema = parse_schema(self.schema) if isinstance(self.schema, str) else self.schema
        if isinstance(schema, Mapping) and (stray := stray_keys(schema)):
            warn(f"The schema constrains next to nothing: {stray[0]!r:.80} is not a keyword.")
        return schema_of(schema, self.closed)


@dataclass(frozen=True, init=False)
class Regex(Constraint):
    """Text that a regex in Python's syntax matches whole. The value is that text."""

    pattern: str
    """The regex, with the flags of a compiled pattern written inline."""

    def __init__(self, pattern: str | re.Pattern[str]) -> None:
        """Raises `GrammarError` for a regex that is malformed, looks around or refers back."""
        if isinstance(pattern, re.Pattern) and isinstance(pattern.pattern, str):
            flags = "".join(name for name, flag in _FLAGS.items() if pattern.flags & flag)
            pattern = (f"(?{flags})" if flags else "") + pattern.pattern
        object.__setattr__(self, "pattern", pattern)
        self._output()

    def _output(self) -> Output:
        return text_output("regex", self.pattern)


@dataclass(frozen=True, init=False)
class Choice(Constraint):
    """One of some options, written without quotes. The value is the option itself."""

    options: tuple[Any, ...]
    """Each is a string, a number or an enum's member."""

    def __init__(self, options: Iterable[Any]) -> None:
        """Raises `GrammarError` if there is no option, or one of another type."""
        if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
            raise GrammarError(f"A choice takes a list of options, not {options!r:.80}.")
        object.__setattr__(self, "options", tuple(options))
        self._output()

    def _output(self) -> Output:
        return ChoiceOutput({_spelling(option): option for option in self.options})


@dataclass(frozen=True)
class Grammar(Constraint):
    """Text that a context-free grammar derives. The value is that text.

    A grammar that does not compile raises `GrammarError` here, with the line.
    """

    source: str
    """The grammar's text."""
    syntax: Syntax = "lark"
    """llguidance's dialect of Lark, llama.cpp's GBNF, or yacc."""

    def __post_init__(self) -> None:
        if self.syntax not in list(SYNTAXES):
            raise GrammarError(f"syntax must be one of {list(SYNTAXES)}, not {self.syntax!r:.80}.")
        self._output()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], syntax: Syntax | None = None) -> Self:
        """Reads a grammar from a file.

        Args:
            path: The file.
            syntax: By default the suffix decides: .lark, .gbnf, .y or .yacc.
        """
        syntax = syntax or _SUFFIXES.get(Path(path).suffix.lower())
        if syntax is None:
            raise GrammarError(f"The suffix of {path} names no syntax. Pass syntax=.")
        return cls(read_text(path), syntax)

    def _output(self) -> Output:
        return text_output(self.syntax, self.source)


def as_output(output_type: Any) -> Output | None:
    """None stands for free text."""
    if output_type is None or output_type is str:
        return None
    if isinstance(output_type, re.Pattern):
        output_type = Regex(output_type)
    elif type(output_type).__module__.startswith("outlines.types"):
        output_type = _from_outlines(output_type)
    elif isinstance(source := getattr(output_type, "_grammar", None), str):
        output_type = Grammar(source, "gbnf")  # A llama_cpp.LlamaGrammar.
    if isinstance(output_type, Constraint):
        return output_type._output()  # noqa: SLF001
    return schema_of(bare_schema(output_type) if isinstance(output_type, Mapping) else output_type)


def parse_schema(text: str) -> Any:
    try:
        schema = exact_json.plain_loads(text)
    except (ValueError, RecursionError) as error:
        raise SchemaError(f"The schema is not JSON: {error}") from None
    if not isinstance(schema, dict):
        raise SchemaError("The schema must be a JSON object.")
    return schema


def _spelling(option: Any) -> str:
    value = option.value if isinstance(option, enum.Enum) else option
    if not isinstance(value, str | int | float | None):
        raise GrammarError(f"An option must be a string or a number, not {option!r:.80}.")
    return value if isinstance(value, str) else json.dumps(value)


def _from_outlines(term: Any) -> Constraint:
    match type(term).__name__:
        case "JsonSchema":
            if term.whitespace_pattern is not None:
                raise SchemaError("whitespace_pattern is not supported: JSON has natural spacing.")
            return JsonSchema(parse_schema(term.schema))
        case "CFG":
            return Grammar(term.definition)
        case "Choice":
            return Choice(term.items)
    # Whoever holds one of its terms has imported Outlines, which can write the rest as regexes.
    return Regex(sys.modules["outlines.types.dsl"].to_regex(term))
