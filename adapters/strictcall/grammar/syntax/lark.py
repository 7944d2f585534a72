"""Checks a Lark grammar for what llguidance would take and strictcall cannot honour."""

import re

from strictcall.grammar.syntax.source import error_at, scan

_LEXER = re.compile(
    r"""(?P<skip>//[^\n]*|\#[^\n]*|"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\\n]|\\.)++/?)
    |(?P<token><[^<>\s]+>)
    |(?P<options>%llguidance\s*\{(?!\s*\}))
    |(?P<attribute>(?:max_tokens|temperature|stop)\s*=(?!\s*""))
    |(?P<other>\w+|(?s:.))""",
    re.VERBOSE,
)
_REFUSED = {
    "token": "{} names a token, but grammars describe text.",
    "options": "%llguidance options are not supported.",
    "attribute": "{} is not supported on a rule. Use lazy, suffix= or a bounded regex.",
}


def from_lark(source: str) -> str:
    for token in scan(_LEXER, source):
        if token.kind in _REFUSED:
            raise error_at(token.line, _REFUSED[token.kind].format(token.text))
        if token.text == "{" and source.lstrip().startswith("{"):
            # llguidance would read the whole source as a JSON list of grammars.
            raise error_at(token.line, "expected a rule, found '{'.")
    return source
