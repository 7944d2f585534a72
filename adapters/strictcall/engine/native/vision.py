"""A context whose prompts may hold images, as the runs of negative ids of an `ImageEncoder`.

The scheduler may cut a prompt anywhere. A short tile is evaluated whole, when its last id arrives,
and a long one as its ids do. The cache is never cut inside a tile: that goes back to its start.
Some models give a tile fewer positions than tokens, so callers' positions are translated too.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from strictcall.engine.context import Logits, Span
from strictcall.engine.native.context import NativeContext
from strictcall.engine.native.image_encoder import EncodedTile, ImageEncoder, ends_tile
from strictcall.engine.native.library import bindings
from strictcall.errors import GenerationError


class _Placed(NamedTuple):
    """A tile in the cache, by the indices of its tokens."""

    start: int
    end: int
    # Added to the index of a later token, it gives that token's position.
    shift: int


class _Begun(NamedTuple):
    """A tile of which a sequence has only the first ids."""

    start: int
    # How many of its tokens have been evaluated.
    done: int = 0
    # The state before the first of those, where trimming cannot bring it back.
    state: bytes | None = None


@dataclass
class _Held:
    """What one sequence holds beyond plain text."""

    tiles: list[_Placed] = field(default_factory=list)
    # Tokens that were evaluated for a pass that then found the cache full.
    ahead: list[int] = field(default_factory=list)
    begun: _Begun | None = None

    def position(self, index: int) -> int:
        return index + next((it.shift for it in reversed(self.tiles) if it.end <= index), 0)

    def whole(self, length: int) -> int:
        """The longest length up to this one that ends inside no tile."""
        if self.begun and self.begun.start < length:
            return self.begun.start
        return next((it.start for it in self.tiles if it.start < length < it.end), length)


class VisionContext:
    def __init__(self, context: NativeContext, images: ImageEncoder) -> None:
        self._context = context
        self._images = images
        self._held: dict[int, _Held] = {}
        self._ran_text = False
        images.pass_size = bindings().llama_n_ubatch(context.pointer)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def decode(self, spans: Sequence[Span]) -> bool:
        """Each span's images, and its text before them, go first. What is left is one pass."""
        texts, taken = [], {}
        for span in spans:
            if span.sequence not in self._held and min(span.tokens) >= 0:
                texts.append(span)
                continue
            held = self._held.setdefault(span.sequence, _Held())
            done = self._catch_up(span, held)
            if done is None:
                return False
            taken[span.sequence] = done
            if done < len(span.tokens):
                position = held.position(span.position + done)
                texts.append(span._replace(position=position, tokens=span.tokens[done:]))
        self._ran_text = bool(texts)
        if texts and not self._context.decode(texts):
            return False
        for sequence, done in taken.items():
            del self._held[sequence].ahead[:done]
        return True

    def logits(self) -> Logits:
        rows = self._context.logits()
        return rows if self._ran_text else rows[:0]

    def clear(self, sequence: int) -> None:
        self._held.pop(sequence, None)
        self._context.clear(sequence)

    def copy(self, source: int, target: int) -> None:
        self._held.pop(target, None)
        if held := self._held.get(source):
            self._held[target] = replace(held, tiles=list(held.tiles), ahead=list(held.ahead))
        self._context.copy(source, target)

    def can_trim(self, sequence: int, length: int) -> bool:
        held = self._held.get(sequence) or _Held()
        return self._context.can_trim(sequence, held.position(held.whole(length)))

    def trim(self, sequence: int, length: int) -> bool:
        held = self._held.get(sequence) or _Held()
        if held.begun and held.begun.done and length == held.begun.start + held.begun.done:
            held.ahead = []
            return True
        whole = held.whole(length)
        if not self._context.trim(sequence, held.position(whole)):
            return False
        held.tiles = [tile for tile in held.tiles if tile.end <= whole]
        held.ahead, held.begun = [], _Begun(whole) if whole < length else None
        return True

    def save(self, sequence: int) -> bytes:
        """Inside a tile, the state at its start, which is where `trim` goes back to."""
        begun = self._held.get(sequence, _Held()).begun
        return begun.state if begun and begun.state else self._context.save(sequence)

    def restore(self, sequence: int, state: bytes) -> bool:
        if (held := self._held.get(sequence)) and held.begun:
            held.begun = _Begun(held.begun.start)
        return self._context.restore(sequence, state)

    def _catch_up(self, span: Span, held: _Held) -> int | None:
        """Evaluates a span through its last image, and says how far that is. None if it is full."""
        tokens = list(span.tokens)
        done = min(len(held.ahead), len(tokens))
        if held.ahead[:done] != tokens[:done] or (span.wants_logits and done == len(tokens)):
            self._take_back(span.sequence, span.position)
            done = 0
        for start, end in _image_runs(tokens, done):
            if done < start:
                position = held.position(span.position + done)
                text = Span(span.sequence, position, tokens[done:start], False)
                if not self._context.decode([text]):
                    return None
                held.ahead += tokens[done:start]
            ids = Span(span.sequence, span.position + start, tokens[start:end], False)
            if not self._evaluate(ids, held):
                return None
            held.ahead += ids.tokens
            done = end
        return done

    def _evaluate(self, ids: Span, held: _Held) -> bool:
        """`ids` are of one tile."""
        tile, is_last = self._images.tile_of(ids.tokens[0]), ends_tile(ids.tokens[-1])
        start = ids.end - tile.length if is_last else (held.begun or _Begun(ids.position)).start
        position = held.position(start)
        if tile.is_divided:
            if not self._evaluate_part(tile, ids.sequence, held, start, ids.end - start):
                return False
        elif is_last and not self._evaluate_whole(tile, ids.sequence, position):
            return False
        if is_last:
            held.tiles.append(_Placed(start, ids.end, position + tile.positions - ids.end))
            held.begun = None
        return True

    def _evaluate_part(
        self, tile: EncodedTile, sequence: int, held: _Held, start: int, count: int
    ) -> bool:
        """Goes on to the tile's first `count` tokens."""
        begun = held.begun or _Begun(start)
        if self._context.needs_checkpoints and not begun.done:
            begun = _Begun(start, 0, self._context.save(sequence))
        axes = self._images.axes(tile, held.position(start))
        while begun.done < count:
            rows = slice(begun.done, min(count, begun.done + self._context.batch_size))
            span = Span(sequence, 0, [0] * (rows.stop - rows.start), False)
            if not self._context.decode([span], tile.vectors[rows], axes[rows]):
                return False
            held.begun = begun = begun._replace(done=rows.stop)
        return True

    def _evaluate_whole(self, tile: EncodedTile, sequence: int, position: int) -> bool:
        if self._images.evaluate(self._context.pointer, tile, sequence, position):
            return True
        # A tile that takes several passes may have got part of the way.
        if not self._context.trim(sequence, position):
            raise GenerationError("The cache filled up in the middle of an image; raise n_ctx.")
        return False

    def _take_back(self, sequence: int, length: int) -> None:
        if not (self.can_trim(sequence, length) and self.trim(sequence, length)):
            raise GenerationError("The cache filled up while an image was read; raise n_ctx.")


def _image_runs(tokens: list[int], first: int) -> Iterator[tuple[int, int]]:
    """The start and the end of each tile's ids, from index `first` on."""
    start = first
    for index in range(first, len(tokens)):
        if tokens[index] >= 0:
            start = index + 1
        elif ends_tile(tokens[index]) or index == len(tokens) - 1:
            yield start, index + 1
            start = index + 1
