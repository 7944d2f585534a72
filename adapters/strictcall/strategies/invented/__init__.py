"""Finds the required arguments that nobody gave, and lists each as a conflict.

A wrong alarm stops a good agent, so every rule in this package leans toward letting a call through.
"""

import dataclasses

from strictcall.driver import Ask, Program
from strictcall.messages import INVENTED, Conflict, Reply, Request
from strictcall.strategies.invented.arguments import Argument, required_arguments
from strictcall.strategies.invented.second_look import follows, may_follow
from strictcall.strategies.invented.sources import Conversation, has_source, is_share

# The reason for an identifier that an earlier call of the same reply may be about to find.
NOT_LOOKED_UP = "nobody has given it yet"
# Further doubts in one reply are let through.
_MOST_LOOKS = 8


def checks_invented(request: Request) -> bool:
    """Only a model that may answer in text can ask."""
    may_answer = request.tool_choice == "auto" or request.allows_prose
    options = request.options
    return bool(request.tools and options.check_invented and may_answer and not options.prefill)


def find_invented(ask: Ask, request: Request) -> Program[Reply]:
    reply = yield from ask(request)
    given = tuple(message for message in request.messages if not message.added)
    # What an image shows is not known here.
    if not reply.tool_calls or any(message.images for message in given):
        return reply
    request = dataclasses.replace(request, prompt=given)
    conversation = Conversation(request)
    arguments = list(required_arguments(request, reply))
    doubts = [it for it in arguments if not has_source(it, conversation)]
    doubts = [it for it in doubts if not is_share(it, arguments, conversation)]
    invented = [it for it in doubts if not may_follow(it, conversation)]
    unclear = [it for it in doubts if it not in invented][:_MOST_LOOKS]
    looks = yield [follows(ask, request, reply, it) for it in unclear]
    invented += (it for it, look in zip(unclear, looks, strict=True) if not look.follows)
    passes = reply.timings.forward_passes + sum(look.passes for look in looks)
    found = (_conflict(it, reply) for it in doubts if it in invented)
    return dataclasses.replace(
        reply,
        conflicts=(*reply.conflicts, *found),
        timings=dataclasses.replace(reply.timings, forward_passes=passes),
    )


def _conflict(argument: Argument, reply: Reply) -> Conflict:
    follows_another = reply.tool_calls[0].name != argument.tool.name
    reason = NOT_LOOKED_UP if argument.is_identifier and follows_another else "nobody gave it"
    path, value = argument.path, argument.value
    return Conflict(path, value, value, INVENTED, argument.call, reason=reason, in_action=True)
