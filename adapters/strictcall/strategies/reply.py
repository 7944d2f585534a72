"""The program of every chat request: which strategies it goes through, and in what order."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

from strictcall.driver import Ask, Program, complete
from strictcall.errors import ShortenedWarning
from strictcall.messages import Conflict, Reply, Request, ToolCall
from strictcall.strategies.answer_prompt import typed_answer
from strictcall.strategies.invented import checks_invented, find_invented
from strictcall.strategies.loops import notice_loop
from strictcall.strategies.quotes import with_citations
from strictcall.strategies.tell import conflict_warnings, tell
from strictcall.strategies.trim import Window, trim


def reply_to(request: Request, ask: Ask = complete, window: Window | None = None) -> Program[Reply]:
    # Each strategy is given the one before it, and asks its own requests through that.
    if window and request.options.on_overflow == "trim":
        ask = functools.partial(trim, window, ask)
    if request.allows_prose:
        ask = functools.partial(typed_answer, ask)
    if checks_invented(request):
        ask = functools.partial(find_invented, ask)
    ask = functools.partial(tell, ask)
    if request.tools and request.tool_choice in ("auto", "required") and len(request.messages) > 3:
        ask = functools.partial(notice_loop, ask)
    reply = yield from ask(request)
    yield from reply.held
    yield from warnings_of(request, reply.shortened, reply.conflicts, reply.tool_calls)
    reply = dataclasses.replace(reply, shown=(), held=())
    return with_citations(request, reply) if request.has_quotes else reply


def warnings_of(
    request: Request,
    shortened: bool,
    conflicts: Sequence[Conflict],
    calls: Sequence[ToolCall] = (),
    *,
    called: bool = False,
) -> Iterator[Warning]:
    # A reply has a field for this. A bare value has only the warning.
    if shortened and request.truncation != "reply":
        yield ShortenedWarning(
            "The result was shortened to fit max_tokens. It is valid, but may be incomplete."
        )
    yield from conflict_warnings(request.options.on_conflict, conflicts, calls, called=called)
