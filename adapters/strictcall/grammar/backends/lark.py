"""Writes rules in llguidance's dialect of Lark."""

import json
import re
from typing import assert_never

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.write import count
from strictcall.grammar.rules import (
    Chars,
    Concat,
    Either,
    Intersection,
    Lark,
    Lexeme,
    Pattern,
    Ref,
    Repeat,
    Rule,
    Shuffle,
    Substring,
    Text,
    Through,
)

_ESCAPES = {"/": r"\/", "\n": r"\n", "\r": r"\r", "\\\n": r"\n", "\\\r": r"\r"}
_ESCAPED = re.compile(r"(?s)\\.|[/\n\r]")
_LEXEMES = (Text, Pattern, Chars, Lexeme, Intersection, Substring)
_MAX_INLINED = 4
_MAX_UNWRAPPED = 8
_encode = json.JSONEncoder(ensure_ascii=False).encode


def to_lark(start: Rule) -> str:
    if isinstance(start, Lark):
        return start.source
    if isinstance(start, Either) and all(isinstance(it, Text) for it in start.options):
        start = Lexeme(start)
    return _Grammar().write(start)


def regex_literal(regex: str) -> str:
    if "/" in regex or "\n" in regex or "\r" in regex:
        regex = _ESCAPED.sub(lambda found: _ESCAPES.get(found[0], found[0]), regex)
    return f"/{regex}/" if regex else '""'


def _quote(text: str) -> str:
    return _encode(text).replace("\x7f", r"\u007f")


