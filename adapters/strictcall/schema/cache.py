"""The one cache of schemas, bounded by their size."""

import contextlib
import math
import threading
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar

from cachetools import LRUCache

from strictcall.schema.schema import Schema

# In characters of JSON. Whatever is kept lengthens the pauses of the garbage collector, so the
# room grows past the usual only for requests that have shown that they need it.
_USUAL_ROOM = 500_000
_MOST_ROOM = 24_000_000
# The room is given back after this many smaller requests with new schemas, which would fill it.
_PATIENCE = 200
# What any schema costs, however short.
_OVERHEAD = 1_000


class SchemaCache:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._schemas: LRUCache[Hashable, Schema] = LRUCache(math.inf, _size)
        self._room = _USUAL_ROOM
        self._new_since_needed = 0
        self._group: ContextVar[list[int] | None] = ContextVar("group", default=None)

    def get(self, key: Hashable, make: Callable[[], Schema]) -> Schema:
        with self._lock:
            known = self._schemas.get(key)
        schema = known or make()
        with self._lock:
            is_new = key not in self._schemas
            self._schemas[key] = schema
            self._fit_room(_size(schema), is_new)
            while self._schemas.currsize > self._room and len(self._schemas) > 1:
                self._schemas.popitem()
        return schema

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """For the schemas of one request. Read in order, they would each push out the next."""
        token = self._group.set(self._group.get() or [0])
        try:
            yield
        finally:
            self._group.reset(token)

    def _fit_room(self, size: int, is_new: bool) -> None:
        group = self._group.get() or [0]
        if is_new and not group[0]:
            self._new_since_needed += 1
        if self._new_since_needed > _PATIENCE:
            self._room = _USUAL_ROOM
        group[0] += size
        # Twice, so that two agents can take turns.
        wanted = min(2 * group[0], _MOST_ROOM)
        if 2 * wanted > self._room:
            self._new_since_needed = 0
        self._room = max(self._room, wanted)


def _size(schema: Schema) -> int:
    return schema.size + _OVERHEAD


CACHE = SchemaCache()
