"""Checks a Lark grammar for what llguidance would take and strictcall cannot honour."""

import itertools
import re

from strictcall.errors import GrammarError
from strictcall.grammar.syntax.source import error_at, scan

# llguidance follows references by recursion: about 350 levels overflow a stack of 1 MiB.
MAX_DEPTH = 250
_QUOTED = r"""//[^\n]*|\#[^\n]*|"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\]|\\(?s:.))++/?"""
_LEXER = re.compile(
    rf"""(?P<skip>{_QUOTED})
    |(?P<token><[^<>\s]+>)
    |(?P<directive>%(?:json|lark|regex)|%llguidance(?!\s*\{{\s*\}}))
    |(?P<attribute>(?:max_tokens|temperature|stop)\s*=(?!\s*""))
    |(?P<other>\w+|(?s:.))""",
    re.VERBOSE,
)
_REFUSED = {
    "token": "{} names a token, but grammars describe text.",
    "directive": "{} is not supported. Segments can mix text, JSON and other grammars.",
    "attribute": "{} is not supported on a rule. Use lazy, suffix= or a bounded regex.",
}
_HEAD = re.compile(
    r"(?<![\w-])([\w-]++)\s*+(?:::\s*+\w++\s*+)?(?:\[[^\[\]]*+\]\s*+)?(?:\.\s*+\d++\s*+)?:(?!:)"
)


def from_lark(source: str) -> str:
    if source.lstrip().startswith("{"):
        # llguidance would read the whole source as a JSON list of grammars.
        raise error_at(source.count("\n", 0, source.index("{")) + 1, "expected a rule, found '{'.")
    for token in scan(_LEXER, source):
        if token.kind in _REFUSED:
            raise error_at(token.line, _REFUSED[token.kind].format(token.text))
    return source


def check_depth(source: str) -> None:
    """Refuses a chain of rules and groups so long that compiling it would end the process."""
    _, *parts = _HEAD.split(re.sub(_QUOTED, " ", source))
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))
    heights: dict[str, int] = {}

    def height(name: str, above: int) -> int:
        if name not in heights:
            steps = (1 if mark in "([" else -1 for mark in re.findall(r"[][()]", bodies[name]))
            own = 1 + max(itertools.accumulate(steps, initial=0))
            heights[name], tallest = 0, 0  # A reference back into the chain goes no deeper.
            for other in re.findall(r"[\w-]+", bodies[name]):
                if other in bodies and above + own <= MAX_DEPTH:
                    tallest = max(tallest, height(other, above + own))
            heights[name] = own + tallest
        if above + heights[name] > MAX_DEPTH:
            raise GrammarError(f"The grammar's rules and groups nest more than {MAX_DEPTH} deep.")
        return heights[name]

    for name in sorted(bodies, key=lambda name: name != "start"):
        height(name, 0)
