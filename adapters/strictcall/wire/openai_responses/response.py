"""Writes replies and events as a response and its typed events."""

import dataclasses
import itertools
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from strictcall.messages import Logprob, Reply, Usage
from strictcall.wire.blocks import Block, BlockWriter, pack_reasoning
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json
from strictcall.wire.openai_chat.errors import error_body
from strictcall.wire.openai_chat.response import logprobs_dict, remarks_dict
from strictcall.wire.openai_responses.tools import Toolset

_ITEM_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
# The fields of a request that its response repeats, and their defaults.
_REPEATED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": "disabled",
}


class ResponseOptions(NamedTuple):
    # How the client wants to be given reasoning.
    summary: bool
    encrypted: bool
    tools: Toolset
    prewarms: bool


class _Part(NamedTuple):
    """A place in an item for a block's text, and what events call it."""

    type: str
    # The item's list that holds it.
    holder: str
    event: str
    text_event: str


_TEXT = _Part("output_text", "content", "content_part", "output_text")
_REASONING = _Part("reasoning_text", "content", "content_part", "reasoning_text")
_SUMMARY = _Part("summary_text", "summary", "reasoning_summary_part", "reasoning_summary_text")


def response_of_item(item_id: str) -> str:
    """The id of the response that an item was part of."""
    return f"resp_{item_id.partition('_')[2].partition('_')[0]}"


