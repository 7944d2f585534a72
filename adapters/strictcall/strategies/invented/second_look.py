"""Asks the model's logits whether a value follows from words that do not spell it.

"Apple" gives the ticker AAPL: with the user's words taken away, that value is far less likely.
A made-up value is as likely either way.
"""

import dataclasses
import math
import re
from typing import NamedTuple

import regex

from strictcall import exact_json, pointer
from strictcall.coercion import derived
from strictcall.driver import Ask, Program
from strictcall.messages import Candidates, Message, Reply, Request
from strictcall.strategies.invented.arguments import Argument
from strictcall.strategies.invented.sources import Conversation

# A value follows if the conversation gives it such a probability, and raises its log-odds so far.
_ENOUGH = ((0.2, 4.0), (0.5, 2.0), (0.8, 1.0))
_FOREIGN = regex.compile(r"(?V1)[\p{L}--\p{ASCII}]")


class Look(NamedTuple):
    follows: bool
    passes: int


def may_follow(argument: Argument, conversation: Conversation) -> bool:
    """Whether it could be known from other words, as a country is from its capital."""
    value = argument.value
    if argument.is_placeholder:
        return False
    if isinstance(value, str) and derived.is_moment(value, conversation.conventions):
        # The words for days and hours are known in some languages only.
        return bool(_FOREIGN.search(conversation.folded))
    return argument.is_listed or not argument.is_identifier


def follows(ask: Ask, request: Request, reply: Reply, argument: Argument) -> Program[Look]:
    if not (split := _up_to_value(reply, argument)):
        return Look(follows=True, passes=0)
    opening, value = split
    whole = dataclasses.replace(request, candidates=Candidates((value,), ends=()))
    whole = whole.with_options(prefill=opening)
    # The system text stays, so that the cache serves it and the tools.
    system = (message for message in request.messages if message.role == "system")
    blank = dataclasses.replace(whole, prompt=(*system, Message("user", "...")))
    replies = yield [ask(whole), ask(blank)]
    informed, uninformed = (it.scores[0] for it in replies)
    gain = _log_odds(informed) - _log_odds(uninformed)
    return Look(
        any(math.exp(informed) >= least and gain >= rise for least, rise in _ENOUGH),
        sum(it.timings.forward_passes for it in replies),
    )


def _up_to_value(reply: Reply, argument: Argument) -> tuple[str, str] | None:
    """A call in the model's own spelling that begins with this argument, and its first value.

    The reasoning, the text and its other arguments are left out, since they repeat the user.
    Earlier calls stay, or the model would give their value again.
    """
    raw = reply.raw_text.replace(reply.reasoning.strip(), "", 1).replace(reply.text.strip(), "", 1)
    _, leaf = next(pointer.leaves(argument.value))
    spellings = [exact_json.dumps(leaf, ensure_ascii=it).strip('"') for it in (False, True)]
    calls = reply.tool_calls[: argument.call + 1]
    first_key = next(iter(exact_json.loads(calls[-1].arguments)))
    # Each name, the first key, this argument's key and its value, in the order of the text.
    parts = [re.escape(call.name) for call in calls]
    parts.append(rf"(?<!\w)(?={re.escape(first_key)}(?!\w))")
    parts.append(rf"(?<!\w){re.escape(pointer.keys(argument.path)[0])}(?!\w)")
    parts.append("|".join(map(re.escape, [*spellings, str(leaf)])))
    found: list[re.Match[str]] = []
    for part in parts:
        if not (match := re.compile(part).search(raw, found[-1].end() if found else 0)):
            return None
        found.append(match)
    opened, key, value = found[-3:]
    return raw[: opened.start()].lstrip(" ") + raw[key.start() : value.start()], value[0]


def _log_odds(logprob: float) -> float:
    return logprob - math.log(max(-math.expm1(logprob), 1e-4))
