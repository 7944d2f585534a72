"""What `on_conflict` does with a reply's conflicts. None is its default."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from strictcall import exact_json
from strictcall.coercion import is_mentioned
from strictcall.errors import ConflictError, ConflictWarning, warn
from strictcall.messages import Conflict, Message, Reply, Request, ToolCall
from strictcall.options.request import OnConflict
from strictcall.tools import Tool
from strictcall.turn.conflicts.findings import TOOL, Finding
from strictcall.turn.conflicts.reconcile import AMBIGUOUS
from strictcall.turn.plan import Plan

_NOT_RUN = "Error: this call was not run, because another call in the same reply was refused."
_ABSENT = object()


def may_withdraw(on_conflict: OnConflict | None, tool: Tool | None) -> bool:
    """Whether a call to `tool` waits until the whole reply is known to have no conflict."""
    return tool is not None and (on_conflict == "tell" or not (on_conflict or tool.is_result))


def tells(on_conflict: OnConflict | None, reply: Reply, findings: Sequence[Finding]) -> bool:
    """Whether the reply's calls are withdrawn, and the model replies again."""
    if not reply.tool_calls:
        return False
    if on_conflict is None:
        return any(finding.in_action for finding in findings)
    return on_conflict == "tell" and bool(findings)


def raises(on_conflict: OnConflict | None, findings: Sequence[Finding]) -> bool:
    """Whether a reply with these conflicts must not reach the caller."""
    if on_conflict is None:
        return any(finding.in_action or finding.conflict.given for finding in findings)
    return on_conflict in ("raise", "tell") and bool(findings)


def announce(
    on_conflict: OnConflict | None,
    conflicts: Sequence[Conflict],
    calls: Sequence[ToolCall] = (),
    *,
    called: bool = False,
) -> None:
    """Gives the warning that was asked for, if a reply has conflicts."""
    if on_conflict == "warn":
        warn_of(conflicts, calls)
    elif on_conflict == "tell" and (calls or called):
        warn_of(conflicts, told=True)


def warn_of(
    conflicts: Sequence[Conflict], calls: Sequence[ToolCall] = (), *, told: bool = False
) -> None:
    sentences = [
        f"{_wanted(conflict, calls)}; "
        + (
            "once told, it called again."
            if told
            else f"the valid value is {conflict.written!r:.200}."
        )
        for conflict in conflicts
    ]
    if sentences:
        warn(f"{' '.join(sentences)} Pass on_conflict= to choose.", ConflictWarning)


def error_for(reply: Reply) -> ConflictError:
    """Its `partial` has the text, and nothing that could be run or taken for a result."""
    partial = dataclasses.replace(reply, tool_calls=(), value=None)
    causes = [
        f"{_wanted(it, reply.tool_calls)}: {it.reason.rstrip('.')}." for it in reply.conflicts
    ]
    remedies = [*dict.fromkeys(map(_remedy, reply.conflicts))]
    remedies.append("pass on_conflict='allow' to take a valid value instead")
    advice = f"To go on, {', or '.join(remedies)}."
    return ConflictError(" ".join([*causes, advice]), partial, reply.conflicts)


def told(request: Request, reply: Reply, findings: Sequence[Finding]) -> Request:
    """The conversation with the calls as the model wanted them, and an error for each."""
    calls, results = [], []
    for index, call in enumerate(reply.tool_calls):
        own = [finding for finding in findings if finding.conflict.call == index]
        name, arguments = call.name, exact_json.loads(call.arguments)
        for finding in own:
            if finding.conflict.keyword != TOOL:
                arguments = _as_wanted(arguments, finding.path, finding.conflict)
            elif finding.conflict.wanted.isprintable() and " " not in finding.conflict.wanted:
                name = finding.conflict.wanted or name
        calls.append(ToolCall(call.id, name, exact_json.dumps(arguments, ensure_ascii=False)))
        results.append(Message("tool", _error(own), tool_call_id=call.id, name=name))
    assert not isinstance(request.prompt, str)
    asked = Message("assistant", reply.text, tuple(calls), reasoning=reply.reasoning)
    return dataclasses.replace(request, prompt=(*request.prompt, asked, *results))


def substitutes(plan: Plan, first: Reply, findings: Sequence[Finding], second: Reply) -> bool:
    """Whether the model, once told, bends the call itself, where it should have asked."""
    if plan.request.options.on_conflict == "tell":
        return any(_repeats(first, finding, second) for finding in findings)
    # Its own idea, it may correct.
    return any(
        _repeats(first, finding, second) or _replaces(plan, first, findings, finding, second)
        for finding in findings
        if finding.conflict.given
    )


