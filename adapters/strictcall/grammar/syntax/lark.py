"""Checks a Lark grammar for what llguidance would take and strictcall cannot honour."""

import re

from strictcall.grammar.syntax.bounds import QUOTED, costly_rule
from strictcall.grammar.syntax.source import error_at, rule_error, scan

_LEXER = re.compile(
    rf"""(?P<skip>{QUOTED})
    |(?P<token><[^<>\s]+>)
    |(?P<directive>%(?:json|lark|regex)|%llguidance(?!\s*\{{\s*\}}))
    |(?P<attribute>(?:max_tokens|temperature|stop)\s*=(?!\s*""))
    |(?P<other>\w+|(?s:.))""",
    re.VERBOSE,
)
_REFUSED = {
    "token": "{} names a token, but grammars describe text.",
    "directive": "{} is not supported. Segments can mix text, JSON and other grammars.",
    "attribute": "{} is not supported on a rule. Use lazy, suffix= or a bounded regex.",
}


def from_lark(source: str) -> str:
    if source.lstrip().startswith("{"):
        # llguidance would read the whole source as a JSON list of grammars.
        raise error_at(source.count("\n", 0, source.index("{")) + 1, "expected a rule, found '{'.")
    for token in scan(_LEXER, source):
        if token.kind in _REFUSED:
            raise error_at(token.line, _REFUSED[token.kind].format(token.text))
    if costly := costly_rule(source):
        raise rule_error(*costly)
    return source
