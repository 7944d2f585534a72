"""What the worker, scheduler and cache need of a context, so that none depends on llama.cpp."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]


class Span(NamedTuple):
    """Consecutive tokens of one sequence in a forward pass."""

    sequence: int
    position: int
    tokens: Sequence[int]
    # Whether the last token gives a row of logits.
    wants_logits: bool
    # Earlier tokens that give one too, in order, each as its distance from the last.
    also: Sequence[int] = ()

    @property
    def end(self) -> int:
        return self.position + len(self.tokens)

    @property
    def rows(self) -> list[int]:
        """For each of its rows of logits, the length of the sequence that the row continues."""
        earlier = [self.end - distance for distance in self.also]
        return [*earlier, self.end] if self.wants_logits else earlier


class Context(Protocol):
    """Forward passes over a cache of several sequences. One thread uses it."""

    # Cells of the cache, shared by all sequences.
    size: int
    sequences: int
    # The most tokens, and the most rows of logits, in one pass.
    batch_size: int
    outputs: int
    # Whether the last tokens of a sequence can be taken back, as a wrong draft must be.
    trims: bool
    # Whether some state cannot be trimmed, and has to be saved and restored instead.
    needs_checkpoints: bool
    # Without `trims`, a sequence beyond `sequences`, which keeps a state while a draft is checked.
    spare: int | None

    def decode(self, spans: Sequence[Span]) -> bool:
        """Starts one forward pass. False means that the cache is full and nothing changed."""

    def logits(self) -> Logits:
        """Waits for the pass, and gives its spans' rows in order. The next overwrites them."""

    def clear(self, sequence: int) -> None: ...

    def copy(self, source: int, target: int) -> None: ...

    def can_trim(self, sequence: int, length: int) -> bool:
        """Whether cutting a longer sequence to `length` leaves all that the next token needs."""

    def trim(self, sequence: int, length: int) -> bool: ...

    def save(self, sequence: int) -> bytes:
        """The state that trimming cannot bring back."""

    def restore(self, sequence: int, state: bytes) -> bool: ...

    def dump(self, sequence: int) -> bytes | memoryview:
        """All that the cache holds of a sequence."""

    def load(self, sequence: int, state: bytes) -> bool:
        """Fills an empty sequence from a dump."""

    def close(self) -> None: ...
