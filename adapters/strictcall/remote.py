"""Generation on an OpenAI-compatible server. The server is not trusted to obey the constraint."""

import inspect
import itertools
from collections import abc
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from strictcall.driver import Ask, Program, Task, complete
from strictcall.errors import InvalidRequestError
from strictcall.grammar.syntax.recognizer import Recognizer
from strictcall.messages import Message, Reply, Request
from strictcall.options.parsing import parse_options
from strictcall.options.request import Options
from strictcall.outputs.types import Output
from strictcall.remote_reply import HttpCall, check_caller
from strictcall.strategies.examples import with_examples
from strictcall.strategies.quotes import with_sources
from strictcall.strategies.reply import warnings_of
from strictcall.wire.history import parse_messages
from strictcall.wire.openai_chat.constraint_fields import constraint_fields
from strictcall.wire.openai_chat.constraints import READERS

Given = abc.Mapping[str, Any]

_RESERVED = ("tools", "functions", "messages", "model", "stream", *READERS)
_TEACHING = ("examples", "example_ranker")
_NOT_OPENAIS = (
    *("grammar", "structured_outputs", "sources"),
    *("on_conflict", "locale", "timezone", "cache_salt", "check_invented", "on_overflow"),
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


class Remote:
    """What a `Generator` does with a server."""

    window = 16

    def __init__(self, model: RemoteModel, output: Output | None) -> None:
        self._name = model.model_name
        self._output = output
        self._fields = constraint_fields(output, model.structured_outputs) if output else {}
        self._create = model.client.chat.completions.create
        self._parameters = inspect.signature(self._create).parameters

    def check(self, options: Given, *, blocking: bool) -> None:
        """What would fail every prompt of a batch is no one prompt's failure."""
        check_caller(self._create, blocking)
        self._arguments([], options)

    def task(self, messages: Any, options: Given, with_confidence: bool) -> Task[Reply]:
        """No server tells its confidence."""
        fields = dict(options)
        given, quotes = fields.pop("sources", None), getattr(self._output, "has_quotes", False)
        warns = {"on_conflict": "warn"} if options.get("on_conflict") == "warn" else {}
        request = Request((), Options(**warns), output=self._output, truncation="value")
        teaching = {name: it for name in _TEACHING if (it := fields.pop(name, None)) is not None}
        plain = replace(request, prompt=parse_messages(messages)) if teaching else request
        if given is not None or quotes:
            # Any server is shown the sources, and its quotes are looked up in them here.
            chosen = parse_options(Options, warns if given is None else {**warns, "sources": given})
            plain = replace(request, prompt=parse_messages(messages), options=chosen)
            request = with_sources(plain)
            messages = _showing(messages, plain, request)
            if quotes and chosen.sources is not None:
                fields["sources"] = list(chosen.sources)
        arguments, constraint = self._arguments(messages, fields), " and ".join(self._fields)
        ask: Ask = complete
        if teaching:
            request = replace(request, prompt=request.prompt or plain.prompt)
            request, ask = with_examples(request, plain.with_options(**teaching), None)

        def call(asked: Request) -> HttpCall:
            turns = {"messages": _after_examples(messages, asked.examples)}
            return HttpCall(asked, self._create, arguments | turns, constraint)

        return Task(_reply_to(ask, request), call)

    def allows(self, text: str) -> bool:
        return self._output is None or Recognizer(self._output.rule()).matches(text)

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


def _reply_to(ask: Ask, request: Request) -> Program[Reply]:
    reply = yield from ask(request)
    yield from reply.held
    yield from warnings_of(request, reply.shortened, reply.conflicts)
    return reply


def _after_examples(messages: Any, examples: abc.Sequence[Message]) -> Any:
    if not examples:
        return messages
    roles = (message.get("role") for message in messages)
    at = len(list(itertools.takewhile(lambda role: role in ("system", "developer"), roles)))
    turns = [{"role": turn.role, "content": turn.content} for turn in examples]
    return [*messages[:at], *turns, *messages[at:]]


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
