"""Holds each refused value against what was written in the end."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from strictcall import exact_json, pointer
from strictcall.coercion import Conventions, is_mentioned, is_same, means_absent
from strictcall.decode.checks.conflicts.reconcile import SYNTAX, IntendedValue
from strictcall.decode.plan import Plan
from strictcall.decode.reader import Document
from strictcall.engine.job import Token
from strictcall.messages import AMBIGUOUS, TOOL, Conflict
from strictcall.pointer import Path
from strictcall.schema.check.places import Place

# A call's index, or None for the answer, and a path in it.
Address = tuple[int | None, Path]

# Text of so many words is composed, and is no value that was copied.
_PROSE = 5
# A number up to this, that the conversation does not hold, is a mark on a scale.
_SCALE = 10
_WORDS = re.compile(r"[^\W_]+")
_VERDICTS = {"yes", "no", "not", "true", "false"}
# A currency, a country or a unit, which the conversation may have given by its name.
_CODE = re.compile(r"[A-Z]{2,4}")


class Refusals:
    """The values of one reply that the model was not let write."""

    def __init__(self, plan: Plan) -> None:
        # For a value of the answer that was spelled anew, the tokens in which the model gave it.
        self.own_tokens: dict[Path, list[Token]] = {}
        self._plan = plan
        self._refused: dict[Address, IntendedValue] = {}
        # The token at which each was noted.
        self._positions: dict[Address, int] = {}
        # The values at which no override tells anything new, each with such a token.
        self._settled: dict[Address, int] = {}

    def __bool__(self) -> bool:
        return bool(self._refused)

    def add(self, call: int | None, intended: IntendedValue, position: int) -> None:
        self._refused.setdefault((call, intended.path), intended)
        self._positions.setdefault((call, intended.path), position)

    def has_any_under(self, call: int | None, path: Path) -> bool:
        return any(own == call and at[: len(path)] == path for own, at in self._refused)

    def settle(self, call: int | None, path: Path, position: int) -> None:
        self._settled.setdefault((call, path), position)

    def is_settled(self, call: int | None, path: Path) -> bool:
        return (call, path) in self._settled

    def forget_after(self, position: int, keep: Address | None) -> None:
        """After a failed check, later values are written anew, and are compared anew."""
        for address, intended in list(self._refused.items()):
            is_check = address == keep or intended.refusal.keyword in ("validator", "uniqueItems")
            if self._positions[address] > position and not is_check:
                del self._refused[address], self._positions[address]
        self._settled = {address: at for address, at in self._settled.items() if at <= position}

    def conflicts(self, documents: Iterable[Document]) -> list[Conflict]:
        found: list[Conflict] = []
        for document in documents:
            own = {path: it for (call, path), it in self._refused.items() if call == document.call}
            if own:
                found += _conflicts(document, own, self._plan)
        return found


def _conflicts(
    document: Document, refused: Mapping[Path, IntendedValue], plan: Plan
) -> Iterator[Conflict]:
    conventions, request = plan.conventions, plan.request
    known_tools = {call.name for message in request.messages for call in message.tool_calls}
    known_tools |= {tool.name for tool in request.tools}
    final = {written.path: written.value for written in document.reader.values}
    if document.schema is None:
        final[()] = "".join(document.pieces)
    renamed = _renamed(refused, final, conventions)
    for path, (_, wanted, (keyword, reason)) in refused.items():
        written = document.tool.name if document.tool and keyword == TOOL else final.get(path)
        # Leaving out a repeated item loses nothing.
        harmless = keyword == "uniqueItems" and path not in final
        is_ambiguous = reason.endswith(AMBIGUOUS)
        is_granted = path in final and keyword != TOOL and _says(wanted, written, conventions)
        if path in renamed or harmless or (is_granted and not is_ambiguous):
            continue
        if is_ambiguous or keyword == SYNTAX:
            given = True
        elif keyword == TOOL:
            given = wanted in known_tools or is_mentioned(wanted, conventions)
        elif keyword == "additionalProperties":
            # A typed result is asked for its own fields, whatever else the text has.
            # A flag such as `dry_run` has no spelling to find, and may change what a call does.
            given = not document.is_result and (wanted is True or is_given(wanted, conventions))
        elif means_absent(wanted) and not isinstance(wanted, str) and document.schema:
            # What an image shows is not in the text.
            has_images = any(message.images for message in request.messages)
            place = Place(document.schema, path)
            given = not has_images and _is_invented(written, place, conventions)
        else:
            given = is_given(_lost(wanted, written, conventions), conventions, instead=written)
        wanted, written = exact_json.plain(wanted), exact_json.plain(written)
        yield Conflict(
            pointer.from_path(path),
            wanted,
            written,
            keyword,
            document.call,
            given,
            reason,
            in_action=keyword == TOOL or not document.is_result,
        )


def is_given(wanted: Any, conventions: Conventions, *, instead: Any = None) -> bool:
    """Whether a value came from the conversation, or may have been worked out from it."""
    if isinstance(wanted, dict | list):
        items = wanted.values() if isinstance(wanted, dict) else wanted
        return any(is_given(item, conventions) for item in items)
    if wanted is None or isinstance(wanted, bool):
        return False
    has_numbers = bool(re.search(r"\d", conventions.text))
    if exact_json.is_number(wanted):
        is_mark = wanted == int(wanted) and abs(wanted) <= _SCALE
        return is_mentioned(wanted, conventions) or (has_numbers and not is_mark)
    words, digits = _WORDS.findall(wanted.casefold()), bool(re.search(r"\d", wanted))
    if isinstance(instead, str) and not digits and _shortens(words, instead):
        return False
    if is_mentioned(wanted, conventions):
        return True
    return len(words) < _PROSE and bool((digits and has_numbers) or _CODE.fullmatch(wanted))


def _shortens(words: list[str], label: str) -> bool:
    """As "lost card" does "lost_or_stolen_card", and "auto top up" does "automatic_top_up"."""
    whole = _WORDS.findall(label.casefold())
    cut = [word for word in words if word not in whole]
    # "Niger" is not short for "Nigeria": most words have to be whole.
    is_few = not cut or 2 * len(cut) < len(words)
    return is_few and all(any(it.startswith(word) for it in whole) for word in cut)


def _lost(wanted: Any, written: Any, conventions: Conventions) -> Any:
    """Of a list that was cut or changed, the items that are gone."""
    if isinstance(wanted, dict) and not isinstance(written, dict | list):
        # A small model may repeat the whole request beside its answer.
        echoes = [text.strip() for text in conventions.texts if not _CODE.fullmatch(text)]
        return [part for part in wanted.values() if part not in (*echoes, written, [written])]
    if isinstance(wanted, list) and isinstance(written, list):
        gone = [item for item in wanted if item not in written]
        return gone or [item for item in written if item not in wanted] or wanted
    return wanted


def _is_invented(written: Any, place: Place, conventions: Conventions) -> bool:
    """Whether what fills a place that the model had nothing for could pass for a fact."""
    if isinstance(written, dict | list):
        items = written.values() if isinstance(written, dict) else written
        return any(_is_invented(item, place, conventions) for item in items)
    if written is None or isinstance(written, bool) or written in place.choices:
        return False
    if isinstance(written, str) and _is_composed(written, conventions):
        return False
    return not (means_absent(written) or is_mentioned(written, conventions))


def _is_composed(text: str, conventions: Conventions) -> bool:
    """Whether it is prose, or a short verdict such as "No" or "Not covered"."""
    words = _WORDS.findall(text)
    rest = [word for word in words if word.casefold() not in _VERDICTS]
    is_verdict = len(rest) < len(words) and all(is_mentioned(it, conventions) for it in rest)
    return is_verdict or len(words) >= _PROSE


def _says(wanted: Any, written: Any, conventions: Conventions) -> bool:
    """Whether the two are one value, perhaps in another form."""
    if wanted is None or (means_absent(wanted) and not isinstance(written, str)):
        return written in (None, [], {})
    if isinstance(written, dict | list) and isinstance(wanted, str):
        with contextlib.suppress(ValueError, RecursionError):
            return bool(exact_json.loads(wanted) == written)
    if isinstance(written, dict) and len(written) == 1 and not isinstance(wanted, dict | list):
        return is_same(wanted, next(iter(written.values())), conventions)
    if isinstance(wanted, list) and not isinstance(written, dict | list):
        return [it for it in wanted if it not in (None, "")] == [written]
    if isinstance(written, list) and not isinstance(wanted, dict | list):
        listed = ", ".join(it if isinstance(it, str) else exact_json.dumps(it) for it in written)
        return is_same(wanted, listed, conventions)
    return is_same(wanted, written, conventions)


def _renamed(
    refused: Mapping[Path, IntendedValue], final: Mapping[Path, Any], conventions: Conventions
) -> set[Path]:
    """Unknown keys whose value the model then wrote under a required key, and those keys."""
    keywords = {path: intended.refusal.keyword for path, intended in refused.items()}
    missing = [path for path, keyword in keywords.items() if keyword == "required"]
    found: set[Path] = set()
    for unknown in (path for path, it in keywords.items() if it == "additionalProperties"):
        for path in missing:
            is_free = path[:-1] == unknown[:-1] and not found & {path, unknown}
            if is_free and _says(refused[unknown].value, final.get(path), conventions):
                found |= {path, unknown}
    return found
