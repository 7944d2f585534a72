"""The items of a piece, and which of them two pieces found at the same place."""

from dataclasses import dataclass, replace
from typing import Any

from strictcall.extraction.locations import Location
from strictcall.extraction.pieces import Piece
from strictcall.result import Result
from strictcall.schema.quotes.search import Span


@dataclass(frozen=True)
class Item:
    piece: Piece
    location: Location
    result: Result[Any]

    def span(self, path: str) -> Span | None:
        """Where a value stands in the whole document."""
        span = self.location.spans.get(path)
        return span and Span(self.piece.start + span.start, self.piece.start + span.end)


def merge(earlier: list[Item], later: list[Item]) -> tuple[list[Item], list[Item]]:
    """The items of two neighbouring pieces. One that both found goes with the later piece."""
    earlier, later, matched = list(earlier), list(later), set[int]()
    for exactly in (True, False):
        for position, item in enumerate(later):
            twins = (twin for twin in earlier if _are_one(twin, item, exactly=exactly))
            if position not in matched and (twin := next(twins, None)):
                matched.add(position)
                earlier = [other for other in earlier if other is not twin]
                # The edge of a piece may have cut one of them short.
                later[position] = replace(item, result=max(twin, item, key=_fullness).result)
    return earlier, later


def _are_one(first: Item, second: Item, *, exactly: bool) -> bool:
    """Equal values are not enough: a text may well say the same thing in two places."""
    one, other = first.location, second.location
    if exactly and one.values != other.values:
        return False
    shared = {
        path
        for path in one.spans
        if (span := first.span(path)) and (twin := second.span(path)) and span.overlaps(twin)
    }
    if shared.isdisjoint((one.anchor, other.anchor)):
        return False

    def agree(path: str) -> bool:
        value, twin = one.values[path], other.values[path]
        if value == twin:
            return True
        if path in shared and isinstance(value, str) and isinstance(twin, str):
            return value in twin or twin in value
        # A piece that lacks the heading has to guess what stands there.
        return len(shared) > 1 and (path in one.spans) != (path in other.spans)

    return all(map(agree, one.values.keys() & other.values.keys()))


def _fullness(item: Item) -> tuple[int, int, int]:
    return len(item.location.spans), len(item.location.values), len(item.result.text)
