"""What a reply has to pass while it is written. `decode/completion.py` lists the checks."""

from collections.abc import Generator
from typing import NamedTuple

from strictcall.decode.reader import ReplyBuffer
from strictcall.engine.job import End, MaskedToken, Token


class Backtrack(NamedTuple):
    """Where the reply is to go on from, and how."""

    kept: list[Token]
    # Texts that the output may not start with.
    refused: set[bytes]
    # What must follow the kept tokens.
    demanded: bytes = b""
    # Whether it is a search for a valid value, after one has failed.
    resamples: bool = False


class State(NamedTuple):
    buffer: ReplyBuffer
    # The tokens that the caller has seen, which no backtrack can take back.
    floor: int
    # How the output ended, if it has. It is "stuck" where no valid ending is left.
    end: End | None
    # Whether the reply is being steered to an early end, which leaves no room for detours.
    closing: bool


# It yields while it waits for a job of its own.
Examining = Generator[None, None, Backtrack | None]


class Check:
    """One instance serves all tries at a reply."""

    def examine(self, state: State) -> Examining | Backtrack | None:
        """Runs after each token, and at the end. It accepts with None, backtracks, or raises."""
        raise NotImplementedError

    def before_token(self, masked: MaskedToken | None) -> None:
        """Takes what the model wanted in place of the next token, or of the end."""

    def restart(self, buffer: ReplyBuffer, backtrack: Backtrack) -> None:
        """`buffer` holds the tokens that `backtrack` keeps."""

    def held_from(self, buffer: ReplyBuffer) -> int | None:
        """The first token that it may yet take back, and that a stream must not show."""
        return None
