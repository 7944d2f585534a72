"""Lets an agent answer in its own words, and then asks for that answer in the request's type."""

import dataclasses

from strictcall.driver import Ask, Program
from strictcall.messages import Message, Reply, Request

_AS_JSON = "Give that answer in JSON."
# A small model that is not shown its answer again writes another.
_AS_CALL = "Call {} with this answer:\n{}"


def typed_answer(ask: Ask, request: Request) -> Program[Reply]:
    reply = yield from ask(request)
    if reply.prose is None:
        return reply
    return (yield from ask(_asking_for(request, reply.prose))).after(reply)


def without_actions(request: Request) -> Request:
    """The reply can only be an answer: text, a typed result, or a call that stands for one."""
    if not request.must_call:
        return dataclasses.replace(request, tool_choice="none")
    results = tuple(tool for tool in request.callable_tools if tool.is_result)
    if len(results) == 1:
        return dataclasses.replace(request, tool_choice=results[0])
    return dataclasses.replace(request, tools=results, parallel_calls=False)


def _asking_for(request: Request, prose: str) -> Request:
    request = without_actions(request)
    if not prose:
        return request
    names = " or ".join(tool.name for tool in request.callable_tools)
    question = _AS_CALL.format(names, prose) if request.must_call else _AS_JSON
    return request.followed_by(Message("assistant", prose), Message("user", question))
