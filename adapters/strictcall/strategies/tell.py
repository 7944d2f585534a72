"""Acts on a reply's conflicts as `on_conflict` says: tells the model of them, raises or warns."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from strictcall import exact_json, pointer
from strictcall.coercion import is_mentioned
from strictcall.driver import Ask, Program
from strictcall.errors import ConflictError, ConflictWarning, TruncatedError
from strictcall.messages import (
    AMBIGUOUS,
    INVENTED,
    TOOL,
    Conflict,
    Message,
    Reply,
    Request,
    ToolCall,
)
from strictcall.options.request import OnConflict
from strictcall.strategies.answer_prompt import without_actions
from strictcall.strategies.invented import NOT_LOOKED_UP, checks_invented

_NOT_RUN = "Error: this call was not run, because another call in the same reply was refused."
_NOT_GIVEN = (
    "Error: the call was not run, because the user has not given the {0}. "
    "Do not guess. Unless a tool can look it up, ask the user for the {0}."
)


def tell(ask: Ask, request: Request) -> Program[Reply]:
    """A bent call is withdrawn, and the model replies once more."""
    on_conflict = request.options.on_conflict
    if on_conflict in (None, "tell") or (on_conflict == "raise" and checks_invented(request)):
        held = (tool.name for tool in request.tools if on_conflict or not tool.is_result)
        request = dataclasses.replace(request, held_tools=request.held_tools.union(held))
    first = yield from _whole_reply(ask, request)
    if not request.refuses(first.conflicts):
        return first
    acts = on_conflict is None and any(conflict.in_action for conflict in first.conflicts)
    if not (first.tool_calls and (acts or on_conflict == "tell")):
        raise error_for(first)
    # Other conflicts are listed before invented values.
    if first.conflicts[0].reason == NOT_LOOKED_UP and on_conflict is None:
        return _until_first_conflict(first)
    told = _told(request, first)
    second = yield from _whole_reply(ask, told)
    if _guesses_again(first, second):
        return (yield from _question(ask, told, first, second))
    if request.refuses(second.conflicts):
        # A given value is the cause, whatever the model tried in its place.
        raise error_for(first if any(conflict.given for conflict in first.conflicts) else second)
    if _substitutes(request, first, second):
        raise error_for(first)
    return second.after(first)


def conflict_warnings(
    on_conflict: OnConflict | None,
    conflicts: Sequence[Conflict],
    calls: Sequence[ToolCall] = (),
    *,
    called: bool = False,
) -> Iterator[Warning]:
    """The warning that was asked for, if a reply has conflicts."""
    was_told = on_conflict == "tell" and (calls or called)
    if not (conflicts and (was_told or on_conflict == "warn")):
        return
    sentences = (
        f"{_wanted(conflict, ())}; once told, it called again."
        if was_told
        else f"{_wanted(conflict, calls)}; {_outcome(conflict)}."
        for conflict in conflicts
    )
    yield ConflictWarning(f"{' '.join(sentences)} Pass on_conflict= to choose.")


def error_for(reply: Reply) -> ConflictError:
    """Its `partial` has the text, and nothing that could be run or taken for a result."""
    partial = dataclasses.replace(reply, tool_calls=(), value=None, shown=(), held=())
    causes = [
        f"{_wanted(it, reply.tool_calls)}: {it.reason.rstrip('.')}." for it in reply.conflicts
    ]
    remedies = [*dict.fromkeys(map(_remedy, reply.conflicts))]
    if any(conflict.keyword != INVENTED for conflict in reply.conflicts):
        remedies.append("pass on_conflict='allow' to take a valid value instead")
    advice = f"To go on, {', or '.join(remedies)}."
    return ConflictError(" ".join([*causes, advice]), partial, reply.conflicts)


def _whole_reply(ask: Ask, request: Request) -> Program[Reply]:
    try:
        return (yield from ask(request))
    except TruncatedError as error:
        # A model that is kept from its value may never come to an end, and that is the cause.
        if error.partial and request.refuses(error.partial.conflicts):
            raise error_for(dataclasses.replace(error.partial, finish_reason="length")) from None
        raise


def _until_first_conflict(reply: Reply) -> Reply:
    """The calls before it. With their results, the model can make the others in its next turn."""
    count = min(conflict.call or 0 for conflict in reply.conflicts)
    held = (it for it in reply.held if getattr(it, "index", 0) < count)
    return dataclasses.replace(
        reply,
        tool_calls=reply.tool_calls[:count],
        call_confidences=reply.call_confidences[:count],
        held=tuple(held),
    )


def _guesses_again(first: Reply, second: Reply) -> bool:
    """Whether all that is wrong is a missing value, which the model makes up or leaves out."""
    keywords = {conflict.keyword for conflict in second.conflicts}
    has_guessed = any(it.keyword == INVENTED for it in (*first.conflicts, *second.conflicts))
    # A refused value that the user gave is the cause, whatever the model tried in its place.
    was_given = any(it.given and it.keyword != "required" for it in first.conflicts)
    return bool(keywords) and keywords <= {INVENTED, "required"} and has_guessed and not was_given


def _question(ask: Ask, told: Request, first: Reply, second: Reply) -> Program[Reply]:
    """A model that has guessed twice is left no tool, so that it asks."""
    is_news = not any(conflict.keyword == INVENTED for conflict in first.conflicts)
    told = _told(told, second) if is_news else told
    third = yield from _whole_reply(ask, without_actions(told))
    if told.refuses(third.conflicts) or not (third.text.strip() or third.tool_calls):
        raise error_for(first)
    second = second if is_news else dataclasses.replace(second, conflicts=())
    return third.after(second.after(first))


def _told(request: Request, reply: Reply) -> Request:
    """The conversation with the calls as the model wanted them, and an error for each."""
    calls, results = [], []
    for index, call in enumerate(reply.tool_calls):
        own = [conflict for conflict in reply.conflicts if conflict.call == index]
        name, arguments = call.name, exact_json.loads(call.arguments)
        for conflict in own:
            if conflict.keyword != TOOL:
                arguments = _as_wanted(arguments, conflict)
            elif conflict.wanted.isprintable() and " " not in conflict.wanted:
                name = conflict.wanted or name
        calls.append(ToolCall(call.id, name, exact_json.dumps(arguments, ensure_ascii=False)))
        results.append(Message("tool", _error(own), tool_call_id=call.id, name=name))
    asked = Message("assistant", reply.text, tuple(calls), reasoning=reply.reasoning)
    return request.followed_by(asked, *results)


def _as_wanted(arguments: Any, conflict: Conflict) -> Any:
    if not conflict.path:
        return conflict.wanted if isinstance(conflict.wanted, dict) else arguments
    wanted = pointer.MISSING if conflict.keyword == "required" else conflict.wanted
    return pointer.put(arguments, conflict.path, wanted)


def _substitutes(request: Request, first: Reply, second: Reply) -> bool:
    """Whether the model, once told, bends the call itself, where it should have asked."""
    if request.options.on_conflict == "tell":
        return any(_repeats(first, conflict, second) for conflict in first.conflicts)
    # Its own idea, it may correct.
    return any(
        _repeats(first, conflict, second) or _replaces(request, first, conflict, second)
        for conflict in first.conflicts
        if conflict.given
    )


def _repeats(first: Reply, conflict: Conflict, second: Reply) -> bool:
    """Whether the second reply has what the grammar had made of the first."""
    bent = first.tool_calls[conflict.call or 0]
    if conflict.keyword in (TOOL, "additionalProperties"):
        calls = ((call.name, call.arguments) for call in second.tool_calls)
        return (bent.name, bent.arguments) in calls
    values = _values([call for call in second.tool_calls if call.name == bent.name], conflict.path)
    return conflict.written in values and not _adds_up(values, conflict.wanted)


def _replaces(request: Request, first: Reply, conflict: Conflict, second: Reply) -> bool:
    """Whether the second reply has, in a given value's place, one that nobody gave."""
    if conflict.keyword == TOOL:
        stand_ins = {other.call for other in first.conflicts if other.keyword == TOOL}
        meant = [call.name for at, call in enumerate(first.tool_calls) if at not in stand_ins]
        called = (call.name for call in second.tool_calls)
        return conflict.written not in meant and conflict.written in called
    values = _values(second.tool_calls, conflict.path)
    if conflict.reason.endswith(AMBIGUOUS):
        return bool(values)
    # A value of a call that was not refused is no stand-in for this one.
    refused = {other.call for other in first.conflicts if other.path == conflict.path}
    kept = [call for at, call in enumerate(first.tool_calls) if at not in refused]
    others = _values(kept, conflict.path)
    are_given = (value in others or _is_from(request, value) for value in values)
    return not (_adds_up(values, conflict.wanted) or all(are_given))


