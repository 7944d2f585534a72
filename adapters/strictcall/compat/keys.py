"""Names for the objects among a request's settings, in the key of a framework's cache."""

import threading
import uuid
from typing import Any

from cachetools import LRUCache, cached

from strictcall.compat.wrapper import Wrapper
from strictcall.model import Model, runtime_of


def ranker_key(ranker: Any) -> str:
    if isinstance(ranker, Model):
        return runtime_of(ranker).identity
    if isinstance(ranker, Wrapper):
        own = ("normalize", "dimensions", "truncate", "query_instruction", "text_instruction")
        return str([ranker._client.identity(), *map(vars(ranker).get, own)])  # noqa: SLF001
    return _token(ranker)[0]


@cached(LRUCache(64), key=id, lock=threading.Lock())
def _token(ranker: Any) -> tuple[str, Any]:
    """For one whose workings we cannot see. It is held, so that no other object gets its `id`."""
    return uuid.uuid4().hex, ranker
