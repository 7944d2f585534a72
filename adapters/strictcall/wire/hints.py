"""What a request may ask for that has no effect here. It is accepted, and named in a warning."""

from collections.abc import Collection, Mapping
from typing import Any

from strictcall.errors import InvalidRequestError, warn, warn_without_effect
from strictcall.messages import Request
from strictcall.wire.fields import Json, string_at

BOOKKEEPING = "it is a provider's bookkeeping"
CACHE = "every prefix is cached here"
HOSTED = "this server hosts no tools"
SPEED = "it is a hint for speed"


def take_hints(fields: Json, reasons: Mapping[str, str], within: str = "") -> None:
    """`reasons` says why each has no effect. `within` is the field that holds them."""
    for name, reason in reasons.items():
        if fields.pop(name, None) is not None:
            warn_without_effect(f"{within}.{name}" if within else name, reason)


def without_idle_reasoning(request: Request, usable: Collection[str]) -> Request:
    """Clients send these whatever the model. `usable` names the options that its template has."""
    options = request.options
    asked = {
        "enable_thinking": options.enable_thinking
        or options.chat_template_kwargs.get("enable_thinking") is True,
        "reasoning_budget": options.reasoning_budget,
        "reasoning_effort": options.reasoning_effort not in (None, "none"),
    }
    idle: Json = {name: None for name, value in asked.items() if value and name not in usable}
    for name in idle:
        warn_without_effect(name, "the prompt's template has no reasoning")
    if "enable_thinking" in idle:
        idle["chat_template_kwargs"] = switches = dict(options.chat_template_kwargs)
        switches.pop("enable_thinking", None)
    return request.with_options(**idle)


def is_offered(tool: Mapping[str, Any], kinds: Collection[str]) -> bool:
    """`kinds` are the format's types for a tool that the request itself describes.

    Any other is a provider's own. Agents list those by default, and work without them.
    """
    kind, callers = string_at(tool, "type"), tool.get("allowed_callers") or ["direct"]
    if kind and kind not in kinds:
        if kind != "tool_search" and tool.keys() & {"parameters", "input_schema", "function"}:
            raise InvalidRequestError(
                f"A tool of type {kind!r:.80} is not supported. Use {' or '.join(kinds)}."
            )
        warn(f"The tool of type {kind!r:.80} is left out: {HOSTED}, and knows no provider's own.")
        return False
    if not isinstance(callers, list):
        raise InvalidRequestError("allowed_callers must be a list.")
    if "direct" not in callers:
        warn(f"Tool {tool.get('name')!r:.80} is left out: only a hosted tool may call it.")
    return "direct" in callers