def _values(calls: Sequence[ToolCall], path: str) -> list[Any]:
    found = (pointer.get(exact_json.plain_loads(call.arguments), path) for call in calls)
    return [value for value in found if value is not pointer.MISSING]


def _adds_up(values: Sequence[Any], wanted: Any) -> bool:
    """Whether several calls together do what one was not let do."""
    if all(map(exact_json.is_number, (wanted, *values))):
        return sum(map(exact_json.exact, values)) == exact_json.exact(wanted)
    are_lists = all(isinstance(it, list) for it in (wanted, *values))
    return are_lists and [item for value in values for item in value] == wanted


def _is_from(request: Request, value: Any) -> bool:
    return not isinstance(value, dict | list) and is_mentioned(value, request.conventions)


def _wanted(conflict: Conflict, calls: Sequence[ToolCall]) -> str:
    if conflict.keyword == TOOL:
        return f"The model wanted {conflict.wanted!r:.200} in place of tool {conflict.written!r}"
    known = conflict.call is not None and conflict.call < len(calls)
    tool = f" of tool {calls[conflict.call or 0].name!r}" if known else ""
    place = f"{conflict.path or 'the root'}{tool}"
    if conflict.keyword == INVENTED:
        return f"The model invented {conflict.wanted!r:.200} at {place}"
    return f"The model wanted {conflict.wanted!r:.200} at {place}, which {conflict.keyword} refuses"


