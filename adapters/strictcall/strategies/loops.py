"""Tells a model that is about to repeat a call in vain. If it insists, the call goes through."""

import dataclasses
import json
from collections.abc import Sequence

from strictcall.driver import Ask, Program
from strictcall.exact_json import load_arguments
from strictcall.messages import Message, Reply, Request, ToolCall

_REPEATED = (
    "Not run: this call has just had the same result twice. Use that result, try something else, "
    "or answer the user. Repeat the call only if you are waiting for its result to change."
)
_OTHER = "Not run, because another call in the same reply was a repetition."
# The most steps in a cycle, as in reading a file and searching in turn.
_LONGEST_CYCLE = 4

# A tool's name and its arguments.
_Call = tuple[str, str]
# One reply's calls, each with its result.
_Step = set[tuple[_Call, str]]


def notice_loop(ask: Ask, request: Request) -> Program[Reply]:
    stuck = _repeated(_last_steps(request.messages))
    if not stuck:
        return (yield from ask(request))
    # A strategy that withdraws one call withdraws all of them.
    held = request.held_tools.union(tool.name for tool in request.tools)
    first = yield from ask(dataclasses.replace(request, held_tools=held))
    if stuck.isdisjoint(map(_key, first.tool_calls)):
        return first
    asked = Message("assistant", first.text, first.tool_calls, reasoning=first.reasoning)
    results = (
        Message(
            "tool", _REPEATED if _key(it) in stuck else _OTHER, tool_call_id=it.id, name=it.name
        )
        for it in first.tool_calls
    )
    second = yield from ask(request.followed_by(asked, *results))
    return second.after(dataclasses.replace(first, conflicts=()))


def _last_steps(messages: Sequence[Message]) -> list[_Step]:
    """Those since the user spoke, the newest first."""
    steps: list[_Step] = []
    results: dict[str | None, str] = {}
    for message in reversed(messages):
        if message.role == "user" or len(steps) == 2 * _LONGEST_CYCLE:
            break
        if message.role == "tool" and not message.images:
            results[message.tool_call_id] = message.content
        elif message.tool_calls:
            answered = (call for call in message.tool_calls if call.id in results)
            steps.append({(_key(call), results[call.id]) for call in answered})
            results = {}
    return steps


def _repeated(steps: Sequence[_Step]) -> set[_Call]:
    """The calls that would begin a cycle for the third time. A new step in between is progress."""
    return {
        call
        for length in range(1, len(steps) // 2 + 1)
        if steps[: length - 1] == steps[length : 2 * length - 1]
        for call, _ in steps[length - 1] & steps[2 * length - 1]
    }


def _key(call: ToolCall) -> _Call:
    return call.name, json.dumps(load_arguments(call.arguments), sort_keys=True, default=str)
