"""Applies a request's options on reasoning to a template and to the prompt that it renders."""

from typing import Any

from strictcall.chat.dialect import Dialect
from strictcall.chat.profile import THINKING_SWITCHES, Profile
from strictcall.chat.reply.layout import Thinking
from strictcall.errors import InvalidRequestError
from strictcall.options.request import Options

_EFFORT_NAMES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_OURS = ("messages", "tools", "functions", "add_generation_prompt")


def wanted(options: Options, profile: Profile) -> bool | None:
    """Whether the caller asked for reasoning. None leaves it to the template."""
    given = options.chat_template_kwargs.get("enable_thinking")
    if not isinstance(given, bool | None):
        raise InvalidRequestError("chat_template_kwargs: enable_thinking must be true or false.")
    asked = {options.enable_thinking, given} - {None}
    if options.reasoning_effort == "none":
        asked.add(False)
    elif options.reasoning_effort and not _effort_name(profile):
        if not (profile.dialect.reasoning or profile.switches_thinking):
            raise InvalidRequestError("reasoning_effort: this model's template has no reasoning.")
        # Where thinking is only on or off, any effort is some.
        asked.add(True)
    if len(asked) > 1:
        raise InvalidRequestError("The request switches thinking both on and off.")
    return bool(asked.pop()) if asked else None


def usable_options(profile: Profile) -> tuple[str, ...]:
    if profile.dialect.reasoning or profile.switches_thinking:
        return ("enable_thinking", "reasoning_budget", "reasoning_effort")
    return ("reasoning_effort",) if _effort_name(profile) else ()


def template_variables(options: Options, profile: Profile, thinking: bool | None) -> dict[str, Any]:
    names, variables = profile.template.names, dict(options.chat_template_kwargs)
    variables.pop("enable_thinking", None)
    for name in variables:
        if name in _OURS or name not in names:
            reason = "is set by the request" if name in _OURS else "is not read by the template"
            raise InvalidRequestError(f"chat_template_kwargs: {name!r} {reason}.")
    if thinking and not (profile.dialect.reasoning or profile.switches_thinking):
        raise InvalidRequestError("enable_thinking=True: this model's template has no reasoning.")
    if thinking is not None:
        variables = dict.fromkeys(THINKING_SWITCHES, thinking) | variables
    if options.reasoning_effort not in (None, "none") and (effort := _effort_name(profile)):
        variables[effort] = options.reasoning_effort
    return variables


def settle(
    prompt: str, dialect: Dialect, thinking: bool | None, switched: bool
) -> tuple[str, Thinking]:
    """The prompt, with its block opened or closed where the template has not done as asked."""
    end = prompt.rstrip()
    if dialect.reasoning is None or (dialect.answer_open and prompt.endswith(dialect.answer_open)):
        return prompt, "off"
    opener, closer = dialect.reasoning
    before = end.removesuffix(closer).rstrip()
    # Where a reply is a series of messages, the closer is also how any message begins.
    if end.endswith(closer) and (before.endswith(opener) or not dialect.answer_open):
        return (before.removesuffix(opener) + opener, "open") if thinking else (prompt, "off")
    if end.endswith(opener):
        return (prompt + closer, "off") if thinking is False else (prompt, "open")
    if thinking is False:
        return prompt if switched or dialect.answer_open else prompt + opener + closer, "off"
    return prompt, "optional"


def refuse_for_raw_prompt(options: Options) -> None:
    for name in ("enable_thinking", "reasoning_budget", "reasoning_effort", "chat_template_kwargs"):
        if getattr(options, name) not in (None, {}):
            raise InvalidRequestError(f"{name} needs chat messages, not a raw prompt.")


def _effort_name(profile: Profile) -> str | None:
    return next((name for name in _EFFORT_NAMES if name in profile.template.names), None)
