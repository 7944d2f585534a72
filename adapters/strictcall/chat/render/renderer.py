"""Renders a conversation with one template, so that all of it reaches the prompt."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

from strictcall import exact_json
from strictcall.chat.arguments import load_arguments
from strictcall.chat.dialect import Dialect
from strictcall.chat.profile import Profile, TemplateSupport
from strictcall.chat.render import audit, history, tool_listing
from strictcall.chat.render.parameters import HiddenParameters
from strictcall.chat.render.shield import Protect, Shield
from strictcall.chat.template import LimitError
from strictcall.errors import TemplateError
from strictcall.messages import Message, ToolCall
from strictcall.tools import Tool

_QUESTION = Message("user", "Hello.")
_logger = logging.getLogger(__name__)


class Renderer:
    def __init__(self, profile: Profile, dialect: Dialect, shield: Shield) -> None:
        """Raises `TemplateError` if the template does not show even a user's text."""
        self._template = profile.template
        self._support = profile.support
        self._dialect = dialect
        self._shield = shield
        self._parameters = HiddenParameters(self._render_tool)
        self._support_for = functools.lru_cache(256)(self._audit)
        self._support_for(audit.shape_of([_QUESTION]), False)

    def render(
        self, messages: Sequence[Message], tools: Sequence[Tool], variables: dict[str, Any]
    ) -> str:
        """Text for `Shield.encode`. A template that refuses is asked again with simpler input."""
        checked = self._support_for(audit.shape_of(messages), bool(tools))
        plain = dataclasses.replace(checked, any_order=False, late_system=False)
        attempts = [(checked, False), (plain, True)]
        if tools:
            attempts.append((dataclasses.replace(plain, lists_tools=False), True))
        attempts.append((audit.plainest(checked), True))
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

    def _audit(self, shape: tuple[audit.TurnShape, ...], with_tools: bool) -> TemplateSupport:
        render = functools.partial(self._render, variables={}, complete=True)
        support = audit.repaired(self._support, shape, with_tools, render)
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
            # These hold markers, so they are added once the users' text has been shielded.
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

        return self._shield.render(render)

    def _render_tool(self, function: tool_listing.Definition) -> str:
        question = history.template_message(_QUESTION, self._support)
        return self._template.render(
            messages=[history.with_parts(question, self._support)],
            add_generation_prompt=True,
            **tool_listing.tool_variables(self._template, [function]),
        )

    def _written(self, calls: Sequence[ToolCall], protect: Protect) -> str:
        fields = (protect([call.id, call.name, load_arguments(call.arguments)]) for call in calls)
        shielded = [
            ToolCall(label, name, exact_json.dumps(value, allow_nan=True))
            for label, name, value in fields
        ]
        return self._dialect.write_calls(shielded)
