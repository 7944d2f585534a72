"""Runs long native work on a thread of its own, which the request can stop waiting for.

The thread has a large stack: llguidance recurses once per rule, and an overflow ends the process.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from strictcall.cancellation import checkpoint

_T = TypeVar("_T")
POLL_SECONDS = 0.02
_BYTES_PER_LEVEL = 16 * 1024
# Windows allows no more. The system commits only what is used.
_MOST_BYTES = 255 * 1024 * 1024
_setting = threading.Lock()


def on_own_thread(call: Callable[[], _T], depth: int = 0) -> _T:
    result: Future[_T] = Future()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            result.set_result(context.run(call))
        except BaseException as error:
            result.set_exception(error)

    with _setting:
        # The size holds for every thread that starts meanwhile, so it is never a small one.
        usual = threading.stack_size(min(_MOST_BYTES, (1024 + depth) * _BYTES_PER_LEVEL))
        try:
            threading.Thread(target=run, name="strictcall-compile", daemon=True).start()
        finally:
            threading.stack_size(usual)
    while not wait([result], POLL_SECONDS).done:
        checkpoint()
    return result.result()
