"""Copies of the state that trimming cannot bring back, and which of them are worth their memory."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

_PER_SEQUENCE = 8
_PER_REPLY = 2
# However large they are: a shared prefix, four conversations, and the one just taken.
_FEWEST = 6


@dataclass(eq=False)
class Checkpoint:
    length: int
    state: bytes
    # Where prompts part, where a conversation's next turn goes on, or where a reply may go back to.
    kind: Literal["fork", "turn", "reply"]
    last_used: int


def thinned(own: list[Checkpoint]) -> list[Checkpoint]:
    """As many of one sequence's checkpoints as it may keep."""
    stale = [it for it in own if it.kind == "reply"][:-_PER_REPLY]
    kept = [it for it in own if it not in stale]
    # The first usually ends a system prompt, which other conversations share.
    return kept if len(kept) <= _PER_SEQUENCE else [kept[0], *kept[2:]]


def within_budget(
    held: Collection[Checkpoint], needed: Collection[Checkpoint], budget: int
) -> set[Checkpoint]:
    """The most valuable ones that fit so many bytes. Next turns will start from the `needed`."""
    recent = sorted(held, key=lambda it: -it.last_used)
    forks = [it for it in recent if it.kind == "fork"]
    turns = [it for it in recent if it in needed]
    kept = set[Checkpoint]()
    for checkpoint in dict.fromkeys([*recent[:1], *forks[:1], *turns, *forks, *recent]):
        budget -= len(checkpoint.state)
        if budget < 0 and len(kept) >= _FEWEST:
            break
        kept.add(checkpoint)
    return kept
