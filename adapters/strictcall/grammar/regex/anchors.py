"""Combines the parts of a regex that may be anchored at either end."""

from strictcall.grammar.rules import EMPTY, Chars, Concat, Either, Repeat, Rule, one_of

# A rule for each pair of: is it anchored at the start, and at the end?
Anchored = dict[tuple[bool, bool], Rule]
FREE = (False, False)


def lengths(rule: Rule) -> tuple[int, float]:
    """The fewest and the most characters in a text that a parsed rule matches."""
    match rule:
        case Concat():
            parts = list(map(lengths, rule.parts))
            return sum(least for least, _ in parts), sum(most for _, most in parts)
        case Either() if rule.options:
            parts = list(map(lengths, rule.options))
            return min(least for least, _ in parts), max(most for _, most in parts)
        case Repeat() if rule.most != 0:
            least, most = lengths(rule.rule)
            return least * rule.least, most and most * (rule.most or float("inf"))
    return (1, 1) if isinstance(rule, Chars) else (0, 0)


def join(before: Anchored, after: Anchored) -> Anchored:
    joined = []
    for (starts, ends), first in before.items():
        for (starts_too, ends_too), second in after.items():
            # An anchor in the middle holds only if nothing stands on its far side.
            if not ((starts_too and lengths(first)[0]) or (ends and lengths(second)[0])):
                parts = (EMPTY if starts_too else first, EMPTY if ends else second)
                joined.append(((starts or starts_too, ends or ends_too), _concat(parts)))
    return gather(joined)


def gather(options: list[tuple[tuple[bool, bool], Rule]]) -> Anchored:
    kinds = dict.fromkeys(kind for kind, _ in options)
    return {kind: one_of([rule for its, rule in options if its == kind]) for kind in kinds}


def _concat(parts: tuple[Rule, ...]) -> Rule:
    nested = (part.parts if isinstance(part, Concat) else (part,) for part in parts)
    flat = tuple(rule for group in nested for rule in group if rule is not EMPTY)
    return flat[0] if len(flat) == 1 else Concat(flat)
