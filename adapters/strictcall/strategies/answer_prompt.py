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


def _asking_for(request: Request, prose: str) -> Request:
    """No tool can act in it."""
    results = tuple(tool for tool in request.callable_tools if tool.is_result)
    if not request.must_call:
        request, question = dataclasses.replace(request, tool_choice="none"), _AS_JSON
    else:
        question = _AS_CALL.format(" or ".join(tool.name for tool in results), prose)
        if len(results) == 1:
            request = dataclasses.replace(request, tool_choice=results[0])
        else:
            request = dataclasses.replace(request, tools=results, parallel_calls=False)
    if not prose:
        return request
    return request.followed_by(Message("assistant", prose), Message("user", question))
