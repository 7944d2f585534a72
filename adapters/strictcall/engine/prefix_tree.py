"""A radix tree of token sequences, which finds those that begin as another does."""

import itertools
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

_Key = TypeVar("_Key", bound=Hashable)


def common_prefix(first: Sequence[int], second: Sequence[int]) -> int:
    differing = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differing, min(len(first), len(second)))


@dataclass(eq=False)
class _Node(Generic[_Key]):
    tokens: list[int]
    # The sequences that hold all of these tokens, oldest first.
    keys: dict[_Key, None] = field(default_factory=dict)
    children: dict[int, "_Node[_Key]"] = field(default_factory=dict)


class PrefixTree(Generic[_Key]):
    """Sequences share a beginning only within one scope.

    Each operation takes time for one sequence's length, however many there are.
    """

    def __init__(self) -> None:
        # Tokens in all, counting once what sequences share.
        self.size = 0
        self._roots: dict[str, _Node[_Key]] = {}
        self._sequences: dict[_Key, tuple[list[int], str]] = {}

    def add(self, key: _Key, tokens: Sequence[int], scope: str) -> None:
        self.discard(key)
        if not tokens:
            return
        held = list(tokens)
        self._sequences[key] = held, scope
        node, depth = self._roots.setdefault(scope, _Node([])), 0
        for node, end in list(self._path(held, scope)):
            if end - depth < len(node.tokens):
                _split(node, end - depth)
            node.keys[key], depth = None, end
        if depth < len(held):
            node.children[held[depth]] = _Node(held[depth:], {key: None})
            self.size += len(held) - depth

    def discard(self, key: _Key) -> None:
        if key not in self._sequences:
            return
        held, scope = self._sequences.pop(key)
        parent, depth, path = self._roots[scope], 0, []
        while depth < len(held):
            node = parent.children[held[depth]]
            del node.keys[key]
            if not node.keys:
                del parent.children[held[depth]]
                self.size -= len(held) - depth
                break
            path.append(node)
            parent, depth = node, depth + len(node.tokens)
        if path:
            _join(path[-1])
        if not self._roots[scope].children:
            del self._roots[scope]

    def longest(self, tokens: list[int], scope: str) -> int:
        """The most leading tokens that any sequence shares with `tokens`."""
        return max((end for _, end in self._path(tokens, scope)), default=0)

    def sharing(self, tokens: list[int], scope: str) -> Iterator[tuple[_Key, int]]:
        """The sequences that share a beginning with `tokens`, and its length, longest first."""
        deeper: Iterable[_Key] = ()
        for node, end in reversed(list(self._path(tokens, scope))):
            yield from ((key, end) for key in node.keys if key not in deeper)
            deeper = node.keys

    def _path(self, tokens: list[int], scope: str) -> Iterator[tuple[_Node[_Key], int]]:
        """The nodes that `tokens` enter, each with how many tokens match up to there."""
        node, depth = self._roots.get(scope), 0
        while node and depth < len(tokens) and (child := node.children.get(tokens[depth])):
            node, part = child, tokens[depth : depth + len(child.tokens)]
            if part != node.tokens:
                yield node, depth + common_prefix(part, node.tokens)
                return
            depth += len(part)
            yield node, depth


def _split(node: _Node[_Key], length: int) -> None:
    rest = _Node(node.tokens[length:], dict(node.keys), node.children)
    node.tokens, node.children = node.tokens[:length], {rest.tokens[0]: rest}


def _join(node: _Node[_Key]) -> None:
    """Undoes a split that no sequence needs any more."""
    if len(node.children) == 1:
        (child,) = node.children.values()
        if len(child.keys) == len(node.keys):
            node.tokens, node.children = node.tokens + child.tokens, child.children
