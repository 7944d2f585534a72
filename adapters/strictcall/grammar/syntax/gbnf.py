"""Restates llama.cpp's GBNF in Lark.

GBNF has no lexer, while llguidance's is greedy and never backs up. So each character becomes a
terminal of its own, which leaves every choice to the parser.
"""

import re

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.regex.chars import ALL, merge, minus
from strictcall.grammar.syntax.regex import ANY, NOTHING, character_class
from strictcall.grammar.syntax.source import Rules, SourceToken, Tokens, error_at, scan

_DEEPEST = 100
_LEXER = re.compile(
    r"""(?P<skip>[ \t\r\n]+|\#[^\r\n]*)
    |(?P<name>[A-Za-z0-9_-]+)
    |(?P<literal>"(?:[^"\\]|\\.)*+")
    |(?P<set>\[(?:[^\]\\]|\\.)*+\])
    |(?P<repeat>[*+?]|\{\s*[0-9]{1,9}\s*(?:,\s*(?:[0-9]{1,9}\s*)?)?\})
    |(?P<token>!?<[^>\s]*>)
    |(?P<mark>::=|[|().])""",
    re.VERBOSE | re.DOTALL,
)
_CHARACTER = re.compile(r"(?s)\\(?:x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|U[0-9A-Fa-f]{8}|.)|.")
_ESCAPES = {"t": "\t", "r": "\r", "n": "\n"} | {char: char for char in '\\"[]-'}


def from_gbnf(source: str) -> str:
    return _Parser(source).grammar()


class _Parser:
    def __init__(self, source: str) -> None:
        self._tokens = Tokens(list(scan(_LEXER, source)))
        self._rules = Rules()

    def grammar(self) -> str:
        root = None
        while self._tokens.peek().kind != "end":
            head = self._tokens.name()
            self._tokens.expect("::=")
            name = self._rules.begin(head)
            self._rules.bodies[name] = self._options(0)
            root = name if head.text == "root" else root
        if root is None:
            raise GrammarError("The grammar has no rule named 'root', which is where GBNF starts.")
        return self._rules.write(root)

    def _options(self, depth: int) -> str:
        options = [self._sequence(depth)]
        while self._tokens.accept("|"):
            options.append(self._sequence(depth))
        return " | ".join(options)

    def _sequence(self, depth: int) -> str:
        tokens, items = self._tokens, []
        while tokens.peek().text not in ("", "|", ")") and tokens.peek(1).text != "::=":
            item = self._item(tokens.take(), depth)
            while tokens.peek().kind == "repeat":
                item = _repeat(self._rules.add(item), tokens.take())
            items.append(item)
        return " ".join(items) or '""'

    def _item(self, token: SourceToken, depth: int) -> str:
        match token.kind, token.text:
            case "name", _:
                return self._rules.name(token)
            case "literal", text:
                terminals = (_literal(char, token) for char in _CHARACTER.findall(text[1:-1]))
                return " ".join(terminals) or '""'
            case "set", _:
                return f"/{_set(token)}/"
            case "token", text:
                raise error_at(token.line, f"{text} names a token, but grammars describe text.")
            case _, ".":
                return f"/{ANY}/"
            case _, "(":
                if depth == _DEEPEST:
                    raise error_at(token.line, f"groups are nested more than {_DEEPEST} deep.")
                body = self._options(depth + 1)
                if not self._tokens.accept(")"):
                    raise error_at(token.line, "a '(' is not closed.")
                return self._rules.add(body)
        raise token.unexpected("a literal, a character class, a rule or a group")


def _repeat(name: str, token: SourceToken) -> str:
    counts = [int(count) for count in re.findall(r"\d+", token.text)]
    if counts != sorted(counts):
        raise error_at(token.line, f"the bounds of {token.text} are the wrong way round.")
    if counts[-1:] == [0] and not token.text.rstrip("} \t\r\n").endswith(","):
        return '""'  # llguidance refuses an upper bound of 0.
    return name + "".join(token.text.split())


def _literal(char: str, token: SourceToken) -> str:
    checkpoint()
    code = _code(char, token)
    if (regex := character_class([(code, code)], False)) == NOTHING:
        raise error_at(
            token.line,
            f"{char} is no character. Those end at \\U0010FFFF, and leave out \\uD800 to \\uDFFF.",
        )
    return f"/{regex}/"


def _set(token: SourceToken) -> str:
    negated = token.text.startswith("[^")
    chars = _CHARACTER.findall(token.text[1 + negated : -1])
    if not chars:
        raise error_at(token.line, "a character class is empty.")
    ranges, index = [], 0
    while index < len(chars):
        last = index + 2 if index + 2 < len(chars) and chars[index + 1] == "-" else index
        ranges.append((_code(chars[index], token), _code(chars[last], token)))
        index = last + 1
    regex = character_class(ranges, negated)
    if regex == NOTHING or (negated and not minus(ALL, merge(ranges))):
        raise error_at(token.line, f"the class {token.text:.60} matches no character.")
    return regex


def _code(char: str, token: SourceToken) -> int:
    if len(char) > 2:
        return int(char[2:], 16)
    if len(char) == 2 and char[1] not in _ESCAPES:
        raise error_at(token.line, f"GBNF has no escape {char}.")
    return ord(_ESCAPES[char[1]] if len(char) == 2 else char)
