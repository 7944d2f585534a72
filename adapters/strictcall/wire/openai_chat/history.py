"""Reads OpenAI's messages. The other formats restate theirs in this one."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence, Sized
from typing import Any, get_args

from strictcall import exact_json
from strictcall.errors import ContextOverflowError, InvalidRequestError, warn
from strictcall.messages import Message, Role, ToolCall
from strictcall.stopping import checkpoint
from strictcall.wire.content import read_content, well_formed
from strictcall.wire.fields import as_object, located, string_at

MAX_MESSAGES = 10_000
MAX_CALLS_IN_MESSAGE = 1024
MAX_ARGUMENTS_LENGTH = 1_000_000

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {
    "developer": "system",
    "function": "tool",
}


def parse_messages(messages: Any) -> tuple[Message, ...]:
    if isinstance(messages, str) or not isinstance(messages, Sequence) or not messages:
        raise InvalidRequestError("messages must be a list of at least one message.")
    check_count(messages)
    return parse_placed_messages([(f"messages[{at}]", it) for at, it in enumerate(messages)])


def parse_placed_messages(messages: Sequence[tuple[str, Any]]) -> tuple[Message, ...]:
    """Each comes with its place in the request, for errors."""
    check_count(messages)
    parsed: list[Message] = []
    unanswered = _Unanswered(())
    for index, (place, fields) in enumerate(messages):
        checkpoint()
        with located(place):
            message = _message(as_object(fields, "a message"), index, unanswered)
        if message.role == "assistant":
            unanswered = _Unanswered(message.tool_calls)
        parsed.append(message)
    return tuple(parsed)


def check_count(messages: Sized) -> None:
    if len(messages) > MAX_MESSAGES:
        raise InvalidRequestError(
            f"The conversation has {len(messages):,} messages; the limit is {MAX_MESSAGES:,}."
        )


class _Unanswered:
    """The calls of the last assistant message that have no result yet."""

    def __init__(self, calls: Sequence[ToolCall]) -> None:
        self._calls = dict(enumerate(calls))
        self._places: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        for place, call in self._calls.items():
            for key in (("id", call.id), ("name", call.name), ("name", "")):
                self._places[key].append(place)

    def take(self, call_id: str, name: str) -> ToolCall | None:
        # A legacy result has a name and no id; many others have an id and no name.
        places = self._places[("id", call_id) if call_id else ("name", name)]
        while places:
            if call := self._calls.pop(places.popleft(), None):
                return call
        return None


def _message(fields: Mapping[str, Any], index: int, unanswered: _Unanswered) -> Message:
    role = _ROLES.get(string_at(fields, "role"))
    if role is None:
        raise InvalidRequestError(f"role must be one of {', '.join(_ROLES)}.")
    (content, images), name = read_content(fields.get("content"), role), _text(fields, "name")
    if role == "tool":
        call_id = _text(fields, "tool_call_id")
        if call := unanswered.take(call_id, name):
            call_id, name = call.id, call.name
        return Message(role, content, (), call_id or f"call_{index}", name or "tool", images=images)
    if role == "assistant" and (refusal := _text(fields, "refusal")) not in content:
        content = f"{content}\n{refusal}" if content else refusal
    calls = fields.get("tool_calls") or []
    if not calls and fields.get("function_call"):
        calls = [{"function": fields["function_call"]}]
    if not isinstance(calls, Sequence) or (calls and role != "assistant"):
        raise InvalidRequestError("tool_calls must be a list, in an assistant message.")
    if len(calls) > MAX_CALLS_IN_MESSAGE:
        raise InvalidRequestError(
            f"it has {len(calls):,} calls; the limit is {MAX_CALLS_IN_MESSAGE:,}."
        )
    return Message(
        role,
        content,
        tuple(_call(call, f"call_{index}_{number}") for number, call in enumerate(calls)),
        name=name or None,
        reasoning=_text(fields, "reasoning_content") or _text(fields, "reasoning"),
        images=images,
    )


def _call(fields: Any, default_id: str) -> ToolCall:
    checkpoint()
    call = as_object(fields, "a tool call")
    if call.get("type") == "custom":
        function = as_object(call.get("custom"), "a custom call")
        arguments = {"input": function.get("input")}
    else:
        function = as_object(call.get("function"), "a call's function")
        arguments = function.get("arguments") or {}
    name = _text(function, "name")
    if not name:
        warn("An earlier call has no name. The model is shown it as a call to 'unknown'.")
    return ToolCall(_text(call, "id") or default_id, name or "unknown", _arguments(arguments))


def _arguments(given: Any) -> str:
    """A broken call keeps its place, so that the error sent back for it has one."""
    if isinstance(given, str) and len(given) > MAX_ARGUMENTS_LENGTH:
        raise ContextOverflowError(
            f"an earlier call has {len(given):,} characters of arguments; "
            f"the limit is {MAX_ARGUMENTS_LENGTH:,}."
        )
    try:
        value = exact_json.loads(given, strict=False) if isinstance(given, str) else given
        if isinstance(value, Mapping):
            return well_formed(exact_json.dumps(dict(value), ensure_ascii=False, default=str))
    except (TypeError, ValueError, RecursionError):
        pass
    warn("The arguments of an earlier call are not a JSON object. The model is shown none.")
    return "{}"


def _text(fields: Mapping[str, Any], key: str) -> str:
    return well_formed(string_at(fields, key))
