"""Works out a template's call syntax by comparing renderings, and proves it by a round trip."""

import dataclasses
import json
from typing import Any

from strictcall.chat.dialect import MARKER, Dialect, atoms, common_prefix, common_suffix, json_type
from strictcall.chat.discover.infer_arguments import InferenceError, infer_arguments, split
from strictcall.chat.discover.infer_text import Framing
from strictcall.chat.discover.probe import IDS, KEY, NAMES, SAID, VALUE, Probe, calling, probe_tools
from strictcall.chat.reply.layout import Layout, literal_start
from strictcall.chat.reply.parser import ReplyParser
from strictcall.chat.reply.reply_rule import reply_rule
from strictcall.errors import GenerationError
from strictcall.grammar.syntax.recognizer import Recognizer
from strictcall.messages import CallEnd, Message, TextDelta

_TRIAL: dict[str, Any] = {
    "code": "02139",
    "count": -7,
    "flag": False,
    "items": [{"size": 1.5, "tags": ["a b", "é"]}],
    "text": 'Two "short" lines\n  of <b>text</b>.',
}
# An ending that is longer than this holds more than the end of a turn.
_LONGEST_ENDING = 80


def infer_dialect(probe: Probe, framing: Framing, text: Dialect) -> Dialect:
    """`text` has the template's reasoning markers and the framing of its answers."""

    def reply(message: Message) -> str:
        rendered = framing.reply(probe.after_question(message))
        for marks, slot in ((NAMES, "{name}"), (IDS, "{id}")):
            for mark in marks:
                rendered = rendered.replace(mark, slot)
        return rendered

    sample = {KEY: VALUE}
    tags, notation, written = infer_arguments(lambda arguments: reply(calling(arguments)))
    head, tail = split(reply(calling(sample)), written)
    if "{name}" not in head:
        raise InferenceError("it does not name the tool before the arguments")
    with_text = reply(calling(sample, content=SAID)).partition(written)[0]
    head, interlude = _without_answer(head, with_text, text.answer_open)
    ending = framing.reply(probe.after_question(Message("assistant", SAID))).partition(SAID)[2]
    if probe.support.several_calls:
        _, between, last = split(reply(calling(sample, sample)), written, written)
        frame = _several(head, between, tail, last, ending)
    else:
        close, trailer = _cut_ending(tail, ending)
        frame = {"call_open": head, "call_close": close, "separator": None, "trailer": trailer}
    dialect = dataclasses.replace(
        text, **frame, tags=tags, notation=notation, interlude=interlude, native=True
    )
    return dataclasses.replace(
        dialect,
        name=_family(dialect),
        variants=_without_outer_tag(dialect),
        answer_close=short_ending(ending),
        origin="inferred from the chat template",
    )


def round_trips(dialect: Dialect, probe: Probe, framing: Framing) -> bool:
    """Whether calls that inference has not seen come back from the template's rendering."""
    tools = probe_tools(**{key: {"type": json_type(value)} for key, value in _TRIAL.items()})
    trials: list[list[dict[str, Any]]] = [[_TRIAL], [{}], [_TRIAL, {"count": 2}]]
    for trial in trials[
        : 3 if probe.support.several_calls and dialect.separator is not None else 2
    ]:
        rendered = framing.reply(probe.after_question(calling(*trial), tools=tools))
        parser = ReplyParser(Layout(dialect, tools=tools))
        try:
            events = parser.feed(rendered)
            calls = [event.call for event in events if isinstance(event, CallEnd)]
            found = [(call.name, json.loads(call.arguments)) for call in calls]
        except (GenerationError, ValueError):
            return False
        leaked = any(isinstance(event, TextDelta) for event in events)
        if leaked or found != list(zip(NAMES, trial, strict=False)):
            return False
    return True


def shows_allowed_calls(dialect: Dialect, probe: Probe, framing: Framing) -> bool:
    """Whether the grammar takes a call as the template shows it. The parser is more lenient."""
    arguments = {**_TRIAL, "void": None, "words": ["red", "it's"]}
    tools = probe_tools(**{key: {"type": json_type(value)} for key, value in arguments.items()})
    rendered = framing.reply(probe.after_question(calling(arguments), tools=tools))
    rule = reply_rule(Layout(dialect, tools=tools[:1], single_call=True, may_answer=False))
    return bool(Recognizer(rule).ends(rendered.lstrip().encode(), 0))


