"""Writes a regular rule in GBNF, the one syntax that llama.cpp's server takes."""

from strictcall.cancellation import checkpoint
from strictcall.grammar.regex.plain import NotRegularError, plain
from strictcall.grammar.regex.write import count
from strictcall.grammar.rules import Chars, Concat, Either, Repeat, Rule, Text


def as_gbnf(rule: Rule) -> str | None:
    """None if it is not regular."""
    try:
        return f"root ::= {_alternatives(plain(rule))}"
    except NotRegularError:
        return None


def _alternatives(rule: Rule) -> str:
    return " | ".join(map(_sequence, rule.options if isinstance(rule, Either) else [rule]))


def _sequence(rule: Rule) -> str:
    checkpoint()
    match rule:
        case Text():
            return f'"{"".join(_character(ord(char)) for char in rule.text)}"'
        case Chars(ranges=[(low, high)]) if low == high:
            return f'"{_character(low)}"'
        case Chars():
            ranges = (f"{_character(low)}-{_character(high)}" for low, high in rule.ranges)
            return f"[{''.join(ranges)}]"
        case Concat():
            return " ".join(map(_sequence, rule.parts)) or '""'
        case Repeat():
            return f"({_alternatives(rule.rule)}){count(rule.least, rule.most)}"
    return f"({_alternatives(rule)})"


def _character(code: int) -> str:
    if code < 128 and (chr(code).isalnum() or chr(code) == " "):
        return chr(code)
    return f"\\x{code:02X}" if code < 256 else f"\\U{code:08X}"
