"""Matches text against a rule byte by byte, with no model and no backtracking."""

import re
from functools import cached_property

from llguidance import LLMatcher

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.backends.guard import Probe
from strictcall.grammar.backends.lark import to_lark
from strictcall.grammar.backends.llguidance import byte_matcher
from strictcall.grammar.backends.thread import on_own_thread
from strictcall.grammar.rules import Lark, Rule
from strictcall.grammar.syntax.source import error_at

_ERROR = re.compile(r"(?s)(?:at )?(?:(\d+)\(\d+\): )?(.*?)(?:\n +\d+ \| .*)?")
# Bytes that are read in one call, which holds the GIL.
_SECTION = 64


def check_usable(rule: Rule, own_lines: bool = False) -> None:
    """Refuses, before it reaches the worker, a rule that does not compile or soon fails.

    `own_lines` says that the rule is the user's own Lark, so its line numbers are theirs.
    """
    grammar = to_lark(rule)
    on_own_thread(Probe(_compile(rule, grammar, own_lines), len(grammar)).explore)


def _compile(rule: Rule, grammar: str, own_lines: bool = False) -> LLMatcher:
    matcher = byte_matcher(grammar)
    if not matcher.is_error():
        return matcher
    found = _ERROR.fullmatch(matcher.get_error())
    assert found
    line, problem = found[1], found[2].strip()
    if line and own_lines:
        raise error_at(max(int(line) - 1, 1), f"{problem:.500}")
    what = "grammar" if isinstance(rule, Lark) else "constraint"
    raise GrammarError(f"The {what} does not compile: {problem.splitlines()[-1]:.500}")


class Recognizer:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule

    @cached_property
    def _start(self) -> LLMatcher:
        return _compile(self._rule, to_lark(self._rule))

    def matches(self, text: str) -> bool:
        matcher, data = self._start.deep_copy(), text.encode(errors="surrogatepass")
        for start in range(0, len(data), _SECTION):
            checkpoint()
            section = list(data[start : start + _SECTION])
            if matcher.try_consume_tokens(section) < len(section):
                return False
        return matcher.is_accepting()

    def ends(self, data: bytes, start: int) -> list[int]:
        """Every `end` for which `data[start:end]` matches, in rising order."""
        matcher = self._start.deep_copy()
        ends = [start] if matcher.is_accepting() else []
        for position in range(start, len(data)):
            if not matcher.try_consume_tokens([data[position]]):
                break
            if matcher.is_accepting():
                ends.append(position + 1)
        return ends
