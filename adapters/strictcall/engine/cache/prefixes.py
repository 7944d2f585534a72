"""Which tokens each sequence of the context holds, and how a new prompt reuses them."""

import itertools
import operator
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from strictcall.engine.cache.checkpoints import Checkpoint, thinned, within_budget
from strictcall.engine.context import Context
from strictcall.engine.job import Job

_Key = TypeVar("_Key", bound=Hashable)

# A replayed turn often differs from the generation prompt in its last few tokens.
CHECKPOINT_MARGIN = 8
# The tokens between the checkpoints of a reply that a check may take back.
_REPLY_STRIDE = 64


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


@dataclass(eq=False)
class CacheSlot:
    """One of the context's sequences. An idle slot keeps its tokens for a later prompt."""

    sequence: int
    tokens: list[int] = field(default_factory=list)
    checkpoints: list[Checkpoint] = field(default_factory=list)
    # Lengths at which a pass must end, so that the state can be saved there.
    checkpoint_positions: list[int] = field(default_factory=list)
    # Where its prompt parts from an earlier one.
    fork: int = 0
    # The tokens that its conversation's next turn will begin with. 0 once that turn has come.
    turn: int = 0
    # Only prompts of this scope can reuse its tokens and checkpoints.
    scope: str = ""
    # Whether later requests have that scope. If not, it is the first to give way.
    persistent: bool = True

    def last_checkpoint(self, length: int) -> Checkpoint | None:
        return next((it for it in reversed(self.checkpoints) if it.length <= length), None)


class _Backup(NamedTuple):
    """The spare sequence, while it holds the first so many tokens of a slot."""

    sequence: int
    slot: CacheSlot
    length: int


class Match(NamedTuple):
    """What the cache has of a prompt."""

    # How many of its tokens need no evaluation, and where they come from.
    reusable: int = 0
    slot: CacheSlot | None = None
    checkpoint: Checkpoint | None = None
    # Whether it continues all that this slot holds.
    continues: bool = False
    # Whether it is the next turn of this slot's conversation, whatever became of the reply.
    follows: bool = False
    # The most tokens that it shares with any sequence, usable or not.
    shared: int = 0
    # The most that it shares with a prompt that is still being read.
    coming: int = 0


