"""Turns a request into the jobs that the engine runs, or refuses it."""

import dataclasses
import hashlib
import json
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable
from functools import cached_property
from typing import Any

from strictcall.chat.format import ChatFormat
from strictcall.chat.reply.escapes import plain_text
from strictcall.engine.engine import Engine
from strictcall.engine.job import Checks, Job, Progress, Step
from strictcall.errors import ContextOverflowError, InvalidRequestError
from strictcall.grammar.backends.compiler import Backend
from strictcall.grammar.ending import Position
from strictcall.grammar.ending.closing import admits
from strictcall.grammar.filters.allowed import OnlyTokens
from strictcall.grammar.filters.base import FreeText
from strictcall.grammar.filters.prefixes import RequirePrefix
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.rules import concat
from strictcall.messages import Request
from strictcall.outputs.text import ChoiceOutput
from strictcall.outputs.types import Output
from strictcall.schema import Schema


class Plan:
    def __init__(
        self, engine: Engine, chat: ChatFormat, request: Request, backend: Backend
    ) -> None:
        self.engine = engine
        self.request = request
        self.dialect = chat.dialect
        self._scope = _cache_scope(request)
        self.vocabulary = engine.vocabulary
        # Known text that is generated again so that its last token heals. It is not in the reply.
        self.echo = b""
        self.echo_tokens = 0
        self._check_ids("logit_bias", request.options.logit_bias)
        self._check_ids("allowed_token_ids", request.options.allowed_token_ids or ())
        request, begun = _split_final_message(request)
        # Plain texts are scored as the answer itself, past any reasoning.
        answering = bool(begun or (request.candidates and not (request.tools or request.output)))
        self.rendered = chat.render(request, answering=answering, as_regex=backend == "outlines")
        prefill = request.options.prefill
        if request.output:
            prefill = begun + prefill
        elif begun:
            prompt = self.rendered.prompt + self.vocabulary.encode_text(begun, continuation=True)
            self.rendered = dataclasses.replace(self.rendered, prompt=prompt)
        self.prompt_tokens = len(self.rendered.prompt)
        self.max_tokens = self._budget()
        if isinstance(request.prompt, str) or (begun and not request.output):
            self._take_back_last_token()
        # What the output has to begin with.
        self.dictated = self.echo + prefill.encode()
        outputs = [request.output, *(tool.schema for tool in request.callable_tools)]
        self.schemas = [output for output in outputs if isinstance(output, Schema)]
        self.conventions = self.request.conventions
        # Scoring writes nothing, so it needs no grammar.
        self.matcher = None if request.candidates else self._matcher(backend, prefill)
        rule = self.rendered.rule if request.options.on_length == "close" else None
        # Where the search for a short ending begins.
        self.start = Position.start(rule()) if rule else None

    @cached_property
    def literal_text(self) -> str:
        return plain_text(self.conventions.texts)

    def checks_meaning_of(self, output: Output | None) -> bool:
        """A regex or a grammar, like a list of tokens, asks for text and not for a value."""
        is_value = isinstance(output, Schema | ChoiceOutput)
        return is_value and self.request.options.allowed_token_ids is None

    def checks(self, dictated: int) -> Checks | None:
        """For a job whose output begins with so many tokens that are not the model's choice."""
        output, dialect = self.request.output, self.dialect
        if not any(map(self.checks_meaning_of, (output, *self.schemas))):
            return None
        # A closing bracket shows that the model ended the value. A quote or a tag may not.
        ends_itself = output is None or (
            isinstance(output, Schema) and output.root.types <= {"object", "array"}
        )
        calls = bool(self.request.callable_tools)
        if not ends_itself or (calls and dialect.tags):
            return Checks(dictated)
        closing = dialect.call_close + dialect.section_close if calls else ""
        return Checks(dictated, closing.rstrip().encode())

    def prompt_fields(self) -> dict[str, Any]:
        """What every job for this prompt has in common."""
        return {
            "prompt": self.rendered.prompt,
            "images": self.rendered.images,
            "scope": self._scope,
            "persistent": self.request.options.cache_prompt,
        }

    def _budget(self) -> int:
        size = self.engine.context_size
        if not self.prompt_tokens:
            raise InvalidRequestError("The prompt is empty.")
        if self.prompt_tokens >= size:
            raise ContextOverflowError(
                f"The prompt has {self.prompt_tokens} tokens, which leaves no room for a reply in "
                f"a context of {size} tokens. Shorten the prompt or raise n_ctx."
                + _about_turns(self.request)
                + _about_tools(self.request)
            )
        return min(self.request.options.max_tokens or size, size - self.prompt_tokens)

    def _take_back_last_token(self) -> None:
        rendered, rule = self.rendered, self.rendered.rule
        *prompt, last = rendered.prompt
        echo = self.vocabulary.pieces[last]
        text = echo.decode(errors="ignore")
        restricted = self.request.options.allowed_token_ids is not None
        if not prompt or restricted or text.encode() != echo or not self.vocabulary.can_grow(last):
            return
        self.echo, self.echo_tokens = echo, 1
        self.rendered = dataclasses.replace(
            rendered,
            prompt=prompt,
            rule=(lambda: concat(text, rule())) if rule else None,
            rule_key=(text, rendered.rule_key),
        )

    def _matcher(self, backend: Backend, prefill: str) -> Matcher | None:
        rendered, vocabulary, allowed = self.rendered, self.vocabulary, self._allowed_tokens()
        matcher: Matcher = FreeText(vocabulary)
        if rendered.rule:
            matcher = self.engine.compiler.matcher(
                rendered.rule_key, rendered.rule, backend, rendered.markers
            )
            matcher = rendered.add_filters(matcher) if rendered.add_filters else matcher
        elif allowed is None and not self.echo and not prefill:
            return None
        if allowed is not None:
            matcher = OnlyTokens(matcher, vocabulary, allowed)
        if prefill:
            tokens = vocabulary.encode_text(
                self.echo.decode() + prefill, rendered.markers, continuation=True
            )
            if not admits(matcher, tokens):
                raise InvalidRequestError(
                    f"No valid reply begins with the prefill {prefill!r:.80}."
                )
        if self.dictated:
            matcher = RequirePrefix(matcher, vocabulary, self.dictated, rendered.markers)
        return matcher

    def _allowed_tokens(self) -> set[int] | None:
        options = self.request.options
        if options.allowed_token_ids is None:
            return None
        allowed = set(options.allowed_token_ids)
        if options.allow_end_tokens:
            stops = (self.vocabulary.encode([stop], continuation=True) for stop in options.stop)
            allowed |= self.vocabulary.ends | {tokens[0] for tokens in stops if len(tokens) == 1}
        return allowed

    def _check_ids(self, name: str, tokens: Iterable[int]) -> None:
        size = len(self.vocabulary.pieces)
        for token in tokens:
            if not 0 <= token < size:
                raise InvalidRequestError(f"{name} names token {token}; ids run 0 to {size - 1}.")


