"""Everything that one model's chat template decides about a request."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any

from strictcall.chat.dialect import Dialect
from strictcall.chat.generic import GENERIC, GenericFormat
from strictcall.chat.parser import Parser, ReplyParser, TextParser
from strictcall.chat.reply_rule import reply_rule
from strictcall.chat.schema_text import describe_fields
from strictcall.chat.shield import Shield
from strictcall.chat.template import Template
from strictcall.errors import TemplateError
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.rules import Rule
from strictcall.grammar.vocabulary import Vocabulary
from strictcall.messages import Message, Request


@dataclass(frozen=True)
class Script:
    """What the engine is given for a request, and how its output is read."""

    prompt: list[int]
    # None for free text. Equal keys mean equal rules.
    rule: Callable[[], Rule] | None
    rule_key: Hashable
    new_parser: Callable[[], Parser]
    # Special tokens that the rule and the parser see as their spelling.
    markers: frozenset[int] = frozenset()
    # Whether a call that repeats an earlier one ends the reply.
    ends_on_repeat: bool = False
    # Adds what a rule cannot say, such as a budget in tokens.
    steer: Callable[[Matcher], Matcher] | None = None


class ChatFormat:
    def __init__(
        self,
        vocabulary: Vocabulary,
        metadata: Mapping[str, str],
        generic: GenericFormat,
        source: str | None,
        dialect: Dialect | None,
    ) -> None:
        source = source or metadata.get("tokenizer.chat_template")
        self.dialect = dialect or GENERIC
        self._vocabulary = vocabulary
        self._generic = generic
        self._shield = Shield(vocabulary, source or "")
        self._template = None
        if source:
            bos, eos = map(vocabulary.spelling, (vocabulary.bos, vocabulary.eos))
            self._template = Template(source, bos_token=bos, eos_token=eos)

    def script(self, request: Request) -> Script:
        prompt, output = self.prompt(request), request.output
        output_key = output.key if output else None
        if not request.tools:
            return Script(prompt, output.rule if output else None, output_key, TextParser)
        opener = self._generic.text_opener(request)
        tools = tuple((tool.name, tool.schema.key, tool.ordered) for tool in request.tools)
        callable_names = tuple(tool.name for tool in request.callable_tools)
        return Script(
            prompt,
            rule=lambda: reply_rule(self.dialect, request, opener),
            rule_key=(
                self.dialect,
                tools,
                callable_names,
                request.single_call,
                opener,
                output_key,
            ),
            new_parser=lambda: ReplyParser(self.dialect, request, opener),
            ends_on_repeat=True,
        )

    def prompt(self, request: Request) -> list[int]:
        if isinstance(request.prompt, str):
            # A raw prompt is the user's own template, so its control spellings count.
            return self._with_bos(self._vocabulary.encode([request.prompt]))
        if self._template is None:
            raise TemplateError(
                "This GGUF has no chat template, so it is probably not a chat model. "
                "Use an instruction-tuned model, or pass chat_template=."
            )
        turns = _with_schema(self._generic.rewrite(request.prompt, request), request)
        messages = self._shield.protect([_template_message(turn) for turn in turns])
        rendered = self._template.render(messages=messages, add_generation_prompt=True)
        return self._with_bos(self._shield.encode(rendered))

    def _with_bos(self, tokens: list[int]) -> list[int]:
        bos = self._vocabulary.bos
        if self._vocabulary.adds_bos and bos is not None and tokens[:1] != [bos]:
            return [bos, *tokens]
        return tokens


def _with_schema(turns: list[Message], request: Request) -> list[Message]:
    schema = request.output.json_schema if request.output else None
    if schema is None:
        return turns
    lines = ["Answer in JSON:", schema.get("description"), describe_fields(schema)]
    note = "\n".join(filter(None, lines))
    if turns[0].role != "system":
        return [Message("system", note), *turns]
    return [dataclasses.replace(turns[0], content=f"{turns[0].content}\n\n{note}"), *turns[1:]]


def _template_message(message: Message) -> dict[str, Any]:
    named = {"name": message.name} if message.name else {}
    return {"role": message.role, "content": message.content, **named}
