"""Chooses the passages of a long document from which one field is read."""

from collections.abc import Iterator, Sequence

from strictcall.extraction.fields import RecordField
from strictcall.extraction.pieces import Piece
from strictcall.retrieval.keywords import KeywordIndex, terms

# As shares of the best score: what is worth reading, and what is as good as the best.
_WORTH_READING, _LEVEL = 0.5, 0.75


class Passages:
    def __init__(self, pieces: Sequence[Piece], count: int) -> None:
        """`count` of them fit a prompt."""
        self._pieces = pieces
        self._count = count
        self._index = KeywordIndex(terms(piece.text) for piece in pieces)

    def for_field(self, field: RecordField) -> Iterator[list[Piece]]:
        """What to read first, and what to read if that has no answer. The best comes first."""
        scores = self._index.scores(terms(field.query))
        usable = [at for at, piece in enumerate(self._pieces) if field.may_be_in(piece.text)]
        ranked = sorted((at for at in usable if scores[at] > 0), key=lambda at: -scores[at])
        best = [
            at for at in ranked[: self._count] if scores[at] >= _WORTH_READING * scores[ranked[0]]
        ]
        # Titles, dates and names often stand at the ends without a word for what they are.
        ends = list(dict.fromkeys(usable[:1] + usable[-1:] + usable[1:2]))[: self._count]
        none_stands_out = any(
            scores[at] >= _LEVEL * scores[ranked[0]] for at in ranked[len(best) :]
        )
        if best and self._count > 1 and (field.is_date or none_stands_out) and ends[0] not in best:
            best = [*best[: self._count - 1], ends[0]]
        if best:
            yield [self._pieces[at] for at in best]
        if not set(ends) <= set(best):
            yield [self._pieces[at] for at in ends]