def _repeats(first: Reply, finding: Finding, second: Reply) -> bool:
    """Whether the second reply has what the grammar had made of the first."""
    conflict, path, _ = finding
    bent = first.tool_calls[conflict.call or 0]
    if conflict.keyword in (TOOL, "additionalProperties"):
        return any(
            (it.name, it.arguments) == (bent.name, bent.arguments) for it in second.tool_calls
        )
    values = [value for name, value in _values(second, path) if name == bent.name]
    return conflict.written in values and not _adds_up(values, conflict.wanted)


def _replaces(
    plan: Plan, first: Reply, findings: Sequence[Finding], finding: Finding, second: Reply
) -> bool:
    """Whether the second reply has, in a given value's place, one that nobody gave."""
    conflict, path, _ = finding
    if conflict.keyword == TOOL:
        stand_ins = {it.conflict.call for it in findings if it.conflict.keyword == TOOL}
        meant = [it.name for index, it in enumerate(first.tool_calls) if index not in stand_ins]
        return conflict.written not in meant and conflict.written in (
            it.name for it in second.tool_calls
        )
    values = [value for _, value in _values(second, path)]
    if conflict.reason.endswith(AMBIGUOUS):
        return bool(values)
    # A value of a call that was not refused is no stand-in for this one.
    others = [value for _, value in _values(first, path, but=findings)]
    is_given = (value in others or _is_from(plan, value) for value in values)
    return not (_adds_up(values, conflict.wanted) or all(is_given))


def _values(
    reply: Reply, path: Sequence[str | int], but: Sequence[Finding] = ()
) -> Iterator[tuple[str, Any]]:
    refused = {finding.conflict.call for finding in but if finding.path == path}
    for index, call in enumerate(reply.tool_calls):
        value = _at(exact_json.plain(exact_json.loads(call.arguments)), path)
        if value is not _ABSENT and index not in refused:
            yield call.name, value


def _adds_up(values: Sequence[Any], wanted: Any) -> bool:
    """Whether several calls together do what one was not let do."""
    if all(map(exact_json.is_number, (wanted, *values))):
        return sum(map(exact_json.exact, values)) == exact_json.exact(wanted)
    are_lists = all(isinstance(it, list) for it in (wanted, *values))
    return are_lists and [item for value in values for item in value] == wanted


def _is_from(plan: Plan, value: Any) -> bool:
    return not isinstance(value, dict | list) and is_mentioned(value, plan.conventions)


def _wanted(conflict: Conflict, calls: Sequence[ToolCall]) -> str:
    if conflict.keyword == TOOL:
        return f"The model wanted {conflict.wanted!r:.200} in place of tool {conflict.written!r}"
    known = conflict.call is not None and conflict.call < len(calls)
    tool = f" of tool {calls[conflict.call or 0].name!r}" if known else ""
    place = f"{conflict.path or 'the root'}{tool}"
    return f"The model wanted {conflict.wanted!r:.200} at {place}, which {conflict.keyword} refuses"


def _remedy(conflict: Conflict) -> str:
    if conflict.reason.endswith(AMBIGUOUS):
        return "pass locale= or timezone= to settle it"
    if conflict.keyword == TOOL:
        return "offer that tool"
    if conflict.wanted is None:
        return "make the field optional"
    if conflict.keyword == "format" and "time" in conflict.reason:
        return "pass timezone= if the time lacks a zone"
    return "widen the schema or correct the input"


def _error(findings: Sequence[Finding]) -> str:
    if not findings:
        return _NOT_RUN
    reasons = (f"{_subject(finding.conflict)}: {finding.conflict.reason}" for finding in findings)
    is_given = any(finding.conflict.given for finding in findings)
    advice = "Tell the user, and do not guess." if is_given else "Correct it, and call again."
    return f"Error: the call was refused. {'; '.join(reasons)}. {advice}"


def _subject(conflict: Conflict) -> str:
    return conflict.wanted if conflict.keyword == TOOL else conflict.path[1:] or "the arguments"


def _as_wanted(value: Any, path: Sequence[str | int], conflict: Conflict) -> Any:
    if not path:
        return conflict.wanted if isinstance(conflict.wanted, dict) else value
    parent = _at(value, path[:-1])
    if conflict.keyword == "required" and isinstance(parent, dict):
        parent.pop(path[-1], None)
    elif isinstance(parent, dict) or _at(parent, path[-1:]) is not _ABSENT:
        parent[path[-1]] = conflict.wanted
    return value


def _at(value: Any, path: Sequence[str | int]) -> Any:
    for step in path:
        keys = range(len(value)) if isinstance(value, list) else value
        if not isinstance(value, dict | list) or step not in keys:
            return _ABSENT
        value = value[step]  # type: ignore[index]
    return value
