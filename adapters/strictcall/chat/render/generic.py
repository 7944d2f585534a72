"""The dialect for templates that know no tools: calls and results travel as ordinary turns."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from strictcall.chat.dialect import Dialect, Tags
from strictcall.chat.render import generic_prompt as wording
from strictcall.chat.render.schema_text import describe_fields
from strictcall.chat.reply.layout import literal_start
from strictcall.chat.template import Template
from strictcall.errors import InvalidRequestError
from strictcall.messages import Message, Request
from strictcall.tools import Tool

NoActionSetting = bool | str | Mapping[str, str] | None

GENERIC = Dialect(
    name="generic",
    native=False,
    call_open="Call: {name}(",
    call_close=")",
    separator="\n",
    # Small models know keyword arguments from code, and fill them in better than a JSON object.
    tags=Tags("{key}=", separator=", ", quoted=True),
    interlude=None,
    origin="the fallback: the model has no usable chat template",
)


class GenericFormat:
    """Rewrites a conversation with tools as one of plain system, user and assistant turns."""

    def __init__(self, no_action: NoActionSetting, function_template: str | None) -> None:
        self._no_action = _parse_no_action(no_action)
        self.customised = no_action is not None or bool(function_template)
        self._offered = no_action is not False
        source = function_template or wording.FUNCTION_TEMPLATE
        self._template = Template(source, "function template")
        # The example is written for our own template, so a user's replaces it too.
        self._example = not function_template

    def text_opener(self, request: Request) -> str | None:
        """What a reply that is no call starts with. None if it has to be a call."""
        if request.must_call or not (self._offered or request.output or not request.callable_tools):
            return None
        return opener(self.no_action(request.tools))

    def rewrite(self, messages: Sequence[Message], request: Request) -> list[Message]:
        if not request.tools:
            return list(_plain_turns(messages, "", ""))
        name = self.no_action(request.tools)
        system = list(itertools.takewhile(lambda message: message.role == "system", messages))
        turns = self._with_tools(messages[len(system) :], request.tools, name)
        if not self._example:
            return system + turns
        examples = [
            turn
            for tools, example in wording.worked_examples(with_text=self._offered)
            for turn in self._with_tools(example, tools, name)
        ]
        return (system or [Message("system", wording.SYSTEM)]) + examples + turns

    def _with_tools(
        self, messages: Sequence[Message], tools: Sequence[Tool], no_action: str
    ) -> list[Message]:
        turns = list(_plain_turns(messages, wording.REQUEST, opener(no_action)))
        # The first user turn is near the request, and never moves as the conversation grows.
        first = turns.pop(0) if turns and turns[0].role == "user" else Message("user")
        listing = self._template.render(
            tools=[
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema.json_schema,
                    "fields": describe_fields(tool.schema.json_schema),
                }
                for tool in tools
            ],
            no_action={**self._no_action, "name": no_action} if self._offered else None,
        )
        content = f"{listing.rstrip()}\n\n{first.content}"
        return [dataclasses.replace(first, content=content), *turns]

    def no_action(self, tools: Sequence[Tool]) -> str:
        name = self._no_action["name"]
        while any(tool.name.partition(":")[0] == name for tool in tools):
            name += "_"
        return name


def opener(no_action: str) -> str:
    return f"{literal_start(GENERIC.call_open)}{no_action}: "


def _plain_turns(messages: Sequence[Message], asking: str, answering: str) -> Iterator[Message]:
    for is_result, group in itertools.groupby(messages, lambda message: message.role == "tool"):
        if is_result:
            yield Message("user", "\n".join(wording.RESULT + result.content for result in group))
            continue
        for message in group:
            if message.tool_calls:
                lines = [message.content, GENERIC.write_calls(message.tool_calls)]
                yield Message("assistant", "\n".join(filter(None, lines)))
            else:
                prefix = {"user": asking, "assistant": answering}.get(message.role, "")
                yield dataclasses.replace(message, content=prefix + message.content)


def _parse_no_action(setting: Any) -> dict[str, str]:
    if setting is None or isinstance(setting, bool):
        return wording.NO_ACTION
    given = {"name": setting} if isinstance(setting, str) else setting
    if (
        not isinstance(given, Mapping)
        or given.keys() - wording.NO_ACTION.keys()
        or not all(isinstance(text, str) and text.strip() for text in given.values())
        or not given.get("name", "").isprintable()
    ):
        raise InvalidRequestError(
            "no_action takes False, a name, or a dict with a 'name' and a 'description'; "
            f"got {setting!r}."
        )
    return {**wording.NO_ACTION, **given}
