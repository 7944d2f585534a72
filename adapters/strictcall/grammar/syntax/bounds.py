"""Refuses Lark grammars that would overflow llguidance's stack or have it force text for ever."""

import itertools
import re
from collections import defaultdict
from collections.abc import Mapping

from strictcall.errors import GrammarError

# llguidance follows references by recursion: about 350 levels overflow a stack of 1 MiB.
MAX_DEPTH = 250
MAX_SHORTEST = 100_000
QUOTED = r"""//[^\n]*|\#[^\n]*|"(?:[^"\\\n]|\\.)*+"?|/(?:[^/\\]|\\(?s:.))++/?"""
_HEAD = re.compile(
    r"(?<![\w-])([\w-]++)\s*+(?:::\s*+\w++\s*+)?(?:\[[^\[\]]*+\]\s*+)?(?:\.\s*+\d++\s*+)?:(?!:)"
)
_DIRECTIVE = re.compile(r"%[^\n]*|->\s*+[\w-]+")
_PART = re.compile(r"[{~]\s*+\d{0,18}|[\w-]+|[][()|*?@]")


def endless_rule(source: str) -> tuple[str, int] | None:
    """The name and line of a rule in use that has no text of a usable length, if there is one."""
    # Each terminal becomes "@" and counts as one character.
    bare = re.sub(QUOTED, _placeholder, source)
    _, *pieces = _HEAD.split(_DIRECTIVE.sub(" ", bare))
    bodies = dict(zip(pieces[::2], map(_PART.findall, pieces[1::2]), strict=True))
    order = _leaves_first(bodies)
    lengths = dict.fromkeys(order, MAX_SHORTEST + 1)
    users: dict[str, set[str]] = defaultdict(set)
    for name, parts in bodies.items():
        for part in parts:
            users[part].add(name)
    stale = set(order)
    while stale:
        for name in filter(stale.__contains__, order):
            stale.remove(name)
            if (length := _shortest(bodies[name], lengths)) < lengths[name]:
                lengths[name] = length
                stale |= users[name]
    in_use = order[: order.index("start") + 1] if "start" in order else []
    for name in in_use:
        if lengths[name] > MAX_SHORTEST:
            head = next(found for found in _HEAD.finditer(bare) if found[1] == name)
            return name, bare.count("\n", 0, head.start()) + 1
    return None


def _placeholder(found: re.Match[str]) -> str:
    if found[0].startswith(("//", "#")):
        return " "
    return " @? " if found[0] == '""' else " @ " + "\n" * found[0].count("\n")


def _leaves_first(bodies: Mapping[str, list[str]]) -> list[str]:
    heights: dict[str, int] = {}
    order = []

    def height(name: str, above: int) -> int:
        if name not in heights:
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


def _shortest(parts: list[str], lengths: Mapping[str, int]) -> int:
    # For each open group, its options; for each option, the lengths of its items.
    groups = [[[0]]]
    for part in parts:
        items = groups[-1][-1]
        if part in ("(", "["):
            groups.append([[0]])
        elif part in (")", "]") and len(groups) > 1:
            least = min(map(sum, groups.pop()))
            groups[-1][-1].append(least if part == ")" else 0)
        elif part == "|":
            groups[-1].append([0])
        elif part[0] in "*?{~":
            items[-1] *= int(part[1:].strip() or 0)
        elif part == "@" or part in lengths:
            items.append(lengths.get(part, 1))
        elif not part.isdigit():
            items.append(0)
    return min(map(sum, groups[0]))
