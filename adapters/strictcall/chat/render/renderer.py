"""Renders a conversation with one template, so that all of it reaches the prompt.

Whether a template shows all of a conversation is checked by its shape: a stand-in with an odd word
in place of each text. Where it does not, the least repair is found.
"""

import dataclasses
import functools
import itertools
import json
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from strictcall import exact_json
from strictcall.chat.dialect import Dialect
from strictcall.chat.profile import Profile, TemplateSupport
from strictcall.chat.render import history, tool_listing
from strictcall.chat.render.placeholders import Protect, SpecialTokenEscaper
from strictcall.chat.render.tool_listing import HiddenParameters
from strictcall.chat.template import LimitError
from strictcall.errors import TemplateError
from strictcall.exact_json import load_arguments
from strictcall.messages import Message, Role, ToolCall
from strictcall.schema import schema_of
from strictcall.tools import Tool

_QUESTION = Message("user", "Hello.")
_logger = logging.getLogger(__name__)

Render = Callable[[Sequence[Message], Sequence[Tool], TemplateSupport], str]
# Mildest first. With all of them, a template needs to show no more than one user's turn.
_REPAIRS: tuple[dict[str, Any], ...] = (
    {"reasoning_beside_text": False},
    {"text_beside_calls": False},
    {"late_system": False},
    {"any_order": False},
    {"any_ids": False},
    {"several_calls": False},
    {"lists_tools": False},
    {"system": False},
    {"shows_results": False},
    {"shows_calls": False},
    {"several_turns": False, "shows_calls": False},
)
# A template treats a conversation's ends apart, and the turns between them alike.
_LAST_TURNS = 24


class TurnShape(NamedTuple):
    role: Role
    has_text: bool
    has_reasoning: bool
    calls: int
    # For a result, which of the latest calls it answers.
    answers: int | None


class Renderer:
    def __init__(self, profile: Profile, dialect: Dialect, escaper: SpecialTokenEscaper) -> None:
        """Raises `TemplateError` if the template does not show even a user's text."""
        self._template = profile.template
        self._support = profile.support
        self._dialect = dialect
        self._escaper = escaper
        self._parameters = HiddenParameters(self._render_tool)
        self._support_for = functools.lru_cache(256)(self._audit)
        self._support_for(shape_of([_QUESTION]), False)

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], variables: dict[str, Any]
    ) -> str:
        """Text for the escaper. A template that refuses is asked again with simpler input."""
        checked = self._support_for(shape_of(messages), bool(tools))
        plain = dataclasses.replace(checked, any_order=False, late_system=False)
        attempts = [(checked, False), (plain, True)]
        if tools:
            attempts.append((dataclasses.replace(plain, lists_tools=False), True))
        attempts.append((plainest(checked), True))
        refusals: list[TemplateError] = []
        for support, complete in attempts:
            try:
                rendered = self._render(messages, tools, support, variables, complete)
            except LimitError:
                raise
            except TemplateError as error:
                refusals.append(error)
                continue
            if refusals:
                _logger.info("%s. It was given simpler turns and tool schemas.", refusals[0])
            return rendered
        raise refusals[0]

    def _audit(self, shape: tuple[TurnShape, ...], with_tools: bool) -> TemplateSupport:
        render = functools.partial(self._render, variables={}, complete=True)
        support = repaired(self._support, shape, with_tools, render)
        if changed := [
            name for name, it in vars(support).items() if it != vars(self._support)[name]
        ]:
            _logger.info("The chat template loses a part of such a conversation: %s.", changed)
        return support

    def _render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool],
        support: TemplateSupport,
        variables: dict[str, Any],
        complete: bool,
    ) -> str:
        listed = tools if support.takes_tools and support.lists_tools else ()
        if tools and not listed:
            messages = history.with_system_note(messages, tool_listing.describe(tools))
        turns = history.fit(messages, support)
        functions = [
            self._parameters.described(tool_listing.definition(tool, support, complete))
            for tool in listed
        ]
        given = tool_listing.tool_variables(self._template, functions)

        def render(protect: Protect) -> str:
            fields = [protect(history.template_message(turn, support)) for turn in turns]
            # These hold markers, so they are added once the users' text has been escaped.
            for turn, entry in zip(turns, fields, strict=True):
                if turn.tool_calls and not support.shows_calls:
                    entry["content"] += self._written(turn.tool_calls, protect)
                    del entry["tool_calls"]
            if tools and not listed:
                example = self._dialect.write_calls([tool_listing.EXAMPLE_CALL])
                fields[0]["content"] += f"\n\nCall a tool like this:\n{example.strip()}"
            if not support.several_turns:
                fields = [history.as_transcript(fields)]
            return self._template.render(
                messages=[history.with_parts(entry, support) for entry in fields],
                add_generation_prompt=True,
                **protect({**given, **variables}),
            )

        return self._escaper.render(render)

    def _render_tool(self, function: tool_listing.Definition) -> str:
        question = history.template_message(_QUESTION, self._support)
        return self._template.render(
            messages=[history.with_parts(question, self._support)],
            add_generation_prompt=True,
            **tool_listing.tool_variables(self._template, [function]),
        )

    def _written(self, calls: Sequence[ToolCall], protect: Protect) -> str:
        fields = (protect([call.id, call.name, load_arguments(call.arguments)]) for call in calls)
        escaped = [
            ToolCall(label, name, exact_json.dumps(value, allow_nan=True))
            for label, name, value in fields
        ]
        return self._dialect.write_calls(escaped)


