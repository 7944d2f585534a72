"""Writes replies and events as a response and its typed events."""

import dataclasses
import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from strictcall.messages import Logprob, Reply, Usage
from strictcall.wire.blocks import Block, BlockWriter, pack_reasoning
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json
from strictcall.wire.openai_chat.errors import error_body
from strictcall.wire.openai_chat.response import logprobs_dict, remarks_dict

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


class Wishes(NamedTuple):
    """How the client wants to be given reasoning."""

    summary: bool
    encrypted: bool


def response_of_item(item_id: str) -> str:
    """The id of the response that an item was part of."""
    return f"resp_{item_id.partition('_')[2].partition('_')[0]}"


class ResponseWriter(BlockWriter):
    def __init__(self, key: str, model: str, request: Json, wishes: Wishes) -> None:
        """`key` makes the ids. It has no underscore."""
        super().__init__()
        self.id = f"resp_{key}"
        self._key = key
        self._wishes = wishes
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
        if block.kind != "call":
            yield self._about(block, f"{self._names(block)[0]}.added", part=self._part(block))

    def _grown(self, block: Block, text: str) -> Iterator[Json]:
        scores = self._take_logprobs(block) if block.kind == "text" else {}
        yield self._about(block, f"{self._names(block)[1]}.delta", delta=text, **scores)

    def _scored(self, scored: Logprob) -> Iterator[Json]:
        self._waiting_logprobs += logprobs_dict([scored])["content"]
        if self._open and self._open.kind == "text":
            yield from self._grown(self._open, "")

    def _closed(self, block: Block) -> Iterator[Json]:
        part_name, text_name = self._names(block)
        if block.kind != "call":
            part = self._part(block)
            text = {name: part[name] for name in ("text", "logprobs") if name in part}
            yield self._about(block, f"{text_name}.done", **text)
            yield self._about(block, f"{part_name}.done", part=part)
        elif block.whole:
            yield self._about(block, f"{text_name}.done", name=block.name, arguments=block.text)
        item = self._finished_item(block)
        yield self._event("response.output_item.done", output_index=block.index, item=item)

    def _end(self, reply: Reply) -> Iterator[Json]:
        response = self._whole(reply)
        yield self._event(f"response.{response['status']}", response=response)

    def _whole(self, reply: Reply) -> Json:
        cut = reply.finish_reason == "length"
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
            call = {"call_id": block.call_id, "name": block.name, "arguments": block.text}
            return {"type": "function_call", **item, **call}
        if block.kind == "text":
            return {"type": "message", **item, "role": "assistant", "content": []}
        return {"type": "reasoning", **item, "summary": [], "content": []}

    def _finished_item(self, block: Block) -> Json:
        item = self._item(block, "completed" if block.whole else "incomplete")
        if block.kind != "call":
            item["summary" if self._is_summary(block) else "content"] = [self._part(block)]
        if block.kind == "reasoning" and self._wishes.encrypted:
            item["encrypted_content"] = pack_reasoning(block.text)
        return item

    def _part(self, block: Block) -> Json:
        if block.kind == "text":
            logprobs = list(self._logprobs.get(block.index, ()))
            return {
                "type": "output_text",
                "text": block.text,
                "annotations": [],
                "logprobs": logprobs,
            }
        kind = "summary_text" if self._is_summary(block) else "reasoning_text"
        return {"type": kind, "text": block.text}

    def _take_logprobs(self, block: Block) -> Json:
        taken, self._waiting_logprobs = self._waiting_logprobs, []
        self._logprobs.setdefault(block.index, []).extend(taken)
        return {"logprobs": taken}

    def _names(self, block: Block) -> tuple[str, str]:
        """What events call the block's part, and its text."""
        if block.kind == "call":
            return "", "function_call_arguments"
        if self._is_summary(block):
            return "reasoning_summary_part", "reasoning_summary_text"
        return "content_part", "output_text" if block.kind == "text" else "reasoning_text"

    def _is_summary(self, block: Block) -> bool:
        return block.kind == "reasoning" and self._wishes.summary

    def _item_id(self, block: Block) -> str:
        return f"{_ITEM_PREFIXES[block.kind]}_{self._key}_{block.index}"

    def _about(self, block: Block, kind: str, /, **fields: Any) -> Json:
        if block.kind != "call":
            fields["summary_index" if self._is_summary(block) else "content_index"] = 0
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
