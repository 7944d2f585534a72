"""A choice among many literal texts, as a trie that is only built where it is walked."""

import bisect
from collections.abc import Iterator, Sequence
from functools import cached_property

from strictcall.cancellation import checkpoint
from strictcall.grammar.regex import chars
from strictcall.grammar.rules import Chars, Concat, Rule, Text


class Words:
    """Sorted texts, of which the first `depth` characters are alike and have been read."""

    def __init__(self, texts: list[str], depth: int = 0) -> None:
        self._texts = texts
        self._depth = depth
        self.least = min(map(len, texts)) - depth

    @cached_property
    def branches(self) -> list[tuple[str, "Words"]]:
        return list(self._branches())

    def _branches(self) -> Iterator[tuple[str, "Words"]]:
        texts, depth = self._texts, self._depth
        start = 0 if self.least else 1
        while start < len(texts):
            char = texts[start][depth]
            end = bisect.bisect_right(texts, char, start, key=lambda text: text[depth])
            yield char, Words(texts[start:end], depth + 1)
            start = end


def gather_words(options: Sequence[Rule]) -> list[Rule | Words]:
    """The same options, with all that are literal as one."""
    texts, others = set[str](), list[Rule | Words]()
    for option in options:
        checkpoint()
        if (text := _literal(option)) is None:
            others.append(option)
        else:
            texts.add(text)
    return [*others, Words(sorted(texts))] if texts else others


def _literal(rule: Rule) -> str | None:
    if isinstance(rule, Text):
        return rule.text
    if isinstance(rule, Chars) and chars.single(rule.ranges):
        return chr(rule.ranges[0][0])
    if isinstance(rule, Concat) and None not in (parts := list(map(_literal, rule.parts))):
        return "".join(filter(None, parts))
    return None
