"""Runs the pieces of many documents as one batch, and gives their items in order."""

import collections
import contextlib
from collections import abc
from dataclasses import dataclass
from typing import Any, NamedTuple

from strictcall.errors import (
    ConflictError,
    InvalidRequestError,
    InvalidResultError,
    ModelClosedError,
)
from strictcall.extraction.checkpoint import Checkpoint
from strictcall.extraction.items import Item, merge
from strictcall.extraction.pieces import Piece, Splitter, text_of
from strictcall.extraction.reader import Reader, Steps
from strictcall.messages import Reply
from strictcall.result import Result
from strictcall.runtime import Runtime
from strictcall.turn.batch import Batch
from strictcall.turn.conflicts import policy

# Pieces that have been read but not yet handed on: twice the most that an engine runs at once.
WINDOW = 512


class Failure(NamedTuple):
    # It has no text if its whole document failed.
    piece: Piece
    error: Exception


@dataclass
class _Task:
    piece: Piece
    # How many documents are done once it is: 2.5 is halfway through the third.
    reached: float
    outcome: list[Item] | Exception | None = None


class Run:
    def __init__(
        self, runtime: Runtime, reader: Reader, splitter: Splitter, checkpoint: Checkpoint | None
    ) -> None:
        self._runtime = runtime
        self._reader = reader
        self._splitter = splitter
        self._checkpoint = checkpoint
        self._batch = Batch()
        self._asking: dict[int, tuple[_Task, Steps]] = {}

    def outcomes(
        self, documents: abc.Iterable[Any], on_progress: abc.Callable[[float], None]
    ) -> abc.Generator[Result[Any] | Failure]:
        # A piece's items wait for the next piece of their document, which may have them too.
        held: list[Item] = []
        try:
            for task in self._finished(self._tasks(documents)):
                on_progress(task.reached)
                found = task.outcome if isinstance(task.outcome, list) else []
                settled, held = merge(held, found)
                if task.reached == task.piece.source + 1:
                    settled, held = settled + held, []
                for item in settled:
                    if self._reader.warns:
                        policy.warn_of(item.result.conflicts)
                    yield item.result
                if isinstance(task.outcome, Exception):
                    yield Failure(task.piece, task.outcome)
        finally:
            self._batch.cancel()
            if self._checkpoint:
                self._checkpoint.close()

    def _tasks(self, documents: abc.Iterable[Any]) -> abc.Iterator[_Task]:
        for source, document in enumerate(documents):
            self._runtime.check_open()
            try:
                text = text_of(document)
                pieces = list(self._splitter.pieces(source, text))
            except InvalidRequestError as error:
                yield _Task(Piece(source, 0, ""), source + 1, error)
                continue
            for piece in pieces:
                yield _Task(piece, source + piece.end / pieces[-1].end)
            if not pieces:
                yield _Task(Piece(source, 0, ""), source + 1, [])

    def _finished(self, tasks: abc.Iterator[_Task]) -> abc.Iterator[_Task]:
        """In order. Documents are read only as fast as the model gets through them."""
        waiting: collections.deque[_Task] = collections.deque()
        numbered = enumerate(tasks)
        while True:
            # Enough to keep the engine busy. With more, a piece's second request would wait long.
            at_once = 2 * max(1, self._runtime.engine.sequences)
            has_room = len(waiting) < WINDOW and len(self._asking) < at_once
            if following := next(numbered, None) if has_room else None:
                waiting.append(following[1])
                self._begin(*following)
            elif not waiting:
                return
            for number, outcome in list(self._batch.advance(wait=not following)):
                self._step(number, outcome)
            while waiting and waiting[0].outcome is not None:
                yield waiting.popleft()

    def _begin(self, number: int, task: _Task) -> None:
        if task.outcome is None and self._checkpoint:
            record = self._checkpoint.get(task.piece.text)
            # A validator or `on_conflict` may have changed since. Then the model is asked again.
            with contextlib.suppress(InvalidResultError, ConflictError):
                task.outcome = None if record is None else self._reader.items(task.piece, record)
        if task.outcome is None:
            self._asking[number] = task, self._reader.read(task.piece)
            self._step(number, None)

    def _step(self, number: int, outcome: Reply | Exception | None) -> None:
        task, steps = self._asking[number]
        record = None
        try:
            try:
                if isinstance(outcome, Exception):
                    request = steps.throw(outcome)
                else:
                    request = next(steps) if outcome is None else steps.send(outcome)
            except StopIteration as end:
                task.outcome, record = self._reader.items(task.piece, end.value), end.value
        except ModelClosedError:
            raise
        except Exception as error:  # Users' validators can raise anything.
            task.outcome = error
        if task.outcome is None:
            for _, refusal in list(
                self._batch.start(number, lambda: self._runtime.prepare(request))
            ):
                self._step(number, refusal)
            return
        del self._asking[number]
        if record is not None and self._checkpoint:
            self._checkpoint.put(task.piece.text, record)
