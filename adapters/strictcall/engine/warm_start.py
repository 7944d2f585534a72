"""Decides which prefixes go to `cache_dir`, and brings them back for a prompt that shares one."""

import itertools
import warnings

from strictcall.engine.cache import CHECKPOINT_MARGIN, PrefixCache
from strictcall.engine.cache_store import SHORTEST, CacheStore, Entry
from strictcall.engine.context import Context, Span
from strictcall.engine.prefix_tree import common_prefix
from strictcall.engine.running import RunningJob
from strictcall.errors import warn_once

# A file holds a prefix from its start, so a growing conversation is written only now and then.
_GROWTH = 1.25


class WarmStart:
    def __init__(self, store: CacheStore, cache: PrefixCache, context: Context) -> None:
        self._store = store
        self._cache = cache
        self._context = context
        # Recurrent state and a sliding window serve only a prompt that continues all of a file.
        self._cuts = context.trims and not context.needs_checkpoints

    def restore(self, run: RunningJob) -> None:
        """Loads what the disk has of a prompt, and notes what to save of it. A slot is idle."""
        # Images are not kept.
        text = list(itertools.takewhile(lambda token: token >= 0, run.job.prompt[:-1]))
        if len(text) < SHORTEST:
            return
        scope = run.job.scope
        match = self._cache.match(run.tokens, scope)
        held = max(match.reusable, match.coming if self._cuts else 0)
        if len(text) - held < SHORTEST and (self._cuts or match.shared - held < SHORTEST):
            return
        shares = [(common_prefix(it.tokens, text), it) for it in self._store.entries(text, scope)]
        usable = [it for it in shares if self._cuts or it[0] == len(it[1].tokens)]
        stored = 0
        for length, entry in sorted(usable, key=lambda it: (-it[0], len(it[1].tokens))):
            if length < held + SHORTEST // 4 or self._load(entry, scope):
                stored = length
                break
        ends = [min(len(text), len(run.job.prompt) - CHECKPOINT_MARGIN)]
        if not self._cuts:
            fork = max([match.shared, *(length for length, _ in shares)])
            ends.insert(0, min(fork, ends[0]))
        for end in ends:
            if end >= max(stored + SHORTEST, stored * _GROWTH) and end > held:
                run.saves.append(stored := end)

    def save(self, run: RunningJob, span: Span) -> None:
        """Called after each pass, which ends where a prompt is to be saved."""
        if span.end in run.saves:
            run.saves.remove(span.end)
            self._store.put(
                run.tokens[: span.end], self._context.dump(span.sequence), run.job.scope
            )

    def close(self) -> None:
        try:
            self._store.wait()
        except Warning as warning:
            # Warnings are errors in this program, and no request is left to raise it in.
            warnings.showwarning(warning, type(warning), __file__, 0)

    def _load(self, entry: Entry, scope: str) -> bool:
        state = self._store.state(entry)
        if state is None:
            return False
        fits = len(entry.tokens) <= self._context.size
        if fits and self._cache.adopt(entry.tokens, state, scope):
            return True
        warn_once(
            f"The cache file {entry.path} is passed over: the context has no room for its "
            f"{len(entry.tokens)} tokens, or this device lays its cache out in another way.",
            RuntimeWarning,
        )
        return False
