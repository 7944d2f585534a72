"""`on_overflow="trim"`: fits a long conversation to the context, in steps that keep the cache.

A request has no memory of the one before it. So the conversation's growth is replayed turn by turn,
and trimmed far each time it overflows. The next request then repeats the same cuts.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.driver import Ask, Program
from strictcall.errors import ContextOverflowError
from strictcall.messages import Message, Reply, Request

_CUT = "\n[... {:,} characters left out ...]\n"
_DROPPED = "\n\n[Some earlier turns were left out, to fit the context.]"
# In characters: what is left of an old result.
_SHORTENED = 160
# In tokens, as estimates. The whole prompt is counted afterwards.
_MARKUP = 12
_IMAGE = 256
_MOST_FOR_REPLY = 4096
_CHARACTERS_PER_TOKEN = 16
# Where the estimates were too low, the room shrinks by this factor.
_RETRY = 0.8
_TRIES = 12


class Window(NamedTuple):
    """A model's context, and how to count what goes into it."""

    size: int
    prompt: Callable[[Request], Sequence[int]]
    encode: Callable[[str], Sequence[int]]

    def tokens(self, text: str) -> int:
        """Of a text that cannot fit, only the start is counted."""
        start = text[: self.size * _CHARACTERS_PER_TOKEN]
        return len(self.encode(start)) * len(text) // len(start) if text else 0

    def holds(self, request: Request, for_reply: int) -> bool:
        checkpoint()
        characters = sum(len(message.content) for message in request.messages)
        if characters > self.size * _CHARACTERS_PER_TOKEN:
            return False
        try:
            return len(self.prompt(request)) + for_reply <= self.size
        except ContextOverflowError:
            return False


@dataclass
class _Turn:
    """One message, with the results of its calls."""

    messages: list[Message]
    cost: int

    @property
    def is_question(self) -> bool:
        return self.messages[0].role == "user"


def trim(window: Window, ask: Ask, request: Request) -> Program[Reply]:
    fitted, left_out = _fitted(window, request)
    reply = yield from ask(fitted)
    return dataclasses.replace(reply, trimmed=left_out) if left_out else reply


def _fitted(window: Window, request: Request) -> tuple[Request, dict[str, int] | None]:
    if isinstance(request.prompt, str):
        return request, None
    messages = request.prompt
    task = next((at for at, it in enumerate(messages) if it.role == "user"), len(messages))
    head, rest = messages[: task + 1], messages[task + 1 :]
    if not rest:
        return request, None
    free = window.size - len(window.prompt(dataclasses.replace(request, prompt=head)))
    asked = request.options.max_tokens
    for_reply = min(asked, free // 2) if asked else min(free // 4, _MOST_FOR_REPLY)
    if free <= 0 or window.holds(request, for_reply):
        return request, None
    turns = [_Turn(it, _cost(window, it)) for it in _grouped(rest)]
    for attempt in range(_TRIES):
        room = int((free - for_reply) * _RETRY**attempt)
        kept = [it for turn in _replayed(window, turns, room) for it in turn.messages]
        dropped, whole = len(rest) - len(kept), set(map(id, rest))
        noted = dataclasses.replace(head[-1], content=head[-1].content + _DROPPED * bool(dropped))
        fitted = dataclasses.replace(request, prompt=(*head[:-1], noted, *kept))
        if window.holds(fitted, for_reply):
            break
    shortened = sum(id(message) not in whole for message in kept)
    left_out = {"dropped_messages": dropped, "shortened_results": shortened}
    return fitted, left_out if dropped or shortened else None


def _grouped(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """What a strategy has added belongs to the turn that it follows."""
    turn: list[Message] = []
    for message in messages:
        if turn and message.role != "tool" and not message.added:
            yield turn
            turn = []
        turn.append(message)
    yield turn


def _cost(window: Window, messages: Sequence[Message]) -> int:
    checkpoint()
    texts = [it.content + it.reasoning for it in messages]
    texts += (call.name + call.arguments for it in messages for call in it.tool_calls)
    images = sum(len(it.images) for it in messages)
    return sum(window.tokens(text) + _MARKUP for text in texts) + images * _IMAGE


def _replayed(window: Window, turns: Sequence[_Turn], room: int) -> list[_Turn]:
    kept: list[_Turn] = []
    total = 0
    for turn in turns:
        kept.append(turn)
        total += turn.cost
        if total > room:
            kept = _with_old_results_shortened(window, kept, room // 2)
            if _total(kept) > room // 2:
                kept = _without_oldest(kept, room // 3)
            total = _total(kept)
    if total > room:
        kept[-1] = _with_results_cut(window, kept[-1], total - room)
    return kept


def _total(turns: Sequence[_Turn]) -> int:
    return sum(turn.cost for turn in turns)


def _with_old_results_shortened(window: Window, turns: list[_Turn], goal: int) -> list[_Turn]:
    total, kept = _total(turns), list(turns)
    for at, turn in enumerate(turns[:-1]):
        if total <= goal:
            break
        messages = [_cut(it, _SHORTENED) if it.role == "tool" else it for it in turn.messages]
        if messages != turn.messages:
            kept[at] = _Turn(messages, _cost(window, messages))
            total -= turn.cost - kept[at].cost
    return kept


def _without_oldest(turns: list[_Turn], goal: int) -> list[_Turn]:
    """The system text, the latest question and the newest turn stay."""
    latest = max((at for at, turn in enumerate(turns) if turn.is_question), default=-1)
    total, kept, dropping = _total(turns), [], True
    for at, turn in enumerate(turns):
        # An answer without its question would pass for the answer to the task.
        dropping &= total > goal or (at < latest and not turn.is_question)
        if dropping and at not in (latest, len(turns) - 1) and turn.messages[0].role != "system":
            total -= turn.cost
        else:
            kept.append(turn)
    return kept


def _with_results_cut(window: Window, turn: _Turn, excess: int) -> _Turn:
    """The results get equal room, and a short one leaves its share to the others."""
    messages = list(turn.messages)
    results = (at for at, it in enumerate(messages) if it.role == "tool" and not it.added)
    sizes = sorted((window.tokens(messages[at].content), at) for at in results)
    room = sum(size for size, _ in sizes) - excess
    for done, (size, at) in enumerate(sizes):
        share = min(size, max(0, room) // (len(sizes) - done))
        room -= share
        if share < size:
            length = len(messages[at].content) * max(0, share - 2 * _MARKUP) // size
            messages[at] = _cut(messages[at], max(length, _SHORTENED))
    return _Turn(messages, _cost(window, messages))


def _cut(result: Message, length: int) -> Message:
    """Keeps the start and the end, where a log has its verdict. Images go."""
    text = result.content
    # A shortened result has its mark, and is not shortened again.
    if len(text) <= length + 2 * len(_CUT):
        note = "\n[An image was left out.]"
        return (
            dataclasses.replace(result, content=text + note, images=()) if result.images else result
        )
    start, end = text[: length - length // 3], text[-(length // 3) :]
    return dataclasses.replace(
        result, content=start + _CUT.format(len(text) - length) + end, images=()
    )
