"""Compares the calls that the grammar opened with those that the model meant to make."""

import re
from collections.abc import Generator, Sequence

import regex

from strictcall.chat.dialect import fill
from strictcall.chat.reply.layout import Layout, literal_start
from strictcall.chat.reply.lenient import loosely, read_document, read_name, readable
from strictcall.decode.checks import Backtrack
from strictcall.decode.checks.conflicts.probe import Probe, bytes_of, text_of
from strictcall.decode.checks.conflicts.reconcile import IntendedValue
from strictcall.decode.checks.conflicts.transcript import Transcript
from strictcall.decode.reader import Document
from strictcall.engine.job import Token
from strictcall.messages import TOOL, Request, ToolCall
from strictcall.schema.check.places import Refusal
from strictcall.tools import Tool

# A model that has named no tool within so many tokens is writing an answer.
_LONGEST_OPENING = 48
# A second choice with this probability is as good as a toss-up.
_LEAST_RUNNER_UP = 0.25


def intended_call(
    transcript: Transcript, document: Document, departures: Sequence[Sequence[Token]]
) -> Generator[None, None, Backtrack | IntendedValue | None]:
    """`departures` end in the tokens that were masked in the markup before `document`."""
    request, layout, span = (
        transcript.plan.request,
        transcript.plan.rendered.layout,
        transcript.opening(document),
    )
    is_demanded = isinstance(request.tool_choice, Tool) or (
        request.must_call and all(tool.is_result for tool in request.callable_tools)
    )
    if is_demanded or layout is None or span is None or document.tool is None:
        return None
    earlier = [it for it in transcript.buffer.documents[:-1] if it.call is not None]
    start = (
        _end_of_call(transcript, earlier[-1])
        if earlier
        else _start_of_calls(transcript, layout, span[0])
    )
    # The caller demands the first call, so there only its name is the model's.
    is_required = not (earlier or layout.may_answer)
    name_at = transcript.text.rfind(document.tool.name, 0, span[1])
    for own in departures:
        before = len(text_of(transcript.plan.vocabulary, own[:-1]))
        through = before + len(
            transcript.plan.vocabulary.pieces[transcript.buffer.tokens[len(own) - 1].id]
        )
        if through > (name_at if is_required else start) or (earlier and before >= start):
            with transcript.probe(own) as probe:
                name = yield from _name(probe, transcript, start)
            if name == document.tool.name and probe.ended and probe.text.rstrip().endswith(name):
                # A name alone is a call without arguments.
                empty = layout.dialect.write_call(ToolCall("", name, "{}"), len(earlier))
                return transcript.backtrack_to(transcript.text[: span[0]] + empty.lstrip())
            if name is not None and name != layout.no_action:
                return _named(transcript, document.tool, name, span)
            mentioned = re.search(
                rf"(?<!\w){re.escape(document.tool.name)}(?!\w)", probe.text[start:]
            )
            if is_required or mentioned:
                return None
            instead = _without_call(transcript, layout, start, is_first=not earlier)
            refusal = Refusal(TOOL, "it is no call to any of the tools")
            return instead or IntendedValue((), readable(probe.text[start:]).strip(), refusal)
    return None


def runner_up_tool(transcript: Transcript, document: Document) -> IntendedValue | None:
    """A tool of the conversation that is no longer offered, if the model nearly named it."""
    request, vocabulary = transcript.plan.request, transcript.plan.vocabulary
    used = {call.name for message in request.messages for call in message.tool_calls}
    gone = sorted(used - {tool.name for tool in request.tools})
    if not gone or isinstance(request.tool_choice, Tool) or document.tool is None:
        return None
    if (span := transcript.opening(document)) is None:
        return None
    name_at, tokens = (
        transcript.text.rfind(document.tool.name, 0, span[1]),
        transcript.buffer.tokens,
    )
    for at in range(len(transcript.shared_tokens(transcript.text[:name_at])), document.named_until):
        masked = tokens[at].masked
        if masked and masked.runner_up and masked.probability >= _LEAST_RUNNER_UP:
            begun = text_of(vocabulary, [*tokens[:at], Token(masked.id)])[name_at:]
            name = next((it for it in gone if it.startswith(begun)), None)
            if name and not document.tool.name.startswith(begun):
                return IntendedValue((), name, Refusal(TOOL, _no_such_tool(request)))
    return None