def _outcome(conflict: Conflict) -> str:
    if conflict.keyword == INVENTED:
        return "nobody gave that value"
    return f"the valid value is {conflict.written!r:.200}"


def _remedy(conflict: Conflict) -> str:
    if conflict.reason.endswith(AMBIGUOUS):
        return "pass locale= or timezone= to settle it"
    if conflict.keyword == TOOL:
        return "offer that tool"
    if conflict.keyword == INVENTED:
        return "give that value, or pass check_invented=False to let the model choose it"
    if conflict.wanted is None:
        return "make the field optional"
    if conflict.keyword == "format" and "time" in conflict.reason:
        return "pass timezone= if the time lacks a zone"
    return "widen the schema or correct the input"


def _error(conflicts: Sequence[Conflict]) -> str:
    if not conflicts:
        return _NOT_RUN
    if conflicts[0].keyword == INVENTED:
        return _NOT_GIVEN.format(" and ".join(map(_subject, conflicts)))
    reasons = (f"{_subject(conflict)}: {conflict.reason}" for conflict in conflicts)
    is_given = any(conflict.given for conflict in conflicts)
    advice = "Tell the user, and do not guess." if is_given else "Correct it, and call again."
    return f"Error: the call was refused. {'; '.join(reasons)}. {advice}"


def _subject(conflict: Conflict) -> str:
    return conflict.wanted if conflict.keyword == TOOL else conflict.path[1:] or "the arguments"
