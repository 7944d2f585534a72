"""Grammar rules as data, independent of the engine that runs them.

Rules describe text. A model's marker tokens count as their spelling, so one rule accepts
`<tool_call>` both as a single token and spelled out.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class UserRegex(str):
    """A regex that a user wrote, whose cost is not known."""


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
    # Strings that may not occur before the marker.
    without: tuple[str, ...] = ()
    # Regular rules that the text before the marker may not match.
    excluded: tuple["Rule", ...] = ()

    @property
    def before(self) -> "Rule":
        text = Pattern(self.regex, self.without)
        return Intersection((text,), self.excluded) if self.excluded else text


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
class Chars:
    """One character out of sorted, disjoint, inclusive ranges of code points."""

    ranges: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class Lexeme:
    """A regular rule that llguidance reads in one piece, which is much the quicker way.

    Its lexer never backs up: of two lexemes that start alike, the one that goes on wins.
    """

    rule: "Rule"


@dataclass(frozen=True, eq=False)
class Intersection:
    """Text that matches all of `rules` and none of `excluded`. They are regular."""

    rules: tuple["Rule", ...]
    excluded: tuple["Rule", ...] = ()


@dataclass(frozen=True, eq=False)
class Substring:
    """One or more pieces that follow one another in one of `rows`."""

    rows: tuple[tuple[str, ...], ...] = field(repr=False)


@dataclass(eq=False)
class Ref:
    """Stands for a rule that is set later, which allows recursion."""

    rule: "Rule" = field(default=Either(()), repr=False)


class Part(NamedTuple):
    rule: "Rule"
    required: bool


@dataclass(frozen=True, eq=False)
class Shuffle:
    """Parts between separators. The parts of a chain keep their order, and chains mix freely.

    Each comes at most once, except `extra`. `in_order` is the same with no freedom, for an engine
    that would have to list too many permutations.
    """

    chains: tuple[tuple[Part, ...], ...]
    extra: "Rule | None"
    separator: "Rule"
    in_order: "Rule"


Rule = (
    Text
    | Pattern
    | Through
    | Lark
    | Concat
    | Either
    | Repeat
    | Chars
    | Lexeme
    | Intersection
    | Substring
    | Ref
    | Shuffle
)

EMPTY = Text("")
NOTHING = Either(())
# llguidance keeps one bit per part.
MAX_SHUFFLED = 64


def concat(*parts: Rule | str) -> Rule:
    return Concat(tuple(Text(part) if isinstance(part, str) else part for part in parts if part))


def either(*options: Rule | str) -> Rule:
    return Either(tuple(Text(option) if isinstance(option, str) else option for option in options))


def children(rule: Rule) -> Sequence[Rule]:
    """The rules that it is made of."""
    match rule:
        case Concat():
            return rule.parts
        case Either():
            return rule.options
        case Ref() | Repeat() | Lexeme():
            return [rule.rule]
        case Intersection():
            return rule.rules + rule.excluded
        case Shuffle():
            return [rule.in_order]
    return ()


def one_of(rules: Iterable[Rule]) -> Rule:
    """A choice, or the rule itself if there is only one."""
    options = tuple(rules)
    return options[0] if len(options) == 1 else Either(options)