def missed_call(
    transcript: Transcript, departures: Sequence[Sequence[Token]]
) -> Generator[None, None, Backtrack | None]:
    """At the end of a reply: the way to a further call that the model began in its own way."""
    layout, last = transcript.plan.rendered.layout, transcript.buffer.documents[-1:]
    if layout is None or layout.single_call or not last or last[0].ended_at is None:
        return None
    dialect, start = layout.dialect, _end_of_call(transcript, last[0], closed=False)
    names = [tool.name for tool in layout.tools]
    heads = [*(literal_start(it).strip() for it in dialect.call_opens), *names, "{"]
    own = departures[-1]
    wanted = transcript.plan.vocabulary.spelling(own[-1].id).strip(" \n,;])}")
    # Words after the calls are no part of the reply, and are not worth waiting for.
    if dialect.separator is None or not any(it.startswith(wanted[:2]) for it in heads):
        return None
    with transcript.probe(own) as probe:
        name = yield from _name(probe, transcript, start)
    if name not in names:
        return None
    opening = dialect.separator + literal_start(fill(dialect.call_open, name=name))
    return transcript.backtrack_to(transcript.text[: _end_of_call(transcript, last[0])] + opening)


def _name(probe: Probe, transcript: Transcript, start: int) -> Generator[None, None, str | None]:
    dialect, names = transcript.plan.dialect, [tool.name for tool in transcript.plan.request.tools]
    yield from probe.until(
        lambda: read_name(probe.text, start, dialect, names) is not None, _LONGEST_OPENING
    )
    return read_name(probe.text + "\n" * probe.ended, start, dialect, names)


def _named(
    transcript: Transcript, written: Tool, name: str, span: tuple[int, int]
) -> Backtrack | IntendedValue | None:
    request = transcript.plan.request
    spellings = {_letters(name), _letters(name.rpartition(".")[2])}
    same = [tool for tool in request.tools if _letters(tool.name) in spellings]
    tool = next((it for it in same if it.name == name), same[0] if len(same) == 1 else None)
    if tool and tool.name == written.name:
        return None
    if tool and not tool.problem:
        opening = literal_start(fill(transcript.plan.dialect.call_open, name=tool.name)).lstrip()
        if backtrack := transcript.backtrack_to(transcript.text[: span[0]] + opening):
            return backtrack
    reason = _no_such_tool(request)
    if tool and tool.problem:
        reason = f"the tool cannot be called. {tool.problem.rstrip('.')}"
    return IntendedValue((), name, Refusal(TOOL, reason))


def _no_such_tool(request: Request) -> str:
    offered = ", ".join(tool.name for tool in request.callable_tools)
    return f"there is no such tool, only {offered:.600}"


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def _without_call(
    transcript: Transcript, layout: Layout, start: int, *, is_first: bool
) -> Backtrack | None:
    """The way to an answer in place of a first call, or to the end in place of a later one."""
    dialect, before = layout.dialect, transcript.text[:start]
    if is_first:
        opener = dialect.answer_open
        texts = (before + opener, before.rstrip() + opener) if opener else ()
        return next(filter(None, map(transcript.backtrack_to, texts)), None)
    if dialect.section_close.strip():
        return transcript.backtrack_to(before + literal_start(dialect.section_close))
    return transcript.backtrack_to(
        before, unless_next=bytes_of(transcript.text[start : start + 1])[:1]
    )


def _start_of_calls(transcript: Transcript, layout: Layout, opening: int) -> int:
    section = literal_start(layout.dialect.section_open).strip()
    return max(0, transcript.text.rfind(section, 0, opening)) if section else opening


def _end_of_call(transcript: Transcript, document: Document, *, closed: bool = True) -> int:
    """Just past its arguments, and if `closed`, past the markup that closes it too."""
    start, dialect, text = transcript.start_of(document), transcript.plan.dialect, transcript.text
    if start is None or document.schema is None or document.tool is None:
        return len(text)
    end = read_document(text, start, document.schema, dialect, "", ended=True).end
    closing = fill(dialect.call_close, name=document.tool.name)
    if closed and not dialect.tags:
        found = regex.compile(rf"\s*{loosely(closing)}").match(text, end)
        end = found.end() if found and closing.strip() else end
    spaces = closing[len(closing.rstrip()) :]
    return end + len(spaces) if closed and text.startswith(spaces, end) else end
