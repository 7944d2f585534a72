"""Prints the log of requests without ever making a request wait."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from logging.handlers import QueueHandler

from strictcall.server.records import LOGGER

_BACKLOG = 10_000
_Records = queue.Queue[logging.LogRecord | None]


class _Dropping(QueueHandler):
    """A program that starts the server often reads its first line, and then no more."""

    _dropped = 0

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._dropped:
            note = f"{self._dropped} lines were dropped, since nothing read the output."
            record.msg = f"{note}\n{record.msg}"
        try:
            super().enqueue(record)
            self._dropped = 0
        except queue.Full:
            self._dropped += 1


def _write(records: _Records, descriptor: int) -> None:
    # Not through sys.stdout or a handler, whose locks a stuck write would hold when Python exits.
    with contextlib.suppress(OSError):
        while record := records.get():
            os.write(descriptor, f"{record.msg}\n".encode(errors="backslashreplace"))


@contextlib.contextmanager
def requests_on_stdout() -> Iterator[None]:
    records = _Records(_BACKLOG)
    handler = _Dropping(records)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    arguments = (records, sys.stdout.fileno())
    thread = threading.Thread(None, _write, "strictcall-log", arguments, daemon=True)
    thread.start()
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
        with contextlib.suppress(queue.Full):
            records.put_nowait(None)
        thread.join(1)