class PrefixCache:
    def __init__(self, context: Context, checkpoint_bytes: int) -> None:
        self._context = context
        self._checkpoint_bytes = checkpoint_bytes
        self._backup: _Backup | None = None
        self._slots = [CacheSlot(sequence) for sequence in range(context.sequences)]
        self._empty = self._slots[::-1]
        # The idle slots that hold tokens, in the order in which they give way.
        self._idle: OrderedDict[CacheSlot, None] = OrderedDict()
        # An idle slot by its tokens, and a busy one by those that it was acquired for.
        self._tree = PrefixTree[CacheSlot]()
        self._clock = itertools.count()

    def match(self, tokens: list[int], scope: str) -> Match:
        best, longest, coming = Match(), 0, 0
        # The last token is always evaluated, since its logits are needed.
        for slot, shared in self._tree.sharing(tokens[:-1], scope):
            if shared <= best.reusable:
                break
            longest = max(longest, shared)
            if len(slot.tokens) < shared:
                coming = max(coming, shared)
            found = self._usable(slot, min(shared, len(slot.tokens)))
            if found.reusable > best.reusable:
                continues, follows = shared >= len(slot.tokens), 0 < slot.turn <= shared
                best = found._replace(continues=continues, follows=follows)
        return best._replace(shared=longest, coming=coming)

    def acquire(self, tokens: list[int], job: Job, match: Match) -> CacheSlot:
        """A slot holding as much of `tokens` as `match` found. One must be idle."""
        source = match.slot
        # Nothing is lost by taking an idle slot that the new prompt continues.
        if source and source in self._idle and match.continues:
            slot = source
            del self._idle[slot]
        else:
            if source and source in self._idle and match.follows:
                # Its old reply is all that would be lost, so it gives way before other prompts.
                source.turn = 0
                self._idle.move_to_end(source, last=False)
            slot = self._vacant()
        self._fill(slot, match)
        # What follows the stem will be replaced, so no other prompt may count on it.
        self._tree.add(slot, tokens[: job.stem] if job.continuations else tokens, job.scope)
        # Where this prompt parts from another is where the next one is likely to.
        slot.checkpoint_positions, slot.fork = [], 0 if match.follows else match.shared
        slot.turn = job.fork or len(job.prompt) - CHECKPOINT_MARGIN
        slot.scope, slot.persistent = job.scope, job.persistent
        if self._context.needs_checkpoints:
            self.mark(slot, slot.fork)
            self.mark(slot, slot.turn)
            self.mark(slot, job.stem if job.continuations else 0)
        return slot

    def mark(self, slot: CacheSlot, length: int) -> None:
        if length > len(slot.tokens):
            slot.checkpoint_positions = sorted({*slot.checkpoint_positions, length})

    def record(self, slot: CacheSlot, tokens: Sequence[int]) -> None:
        slot.tokens += tokens
        # A padded pass goes beyond the position, and then no state can be saved.
        if slot.checkpoint_positions and slot.checkpoint_positions[0] <= len(slot.tokens):
            is_there = slot.checkpoint_positions.pop(0) == len(slot.tokens)
            if is_there and self._context.needs_checkpoints:
                self._add_checkpoint(slot)

    def checkpoint_reply(self, slot: CacheSlot) -> None:
        """Now and then saves the state, so that going back a little never costs a whole reply."""
        last = slot.checkpoints[-1].length if slot.checkpoints else 0
        if self._context.needs_checkpoints and len(slot.tokens) >= last + _REPLY_STRIDE:
            self._add_checkpoint(slot)

    def back_up(self, slot: CacheSlot) -> None:
        """Keeps a busy slot's state until `rewind`. llama.cpp shares it, and copies nothing."""
        if (spare := self._context.spare) is not None:
            self._context.copy(slot.sequence, spare)
            self._backup = _Backup(spare, slot, len(slot.tokens))

    def rewind(self, slot: CacheSlot, length: int) -> None:
        """Takes back a busy slot's tokens past `length`, and more if its state cannot be cut."""
        if length < len(slot.tokens) and not self._restore_backup(slot, length):
            self._fill(slot, self._usable(slot, length))
        self._drop_backup(slot)

    def release(self, slot: CacheSlot) -> None:
        self._drop_backup(slot)
        self._tree.add(slot, slot.tokens, slot.scope)
        if slot.tokens:
            self._idle[slot] = None
            self._idle.move_to_end(slot, last=slot.persistent)
        else:
            self._empty.append(slot)

    def clear(self, slot: CacheSlot) -> None:
        """Empties a busy slot."""
        self._drop_backup(slot)
        self._context.clear(slot.sequence)
        slot.tokens, slot.checkpoints = [], []

    def evict(self, cells: int) -> bool:
        """Empties the idle slots unused longest, until about `cells` are freed. False if none."""
        had_any, goal = bool(self._idle), self._tree.size - cells
        while self._idle and self._tree.size > goal:
            slot = next(iter(self._idle))
            del self._idle[slot]
            self.clear(slot)
            self.release(slot)
        return had_any

    def adopt(self, tokens: list[int], state: bytes, scope: str) -> bool:
        """Gives an idle slot a sequence that was saved earlier. False if it does not load."""
        context, slot = self._context, self._vacant()
        self.clear(slot)
        self._tree.discard(slot)
        self.evict(self._tree.size + len(tokens) - context.size)
        loaded = context.load(slot.sequence, state)
        if not loaded and self.evict(context.size):
            context.clear(slot.sequence)
            loaded = context.load(slot.sequence, state)
        if loaded:
            slot.tokens, slot.fork, slot.turn = list(tokens), len(tokens), 0
            slot.scope, slot.persistent = scope, True
            if context.needs_checkpoints:
                self._add_checkpoint(slot)
        else:
            self.clear(slot)
        self.release(slot)
        return loaded

    def _vacant(self) -> CacheSlot:
        if self._empty:
            return self._empty.pop()
        slot = next(iter(self._idle))
        del self._idle[slot]
        return slot

    def _usable(self, slot: CacheSlot, length: int) -> Match:
        if length in (0, len(slot.tokens)) or self._context.can_trim(slot.sequence, length):
            return Match(length, slot)
        checkpoint = slot.last_checkpoint(length)
        return Match(checkpoint.length, slot, checkpoint) if checkpoint else Match()

    def _fill(self, slot: CacheSlot, match: Match) -> None:
        context, (length, source, checkpoint) = self._context, match[:3]
        if not (length and source):
            self.clear(slot)
            return
        if slot is not source:
            context.copy(source.sequence, slot.sequence)
            slot.tokens = source.tokens[:length]
        if checkpoint:
            checkpoint.last_used = next(self._clock)
            if checkpoint.length == match.shared:
                checkpoint.kind = "fork"
        restored = not checkpoint or context.restore(slot.sequence, checkpoint.state)
        if restored and context.trim(slot.sequence, length):
            del slot.tokens[length:]
            slot.checkpoints = [kept for kept in source.checkpoints if kept.length <= length]
        else:
            self.clear(slot)

    def _add_checkpoint(self, slot: CacheSlot) -> None:
        length, state = len(slot.tokens), self._context.save(slot.sequence)
        checkpoint = Checkpoint(length, state, "turn", next(self._clock))
        if length == slot.fork:
            checkpoint.kind = "fork"
        elif length > slot.turn:
            checkpoint.kind = "reply"
        slot.checkpoints = thinned([*slot.checkpoints, checkpoint])
        held = {saved for other in self._slots for saved in other.checkpoints}
        needed = {saved for other in self._slots if (saved := other.last_checkpoint(other.turn))}
        kept = within_budget(held, needed, self._checkpoint_bytes)
        for other in self._slots:
            other.checkpoints = [saved for saved in other.checkpoints if saved in kept]

    def _restore_backup(self, slot: CacheSlot, length: int) -> bool:
        backup = self._backup
        if not (backup and backup.slot is slot and backup.length <= length):
            return False
        self._context.copy(backup.sequence, slot.sequence)
        del slot.tokens[backup.length :]
        slot.checkpoints = [kept for kept in slot.checkpoints if kept.length <= backup.length]
        return True

    def _drop_backup(self, slot: CacheSlot) -> None:
        if self._backup and self._backup.slot is slot:
            self._context.clear(self._backup.sequence)
            self._backup = None