def short_ending(ending: str) -> str:
    if len(ending) > _LONGEST_ENDING:
        found = MARKER.search(ending)
        ending = ending[: found.end()] if found else ""
    return ending.strip()


def _without_answer(head: str, with_text: str, answer_open: str) -> tuple[str, str | None]:
    """Takes an empty answer off the start of `head`, and finds what leads from text to calls."""
    _, found, after_text = with_text.partition(SAID)
    if not (found and answer_open):
        return head, None if answer_open else ""
    if head.lstrip().startswith(answer_open):
        markers = list(MARKER.finditer(literal_start(after_text)))
        # The answer's closer has as many markers as its opener, unless it leads to a new message.
        size = len(MARKER.findall(answer_open))
        end = markers[-1 if len(markers) <= size + 1 else size - 1].end() if markers else 0
        return after_text[end:], after_text[:end]
    return head, after_text.removesuffix(head) if after_text.endswith(head) else None


def _several(head: str, between: str, tail: str, last: str, ending: str) -> dict[str, Any]:
    head, between = _with_index(head, between, backwards=True)
    numbered, last = _with_index(tail, last, backwards=False)
    if numbered != tail:
        slot = numbered.index("{index}")
        tail, between = numbered, numbered[: slot + 7] + between[slot:].lstrip("0123456789")
    close = common_prefix(tail, between.partition("{name}")[0]).rstrip()
    call_open = common_suffix(head, between.removeprefix(close)).lstrip()
    section_close, trailer = _cut_ending(last.removeprefix(close), ending)
    # Whatever follows two calls and not one cannot be demanded.
    needed = common_prefix(section_close, tail.removeprefix(close)).rstrip()
    return {
        "section_open": head.removesuffix(call_open),
        "call_open": call_open,
        "call_close": close,
        "separator": between.removeprefix(close).removesuffix(call_open),
        "section_close": needed,
        "trailer": section_close.removeprefix(needed) + trailer,
    }


def _with_index(first: str, second: str, *, backwards: bool) -> tuple[str, str]:
    """Marks the numbers that go up by one from the first call's text to the second's."""
    step = -1 if backwards else 1
    left, right = atoms(first)[::step], atoms(second)[::step]
    for place, (one, two) in enumerate(zip(left, right, strict=False)):
        if one.isdecimal() and two.isdecimal() and int(two) == int(one) + 1:
            left[place] = right[place] = "{index}"
        elif one != two:
            break
    return "".join(left[::step]), "".join(right[::step])


def _cut_ending(tail: str, ending: str) -> tuple[str, str]:
    """Splits what closes the calls from what ends any turn."""
    tail = tail.rstrip()
    shared = common_suffix(tail, ending.rstrip())
    if ending.strip() and not shared and (markers := list(MARKER.finditer(tail))):
        # A turn with calls has an end marker of its own.
        shared = tail[markers[-1].start() :]
    close = tail.removesuffix(shared)
    if MARKER.fullmatch(ending.strip()):
        close = close.partition(ending.strip())[0]
    close = close.rstrip()
    trailer = tail.removeprefix(close)
    return close, trailer if len(trailer) <= _LONGEST_ENDING else ""


def _without_outer_tag(dialect: Dialect) -> tuple[str, ...]:
    """Models that nest one tag in another sometimes leave out the outer one."""
    outer = MARKER.match(dialect.call_open)
    inner = dialect.call_open[outer.end() :].lstrip() if outer else ""
    nested = dialect.tags and not dialect.section_open and inner.startswith("<")
    return (inner,) if nested and len(literal_start(inner)) > 6 else ()


def _family(dialect: Dialect) -> str:
    if tags := dialect.tags:
        if tags.quoted:
            return "bare-keys" if dialect.notation.raw else "pythonic"
        return "nested-tags" if tags.item else "tags"
    if not dialect.call_close.strip().removeprefix(",").lstrip().startswith(("}", '"')):
        return "name+json"
    return "json-array" if "," in (dialect.separator or "") else "json-object"