class ResponseWriter(BlockWriter):
    def __init__(self, key: str, model: str, request: Json, options: ResponseOptions) -> None:
        """`key` makes the ids. It has no underscore."""
        super().__init__(prewarms=options.prewarms)
        self.id = f"resp_{key}"
        self._key = key
        self._options = options
        self._numbers = itertools.count()
        # By the index of their block. Those of tokens outside any text wait for the next.
        self._logprobs: dict[int, list[Json]] = {}
        self._waiting_logprobs: list[Json] = []
        self._constant = {
            "id": self.id,
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            **{name: request.get(name, default) for name, default in _REPEATED.items()},
        }

    def failed(self, failure: Failure) -> list[Json]:
        error = error_body(failure)["error"]
        # OpenAI's client raises for an event that has an `error`, and lets others pass unseen.
        flat = {"code": failure.code, "message": failure.message, "param": None, "error": error}
        if failure.status < 500 and failure.code != "context_length_exceeded":
            # The stream has had its 200. Codex CLI repeats a request that fails with another code.
            error = error | {"code": "invalid_prompt"}
        response = self._response("failed", error=error)
        return [self._event("error", **flat), self._event("response.failed", response=response)]

    def _start(self) -> Iterator[Json]:
        for kind in ("response.created", "response.in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def _idle(self) -> Iterator[Json]:
        # Some clients time the wait for an event, which a comment does not end.
        if not self._blocks:
            yield self._event("response.in_progress", response=self._response("in_progress"))

    def _opened(self, block: Block) -> Iterator[Json]:
        item = self._item(block, "in_progress")
        yield self._event("response.output_item.added", output_index=block.index, item=item)
        for part in self._parts(block):
            yield self._about_part(block, part, f"{part.event}.added", part=self._part(block, part))

    def _grown(self, block: Block, text: str) -> Iterator[Json]:
        if block.kind == "call" and not self._takes_text(block):
            yield self._about(block, "function_call_arguments.delta", delta=text)
        scores = self._take_logprobs(block) if block.kind == "text" else {}
        for part in self._parts(block):
            yield self._about_part(block, part, f"{part.text_event}.delta", delta=text, **scores)

    def _scored(self, scored: Logprob) -> Iterator[Json]:
        self._waiting_logprobs += logprobs_dict([scored])["content"]
        if self._open and self._open.kind == "text":
            yield from self._grown(self._open, "")

    def _closed(self, block: Block) -> Iterator[Json]:
        for part in self._parts(block):
            whole = self._part(block, part)
            text = {name: whole[name] for name in ("text", "logprobs") if name in whole}
            yield self._about_part(block, part, f"{part.text_event}.done", **text)
            yield self._about_part(block, part, f"{part.event}.done", part=whole)
        item = self._finished_item(block)
        if block.kind == "call" and block.whole and self._takes_text(block):
            yield self._about(block, "custom_tool_call_input.delta", delta=item["input"])
            yield self._about(block, "custom_tool_call_input.done", input=item["input"])
        elif block.kind == "call" and block.whole:
            call = {"name": item["name"], "arguments": block.text}
            yield self._about(block, "function_call_arguments.done", **call)
        yield self._event("response.output_item.done", output_index=block.index, item=item)

    def _end(self, reply: Reply) -> Iterator[Json]:
        response = self._whole(reply)
        yield self._event(f"response.{response['status']}", response=response)

    def _whole(self, reply: Reply) -> Json:
        cut = reply.finish_reason == "length" and not self._options.prewarms
        return self._response(
            "incomplete" if cut else "completed",
            completed_at=None if cut else int(time.time()),
            incomplete_details={"reason": "max_output_tokens"} if cut else None,
            output=[self._finished_item(block) for block in self._kept],
            usage=_usage(reply.usage),
            timings=dataclasses.asdict(reply.timings),
            **remarks_dict(reply),
        )

    def _response(self, status: str, **fields: Any) -> Json:
        empty: Json = {"error": None, "incomplete_details": None, "output": [], "usage": None}
        return {**self._constant, "status": status, **empty, **fields}

    def _item(self, block: Block, status: str) -> Json:
        """Without its parts."""
        item = {"id": self._item_id(block), "status": status}
        if block.kind == "call":
            return self._call(block) | item
        if block.kind == "text":
            return {"type": "message", **item, "role": "assistant", "content": []}
        return {"type": "reasoning", **item, "summary": [], "content": []}

    def _call(self, block: Block) -> Json:
        namespace, name = self._options.tools.address(block.name)
        call = {"call_id": block.call_id, "name": name}
        if namespace:
            call["namespace"] = namespace
        if not self._takes_text(block):
            return {"type": "function_call", **call, "arguments": block.text}
        text = json.loads(block.text)["input"] if block.whole else ""
        return {"type": "custom_tool_call", **call, "input": text}

    def _takes_text(self, block: Block) -> bool:
        return self._options.tools.takes_text(block.name)

    def _finished_item(self, block: Block) -> Json:
        item = self._item(block, "completed" if block.whole else "incomplete")
        for part in self._parts(block):
            item[part.holder] = [self._part(block, part)]
        if block.kind == "reasoning" and self._options.encrypted:
            item["encrypted_content"] = pack_reasoning(block.text)
        return item

    def _parts(self, block: Block) -> tuple[_Part, ...]:
        if block.kind == "reasoning":
            # Some clients read only the summary, and do not ask for one.
            return (_SUMMARY,) if self._options.summary else (_SUMMARY, _REASONING)
        return (_TEXT,) if block.kind == "text" else ()

    def _part(self, block: Block, part: _Part) -> Json:
        written: Json = {"type": part.type, "text": block.text}
        if part is _TEXT:
            written |= {"annotations": [], "logprobs": list(self._logprobs.get(block.index, ()))}
        return written

    def _take_logprobs(self, block: Block) -> Json:
        taken, self._waiting_logprobs = self._waiting_logprobs, []
        self._logprobs.setdefault(block.index, []).extend(taken)
        return {"logprobs": taken}

    def _item_id(self, block: Block) -> str:
        return f"{_ITEM_PREFIXES[block.kind]}_{self._key}_{block.index}"

    def _about_part(self, block: Block, part: _Part, kind: str, /, **fields: Any) -> Json:
        return self._about(block, kind, **{f"{part.holder}_index": 0}, **fields)

    def _about(self, block: Block, kind: str, /, **fields: Any) -> Json:
        place = {"item_id": self._item_id(block), "output_index": block.index}
        return self._event(f"response.{kind}", **place, **fields)

    def _event(self, kind: str, /, **fields: Any) -> Json:
        return {"type": kind, "sequence_number": next(self._numbers), **fields}


def _usage(usage: Usage) -> Json:
    return {
        "input_tokens": usage.prompt_tokens,
        "input_tokens_details": {"cached_tokens": usage.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
