"""The one interface through which the engine sees a constraint."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]


class Matcher(Protocol):
    """A position in a grammar. End-of-generation tokens are allowed wherever it is complete."""

    def allows(self, token: int) -> bool:
        """Agrees with `mask`, and is cheaper."""

    def mask(self) -> Mask:
        """One flag per token of the vocabulary."""

    def forced(self) -> list[int]:
        """The tokens that must come next, if the grammar leaves no choice."""

    def advance(self, tokens: Sequence[int]) -> None:
        """Moves past `tokens`, or raises `GenerationError`."""

    def complete(self) -> bool:
        """Whether the output may end here."""

    def finished(self) -> bool:
        """Whether the output must end here."""

    def copy(self) -> "Matcher": ...


def unpack_mask(bits: bytes | NDArray[np.uint8], size: int) -> Mask:
    packed = np.frombuffer(bits, dtype=np.uint8)
    return np.unpackbits(packed, count=size, bitorder="little").view(np.bool_)