class _Grammar:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[Rule, str] = {}
        self._terminals: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        # Rules nest too deeply for recursion: an object is a chain as long as its members.
        self._waiting: list[tuple[str, Rule]] = []

    def write(self, start: Rule) -> str:
        self._waiting.append(("start", Concat((start,))))
        while self._waiting:
            checkpoint()
            name, rule = self._waiting.pop()
            self._lines.append(f"{name}: {self._body(name, rule)}")
        return "\n".join(self._lines)

    def _symbols(self, rule: Rule) -> str:
        rule = _unwrapped(rule)
        if rule not in self._names:
            name, inner = f"r{len(self._names)}", rule.rule if isinstance(rule, Ref) else rule
            if isinstance(inner, _LEXEMES):
                name = self._body(name, inner)
            else:
                self._waiting.append((f"{name}[lazy]" if isinstance(rule, Through) else name, rule))
            self._names[rule] = name
        return self._names[rule]

    def _inline(self, rule: Rule) -> str:
        """Fewer names make a grammar quicker to read, and llguidance allows only so many."""
        if isinstance(rule, Concat) and len(rule.parts) <= _MAX_INLINED:
            return self._body("", rule)
        return self._symbols(rule)

    def _part(self, rule: Rule) -> str:
        if _optional(rule):
            return self._body("", rule)
        inner = _unwrapped(rule)
        flat = isinstance(inner, Concat) and all(isinstance(it, _LEXEMES) for it in inner.parts)
        return self._inline(inner) if flat else self._symbols(rule)

    def _body(self, name: str, rule: Rule) -> str:
        match rule:
            case Text():
                # The lexer is greedy and never backs up, so overlapping literals would clash.
                return " ".join(self._shared(_quote(char)) for char in rule.text) or '""'
            case Pattern() | Chars() | Lexeme() | Intersection() | Substring():
                return self._terminal(rule)
            case Through():
                return f"{self._regular(rule.before)} {_quote(rule.marker)}"
            case Lark():
                return f"%lark {{\n{rule.source}\n}}"
            case Concat():
                return " ".join(map(self._part, rule.parts)) or '""'
            case Either():
                return " | ".join(map(self._inline, rule.options)) or self._terminal(Chars(()))
            case Repeat():
                if rule.most == 0:
                    return '""'
                plain = isinstance(rule.rule, Concat) and not any(map(_optional, rule.rule.parts))
                inner = self._inline(rule.rule) if plain else self._symbols(rule.rule)
                return (f"({inner})" if " " in inner else inner) + count(rule.least, rule.most)
            case Ref() if isinstance(rule.rule, Concat | Either):
                return self._body(name, rule.rule)
            case Ref():
                return self._symbols(rule.rule)
            case Shuffle():
                return self._shuffle(f"{name}_more", rule)
        assert_never(rule)

    def _shuffle(self, more: str, rule: Shuffle) -> str:
        """`more` is a parametric rule: it has a bit for each part that has been written."""
        separator, bit = self._symbols(rule.separator), 0
        first, later, finished = [], [], []
        for chain in rule.chains:
            end, needed = bit + len(chain), list[str]()
            for part, required in chain:
                symbols, condition = (
                    self._symbols(part),
                    _all([f"is_zeros([{bit}:{end}])", *needed]),
                )
                later.append(f"{separator} {symbols} {more}::set_bit({bit}) %if {condition}")
                if not needed:
                    first.append(f"{symbols} {more}::{1 << bit:#x}")
                needed = [f"bit_set({bit})"] if required else needed
                bit += 1
            finished += needed
        later.append(f'"" %if {_all(finished)}' if finished else '""')
        if not finished:
            first.append('""')
        if rule.extra:
            first.append(f"{self._symbols(rule.extra)} {more}::0x0")
            later.append(f"{separator} {self._symbols(rule.extra)} {more}::_")
        self._lines.append(f"{more}::_: " + "\n | ".join(later))
        return " | ".join(first)

    def _terminal(self, rule: Rule) -> str:
        body = self._regular(rule)
        return self._shared(body if body.isidentifier() else self._named(body))

    def _shared(self, terminal: str) -> str:
        """Each mention of a terminal costs one of llguidance's symbols; that of a rule does not."""
        if terminal not in self._aliases:
            self._aliases[terminal] = f"t{len(self._aliases)}"
            self._lines.append(f"{self._aliases[terminal]}: {terminal}")
        return self._aliases[terminal]

    def _named(self, body: str) -> str:
        if body not in self._terminals:
            self._terminals[body] = f"T{len(self._terminals)}"
            self._lines.append(f"{self._terminals[body]}: {body}")
        return self._terminals[body]

    def _regular(self, rule: Rule) -> str:
        match rule:
            case Text():
                return _quote(rule.text)
            case Pattern() if rule.without:
                banned = " | ".join(map(_quote, rule.without))
                return f"({regex_literal(rule.regex)} & ~(/(?s:.*)/ ({banned}) /(?s:.*)/))"
            case Pattern():
                # Under a name, a regex that many lexemes share is compiled once.
                return self._named(regex_literal(rule.regex))
            case Chars():
                return regex_literal(chars.spell(rule.ranges))
            case Lexeme() | Ref():
                return self._regular(rule.rule)
            case Concat():
                return " ".join(map(self._regular, rule.parts)) or '""'
            case Either():
                return f"({' | '.join(map(self._regular, rule.options or (Chars(()),)))})"
            case Repeat() if rule.most == 0:
                return '""'
            case Repeat():
                return f"({self._regular(rule.rule)}){count(rule.least, rule.most)}"
            case Intersection():
                parts = [f"({self._regular(part)})" for part in rule.rules]
                parts += [f"~({self._regular(part)})" for part in rule.excluded]
                return f"({' & '.join(parts)})"
            case Substring():
                return self._substring(rule)
        raise GrammarError(f"A {type(rule).__name__} rule cannot be part of a lexeme.")

    def _substring(self, rule: Substring) -> str:
        if rule not in self._names:
            rows = [self._named(f"%regex {_encode({'substring_chunks': it})}") for it in rule.rows]
            passage = " | ".join(rows) or self._regular(Chars(()))
            self._names[rule] = self._named(f"({passage}) & /(?s:.+)/")
        return self._names[rule]


def _unwrapped(rule: Rule) -> Rule:
    """Without the layers that hold one rule only, each of which would cost a symbol."""
    # A user's grammar may have a cycle of them.
    for _ in range(_MAX_UNWRAPPED):
        match rule:
            case Ref(rule=inner) | Concat(parts=(inner,)) | Either(options=(inner,)):
                rule = inner
            case _:
                break
    return rule


def _optional(rule: Rule) -> bool:
    return isinstance(rule, Repeat) and rule.least == 0 and rule.most == 1


def _all(conditions: list[str]) -> str:
    if (half := len(conditions) // 2) == 0:
        return conditions[0]
    return f"and({_all(conditions[:half])}, {_all(conditions[half:])})"
