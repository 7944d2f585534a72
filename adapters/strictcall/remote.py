"""Generation on an OpenAI-compatible server. The server is not trusted to obey the constraint."""

import asyncio
import contextlib
import inspect
import itertools
import threading
from collections import abc
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from strictcall.errors import InvalidRequestError
from strictcall.grammar.syntax.recognizer import Recognizer
from strictcall.messages import Request
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.outputs.types import Output
from strictcall.remote_reply import RemoteCall
from strictcall.result import Result
from strictcall.turn import waiting
from strictcall.turn.quoting import with_sources
from strictcall.wire.openai_chat.constraint_fields import constraint_fields
from strictcall.wire.openai_chat.constraints import READERS
from strictcall.wire.openai_chat.history import parse_messages

Given = abc.Mapping[str, Any]

_BATCH_REQUESTS = 16
_RESERVED = ("tools", "functions", "messages", "model", "stream", *READERS)
_NOT_OPENAIS = (
    *("grammar", "structured_outputs", "sources"),
    *("on_conflict", "locale", "timezone", "cache_salt"),
)


@dataclass(frozen=True)
class RemoteModel:
    """A model behind `openai.OpenAI`, `openai.AsyncOpenAI` or a client of the same shape.

    `structured_outputs` sends regexes, choices and grammars in vLLM's field, not in `grammar`.
    """

    client: Any = field(repr=False)
    model_name: str = ""
    _: KW_ONLY
    structured_outputs: bool = False

    def __post_init__(self) -> None:
        if not hasattr(getattr(self.client, "chat", None), "completions"):
            raise InvalidRequestError(
                f"RemoteModel takes an OpenAI client, not {type(self.client).__name__}."
            )