def shape_of(messages: Sequence[Message]) -> tuple[TurnShape, ...]:
    start = max(0, len(messages) - _LAST_TURNS)
    while start and messages[start].role == "tool" and len(messages) - start < 4 * _LAST_TURNS:
        start -= 1
    opening = [turn for turn in messages[: min(start, 2)] if turn.role in ("system", "user")]
    # Few turns have both text and calls, so one that does is checked however old it is.
    remarks = (at for at in range(start) if messages[at].tool_calls and messages[at].content)
    if (at := next(remarks, None)) is not None:
        results = itertools.takewhile(lambda turn: turn.role == "tool", messages[at + 1 : start])
        opening += [messages[at], *results]
    shape = []
    places: dict[str | None, int] = {}
    for turn in (*opening, *messages[start:]):
        if turn.role == "assistant":
            places = {call.id: index for index, call in enumerate(turn.tool_calls)}
        answers = places.get(turn.tool_call_id)
        calls = len(turn.tool_calls)
        shape.append(TurnShape(turn.role, bool(turn.content), bool(turn.reasoning), calls, answers))
    return tuple(shape)


def repaired(
    support: TemplateSupport, shape: Sequence[TurnShape], with_tools: bool, render: Render
) -> TemplateSupport:
    """`support`, less what the template turns out not to have for this shape."""
    messages, tools, words = _stand_in(shape, with_tools)

    def fault(repairs: Sequence[dict[str, Any]]) -> str | None:
        try:
            rendered = render(messages, tools, _with(support, repairs))
        except LimitError:
            raise
        except TemplateError as error:
            return str(error)
        lost = next((what for word, what in words.items() if word not in rendered), None)
        return lost and f"The chat template leaves out {lost}"

    if not (reason := fault(())):
        return support
    counts = range(1, len(_REPAIRS) + 1)
    needed = next((list(_REPAIRS[:count]) for count in counts if not fault(_REPAIRS[:count])), None)
    if needed is None:
        raise TemplateError(reason)
    for repair in reversed(needed[:-1]):
        if not fault(fewer := [it for it in needed if it is not repair]):
            needed = fewer
    return _with(support, needed)


def plainest(support: TemplateSupport) -> TemplateSupport:
    """For a template that refuses something in the texts themselves."""
    return _with(support, _REPAIRS[:-1])


def _with(support: TemplateSupport, repairs: Sequence[dict[str, Any]]) -> TemplateSupport:
    return dataclasses.replace(support, **{k: v for it in repairs for k, v in it.items()})


def _stand_in(
    shape: Sequence[TurnShape], with_tools: bool
) -> tuple[list[Message], list[Tool], dict[str, str]]:
    """Also returns the words that must be shown, each with what it stands for."""
    words: dict[str, str] = {}

    def word(what: str) -> str:
        words[made := f"zq{len(words)}qz"] = what
        return made

    messages: list[Message] = []
    calls: tuple[ToolCall, ...] = ()
    for place, turn in enumerate(shape):
        what = "a tool's result" if turn.role == "tool" else f"the text of a {turn.role} message"
        text = word(what) if turn.has_text else ""
        message = Message(turn.role, text, reasoning="Thought" if turn.has_reasoning else "")
        if turn.role == "assistant":
            calls = tuple(
                ToolCall(f"{place:04}x{at:04}", "zqfirst", json.dumps({"key": word("a call")}))
                for at in range(turn.calls)
            )
            message = dataclasses.replace(message, tool_calls=calls)
        elif turn.role == "tool":
            label = "unknown" if turn.answers is None else calls[turn.answers].id
            message = dataclasses.replace(message, tool_call_id=label, name="zqfirst")
        messages.append(message)
    schema = schema_of({"type": "object", "properties": {"key": {"type": "string"}}})
    names = ("zqfirst", word("a tool's name")) if with_tools else ()
    return messages, [Tool(name, word("a tool's description"), schema) for name in names], words
