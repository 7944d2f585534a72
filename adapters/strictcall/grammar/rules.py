"""Grammar rules as data, independent of the engine that runs them.

Rules describe text. A model's marker tokens count as their spelling, so one rule accepts
`<tool_call>` both as a single token and spelled out.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, eq=False)
class Text:
    text: str


@dataclass(frozen=True, eq=False)
class Pattern:
    """A regex in the syntax of Rust's `regex` crate, matched whole."""

    regex: str
    # Strings that may not occur anywhere in the match.
    without: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Through:
    """Text that matches `regex`, then `marker`. The first place where both fit ends the rule."""

    marker: str
    regex: str = "(?s:.*)"


@dataclass(frozen=True, eq=False)
class Lark:
    """A whole grammar in llguidance's dialect of Lark, with a lexer of its own."""

    source: str


@dataclass(frozen=True, eq=False)
class Concat:
    parts: tuple["Rule", ...]


@dataclass(frozen=True, eq=False)
class Either:
    options: tuple["Rule", ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    rule: "Rule"
    least: int = 0
    most: int | None = None


@dataclass(frozen=True, eq=False)
class JsonValue:
    """A JSON value that matches a schema."""

    schema: dict[str, Any]


Rule = Text | Pattern | Through | Lark | Concat | Either | Repeat | JsonValue


def concat(*parts: Rule | str) -> Rule:
    return Concat(tuple(Text(part) if isinstance(part, str) else part for part in parts if part))


def either(*options: Rule | str) -> Rule:
    return Either(tuple(Text(option) if isinstance(option, str) else option for option in options))