def _cache_scope(request: Request) -> str:
    if not request.options.cache_prompt:
        # No other request has it, and this one's later jobs still find the prompt.
        return uuid.uuid4().hex
    if not (request.scope or request.options.cache_salt):
        return ""
    owner = json.dumps([request.scope, request.options.cache_salt])
    return hashlib.sha256(owner.encode()).hexdigest()


def _about_turns(request: Request) -> str:
    if request.options.on_overflow == "trim":
        return " Trimming keeps the system text, the tools, the task and the newest turn."
    if all(message.role in ("system", "user") for message in request.messages):
        return ""
    return " on_overflow='trim' shortens old tool results, and drops the oldest turns."


def _about_tools(request: Request) -> str:
    if len(request.tools) < 2:
        return ""
    advice = "a lower max_tools shows fewer"
    if not request.options.max_tools:
        advice = "max_tools=N shows only the N that fit the conversation best"
    return f" It lists {len(request.tools)} tools; {advice}."


def _split_final_message(request: Request) -> tuple[Request, str]:
    """Takes off a last assistant message that the reply is to continue."""
    messages, asked = request.prompt, request.options.continue_final_message
    possible = (
        not isinstance(messages, str)
        and len(messages) > 1
        and messages[-1].role == "assistant"
        and not (messages[-1].tool_calls or request.tools)
    )
    if asked and not possible:
        raise InvalidRequestError(
            "continue_final_message needs an assistant message after the others, and no tools."
        )
    # Agents ask for a typed summary after their last answer, which is not its beginning.
    wants_to_continue = request.output is None if asked is None else asked
    if isinstance(messages, str) or not (possible and wants_to_continue):
        return request, ""
    return dataclasses.replace(request, prompt=messages[:-1]), messages[-1].content


class Jobs:
    """The engine's jobs for one request, and their steps until they are read."""

    deliver: Callable[[Step | Exception], None]

    def __init__(self, engine: Engine) -> None:
        # The work done for each job, in the order of their submission.
        self.progress: list[Progress] = []
        # The tokens that its probes have written.
        self.probed = 0
        self._engine = engine
        self._open: dict[Job, tuple[int, deque[Step]]] = {}
        self._closed = False
        self._outputs: deque[list[int]] = deque(maxlen=3)

    def submit(self, **fields: Any) -> Job:
        job = Job(deliver=self.deliver, earlier=list(self._outputs), **fields)
        self._outputs.append(job.output)
        self._open[job] = (len(self.progress), deque())
        self.progress.append(Progress())
        # Another thread may cancel the request at any point of this.
        job.cancelled = self._closed
        self._engine.submit(job)
        return job

    def receive(self, step: Step) -> None:
        if step.job in self._open:
            number, steps = self._open[step.job]
            self.progress[number] = step.progress
            steps.append(step)

    def next_step(self, job: Job) -> Generator[None, None, Step]:
        """Yields for as long as there is none."""
        _, steps = self._open[job]
        while not steps:
            yield
        return steps.popleft()

    def end(self, job: Job) -> None:
        job.cancelled = True
        del self._open[job]

    def cancel(self) -> None:
        self._closed = True
        for job in list(self._open):
            job.cancelled = True
