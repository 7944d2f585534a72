"""Writes replies and events as a message and its events."""

import dataclasses
import math
import secrets
from collections.abc import Iterator
from typing import NamedTuple

from strictcall import exact_json
from strictcall.driver import Task
from strictcall.messages import Reply, Usage
from strictcall.wire.anthropic.errors import error_body
from strictcall.wire.blocks import Block, BlockWriter, pack_reasoning
from strictcall.wire.errors import Failure
from strictcall.wire.fields import Json
from strictcall.wire.openai_chat.response import remarks_dict

_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_calls": "tool_use"}
# The type of a block's deltas, and the field that holds their text.
_DELTAS = {
    "reasoning": ("thinking_delta", "thinking"),
    "text": ("text_delta", "text"),
    "call": ("input_json_delta", "partial_json"),
}


class ResponseOptions(NamedTuple):
    shows_thinking: bool
    # The tools whose arguments are to be sent as they are written.
    eager: frozenset[str]
    prewarms: bool


class MessageWriter(BlockWriter):
    def __init__(
        self, model: str, options: ResponseOptions, task: Task[Reply], context_size: int
    ) -> None:
        super().__init__(prewarms=options.prewarms)
        self._max_tokens = task.request.options.max_tokens or math.inf
        self._context_size = context_size
        self._options = options
        self._empty: Json = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(Usage(task.prompt_tokens, 0, 0)),
        }

    def failed(self, failure: Failure) -> list[Json]:
        return [error_body(failure)]

    def _start(self) -> Iterator[Json]:
        yield {"type": "message_start", "message": self._empty}

    def _idle(self) -> Iterator[Json]:
        yield {"type": "ping"}

    def _opened(self, block: Block) -> Iterator[Json]:
        if not self._is_held(block):
            yield _block_start(block)

    def _grown(self, block: Block, text: str) -> Iterator[Json]:
        hidden = block.kind == "reasoning" and not self._options.shows_thinking
        if not (hidden or self._is_held(block)):
            yield _block_delta(block, *_DELTAS[block.kind], text)

    def _closed(self, block: Block) -> Iterator[Json]:
        if self._is_held(block):
            if not block.whole:
                return
            yield _block_start(block)
            yield from (_block_delta(block, *_DELTAS["call"], piece) for piece in block.pieces)
        if block.kind == "reasoning":
            yield _block_delta(block, "signature_delta", "signature", self._signature(block))
        yield {"type": "content_block_stop", "index": block.index}

    def _end(self, reply: Reply) -> Iterator[Json]:
        yield {"type": "message_delta", "delta": self._ending(reply), **_figures(reply)}
        yield {"type": "message_stop"}

    def _whole(self, reply: Reply) -> Json:
        content = [_empty_block(block) | self._filling(block) for block in self._kept]
        return {**self._empty, "content": content, **self._ending(reply), **_figures(reply)}

    def _ending(self, reply: Reply) -> Json:
        if reply.finish_reason == "stop" and reply.stop is not None:
            return {"stop_reason": "stop_sequence", "stop_sequence": reply.stop}
        reason = _STOP_REASONS[reply.finish_reason]
        room = self._context_size - reply.usage.prompt_tokens
        if reason == "max_tokens" and room < self._max_tokens:
            reason = "model_context_window_exceeded"
        return {"stop_reason": reason, "stop_sequence": None}

    def _filling(self, block: Block) -> Json:
        if block.kind == "call":
            return {"input": exact_json.loads(block.text)}
        if block.kind == "text":
            return {"text": block.text}
        shown = block.text if self._options.shows_thinking else ""
        return {"thinking": shown, "signature": self._signature(block)}

    def _signature(self, block: Block) -> str:
        """Clients send back only thinking that is signed. Hidden thinking travels in it."""
        return pack_reasoning("" if self._options.shows_thinking else block.text)

    def _is_held(self, block: Block) -> bool:
        """Anthropic's clients close half an input and pass it on, so a call waits to be whole."""
        return block.kind == "call" and block.name not in self._options.eager


def _empty_block(block: Block) -> Json:
    if block.kind == "call":
        return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": {}}
    if block.kind == "text":
        return {"type": "text", "text": ""}
    return {"type": "thinking", "thinking": "", "signature": ""}


def _block_start(block: Block) -> Json:
    empty = _empty_block(block)
    return {"type": "content_block_start", "index": block.index, "content_block": empty}


def _block_delta(block: Block, kind: str, name: str, text: str) -> Json:
    delta = {"type": kind, name: text}
    return {"type": "content_block_delta", "index": block.index, "delta": delta}


def _figures(reply: Reply) -> Json:
    timings = dataclasses.asdict(reply.timings)
    return {"usage": _usage(reply.usage), "timings": timings, **remarks_dict(reply)}


def _usage(usage: Usage) -> Json:
    return {
        # Anthropic's three counts of input add up to the prompt.
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
    }
