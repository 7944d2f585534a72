"""Rewrites a rule as a plain regular one: characters, sequences, choices and repeats."""

import functools
from typing import assert_never

from strictcall.grammar.regex import chars
from strictcall.grammar.regex.automaton import determinise, to_rule
from strictcall.grammar.regex.chars import ANY_CHAR, ANY_TEXT
from strictcall.grammar.regex.parse import parse_whole
from strictcall.grammar.rules import (
    EMPTY,
    Chars,
    Concat,
    Either,
    Intersection,
    Lark,
    Lexeme,
    Part,
    Pattern,
    Ref,
    Repeat,
    Rule,
    Shuffle,
    Substring,
    Text,
    Through,
    concat,
    either,
)

# A regex has to list every order. With more parts to move than this, it takes the declared one.
MAX_PERMUTED = 3


class NotRegularError(Exception):
    pass


def plain(start: Rule) -> Rule:
    done: dict[Rule, Rule | None] = {}

    def convert(rule: Rule) -> Rule:
        if rule not in done:
            done[rule] = None
            done[rule] = rewrite(rule)
        if (converted := done[rule]) is None:
            raise NotRegularError("it is recursive, as is any value whose type is left open")
        return converted

    def rewrite(rule: Rule) -> Rule:
        match rule:
            case Text() | Chars():
                return rule
            case Lexeme() | Ref() | Pattern() | Through() | Lark():
                return convert(unfold(rule))
            case Concat():
                return Concat(tuple([convert(part) for part in rule.parts]))
            case Either():
                return Either(tuple([convert(option) for option in rule.options]))
            case Repeat():
                return Repeat(convert(rule.rule), rule.least, rule.most)
            case Intersection():
                rules, excluded = ([*map(convert, it)] for it in (rule.rules, rule.excluded))
                return to_rule(determinise(rules, excluded))
            case Shuffle():
                loose = sum(map(len, rule.chains)) - max(map(len, rule.chains))
                return convert(_orders(rule) if loose <= MAX_PERMUTED else rule.in_order)
            case Substring():
                raise NotRegularError("it has a quote")
        assert_never(rule)

    return convert(start)


def unfold(rule: Rule) -> Rule:
    """Says a rule that is not made of parts in terms of others."""
    match rule:
        case Text():
            return Concat(tuple(Chars(chars.of(char)) for char in rule.text))
        case Lexeme() | Ref():
            return rule.rule
        case Pattern() if rule.without:
            banned = concat(ANY_TEXT, either(*rule.without), ANY_TEXT)
            return Intersection((_parsed(rule.regex),), (banned,))
        case Pattern():
            return _parsed(rule.regex)
        case Through():
            whole = concat(rule.before, rule.marker)
            return Intersection((whole,), (concat(whole, Repeat(ANY_CHAR, 1)),))
    raise NotRegularError("it is a context-free grammar")


def _parsed(regex: str) -> Rule:
    try:
        parsed = parse_whole(regex)
    except ValueError as error:
        raise NotRegularError(f"the size of {regex!r:.80} cannot be bounded: {error}") from None
    if not parsed.exact:
        raise NotRegularError(f"{regex!r:.80} looks around or refers back")
    return parsed.rule


def _orders(rule: Shuffle) -> Rule:
    extras = Repeat(concat(rule.separator, rule.extra)) if rule.extra else EMPTY

    @functools.cache
    def rest(chains: tuple[tuple[Part, ...], ...], led: bool) -> Rule:
        options = []
        for number, chain in enumerate(chains):
            for at, (part, required) in enumerate(chain):
                left = (*chains[:number], chain[at + 1 :], *chains[number + 1 :])
                options.append(concat(rule.separator if led else EMPTY, part, rest(left, True)))
                if required:
                    break
        if rule.extra and not led:
            options.append(concat(rule.extra, rest(chains, True)))
        if not any(part.required for chain in chains for part in chain):
            options.append(EMPTY)
        return concat(extras if led else EMPTY, either(*options))

    return rest(rule.chains, False)
