"""Decides which prefixes go to `cache_dir`, and brings them back for a prompt that shares one."""

import itertools
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple
from weakref import WeakKeyDictionary

from strictcall.engine.cache.prefixes import CHECKPOINT_MARGIN, Match, PrefixCache, common_prefix
from strictcall.engine.cache.store import SHORTEST, CacheStore, Entry
from strictcall.engine.context import Context, Span
from strictcall.engine.running import RunningJob
from strictcall.errors import warn_once

# A file holds a prefix from its start, so a growing conversation is written only now and then.
_GROWTH = 1.25


class _Found(NamedTuple):
    # The most tokens that a prompt shares with any file, and with the one that serves it.
    fork: int
    length: int
    # That file, if it is worth loading.
    entry: Entry | None = None
    state: bytes = b""


class WarmStart:
    def __init__(
        self, store: CacheStore, cache: PrefixCache, context: Context, wake: Callable[[], None]
    ) -> None:
        """`wake` is called when a read of the disk has ended."""
        self._wake = wake
        self._reader = ThreadPoolExecutor(1, "strictcall-cache-reader")
        self._reads: WeakKeyDictionary[RunningJob, Future[_Found] | None] = WeakKeyDictionary()
        self._store = store
        self._cache = cache
        self._context = context
        # Recurrent state and a sliding window serve only a prompt that continues all of a file.
        self._cuts = context.trims and not context.needs_checkpoints

    def restore(self, run: RunningJob) -> bool:
        """Loads what the disk has of a prompt. False until that has been read. A slot is idle."""
        if run not in self._reads:
            self._reads[run] = self._start_reading(run)
        read = self._reads[run]
        if read and not read.done():
            return False
        if read:
            self._reads[run] = None
            self._take(run, read.result())
        return True

    def save(self, run: RunningJob, span: Span) -> None:
        """Called after each pass, which ends where a prompt is to be saved."""
        if span.end in run.saves:
            run.saves.remove(span.end)
            self._store.put(
                run.tokens[: span.end], self._context.dump(span.sequence), run.job.scope
            )

    def close(self) -> None:
        self._reader.shutdown(cancel_futures=True)
        try:
            self._store.wait()
        except Warning as warning:
            # Warnings are errors in this program, and no request is left to raise it in.
            warnings.showwarning(warning, type(warning), __file__, 0)

    def _start_reading(self, run: RunningJob) -> Future[_Found] | None:
        text, (match, held) = _text_of(run), self._held(run)
        if len(text) < SHORTEST:
            return None
        if len(text) - held < SHORTEST and (self._cuts or match.shared - held < SHORTEST):
            return None
        read = self._reader.submit(self._read, text, run.job.scope, held)
        read.add_done_callback(lambda _: self._wake())
        return read

    def _read(self, text: list[int], scope: str, held: int) -> _Found:
        """On the reader's thread."""
        shares = [(common_prefix(it.tokens, text), it) for it in self._store.entries(text, scope)]
        fork = max((length for length, _ in shares), default=0)
        usable = [it for it in shares if self._cuts or it[0] == len(it[1].tokens)]
        for length, entry in sorted(usable, key=lambda it: (-it[0], len(it[1].tokens))):
            if length < held + SHORTEST // 4:
                return _Found(fork, length)
            if len(entry.tokens) > self._context.size:
                _pass_over(entry)
            elif (state := self._store.state(entry)) is not None:
                return _Found(fork, length, entry, state)
        return _Found(fork, 0)

    def _take(self, run: RunningJob, found: _Found) -> None:
        """Also notes what to save of the prompt."""
        (match, held), stored = self._held(run), found.length
        if found.entry and not self._cache.adopt(found.entry.tokens, found.state, run.job.scope):
            _pass_over(found.entry)
            stored = 0
        ends = [min(len(_text_of(run)), len(run.job.prompt) - CHECKPOINT_MARGIN)]
        if not self._cuts:
            ends.insert(0, min(max(match.shared, found.fork), ends[0]))
        for end in ends:
            if end >= max(stored + SHORTEST, stored * _GROWTH) and end > held:
                run.saves.append(stored := end)

    def _held(self, run: RunningJob) -> tuple[Match, int]:
        match = self._cache.match(run.tokens, run.job.scope)
        return match, max(match.reusable, match.coming if self._cuts else 0)


def _text_of(run: RunningJob) -> list[int]:
    """Images are not kept."""
    return list(itertools.takewhile(lambda token: token >= 0, run.job.prompt[:-1]))


def _pass_over(entry: Entry) -> None:
    warn_once(
        f"The cache file {entry.path} is passed over: the context has no room for its "
        f"{len(entry.tokens)} tokens, or this device lays its cache out in another way.",
        RuntimeWarning,
    )
