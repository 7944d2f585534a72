"""Outputs whose text is not JSON: a regex, a grammar and a choice."""

import functools
from collections.abc import Mapping
from typing import Any

from strictcall.errors import GrammarError, InvalidResultError
from strictcall.grammar.rules import Lark, Lexeme, Pattern, Rule, either
from strictcall.grammar.syntax.gbnf import from_gbnf
from strictcall.grammar.syntax.lark import from_lark
from strictcall.grammar.syntax.recognizer import Recognizer, check_usable
from strictcall.grammar.syntax.regex import from_python, literal
from strictcall.grammar.syntax.yacc import from_yacc

MAX_SOURCE_LENGTH = 250_000
SYNTAXES = {"lark": from_lark, "gbnf": from_gbnf, "yacc": from_yacc}
_CACHED_OUTPUTS = 128
# Past this many, one lexeme is far cheaper for the parser than a rule per option.
_MOST_LISTED_OPTIONS = 100


class TextOutput:
    """Text that matches a regex or a grammar."""

    typed = False
    json_schema = None

    def __init__(self, syntax: str, source: str, rule: Rule) -> None:
        self.key = (syntax, source)
        self.syntax = syntax
        self.source = source
        self._rule = rule
        self._recognizer = Recognizer(rule)
        check_usable(rule, own_lines=syntax == "lark")

    def rule(self) -> Rule:
        return self._rule

    def load(self, text: str) -> str:
        if not self._recognizer.matches(text):
            what = "regex" if self.syntax == "regex" else "grammar"
            raise InvalidResultError(f"The result does not match the {what}: {text!r:.200}")
        return text


class ChoiceOutput:
    """One of some texts, each of which stands for a value."""

    typed = True
    json_schema = None

    def __init__(self, values: Mapping[str, Any]) -> None:
        if not values:
            raise GrammarError("A choice needs at least one option.")
        check_source("".join(values), "choice")
        self.key = ("choice", *values)
        self.values = values

    def regex(self) -> str:
        return "|".join(map(literal, self.values))

    def rule(self) -> Rule:
        few = len(self.values) <= _MOST_LISTED_OPTIONS
        return either(*self.values) if few else Lexeme(either(*self.values))

    def load(self, text: str) -> Any:
        if text not in self.values:
            raise InvalidResultError(f"The result is not one of the options: {text!r:.200}")
        return self.values[text]


def text_output(syntax: Any, source: Any) -> TextOutput:
    check_source(source, "regex" if syntax == "regex" else "grammar")
    return _compile(syntax, source)


def check_source(source: Any, what: str) -> None:
    if not isinstance(source, str):
        raise GrammarError(f"A {what} must be a string, not {type(source).__name__}.")
    if len(source) > MAX_SOURCE_LENGTH:
        raise GrammarError(
            f"The {what} has {len(source):,} characters; the limit is {MAX_SOURCE_LENGTH:,}."
        )
    try:
        source.encode()
    except UnicodeEncodeError:
        raise GrammarError(f"The {what} holds a lone surrogate, which is not text.") from None


@functools.lru_cache(_CACHED_OUTPUTS)
def _compile(syntax: str, source: str) -> TextOutput:
    if syntax == "regex":
        return TextOutput(syntax, source, Pattern(from_python(source)))
    source = source.removeprefix("\ufeff").replace("\r\n", "\n")
    return TextOutput(syntax, source, Lark(SYNTAXES[syntax](source)))
