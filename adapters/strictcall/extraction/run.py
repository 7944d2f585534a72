"""Runs the pieces of many documents as one batch, and gives their items in order."""

import contextlib
from collections import abc
from typing import Any, NamedTuple

from strictcall import driver
from strictcall.driver import Program, Task
from strictcall.errors import (
    ConflictError,
    InvalidRequestError,
    InvalidResultError,
    ModelClosedError,
    warn,
)
from strictcall.extraction.checkpoint import Checkpoint
from strictcall.extraction.items import Item, merge
from strictcall.extraction.pieces import Piece, Splitter, text_of
from strictcall.extraction.reader import PieceReader
from strictcall.result import Result
from strictcall.runtime import Runtime
from strictcall.strategies.tell import conflict_warnings


class Failure(NamedTuple):
    # It has no text if its whole document failed.
    piece: Piece
    error: Exception


class _Outcome(NamedTuple):
    piece: Piece
    # How many documents are done once it is: 2.5 is halfway through the third.
    reached: float
    items: list[Item]
    error: Exception | None = None


class Run:
    def __init__(
        self,
        runtime: Runtime,
        reader: PieceReader,
        splitter: Splitter,
        checkpoint: Checkpoint | None,
    ) -> None:
        self._runtime = runtime
        self._reader = reader
        self._splitter = splitter
        self._checkpoint = checkpoint

    def outcomes(
        self, documents: abc.Iterable[Any], on_progress: abc.Callable[[float], None]
    ) -> abc.Generator[Result[Any] | Failure]:
        # A piece's items wait for the next piece of their document, which may have them too.
        held: list[Item] = []
        # Enough to keep the engine busy. With more, a piece's second request would wait long.
        outcomes = driver.in_order(self._tasks(documents), 2 * max(1, self._runtime.sequences))
        try:
            for outcome in outcomes:
                if isinstance(outcome, Exception):
                    raise outcome
                on_progress(outcome.reached)
                settled, held = merge(held, outcome.items)
                if outcome.reached == outcome.piece.source + 1:
                    settled, held = settled + held, []
                for item in settled:
                    if self._reader.warns:
                        for warning in conflict_warnings("warn", item.result.conflicts):
                            warn(warning)
                    yield item.result
                if outcome.error:
                    yield Failure(outcome.piece, outcome.error)
        finally:
            outcomes.close()
            if self._checkpoint:
                self._checkpoint.close()

    def _tasks(self, documents: abc.Iterable[Any]) -> abc.Iterator[Task[_Outcome]]:
        """Documents are read only as fast as the model gets through them."""
        for source, document in enumerate(documents):
            self._runtime.check_open()
            pieces, error = [], None
            try:
                pieces = list(self._splitter.pieces(source, text_of(document)))
            except InvalidRequestError as refusal:
                error = refusal
            for piece in pieces:
                yield self._runtime.task(self._read(piece, source + piece.end / pieces[-1].end))
            if not pieces:
                nothing = _Outcome(Piece(source, 0, ""), source + 1, [], error)
                yield self._runtime.task(driver.returning(nothing))

    def _read(self, piece: Piece, reached: float) -> Program[_Outcome]:
        record = self._checkpoint.get(piece.text) if self._checkpoint else None
        if record is not None:
            # A validator or `on_conflict` may have changed since. Then the model is asked again.
            with contextlib.suppress(InvalidResultError, ConflictError):
                return _Outcome(piece, reached, self._reader.items(piece, record))
        try:
            record = yield from self._reader.read(piece)
            items = self._reader.items(piece, record)
        except ModelClosedError:
            raise
        except Exception as error:  # Users' validators can raise anything.
            return _Outcome(piece, reached, [], error)
        if self._checkpoint:
            self._checkpoint.put(piece.text, record)
        return _Outcome(piece, reached, items)
