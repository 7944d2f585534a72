"""The grammar of a whole reply: calls, or an answer."""

from strictcall.chat.dialect import MAX_CALLS, Dialect
from strictcall.grammar.rules import Pattern, Repeat, Rule, concat, either
from strictcall.messages import Request


def reply_rule(dialect: Dialect, request: Request, text_opener: str | None) -> Rule:
    options = []
    if tools := request.callable_tools:
        named = (concat(tool.name, dialect.name_close, tool.schema.rule()) for tool in tools)
        call = concat(dialect.call_open, either(*named), dialect.call_close)
        more = Repeat(concat(dialect.separator, call), 0, MAX_CALLS - 1)
        options.append(call if request.single_call else concat(call, more))
    if text_opener is not None:
        markup = tuple(dialect.call_open + tool.name + dialect.name_close for tool in request.tools)
        answer = request.output.rule() if request.output else Pattern(r"\S(?s:.*)", markup)
        options.append(concat(text_opener, answer))
    return either(*options)
