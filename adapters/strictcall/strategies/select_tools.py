"""Chooses a request's tools from its conversation alone, so that every turn repeats the choice."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from strictcall.errors import InvalidRequestError
from strictcall.messages import Message, Request
from strictcall.retrieval.catalog import Catalog, Scores, catalog_of
from strictcall.retrieval.rankers import Ranker, ranker_of
from strictcall.tools import Tool, check_callable

# Of a long conversation, the user's first turn and the latest ones are ranked.
_RANKED_TURNS = 32
# Of a long turn, the start and the end are ranked: the question is rarely in the middle.
_QUERY_CHARACTERS = 4_000
# A later turn changes the choice if one of its few clear favourites is not shown.
_FAVOURITES = 3
_CLEAR = 0.75
_NAME = re.compile(r"[\w.\-]+|`[^`\n]{1,128}`")
_NOT_A_WORD = re.compile(r"[_.\-`\d]|[a-z][A-Z]")


def select_tools(request: Request) -> Request:
    """With at most `max_tools` tools, apart from those that must be kept, in their given order."""
    count, tools = request.options.max_tools, request.tools
    ranker = ranker_of(request.options.tool_ranker)
    if count is None and request.options.tool_ranker is not None:
        raise InvalidRequestError("tool_ranker needs max_tools, the number of tools to show.")
    if count is not None and len(tools) > count and not isinstance(request.prompt, str):
        chosen = _choose(request, request.prompt, count, ranker)
        request = dataclasses.replace(request, tools=tuple(tools[at] for at in sorted(chosen)))
        if request.must_call and not request.callable_tools:
            check_callable(request.tools, must_call=True)
    return request


def _choose(request: Request, messages: Sequence[Message], count: int, ranker: Ranker) -> set[int]:
    catalog = catalog_of(request.tools)
    kept = {at for at, tool in enumerate(request.tools) if tool.pinned}
    instructions = " ".join(it.content for it in messages if it.role == "system")
    # A system prompt that lists every tool says nothing about this conversation.
    if len(named := _named(instructions, catalog)) < count:
        kept |= named
    turns = list(_turns(messages)) or [(instructions, set[str]())]
    best: list[int] = []
    for number, (text, called) in enumerate(turns):
        kept |= _named(text, catalog)
        if number == 0 or len(turns) - number < _RANKED_TURNS:
            best = _after(_clipped(text), best, _filled(kept, best, count), count, catalog, ranker)
        kept |= {catalog.positions[name] for name in called if name in catalog.positions}
    if isinstance(request.tool_choice, Tool):
        kept.add(catalog.positions[request.tool_choice.name])
    else:
        # However many tools are kept, the latest question gets some of its own.
        kept.update(best[: max(1, count // 3)])
    return _filled(kept, [*best, *range(count)], count)


def _after(
    query: str, best: list[int], shown: set[int], count: int, catalog: Catalog, ranker: Ranker
) -> list[int]:
    """The tools that fit best once the user has said `query`, best first."""
    if not query.strip():
        return best
    scores, pull = ranker(query, catalog)
    favourites = [at for at in _top(pull, _FAVOURITES) if pull[at] >= _CLEAR * pull.max()]
    if best and shown.issuperset(favourites):
        return best
    ranked = _top(scores, count)
    # Some places stay with the earlier turns, whose task this one may only add to.
    newest = ranked[: math.ceil(count * 2 / 3)]
    return list(dict.fromkeys([*newest, *best, *ranked]))[:count]


def _top(scores: Scores, count: int) -> list[int]:
    return [int(at) for at in np.argsort(-scores, kind="stable")[:count] if scores[at] > 0]


def _filled(kept: set[int], best: Sequence[int], count: int) -> set[int]:
    others = dict.fromkeys(at for at in best if at not in kept)
    return kept | set(itertools.islice(others, max(0, count - len(kept))))


def _turns(messages: Sequence[Message]) -> Iterator[tuple[str, set[str]]]:
    """What the user said each time, and the tools that were called before they spoke again."""
    said: list[str] = []
    called: set[str] = set()
    answered = False
    for message in messages:
        if message.role == "user":
            if answered:
                yield "\n".join(said), called
                said, called, answered = [], set(), False
            said.append(message.content)
        elif message.role == "assistant":
            called.update(call.name for call in message.tool_calls)
            answered = bool(said)
    if said or called:
        yield "\n".join(said), called


def _named(text: str, catalog: Catalog) -> set[int]:
    """A name that is a plain word, such as "search", counts only between backticks."""
    words = {word for word in set(_NAME.findall(text)) if _NOT_A_WORD.search(word.rstrip("."))}
    names = {word.strip("`").removesuffix("()").rstrip(".") for word in words}
    return {catalog.positions[name] for name in names if name in catalog.positions}


def _clipped(text: str) -> str:
    half = _QUERY_CHARACTERS // 2
    return text if len(text) <= _QUERY_CHARACTERS else f"{text[:half]}\n{text[-half:]}"