class RemoteGenerator:
    def __init__(self, model: RemoteModel, output: Output | None) -> None:
        self._name = model.model_name
        self._output = output
        self._fields = constraint_fields(output, model.structured_outputs) if output else {}
        self._create = model.client.chat.completions.create
        self.is_async = inspect.iscoroutinefunction(inspect.unwrap(self._create))
        self._parameters = inspect.signature(self._create).parameters

    def result(self, messages: Any, options: Given, *, rated: bool = False) -> Result[Any]:
        """No server rates its values, so `rated` adds nothing."""
        create, call = self._blocking(), self._call(messages, options)
        with call.raising_ours():
            call.reply.add(create(**call.arguments), "message")
        return call.result()

    def stream(self, messages: Any, options: Given) -> abc.Generator[str]:
        create, call = self._blocking(), self._call(messages, options)

        def texts() -> abc.Generator[str]:
            with (
                call.raising_ours(),
                contextlib.closing(create(**call.arguments, stream=True)) as chunks,
            ):
                yield from filter(None, (call.reply.add(chunk, "delta") for chunk in chunks))
            call.result()

        return texts()

    def as_completed(
        self, conversations: list[Any], options: Given, stop: threading.Event | None
    ) -> abc.Generator[tuple[int, Result[Any] | Exception]]:
        # What would fail every prompt is no one prompt's failure.
        self._blocking()
        self._arguments([], options)

        def outcome(index: int) -> tuple[int, Result[Any] | Exception]:
            try:
                return index, self.result(conversations[index], options)
            except Exception as error:
                return index, error

        pool = ThreadPoolExecutor(_BATCH_REQUESTS)
        try:
            calls = [pool.submit(outcome, index) for index in range(len(conversations))]
            for call in futures.as_completed(calls):
                if stop and stop.is_set():
                    return
                yield call.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    async def aresult(self, messages: Any, options: Given, *, rated: bool = False) -> Result[Any]:
        if not self.is_async:
            return await asyncio.to_thread(self.result, messages, options)
        call = self._call(messages, options)
        with call.raising_ours():
            call.reply.add(await self._create(**call.arguments), "message")
        return await self._judged(call)

    async def astream(self, messages: Any, options: Given) -> abc.AsyncGenerator[str]:
        if not self.is_async:
            # One thread reads and closes the stream, so the close waits for a read in progress.
            texts, thread = self.stream(messages, options), ThreadPoolExecutor(1)
            try:
                while text := await asyncio.wrap_future(thread.submit(next, texts, "")):
                    yield text
            finally:
                thread.submit(texts.close)
                thread.shutdown(wait=False)
            return
        call = self._call(messages, options)
        with call.raising_ours():
            async with await self._create(**call.arguments, stream=True) as chunks:
                async for chunk in chunks:
                    if text := call.reply.add(chunk, "delta"):
                        yield text
        await self._judged(call)

    async def async_as_completed(
        self, conversations: list[Any], options: Given
    ) -> abc.AsyncGenerator[tuple[int, Result[Any] | Exception]]:
        self._arguments([], options)
        places = asyncio.Semaphore(_BATCH_REQUESTS)

        async def outcome(index: int) -> tuple[int, Result[Any] | Exception]:
            try:
                async with places:
                    return index, await self.aresult(conversations[index], options)
            except Exception as error:
                return index, error

        calls = [asyncio.create_task(outcome(index)) for index in range(len(conversations))]
        try:
            for call in asyncio.as_completed(calls):
                yield await call
        finally:
            for task in calls:
                task.cancel()

    def allows(self, text: str) -> bool:
        return self._output is None or Recognizer(self._output.rule()).matches(text)

    def _blocking(self) -> Any:
        if self.is_async:
            raise InvalidRequestError("An async client needs acall, astream or abatch.")
        return self._create

    async def _judged(self, call: RemoteCall) -> Result[Any]:
        """Users' validators may be slow, so they do not run on the event loop."""
        validates = getattr(call.output, "checked_after", ())
        return await waiting.on_thread(call.result) if validates else call.result()

    def _call(self, messages: Any, options: Given) -> RemoteCall:
        output, fields = self._output, dict(options)
        given, quotes = fields.pop("sources", None), getattr(output, "has_quotes", False)
        if given is not None or quotes:
            # Any server is shown the sources, and its quotes are looked up in them here.
            chosen = parse_options(Options, {"sources": given})
            plain = Request(parse_messages(messages), chosen, output=output)
            request = with_sources(plain)
            output, messages = request.output, _showing(messages, plain, request)
            if quotes and chosen.sources is not None:
                fields["sources"] = list(chosen.sources)
        warns = options.get("on_conflict") == "warn"
        return RemoteCall(
            self._arguments(messages, fields), output, " and ".join(self._fields), warns
        )

    def _arguments(self, messages: Any, options: Given) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        extra = dict(options.get("extra_body") or {})
        for name in _RESERVED:
            if name in options or name in extra:
                raise InvalidRequestError(f"A Generator does not take {name}.")
        for name, value in {**options, **self._fields}.items():
            # Raising at the token limit is done here, and few servers know that field.
            if name != "extra_body" and (name, value) != ("on_length", "raise"):
                (arguments if self._takes(name) else extra)[name] = value
        if extra:
            arguments["extra_body"] = extra
        return {"model": self._name, "messages": messages, **arguments}

    def _takes(self, name: str) -> bool:
        """The client names only OpenAI's own fields, and sends the others from `extra_body`."""
        takes_any = any(known.kind is known.VAR_KEYWORD for known in self._parameters.values())
        return name in self._parameters or (takes_any and name not in _NOT_OPENAIS)


def _showing(messages: Any, plain: Request, shown: Request) -> Any:
    """The user's own messages, with the text that `with_sources` put before one of them."""
    if shown.prompt is plain.prompt:
        return messages
    changed = []
    before: Any
    after: Any
    for message, before, after in itertools.zip_longest(messages, plain.prompt, shown.prompt):
        if message is None:
            message = {"role": "user", "content": after.content}
        elif after is not before and isinstance(message.get("content"), list | tuple):
            added = {"type": "text", "text": after.content.removesuffix(before.content)}
            message = {**message, "content": [added, *message["content"]]}
        elif after is not before:
            message = {**message, "content": after.content}
        changed.append(message)
    return changed
