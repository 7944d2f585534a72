"""Finite automata, which give an intersection or a complement as a plain regular rule."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from strictcall.cancellation import checkpoint
from strictcall.grammar.regex import chars
from strictcall.grammar.regex.chars import Ranges
from strictcall.grammar.rules import EMPTY, NOTHING, Chars, Concat, Either, Repeat, Rule, Text

MAX_STATES = 5_000
# Of a rule, written out.
MAX_SIZE = 100_000
_MAX_WORK = 3_000_000


class TooLargeError(Exception):
    pass


@dataclass
class Automaton:
    """Deterministic. It starts in state 0."""

    moves: list[dict[int, Ranges]]
    final: list[bool]


class _Nondeterministic:
    def __init__(self) -> None:
        self.moves: list[list[tuple[Ranges, int]]] = []
        self.jumps: list[list[int]] = []

    def state(self, *sources: int) -> int:
        checkpoint()
        if len(self.moves) > 2 * MAX_SIZE:
            raise TooLargeError
        for source in sources:
            self.jumps[source].append(len(self.moves))
        self.moves.append([])
        self.jumps.append([])
        return len(self.moves) - 1

    def add(self, rule: Rule, at: int) -> int:
        """Returns the state that `rule` leads to from `at`."""
        match rule:
            case Chars():
                self.moves[at].append((rule.ranges, end := self.state()))
                return end
            case Text():
                return self.add(Concat(tuple(Chars(chars.of(char)) for char in rule.text)), at)
            case Concat():
                for part in rule.parts:
                    at = self.add(part, at)
                return at
            case Either():
                return self.state(*[self.add(option, at) for option in rule.options])
        assert isinstance(rule, Repeat)
        for _ in range(rule.least):
            at = self.state(self.add(rule.rule, at))
        if rule.most is None:
            end = self.add(rule.rule, loop := self.state(at))
            self.jumps[end].append(loop)
            return self.state(loop)
        ends = [at]
        for _ in range(rule.most - rule.least):
            ends.append(self.state(self.add(rule.rule, ends[-1])))
        return self.state(*ends)

    def closure(self, states: set[int]) -> frozenset[int]:
        waiting = list(states)
        while waiting:
            fresh = [state for state in self.jumps[waiting.pop()] if state not in states]
            states.update(fresh)
            waiting += fresh
        return frozenset(states)


def determinise(
    rules: Sequence[Rule], excluded: Sequence[Rule] = (), limit: int = MAX_STATES
) -> Automaton:
    """For the texts that match all of the plain `rules` and none of `excluded`."""
    machine = _Nondeterministic()
    spans = []
    for rule in (*rules, *excluded):
        start = machine.state()
        spans.append((start, machine.state(machine.add(rule, start))))
    needed, unwanted = spans[: len(rules)], spans[len(rules) :]
    subsets = [machine.closure({start for start, _ in spans})]
    numbers = {subsets[0]: 0}
    automaton, work = Automaton([], []), 0
    for subset in subsets:
        checkpoint()
        moves: dict[int, Ranges] = {}
        for targets, ranges in partition([it for at in subset for it in machine.moves[at]]):
            if all(any(start <= it <= end for it in targets) for start, end in needed):
                following = machine.closure(set(targets))
                work += len(following)
                if following not in numbers:
                    numbers[following] = len(subsets)
                    subsets.append(following)
                number = numbers[following]
                moves[number] = chars.merge((*moves.get(number, ()), *ranges))
        if len(subsets) > limit or work > _MAX_WORK:
            raise TooLargeError
        automaton.moves.append(moves)
        accepted = all(end in subset for _, end in needed)
        automaton.final.append(accepted and not any(end in subset for _, end in unwanted))
    return automaton


def partition(
    moves: list[tuple[Ranges, int]],
) -> list[tuple[frozenset[int], list[tuple[int, int]]]]:
    """Groups characters by the states that they lead to."""
    changes: dict[int, set[int]] = defaultdict(set)
    for ranges, target in moves:
        for low, high in ranges:
            changes[low] ^= {target}
            changes[high + 1] ^= {target}
    groups: dict[frozenset[int], list[tuple[int, int]]] = defaultdict(list)
    targets: frozenset[int] = frozenset()
    for low, after in itertools.pairwise(sorted(changes)):
        if targets := targets ^ changes[low]:
            groups[targets].append((low, after - 1))
    return list(groups.items())


def to_rule(automaton: Automaton) -> Rule:
    """Removes states one by one, the cheapest first, and keeps the paths through them as rules."""
    automaton = _minimal(automaton)
    start, end = -1, -2
    out: dict[int, dict[int, tuple[Rule, int]]] = defaultdict(dict)
    into: dict[int, set[int]] = defaultdict(set)

    def connect(source: int, target: int, rule: Rule, size: int) -> None:
        if known := out[source].get(target):
            rule, size = Either((known[0], rule)), known[1] + size
        if size > MAX_SIZE:
            raise TooLargeError
        out[source][target] = rule, size
        into[target].add(source)

    def cost(state: int) -> int:
        sources, targets = into[state] - {state}, out[state].keys() - {state}
        before = sum(out[source][state][1] for source in sources)
        after = sum(out[state][target][1] for target in targets)
        loop = out[state].get(state, (EMPTY, 0))[1] * (len(sources) * len(targets) - 1)
        return before * (len(targets) - 1) + after * (len(sources) - 1) + loop

    connect(start, 0, EMPTY, 0)
    for state, moves in enumerate(automaton.moves):
        for target, ranges in moves.items():
            connect(state, target, Chars(ranges), 1)
        if automaton.final[state]:
            connect(state, end, EMPTY, 0)
    costs = {state: cost(state) for state in reversed(range(len(automaton.moves)))}
    while costs:
        checkpoint()
        del costs[state := min(costs, key=costs.__getitem__)]
        targets, sources = out.pop(state, {}), into.pop(state, set()) - {state}
        loop, loop_size = targets.pop(state, (None, 0))
        for target in targets:
            into[target].remove(state)
        for source in sources:
            before, size = out[source].pop(state)
            for target, (after, more) in targets.items():
                parts = (before, Repeat(loop), after) if loop else (before, after)
                connect(source, target, Concat(parts), size + loop_size + more)
        costs.update({near: cost(near) for near in (*sources, *targets) if near in costs})
    return out[start].get(end, (NOTHING, 0))[0]


def _minimal(automaton: Automaton) -> Automaton:
    def moves(state: int) -> dict[int, Ranges]:
        merged: dict[int, Ranges] = {}
        for target, ranges in automaton.moves[state].items():
            known = merged.get(group[target])
            merged[group[target]] = chars.merge(known + ranges) if known else ranges
        return merged

    states = range(len(automaton.moves))
    group, count = [0] * len(states), 0
    for work in itertools.count(0, len(states)):
        checkpoint()
        if work > _MAX_WORK // 10:
            return automaton
        kinds: dict[object, int] = {}
        marks = [(automaton.final[it], group[it], frozenset(moves(it).items())) for it in states]
        group = [kinds.setdefault(mark, len(kinds)) for mark in marks]
        if len(kinds) == count:
            break
        count = len(kinds)
    first = [group.index(number) for number in range(count)]
    return Automaton(list(map(moves, first)), [automaton.final[state] for state in first])
