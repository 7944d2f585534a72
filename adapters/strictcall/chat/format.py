"""Everything that one model's chat template decides about a request."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Literal

from strictcall.chat.bound_template import BoundTemplate
from strictcall.chat.dialect import Dialect
from strictcall.chat.render import answer_prompt, history, thinking
from strictcall.chat.render.generic import GENERIC, GenericFormat
from strictcall.chat.render.placeholders import ImageEncoder, ImagePlaceholders
from strictcall.chat.reply.answer_call import ObjectParser, closing
from strictcall.chat.reply.argument_rule import answer_key, answer_rule, optional
from strictcall.chat.reply.layout import Layout, Thinking, asked_to_see, is_mention
from strictcall.chat.reply.misplaced_calls import MisplacedCallParser
from strictcall.chat.reply.parser import Parser, ReplyParser, TextParser, WithoutFirstSpace
from strictcall.chat.reply.prose import ProseParser
from strictcall.chat.reply.reply_rule import reply_rule
from strictcall.chat.reply.unclosed_reasoning import EndInReasoning, EndsAfterCalls
from strictcall.chat.source import TemplateSetting, sources
from strictcall.errors import ArgumentWarning, InvalidRequestError, TemplateError, warn
from strictcall.grammar.filters.base import WholeMarkers
from strictcall.grammar.filters.reasoning import ReasoningBudget
from strictcall.grammar.matcher import Matcher
from strictcall.grammar.rules import Rule, concat
from strictcall.messages import Message, Request
from strictcall.vocabulary import Vocabulary

DialectSetting = Dialect | Literal["generic"] | None

_NO_TEMPLATE = (
    "This GGUF has no chat template, so it is probably not a chat model. "
    "Use an instruction-tuned model, or pass chat_template=."
)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RenderedRequest:
    """What the engine is given for a request, and how its output is read."""

    prompt: list[int]
    # None for free text. Equal keys mean equal rules.
    rule: Callable[[], Rule] | None
    rule_key: Hashable
    new_parser: Callable[[], Parser]
    # Special tokens that the rule and the parser see as their spelling.
    markers: frozenset[int] = frozenset()
    # Adds what a rule cannot say, such as a budget in tokens.
    add_filters: Callable[[Matcher], Matcher] | None = None
    # Confirms an end that stands inside reasoning.
    ends: EndsAfterCalls | None = None
    # What the reply may consist of, if it has markup.
    layout: Layout | None = None
    # What the prompt's negative ids stand for. The job must carry them.
    images: tuple[object, ...] = ()


class ChatFormat:
    def __init__(
        self,
        vocabulary: Vocabulary,
        metadata: Mapping[str, str],
        generic: GenericFormat,
        source: TemplateSetting,
        dialect: DialectSetting,
        encoder: ImageEncoder | None = None,
        no_template: str | None = None,
        check_length: Callable[[int], None] = lambda characters: None,
    ) -> None:
        if not (isinstance(dialect, Dialect | None) or dialect == "generic"):
            raise InvalidRequestError(f"dialect must be a Dialect or 'generic', not {dialect!r}.")
        self._vocabulary = vocabulary
        self._generic = generic
        self._encoder = encoder
        self._check_length = check_length

        @functools.cache
        def load(template: str | None) -> BoundTemplate | str:
            """A model without a usable template still serves raw prompts, so the error waits."""
            if not template:
                return no_template or _NO_TEMPLATE
            try:
                return BoundTemplate(vocabulary, template, dialect)
            except TemplateError as error:
                if source:
                    raise
                _logger.warning("%s", error)
                return f"{error}. Pass a working one as chat_template=."

        self.templates = sources(source, metadata)
        self._plain, self._for_tools = map(load, self.templates)
        if isinstance(self._for_tools, BoundTemplate) and self._for_tools.fell_back:
            origin = self._for_tools.dialect.origin
            warn(
                f"Tools will be called in the generic dialect, which is {origin}. "
                "Pass dialect= to describe the model's own, or dialect='generic' to accept this."
            )
        if isinstance(self._plain, BoundTemplate) and not _is_native(self._for_tools):
            # The generic dialect writes ordinary turns, which are the default template's.
            self._for_tools = self._plain
        self.dialect = GENERIC if isinstance(self._for_tools, str) else self._for_tools.dialect
        _logger.info("The tool-call dialect is %s: %s.", self.dialect.name, self.dialect.origin)
        if self.dialect.native and generic.customised:
            warn(
                "no_action and function_template belong to the generic dialect, and this model "
                "has its own. Pass dialect='generic' to use them.",
                ArgumentWarning,
            )

    def render(
        self, request: Request, *, answering: bool = False, as_regex: bool = False
    ) -> RenderedRequest:
        """With `answering`, the prompt runs up to the answer's first word, past any reasoning.

        `as_regex` is for an engine that takes the whole rule as one regex.
        """
        images = ImagePlaceholders(self._encoder, request)
        rendered = self._render(request, images, answering, as_regex)
        if not (answering or request.output or isinstance(request.prompt, str)):
            plain = rendered.new_parser
            if self._bound_template(request.prompt, request).profile.spaced:
                rendered = dataclasses.replace(
                    rendered, new_parser=lambda: WithoutFirstSpace(plain())
                )
        return dataclasses.replace(rendered, images=tuple(images.tokenized))

    def _render(
        self, request: Request, images: ImagePlaceholders, answering: bool, as_regex: bool
    ) -> RenderedRequest:
        if isinstance(request.prompt, str):
            return _without_markup(self.prompt(request), request)
        bound = self._bound_template(request.prompt, request)
        wanted = False if answering else thinking.wanted(request.options, bound.profile)
        messages = tuple(history.normalized(images.marked(request.prompt), bound.profile.support))
        if request.output and not answering and (asked := self._as_call(messages, request, images)):
            return asked
        text, state = self._prompt_text(bound, messages, request, wanted)
        dialect = bound.dialect
        if answering and not text.endswith(dialect.answer_open):
            would_merge = (text[-1:] + dialect.answer_open[:1]).isalnum()
            text += f" {dialect.answer_open}" if would_merge else dialect.answer_open
        if dialect.answer_open and text.endswith(dialect.answer_open):
            dialect = dialect.inside_answer()
        layout = self._layout(dialect, bound.banned, request, state)
        shown = asked_to_see(request.prompt) if request.tools else None
        layout = dataclasses.replace(layout, continuing=answering, shown=shown, as_regex=as_regex)
        # One regex has no room for both prose and the typed answer, which then comes second.
        if layout.prose and (as_regex or not answer_prompt.may_answer_at_once(request, dialect)):
            layout = dataclasses.replace(layout, output=None)
        prompt = self._encode(text, images, bound)
        framed = bool(request.tools or bound.dialect.answer_open)
        if not (framed or layout.dialect.reasoning):
            return _without_markup(prompt, request)
        budget = None if state == "off" else request.options.reasoning_budget
        if not (framed or request.output or budget is not None or wanted is False):
            # With no rule, only the reasoning has to be told apart, whatever the prompt has closed.
            dialect = dataclasses.replace(layout.dialect, answer_close="")
            layout = Layout(dialect, "open" if state == "open" else "optional")
            return RenderedRequest(
                prompt, None, None, lambda: ReplyParser(layout), bound.reasoning_markers
            )

        ends = EndsAfterCalls(layout) if state != "off" and layout.dialect.reasoning else None

        def add_filters(matcher: Matcher) -> Matcher:
            if bound.markers:
                matcher = WholeMarkers(matcher, self._vocabulary, bound.markers)
            if ends is None or not (block := layout.dialect.reasoning):
                return matcher
            matcher = EndInReasoning(matcher, self._vocabulary, bound.markers, layout, ends)
            if budget is None:
                return matcher
            return ReasoningBudget(
                matcher,
                self._vocabulary,
                bound.markers,
                budget,
                block=block,
                is_open=state == "open",
                early_calls=layout.early_triggers,
                mentions=functools.partial(is_mention, layout.mention_in_reasoning),
            )

        return RenderedRequest(
            prompt,
            rule=lambda: reply_rule(layout),
            rule_key=layout.key,
            new_parser=lambda: _parser(layout),
            markers=bound.markers,
            add_filters=add_filters,
            ends=ends,
            layout=layout,
        )

    def prompt(self, request: Request) -> list[int]:
        if isinstance(request.prompt, str):
            thinking.refuse_for_raw_prompt(request.options)
            # A raw prompt is the user's own template, so its control spellings count.
            return self._with_bos(self._vocabulary.encode([request.prompt]))
        return self.render(request).prompt

    def reasoning_options(self, request: Request) -> tuple[str, ...]:
        """The options on reasoning that the request's template can follow."""
        if isinstance(request.prompt, str):
            return ()
        return thinking.usable_options(self._bound_template(request.prompt, request).profile)

    def _as_call(
        self, messages: tuple[Message, ...], request: Request, images: ImagePlaceholders
    ) -> RenderedRequest | None:
        """Asks for a structured answer as the arguments of a call, where that is the better way."""
        bound = self._for_tools
        if isinstance(bound, str) or not (
            tool := answer_prompt.answer_tool(request, bound.dialect)
        ):
            return None
        wanted = thinking.wanted(request.options, bound.profile)
        variables = thinking.template_variables(request.options, bound.profile, wanted)
        examples = [answer_prompt.as_call(turn, tool) for turn in request.examples]
        text = bound.renderer.render(history.with_examples(messages, examples), [tool], variables)
        # The model has one token for the space and the brace, so the space is left to it.
        text += answer_prompt.call_opening(bound.dialect, tool).removesuffix(" ")
        prompt = self._encode(text, images, bound)
        closer = closing(bound.dialect)
        return RenderedRequest(
            prompt,
            rule=lambda: concat(optional(concat(" ")), answer_rule(tool.schema), closer),
            rule_key=("arguments", tool.schema.key, closer),
            new_parser=ObjectParser,
        )

    def _bound_template(self, messages: tuple[Message, ...], request: Request) -> BoundTemplate:
        with_tools = request.tools or any(message.tool_calls for message in messages)
        bound = self._for_tools if with_tools else self._plain
        if isinstance(bound, str):
            raise TemplateError(bound)
        return bound

    def _prompt_text(
        self,
        bound: BoundTemplate,
        messages: tuple[Message, ...],
        request: Request,
        wanted: bool | None,
    ) -> tuple[str, Thinking]:
        dialect, profile = bound.dialect, bound.profile
        turns = [history.with_reasoning_apart(turn, dialect.reasoning) for turn in messages]
        turns = history.with_examples(turns, request.examples)
        if not dialect.native:
            turns = self._generic.rewrite(turns, request)
        if schema := request.output.json_schema if request.output else None:
            turns = answer_prompt.with_schema(turns, schema, request, dialect)
        variables = thinking.template_variables(request.options, profile, wanted)
        text = bound.renderer.render(turns, request.tools if dialect.native else (), variables)
        return thinking.settle(text, dialect, wanted, profile.switches_thinking)

    def _layout(
        self, dialect: Dialect, banned: tuple[str, ...], request: Request, state: Thinking
    ) -> Layout:
        if prose := request.allows_prose:
            request = dataclasses.replace(request, tool_choice="auto")
        may_answer = not request.must_call
        if dialect.interlude is not None or not dialect.native:
            # A call is no part of an answer, even where no tool may be called.
            banned += Layout(dialect, tools=request.tools).triggers(dialect.interlude or "")
        no_action = None
        if request.tools and not dialect.native:
            no_action = self._generic.no_action(request.tools)
            opener = self._generic.text_opener(request)
            may_answer = opener is not None
            dialect = dataclasses.replace(
                dialect,
                section_open=dialect.answer_open,
                trailer=dialect.answer_close,
                answer_open=dialect.answer_open + opener if opener else "",
            )
        tools, single = request.callable_tools, request.single_call
        if not tools and request.tool_choice == "auto":
            # No tool is usable. A call may still open, so that it fails and is not bent into text.
            tools = request.tools
        layout = Layout(dialect, state, tools, single, may_answer, request.output, banned)
        return dataclasses.replace(layout, prose=prose, no_action=no_action)

    def _encode(self, text: str, images: ImagePlaceholders, bound: BoundTemplate) -> list[int]:
        # Tools, schemas and sources have made the text longer than the conversation.
        self._check_length(len(text))
        return self._with_bos(images.encode(text, bound.escaper.encode))

    def _with_bos(self, tokens: list[int]) -> list[int]:
        """One start token, in place of any that stand at the start with whitespace among them."""
        bos, pieces = self._vocabulary.bos, self._vocabulary.pieces
        lead = itertools.takewhile(
            lambda it: it == bos or (it >= 0 and pieces[it].isspace()), tokens
        )
        if places := [place for place, token in enumerate(lead) if token == bos]:
            return tokens[places[-1] :]
        adds = self._vocabulary.adds_bos and bos not in tokens[:2]
        return [bos, *tokens] if adds and bos is not None else tokens


def _parser(layout: Layout) -> Parser:
    if layout.prose:
        return ProseParser(layout)
    return MisplacedCallParser(layout) if layout.tools else ReplyParser(layout)


def _is_native(bound: BoundTemplate | str) -> bool:
    return isinstance(bound, BoundTemplate) and bound.dialect.native


def _without_markup(prompt: list[int], request: Request) -> RenderedRequest:
    if not (output := request.output):
        return RenderedRequest(prompt, None, None, TextParser)
    return RenderedRequest(prompt, lambda: answer_rule(output), answer_key(output), TextParser)
