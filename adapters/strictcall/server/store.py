"""Recent responses, in memory, for `previous_response_id` and `item_reference`."""

import secrets
import threading
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from cachetools import LRUCache

from strictcall import exact_json
from strictcall.cancellation import checkpoint
from strictcall.errors import ContextOverflowError, InvalidRequestError
from strictcall.server.body import check_values
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json
from strictcall.wire.json_text import write_json
from strictcall.wire.openai_responses.response import response_of_item

MAX_STORE_BYTES = 128 * 2**20
# The characters at the start of a key that all responses of one conversation share.
THREAD_LENGTH = 16


class Owner(NamedTuple):
    """Only the same owner can continue a response."""

    # The digest of an API key.
    key: str
    # A digest of who asks within that key.
    user: str


class _Entry(NamedTuple):
    user: str
    # As JSON, whose length is what it costs.
    response: bytes
    items: bytes

    def output(self) -> list[Json]:
        return list(exact_json.loads(self.response)["output"])

    def size(self) -> int:
        return len(self.response) + len(self.items)


def new_key(thread: str = "") -> str:
    return (thread or secrets.token_hex(THREAD_LENGTH // 2)) + secrets.token_hex(16)


def thread_of(response_id: str) -> str:
    """What a router needs to find the server that holds a response."""
    return response_id.removeprefix("resp_")[:THREAD_LENGTH]


class ResponseStore:
    """Each entry holds its whole conversation, so that dropping an old one breaks no other."""

    def __init__(self, max_bytes: int, max_conversation_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._max_conversation_bytes = max_conversation_bytes
        self._by_key: dict[str, LRUCache[str, _Entry]] = defaultdict(
            lambda: LRUCache(max_bytes, _Entry.size)
        )
        self._lock = threading.Lock()

    def packed(self, items: list[Any]) -> bytes:
        """A conversation is held to the limits of a body, however much of it was stored."""
        parts = []
        for item in items:
            checkpoint()
            parts.append(_pack(item))
        packed = b"[%b]" % b",".join(parts)
        if len(packed) > self._max_conversation_bytes:
            raise ContextOverflowError(
                f"With its stored items the conversation has {len(packed):,} bytes, which is over "
                f"the limit of a body, {self._max_conversation_bytes:,}. Start a shorter one."
            )
        check_values(packed)
        return packed

    def keep(self, owner: Owner, response: Json, items: bytes) -> bool:
        """`items` is all its input, packed. False if it is larger than the whole store."""
        entry = _Entry(owner.user, write_json(response).encode(), items)
        if entry.size() > self._max_bytes:
            return False
        with self._lock:
            # The key that holds most gives way, so that no key can push out a smaller one's.
            own, caches = self._by_key[owner.key], self._by_key.values()
            own[response["id"]] = entry
            while sum(cache.currsize for cache in caches) > self._max_bytes:
                max(caches, key=lambda cache: cache.currsize).popitem()
            return response["id"] in own

    def response(self, key: str, response_id: str) -> bytes:
        """The key is enough, since the routes that read and delete name no user."""
        return self._entry(key, None, response_id, 404, "response_not_found").response

    def forget(self, key: str, response_id: str) -> None:
        self.response(key, response_id)
        with self._lock:
            self._by_key[key].pop(response_id, None)

    def conversation(self, owner: Owner, response_id: str) -> list[Any]:
        """The input and the output of a response, as items."""
        entry = self._entry(*owner, response_id, 400, "previous_response_not_found")
        return [*exact_json.loads(entry.items), *entry.output()]

    def resolved(self, owner: Owner, items: list[Any]) -> list[Any]:
        """With the items that references stand for."""
        unused: dict[str, dict[str, Json]] = {}

        def look_up(item_id: str) -> Json:
            checkpoint()
            response_id = response_of_item(item_id)
            if response_id not in unused:
                entry = self._entry(*owner, response_id, 400, "item_not_found")
                unused[response_id] = {item["id"]: item for item in entry.output()}
            if item_id not in unused[response_id]:
                raise InvalidRequestError(f"The item {item_id!r:.80} is unknown, or given twice.")
            return unused[response_id].pop(item_id)

        return [look_up(str(item.get("id"))) if _is_reference(item) else item for item in items]

    def _entry(
        self, key: str, user: str | None, response_id: str, status: int, code: str
    ) -> _Entry:
        with self._lock:
            entry = self._by_key[key].get(response_id)
        if entry is None or user not in (None, entry.user):
            message = (
                f"The response {response_id!r:.80} is not stored here. Only recent ones are, until "
                "the server restarts, and none with store=false. Each is kept for the same API "
                "key, user and cache_salt. Send the conversation as input."
            )
            raise Failure(status, code, message)
        return entry


def _pack(item: Any) -> bytes:
    text = exact_json.dumps(item, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="surrogatepass")


def _is_reference(item: Any) -> bool:
    if not isinstance(item, Mapping):
        return False
    return item.get("type") == "item_reference" or (
        "id" in item and not item.get("type") and "role" not in item
    )
