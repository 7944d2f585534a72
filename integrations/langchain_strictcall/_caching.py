"""Holds a reply from LangChain's cache to the same promise as a new one."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from langchain_core.caches import RETURN_VAL_TYPE, BaseCache
from langchain_core.outputs import Generation

from strictcall import InvalidResultError, exact_json
from strictcall.cancellation import on_thread
from strictcall.compat.wrapper import warn_again
from strictcall.messages import Request
from strictcall.schema import known_quotes


class CheckedCache(BaseCache):
    """For one call. No key can hold a validator's code and state, so a hit is validated."""

    def __init__(self, cache: BaseCache, request: Callable[[], Request], *, echoes: bool) -> None:
        self._cache = cache
        self._request = functools.cache(request)
        self._echoes = echoes

    def lookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        found = self._cache.lookup(prompt, llm_string)
        return self._announced(found) if found and self._holds(prompt, found) else None

    async def alookup(self, prompt: str, llm_string: str) -> RETURN_VAL_TYPE | None:
        found = await self._cache.alookup(prompt, llm_string)
        if not found:
            return None
        holds = await on_thread(functools.partial(self._holds, prompt, found))
        return self._announced(found) if holds else None

    def update(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        self._cache.update(prompt, llm_string, return_val)

    async def aupdate(self, prompt: str, llm_string: str, return_val: RETURN_VAL_TYPE) -> None:
        await self._cache.aupdate(prompt, llm_string, return_val)

    def clear(self, **kwargs: Any) -> None:
        self._cache.clear(**kwargs)

    def _holds(self, prompt: str, found: RETURN_VAL_TYPE) -> bool:
        request, generation = self._request(), found[0]
        info = _info(generation)
        # The validator that refused the model's first choice may take it now.
        if any(it["keyword"] == "validator" for it in info.get("conflicts", ())):
            return False
        message = getattr(generation, "message", None)
        calls = getattr(message, "tool_calls", ())
        schemas = {tool.name: tool.schema for tool in request.tools}
        try:
            with known_quotes(info.get("quotes")):
                for call in calls:
                    schemas[call["name"]].load(exact_json.dumps(call["args"]))
                if request.output and info.get("finish_reason") == "stop":
                    text = generation.text
                    value = request.output.load(text.removeprefix(prompt) if self._echoes else text)
                    if message and "parsed" in message.additional_kwargs:
                        message.additional_kwargs["parsed"] = value
        except InvalidResultError:
            return False
        return True

    def _announced(self, found: RETURN_VAL_TYPE) -> RETURN_VAL_TYPE:
        warn_again(self._request(), _info(found[0]))
        return found


def _info(generation: Generation) -> Mapping[str, Any]:
    message = getattr(generation, "message", None)
    return (message.response_metadata if message else generation.generation_info) or {}
