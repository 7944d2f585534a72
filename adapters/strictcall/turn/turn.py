"""One request from submission to reply. It never waits: `waiting` feeds it the engine's steps."""

import dataclasses
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from strictcall.chat.format import Script
from strictcall.engine.engine import Engine
from strictcall.engine.job import End, Job, Progress, Step, Token
from strictcall.errors import (
    ContextOverflowError,
    GenerationError,
    InvalidRequestError,
    InvalidResultError,
    RequestTimeoutError,
    TruncatedError,
)
from strictcall.grammar.compiler import Backend
from strictcall.messages import (
    CallEnd,
    Delta,
    Event,
    FinishReason,
    Logprob,
    ReasoningDelta,
    Reply,
    Request,
    TextDelta,
    Timings,
    Usage,
)
from strictcall.turn.reader import Reader

Deliver = Callable[[Step | Exception], None]


class Turn:
    def __init__(
        self,
        engine: Engine,
        request: Request,
        script: Script,
        backend: Backend,
        check_open: Callable[[], None],
    ) -> None:
        self._check_open = check_open
        self.done = False
        self.deadline = math.inf
        self.request = request
        self._engine = engine
        self._script = script
        self._max_tokens = _token_budget(request, len(script.prompt), engine.context_size)
        _check_token_ids(request, len(engine.vocabulary.pieces))
        self._matcher = (
            engine.compiler.matcher(script.rule_key, script.rule, backend, script.markers)
            if script.rule
            else None
        )
        if self._matcher and script.steer:
            self._matcher = script.steer(self._matcher)
        self._reader = Reader(script, request, engine.vocabulary)
        self._job: Job | None = None
        self._tokens: list[Token] = []
        self._events: list[Delta] = []
        self._reasoning_tokens = 0
        self._progress = Progress()

    def start(self, deliver: Deliver) -> None:
        self._check_open()
        options = self.request.options
        if options.timeout:
            self.deadline = time.monotonic() + options.timeout
        seed = options.seed
        self._job = Job(
            prompt=self._script.prompt,
            max_tokens=self._max_tokens,
            sampling=options,
            # -1 and 2**32 - 1 are llama.cpp's spellings of a random seed.
            random=np.random.default_rng(
                None if seed is None or seed in (-1, 2**32 - 1) else seed % 2**64
            ),
            deliver=deliver,
            matcher=self._matcher,
            top_logprobs=options.top_logprobs if options.logprobs or options.top_logprobs else None,
        )
        self._engine.submit(self._job)

    def cancel(self) -> None:
        self.done = True
        if self._job:
            self._job.cancelled = True

    def feed(self, step: Step | Exception | None) -> Iterator[Event]:
        """None means that the wait ended with nothing new."""
        try:
            if isinstance(step, Exception):
                raise step
            self._check_open()
            if step:
                yield from self._read(step)
            if not self.done and time.monotonic() >= self.deadline:
                timeout = self.request.options.timeout
                raise RequestTimeoutError(f"No whole reply came within timeout={timeout} s.")
        except Exception as error:
            self.cancel()
            if isinstance(error, GenerationError) and error.partial is None:
                error.partial = self._reply(
                    "length" if isinstance(error, TruncatedError) else "stop"
                )
            raise

    def _read(self, step: Step) -> Iterator[Event]:
        self._progress = step.progress
        for token in step.tokens:
            self._tokens.append(token)
            events = self._reader.feed(token.id)
            self._reasoning_tokens += any(isinstance(event, ReasoningDelta) for event in events)
            yield from self._release(events)
            if token.logprob is not None:
                yield self._logprob(token)
            if self._reader.stopped:
                break
        if end := "stop" if self._reader.stopped else step.end:
            self.cancel()
            yield from self._release(self._reader.finish())
            yield self._conclude(end)

    def _release(self, events: list[Delta]) -> Iterator[Delta]:
        for event in events:
            if isinstance(event, CallEnd):
                tool = next(tool for tool in self.request.tools if tool.name == event.call.name)
                try:
                    tool.schema.load(event.call.arguments)
                except InvalidResultError as error:
                    raise InvalidResultError(f"Tool {tool.name!r}: {error}") from error
            self._events.append(event)
            yield event

    def _conclude(self, end: End) -> Reply:
        if end == "stuck":
            raise GenerationError("No token is left that the grammar and logit_bias both allow.")
        request, output = self.request, self.request.output
        reply = self._reply("length" if end == "length" else "stop")
        if end == "length":
            needs_more = request.must_call or (output is not None and output.typed)
            cut = self._reader.in_call or (needs_more and not reply.tool_calls)
            if cut and request.options.on_length != "report":
                raise self.truncated()
            return reply
        if self._reader.in_call or (request.must_call and not reply.tool_calls):
            raise GenerationError("The reply ended before its tool call was whole.")
        if reply.tool_calls:
            return dataclasses.replace(reply, finish_reason="tool_calls")
        value: Any = output.load(reply.text) if output else None
        return dataclasses.replace(reply, value=value)

    def truncated(self) -> TruncatedError:
        asked, size = self.request.options.max_tokens, self._engine.context_size
        cause = (
            f"max_tokens={asked}. Raise max_tokens"
            if asked == self._max_tokens
            else f"the end of the context (n_ctx={size}), which bounds max_tokens. Raise n_ctx"
        )
        return TruncatedError(
            f"The reply was cut off after {len(self._tokens)} tokens by {cause}.",
            self._reply("length"),
        )

    def _reply(self, finish_reason: FinishReason) -> Reply:
        events, tokens, progress = self._events, self._tokens, self._progress
        pieces = self._engine.vocabulary.pieces
        scored = self._job is not None and self._job.top_logprobs is not None
        return Reply(
            text="".join(event.text for event in events if isinstance(event, TextDelta)),
            reasoning="".join(event.text for event in events if isinstance(event, ReasoningDelta)),
            tool_calls=tuple(event.call for event in events if isinstance(event, CallEnd)),
            finish_reason=finish_reason,
            usage=Usage(
                len(self._script.prompt),
                len(tokens),
                progress.cached_tokens,
                self._reasoning_tokens,
            ),
            timings=Timings(
                progress.forward_passes,
                sum(token.forced for token in tokens),
                progress.prompt_ms,
                progress.generation_ms,
            ),
            raw_text=b"".join(pieces[token.id] for token in tokens).decode(errors="replace"),
            logprobs=tuple(map(self._logprob, tokens)) if scored else None,
        )

    def _logprob(self, token: Token) -> Logprob:
        pieces = self._engine.vocabulary.pieces
        others = tuple(Logprob(pieces[other], score) for other, score in token.alternatives)
        return Logprob(pieces[token.id], token.logprob or 0.0, others)


def _token_budget(request: Request, prompt_tokens: int, context_size: int) -> int:
    if not prompt_tokens:
        raise InvalidRequestError("The prompt is empty.")
    if prompt_tokens >= context_size:
        raise ContextOverflowError(
            f"The prompt has {prompt_tokens} tokens, which leaves no room for a reply in a "
            f"context of {context_size} tokens. Shorten the prompt or raise n_ctx."
        )
    return min(request.options.max_tokens or context_size, context_size - prompt_tokens)


def _check_token_ids(request: Request, size: int) -> None:
    for token in request.options.logit_bias:
        if not 0 <= token < size:
            raise InvalidRequestError(f"logit_bias names token {token}; ids run 0 to {size - 1}.")
