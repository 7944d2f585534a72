"""Refuses Lark grammars that would overflow llguidance's stack, or keep it busy for long."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.errors import GrammarError
from strictcall.grammar.size import (
    ATOM,
    MAX_ATOMS,
    MAX_SHORTEST,
    Size,
    count_classes,
    excess,
    measure,
    measure_regex,
)

# llguidance follows references by recursion: about 350 levels overflow a stack of 1 MiB.
MAX_DEPTH = 250
QUOTED = r"""//[^\n]*|\#[^\n]*|"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\]|\\(?s:.))++/?"""
_TERMINAL = re.compile(rf"""({QUOTED})((?<=["/])[imsux]*+)?""")
_HEAD = re.compile(
    r"(?<![\w-])([\w-]++)\s*+(?:::\s*+\w++\s*+)?(?:\[[^\[\]]*+\]\s*+)?(?:\.\s*+\d++\s*+)?:(?!:)"
)
_DIRECTIVE = re.compile(r"%[^\n]*|->\s*+[\w-]+")
_PIECE = re.compile(r"[{~]\s*+\d{0,18}|@?[\w-]+|[][()|*?]")
_ENDLESS = (
    f"never ends, or needs more than {MAX_SHORTEST:,} characters. "
    "A recursive rule needs an option that does not recur."
)


class RuleProblem(NamedTuple):
    name: str
    line: int
    # The rest of a sentence that begins with the rule.
    problem: str


def costly_rule(source: str) -> RuleProblem | None:
    """A rule that has no text of a usable length or is too large, if there is one."""
    bare, sizes = _without_terminals(source)
    _, *split = _HEAD.split(_DIRECTIVE.sub(" ", bare))
    bodies = dict(zip(split[::2], map(_PIECE.findall, split[1::2]), strict=True))
    order = _leaves_first(bodies)
    sizes |= dict.fromkeys(order, Size(MAX_SHORTEST + 1))
    _settle(order, bodies, sizes)
    in_use = set(order[: order.index("start") + 1] if "start" in order else [])
    if "%ignore" in bare:
        in_use.update(filter(str.isupper, order))
    for name in order:
        size = measure(bodies[name], sizes)
        if name in in_use and size.shortest > MAX_SHORTEST:
            problem = _ENDLESS
        elif too_much := excess(size):
            problem = f"has {too_much}."
        elif name.isupper() and size.atoms > MAX_ATOMS:
            problem = f"has more than {MAX_ATOMS:,} parts when its references are written out."
        else:
            continue
        head = next((found for found in _HEAD.finditer(bare) if found[1] == name), None)
        return RuleProblem(name, bare.count("\n", 0, head.start() if head else 0) + 1, problem)
    return None


def _without_terminals(source: str) -> tuple[str, dict[str, Size]]:
    """The source with a name such as "@1" for each literal and regex, and the size of each."""
    sizes: dict[str, Size] = {}
    classes = 0

    @functools.cache
    def named(text: str, flags: str) -> tuple[str, int]:
        name = f"@{len(sizes)}"
        if text[0] == '"':
            sizes[name] = Size() if text == '""' else ATOM
            return name, 0
        sizes[name] = measure_regex(text[1:-1])
        return name, count_classes(text, ignores_case="i" in flags)

    def replace(found: re.Match[str]) -> str:
        nonlocal classes
        checkpoint()
        if found[1].startswith(("//", "#")):
            return " "
        name, count = named(found[1], found[2] or "")
        classes += count
        if too_much := excess(sizes[name], classes):
            raise GrammarError(f"The grammar has {too_much}.")
        return f" {name} " + "\n" * found[1].count("\n")

    return _TERMINAL.sub(replace, source), sizes


def _settle(order: list[str], bodies: Mapping[str, list[str]], sizes: dict[str, Size]) -> None:
    """Lowers each rule's size until it is that of its shortest text."""
    users: dict[str, set[str]] = defaultdict(set)
    for name, pieces in bodies.items():
        for piece in pieces:
            users[piece].add(name)
    stale = set(order)
    while stale:
        for name in filter(stale.__contains__, order):
            checkpoint()
            stale.remove(name)
            if (size := measure(bodies[name], sizes)).shortest < sizes[name].shortest:
                sizes[name] = size
                stale |= users[name]


def _leaves_first(bodies: Mapping[str, list[str]]) -> list[str]:
    heights: dict[str, int] = {}
    order = []

    def height(name: str, above: int) -> int:
        if name not in heights:
            checkpoint()
            steps = ((part in ("(", "[")) - (part in (")", "]")) for part in bodies[name])
            own = 1 + max(itertools.accumulate(steps, initial=0))
            heights[name], tallest = 0, 0  # A reference back into the chain goes no deeper.
            for other in bodies[name]:
                if other in bodies and above + own <= MAX_DEPTH:
                    tallest = max(tallest, height(other, above + own))
            heights[name] = own + tallest
            order.append(name)
        if above + heights[name] > MAX_DEPTH:
            raise GrammarError(f"The grammar's rules and groups nest more than {MAX_DEPTH} deep.")
        return heights[name]

    for name in sorted(bodies, key=lambda name: name != "start"):
        height(name, 0)
    return order
