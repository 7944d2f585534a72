"""Who a request is from. Only requests from the same user share cached prefixes."""

import contextlib
import json
import re
from collections.abc import Mapping
from typing import Any

from strictcall.errors import InvalidRequestError

# Not `prompt_cache_key`: it is a hint for routing, and clients make one up for each session.
USER_FIELDS = ("user", "safety_identifier")
MAX_USER_LENGTH = 1024

_CLAUDE_CODE_ID = re.compile(r"(user_[0-9a-f]{64}_account_[0-9a-f-]*)_session_[0-9a-f-]+")


def scope_of(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """The same in every format, for the same user."""
    given = {name: fields.get(name) for name in USER_FIELDS}
    if isinstance(metadata := fields.get("metadata"), Mapping):
        # Anthropic's field. Elsewhere it is any label, which may be of any type.
        label = metadata.get("user_id")
        given["metadata.user_id"] = None if label is None else str(label)
    users = (_user(name, value) for name, value in given.items() if value not in (None, ""))
    return tuple(dict.fromkeys(users))


def _user(name: str, value: Any) -> str:
    if not isinstance(value, str | int) or len(str(value)) > MAX_USER_LENGTH:
        raise InvalidRequestError(
            f"{name} must be a string of up to {MAX_USER_LENGTH:,} characters."
        )
    return _without_session(str(value))


def _without_session(user: str) -> str:
    """Claude Code names its installation and its run. Each run would start with a cold cache."""
    if found := _CLAUDE_CODE_ID.fullmatch(user):
        return found[1]
    with contextlib.suppress(ValueError, RecursionError):
        ids = json.loads(user)
        if isinstance(ids, dict) and ids.get("device_id"):
            return json.dumps({key: ids[key] for key in ids if not key.endswith("session_id")})
    return user
