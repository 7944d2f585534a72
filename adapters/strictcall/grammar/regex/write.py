"""Writes a plain regular rule as a regex that both grammar engines read."""

import re
from collections.abc import Callable

from strictcall.grammar.regex import chars
from strictcall.grammar.rules import Chars, Concat, Either, Repeat, Rule, Text

_SPECIAL = re.compile(r"[\\.+*?()|\[\]{}^$#&~/\x00-\x1f\x7f]")


def escape(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


def count(least: int, most: int | None) -> str:
    short = {(0, None): "*", (1, None): "+", (0, 1): "?", (1, 1): ""}
    return short.get((least, most), f"{{{least},{'' if most is None else most}}}")


def write(rule: Rule, spell: Callable[[chars.Ranges], str] = chars.spell) -> str:
    """`spell` gives the regex, as one atom, for a set of characters."""
    match rule:
        case Chars():
            return spell(rule.ranges)
        case Text():
            return "".join(spell(chars.of(char)) for char in rule.text)
        case Concat():
            return "".join([write(part, spell) for part in rule.parts])
        case Either() if rule.options:
            return f"(?:{'|'.join([write(option, spell) for option in rule.options])})"
        case Either():
            return chars.spell(())
        case Repeat():
            inner = write(rule.rule, spell)
            atom = inner if isinstance(rule.rule, Chars | Either) else f"(?:{inner})"
            return atom + count(rule.least, rule.most)
    raise TypeError(f"{type(rule).__name__} is not a plain regular rule.")
