"""Puts the text of a page in reading order: a table by rows, and prose by columns."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from strictcall import cancellation

# Lengths are in heights of a line. Prose has this many lines, which are this wide.
_PROSE_LINES, _PROSE_WIDTH = 3, 10
_LINE_GAP = 0.9
# What parts two cells of a row, or two columns.
GAP = 0.8


class Fragment(NamedTuple):
    """Text on one line, with no wide gap in it. `top` grows downwards."""

    # Its place in the order in which the page is drawn.
    order: int
    text: str
    left: float
    right: float
    top: float
    bottom: float

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2


Block = list[Fragment]


def in_reading_order(fragments: Sequence[Fragment]) -> str:
    columns = _columns(_blocks(fragments))
    in_columns = {fragment for block in columns for fragment in block}
    rest = [fragment for fragment in fragments if fragment not in in_columns]
    if _size(in_columns) > _size(rest):
        # Headings and notes belong to the column with which they are drawn.
        units = sorted([*columns, *([it] for it in rest)], key=lambda unit: unit[0].order)
        return "\n".join(map(_line, _rows(itertools.chain(*units))))
    rows = _rows(sorted(rest, key=lambda fragment: fragment.middle))
    placed = [(row[0].middle, row[0].left, _line(row)) for row in rows]
    for block in columns:
        top = min(other[0].middle for other in columns if _side_by_side(block, other))
        text = "\n".join(fragment.text for fragment in block)
        placed.append((min(top, block[0].middle), block[0].left, text))
    return "\n".join(text for _, _, text in sorted(placed))


def _blocks(fragments: Sequence[Fragment]) -> list[Block]:
    """Lines that stand under each other, and are drawn in turn or share their left edge."""
    blocks: list[Block] = []
    by_edge: dict[int, Block] = {}
    latest: Block = []
    for fragment in fragments:
        candidates = (latest, by_edge.get(round(fragment.left), []))
        latest = next((it for it in candidates if it and _is_under(fragment, it[-1])), [])
        if not latest:
            blocks.append(latest)
        latest.append(fragment)
        by_edge[round(fragment.left)] = latest
    return blocks


def _columns(blocks: list[Block]) -> list[Block]:
    """Prose beside prose. Beside anything else, it is a cell of a table."""
    prose = list(filter(_is_prose, blocks))
    columns = []
    for block in prose:
        cancellation.checkpoint()
        if any(_side_by_side(block, other) for other in prose):
            columns.append(block)
    return columns


def _is_prose(block: Block) -> bool:
    widths = ((it.right - it.left) / it.height for it in block)
    if len(block) < _PROSE_LINES or statistics.median(widths) < _PROSE_WIDTH:
        return False
    drawn_in_turn = block[-1].order - block[0].order < 1.5 * len(block)
    is_wrapped = 2 * sum(it.text[0].islower() for it in block) > len(block)
    return drawn_in_turn or is_wrapped


def _is_under(lower: Fragment, upper: Fragment) -> bool:
    is_next = upper.bottom < lower.middle and lower.top - upper.bottom < _LINE_GAP * lower.height
    return is_next and lower.left < upper.right and upper.left < lower.right


def _side_by_side(one: Block, other: Block) -> bool:
    level = one[0].top < other[-1].bottom and other[0].top < one[-1].bottom
    first, second = sorted((one[1], other[1]), key=lambda fragment: fragment.left)
    return level and first.right < second.left


def _rows(fragments: Iterable[Fragment]) -> list[Block]:
    rows: list[Block] = []
    for fragment in fragments:
        first = rows[-1][0] if rows else None
        if first and abs(fragment.middle - first.middle) < min(fragment.height, first.height) / 2:
            rows[-1].append(fragment)
        else:
            rows.append([fragment])
    return [sorted(row, key=lambda fragment: fragment.left) for row in rows]


def _line(row: Block) -> str:
    parts = [row[0].text]
    for before, fragment in itertools.pairwise(row):
        gap = (fragment.left - before.right) / fragment.height
        parts += ["\t" if gap > GAP else "" if abs(gap) < 0.1 else " ", fragment.text]
    return "".join(parts)


def _size(fragments: Iterable[Fragment]) -> int:
    return sum(len(fragment.text) for fragment in fragments)
