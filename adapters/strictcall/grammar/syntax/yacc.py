"""Restates in Lark the form of yacc that mistral.rs took, where a quoted `/.../` is a regex."""

import re

from strictcall.errors import GrammarError
from strictcall.grammar.backends.llguidance import is_empty
from strictcall.grammar.rules import Pattern
from strictcall.grammar.syntax.recognizer import check_usable
from strictcall.grammar.syntax.regex import from_python, literal
from strictcall.grammar.syntax.source import Rules, SourceToken, Tokens, error_at, scan

_LEXER = re.compile(
    r"""(?P<skip>\s+|//[^\n]*|/\*(?s:.*?)\*/)
    |(?P<name>[A-Za-z_.][A-Za-z0-9_.]*)
    |(?P<terminal>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    |(?P<directive>%%|%[a-z-]+)
    |(?P<mark>[:|;])""",
    re.VERBOSE,
)
# These choose between parses of a text, so they do not change which texts are allowed.
_DECLARATIONS = ("%token", "%left", "%right", "%precedence")
_ESCAPES = dict(zip("ntrvf\\'\"", "\n\t\r\v\f\\'\"", strict=True))
_QUOTED_STRING = re.compile(r"\[\^[^\]]{0,20}\\\\|(?:^|\(|\||\?:)\\\\\.(?:$|\)|\|)")


def from_yacc(source: str) -> str:
    return _Parser(source).grammar()


class _Parser:
    def __init__(self, source: str) -> None:
        tokens, sections = [], 0
        for token in scan(_LEXER, source):
            sections += token.text == "%%"
            if sections == 2:  # Program code follows.
                tokens.append(SourceToken("end", "", token.line))
                break
            tokens.append(token)
        self._tokens = Tokens(tokens)
        self._rules = Rules()
        self._terminals: dict[str, str] = {}

    def grammar(self) -> str:
        tokens, rules = self._tokens, self._rules
        start, skip = self._declarations(), '""'
        options: dict[str, list[str]] = {}
        while tokens.peek().kind != "end":
            head = tokens.name()
            tokens.expect(":")
            name, is_skip = rules.begin(head), head.text == "SKIP"
            if is_skip:
                skip = f"{name}*"
            start = start or (None if is_skip else name)
            options.setdefault(name, []).append(self._sequence(is_skip))
            while tokens.accept("|"):
                options[name].append(self._sequence(is_skip))
            if not tokens.accept(";"):
                raise tokens.peek().unexpected(f"'|' or the ';' that ends the rule {head.text!r}")
        if start is None:
            raise tokens.peek().unexpected("a rule")
        # Equal alternatives add no text, and take llguidance quadratic time.
        rules.bodies |= {
            name: " | ".join(dict.fromkeys(bodies)) for name, bodies in options.items()
        }
        # Lark's %ignore would allow nothing after the last token.
        rules.bodies["skip"] = skip
        return rules.write(f"skip {start}")

    def _declarations(self) -> str | None:
        tokens, start = self._tokens, None
        while not tokens.accept("%%"):
            token = tokens.take()
            if token.text == "%start":
                start = self._rules.name(tokens.name())
            elif token.text in _DECLARATIONS:
                while tokens.peek().kind in ("name", "terminal"):
                    tokens.take()
            else:
                raise token.unexpected("%start, or the %% that comes before the rules")
        return start

    def _sequence(self, is_skip: bool) -> str:
        tokens, items = self._tokens, []
        while tokens.peek(1).text != ":":
            if tokens.peek().kind == "name":
                items.append(self._rules.name(tokens.take()))
            elif tokens.peek().kind == "terminal":
                items.append(self._terminal(tokens.take()) + ("" if is_skip else " skip"))
            elif tokens.accept("%prec"):
                tokens.take()
            elif not tokens.accept("%empty"):
                break
        return " ".join(items) or '""'

    def _terminal(self, token: SourceToken) -> str:
        text = token.text[1:-1]
        if text not in self._terminals:
            try:
                regex = _regex(text[1:-1]) if re.fullmatch("/.+/", text) else _literal(text)
            except GrammarError as error:
                raise error_at(token.line, str(error)) from None
            self._terminals[text] = f"/{regex}/" if regex else '""'
        return self._terminals[text]


def _literal(text: str) -> str:
    return literal(re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[0]), text))


def _regex(pattern: str) -> str:
    # Real grammars write \\. both for a backslash and the character that it escapes, in the
    # pattern of a quoted string, and for a plain dot, as in [0-9]+\\.[0-9]+.
    if not _QUOTED_STRING.search(pattern):
        escape_or_class = r"\\\\\.|\\.|\[(?:\\.|[^\]\\])*+\]?"
        pattern = re.sub(escape_or_class, lambda m: r"\." if m[0] == r"\\." else m[0], pattern)
    regex = from_python(pattern)
    if r"\p" in pattern.lower():  # Only the engine knows the names of Unicode properties.
        check_usable(Pattern(regex))
    elif "[^" in regex and is_empty(Pattern(regex)):
        raise GrammarError(f"The regex {pattern!r:.200} matches no text.")
    return regex
