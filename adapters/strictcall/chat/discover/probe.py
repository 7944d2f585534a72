"""Renders made-up conversations to learn what a template does. Odd words mark their parts."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any

from strictcall.chat.profile import TemplateSupport
from strictcall.chat.render.history import template_message, with_parts
from strictcall.chat.render.tool_listing import definition, tool_variables
from strictcall.chat.template import Template
from strictcall.errors import TemplateError
from strictcall.messages import Message, ToolCall
from strictcall.schema import schema_of
from strictcall.tools import Tool

ASKED, SAID, THOUGHT, RESULT, RULE = "Zqasked", "Zqsaid", "Zqthought", "Zqresult", "Zqrule"
NAMES = ("zqfirst", "zqsecond")
IDS = ("zqlabelaa", "zqlabelbb")
KEY, OTHER_KEY, VALUE, OTHER_VALUE = "zqkeya", "zqkeyb", "zqvaluea", "zqvalueb"

_ABOUT, _DEFINED = "Zqabout", "zqdefined"
_USER = Message("user", ASKED)


def probe_tools(**properties: Any) -> tuple[Tool, ...]:
    schema = {"type": "object", "properties": properties, "required": []}
    return tuple(Tool(name, _ABOUT, schema_of(schema)) for name in NAMES)


def calling(*arguments: dict[str, Any], **fields: Any) -> Message:
    calls = zip(IDS, NAMES, map(json.dumps, arguments), strict=False)
    return Message("assistant", tool_calls=tuple(ToolCall(*call) for call in calls), **fields)


class Probe:
    def __init__(self, template: Template) -> None:
        self.template = template
        self.support = TemplateSupport()
        self._tools = probe_tools(**{key: {"type": "string"} for key in (KEY, OTHER_KEY)})
        self._learn_parts([_USER], "user", ASKED, tools=())
        # A template that cannot render this much is of no use, and its own error says why.
        self.prompt = self._render([_USER], add_generation_prompt=True, tools=())
        self._learn_turns()
        self._learn_tools()

    def render(self, *messages: Message, **variables: Any) -> str:
        """Empty if the template refuses."""
        try:
            return self._render(messages, **variables)
        except TemplateError:
            return ""

    def after_question(self, *replies: Message, **variables: Any) -> str:
        """What follows a user's text: the replies, or else the generation prompt."""
        rendered = self.render(_USER, *replies, add_generation_prompt=not replies, **variables)
        return rendered.rpartition(ASKED)[2]

    def _render(self, messages: Sequence[Message], **variables: Any) -> str:
        tools = variables.pop("tools", self._tools if self.support.takes_tools else ())
        support, complete = self.support, variables.pop("complete", True)
        listed = tool_variables(self.template, [definition(it, support, complete) for it in tools])
        return self.template.render(
            messages=[with_parts(template_message(it, support), support) for it in messages],
            **{"add_generation_prompt": False, **listed, **variables},
        )

    def _set(self, **support: Any) -> None:
        self.support = dataclasses.replace(self.support, **support)

    def _learn_parts(self, turns: list[Message], role: str, word: str, **variables: Any) -> None:
        """A role's content is text, unless `word` is shown only when it is a list of parts."""
        before = self.support.parts
        if word not in self.render(*turns, add_generation_prompt=True, **variables):
            self._set(parts=before | {role})
            rendered = self.render(*turns, add_generation_prompt=True, **variables)
            if word not in rendered or repr(word) in rendered:
                self._set(parts=before)

    def _learn_turns(self) -> None:
        self._set(takes_tools=bool(self.render(_USER, add_generation_prompt=True)))
        said, system = Message("assistant", SAID), Message("system", RULE)
        self._learn_parts([system, _USER], "system", RULE)
        self._learn_parts([_USER, said, _USER], "assistant", SAID)
        self._set(needs_reasoning=not self.render(_USER, said))
        late = self.render(system, _USER, said, Message("system", RESULT), _USER)
        early = self.render(system, _USER)
        # Some templates start the whole prompt again at each system message.
        restarts = late.count(_ABOUT) > early.count(_ABOUT)
        self._set(
            system=RULE in early,
            late_system=RULE in late and RESULT in late and not restarts,
            shows_names=SAID in self.render(Message("user", ASKED, name=SAID)),
            any_order=self.render(said, _USER, _USER).count(ASKED) >= 2,
        )

    def _learn_arguments(self, call: Message) -> None:
        for null_content in (False, True):
            self._set(null_content=null_content, string_arguments=True)
            from_text = self.after_question(call)
            self._set(string_arguments=False)
            from_dict = self.after_question(call)
            # A template that prints the arguments as they come expects JSON text.
            printed = str({KEY: VALUE}) in from_dict and json.dumps({KEY: VALUE}) in from_text
            if VALUE in from_dict + from_text:
                self._set(string_arguments=printed or VALUE not in from_dict)
                return
        self._set(null_content=False, shows_calls=False)

    def _learn_tools(self) -> None:
        call = calling({KEY: VALUE})
        self._learn_arguments(call)
        defined = {
            "properties": {KEY: {"$ref": "#/$defs/a"}},
            "$defs": {"a": {"type": "object", "properties": {_DEFINED: {"type": "string"}}}},
        }
        tools = [Tool(NAMES[0], _ABOUT, schema_of(defined))]
        self._set(
            lists_tools=_ABOUT in self.render(_USER, add_generation_prompt=True),
            shows_definitions=_DEFINED in self.render(_USER, tools=tools, complete=False),
        )
        result = Message("tool", RESULT, tool_call_id=IDS[0], name=NAMES[0])
        self._learn_parts([_USER, call, result], "tool", RESULT)
        self._set(shows_results=RESULT in self.render(_USER, call, result))
        if self.support.shows_calls:
            self._set(
                several_calls=OTHER_VALUE in self.render(_USER, calling({}, {KEY: OTHER_VALUE})),
                any_ids=all(map(self._takes_id, ("call_" + "0-" * 20, "1", "call.0:é_"))),
            )

    def _takes_id(self, label: str) -> bool:
        call = Message("assistant", tool_calls=(ToolCall(label, NAMES[0], "{}"),))
        result = Message("tool", RESULT, tool_call_id=label, name=NAMES[0])
        return bool(self.render(_USER, call, *([result] if self.support.shows_results else [])))
