"""Scores how well each document answers a query, with a cross-encoder."""

import math
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from strictcall.cancellation import checkpoint
from strictcall.engine.native import pooling
from strictcall.engine.native.context import Vectors
from strictcall.engine.native.embedding import checked_texts, way_to_read_more
from strictcall.engine.native.weights import Weights
from strictcall.engine.native.windows import Window, encode_whole, split
from strictcall.errors import ContextOverflowError, InvalidRequestError, warn_once
from strictcall.options.loading import Settings
from strictcall.vocabulary import Vocabulary

_QUERY, _DOCUMENT = "query", "document"
# A space before a slot belongs to the first word of what fills it.
_SLOT = re.compile(r"( ?)\{(query|document)\}")
# Times the model's length. Each window of a query is read with each window of each document.
_LONGEST_QUERY = 8


class Scores(NamedTuple):
    scores: list[float]
    tokens: int
    # Whether a text was cut to fit.
    truncated: bool = False


class _Layout(NamedTuple):
    """How the model reads a pair: fixed tokens, with the names of the texts between them."""

    parts: list[list[int] | str]
    # What goes before each text. None where it is tokenised as a text of its own.
    leads: dict[str, str] | None = None


class Reranker:
    def __init__(self, weights: Weights, settings: Settings, vocabulary: Vocabulary) -> None:
        self._weights = weights
        self._settings = settings
        self._vocabulary = vocabulary
        self._pooler = pooling.Pooler(weights, settings, pooling.RANK)
        self.size = self._pooler.size

    @property
    def reranks(self) -> bool:
        """Whether the model has a scoring head. Many GGUFs that have one name no pooling."""
        return not self._weights.tensors.keys().isdisjoint(["cls.weight", "cls.output.weight"])

    def rerank(
        self, query: str, documents: Iterable[str], *, truncate: bool | None = None
    ) -> Scores:
        """A pair that is too long gets the score of its best window, unless `truncate` is given."""
        self._check_model()
        if not isinstance(query, str):
            raise InvalidRequestError(f"query must be a string, not {type(query).__name__}.")
        listed, room = checked_texts(documents, "documents"), self._room
        asked = self._encode_query(query, truncate)
        starts = [self._encode(_DOCUMENT, document, room + 1) for document in listed]
        long = [index for index, found in enumerate(starts) if len(asked) + len(found) > room]
        if long and (truncate is False or room < 2):
            raise ContextOverflowError(
                f"The query and document {long[0]} are too long: the model reads at most "
                f"{self.size} tokens. Split the document"
                f"{way_to_read_more(self._weights, self.size)}"
            )
        if room == self.size and not asked and not all(starts):
            raise InvalidRequestError("This model cannot score an empty query and document.")

        def windows() -> Iterator[Window]:
            for index, found in enumerate(starts):
                if truncate is not None or len(asked) + len(found) <= room:
                    kept = asked[: self._query_share(asked, found)]
                    yield self._window(index, kept, found[: room - len(kept)])
                else:
                    yield from self._windows(index, asked, listed[index])

        scores, count = [-math.inf] * len(listed), 0
        rows = self._typed_rows if self._has_token_types else None
        for window, vector in self._pooler.run(windows(), 1, rows):
            scores[window.text] = max(float(vector[0]), scores[window.text])
            count += len(window.tokens)
        return Scores(scores, count, bool(truncate and long))

    def close(self) -> None:
        self._pooler.close()

    def _check_model(self) -> None:
        name, tensors = self._weights.path.name, self._weights.tensors
        if self._settings.vocab_only:
            raise InvalidRequestError("A model loaded with vocab_only=True cannot rerank.")
        if not self.reranks:
            raise InvalidRequestError(
                f"{name} is not a reranker: it has no scoring head. Use a cross-encoder, such as "
                "strictcall.starter_model('reranker')."
            )
        whole_head = {"cls.weight", "cls.output.weight"} <= tensors.keys()
        if self._weights.architecture == "bert" and not whole_head:
            warn_once(
                f"{name} has a classifier but no pooler, which llama.cpp's converter drops from "
                "BERT cross-encoders. Its scores are not the original model's and may rank "
                "badly. Use a GGUF with both cls.weight and cls.output.weight.",
                RuntimeWarning,
            )

    @property
    def _room(self) -> int:
        return self.size - sum(len(part) for part in self._layout.parts if isinstance(part, list))

    def _query_share(self, asked: list[int], found: list[int]) -> int:
        """The longer text gives way first, as in sentence-transformers."""
        return min(len(asked), max(self._room // 2, self._room - len(found)))

    def _windows(self, index: int, asked: list[int], document: str) -> Iterator[Window]:
        """Those of a document overlap, so that a passage across a cut is whole in one of them."""
        found = self._encode(_DOCUMENT, document)
        share = self._query_share(asked, found)
        size = self._room - share
        for query in split(self._vocabulary, asked, share, share // 4):
            for run in split(self._vocabulary, found, size, size // 4):
                yield self._window(index, query, run)

    def _window(self, index: int, query: list[int], document: list[int]) -> Window:
        parts, texts = self._layout.parts, {_QUERY: query, _DOCUMENT: document}
        runs = [texts[part] if isinstance(part, str) else part for part in parts]
        start = sum(map(len, runs[: parts.index(_DOCUMENT)]))
        return Window(index, [token for run in runs for token in run], start, start + len(document))

    def _encode_query(self, query: str, truncate: bool | None) -> list[int]:
        most = _LONGEST_QUERY * self.size
        tokens = self._encode(_QUERY, query, most + 1)
        if truncate is None and len(tokens) > most:
            raise ContextOverflowError(
                f"The query is too long: it may have {most} tokens with this model. Shorten it, "
                "or pass truncate=True to use its start only."
            )
        return tokens

    def _encode(self, slot: str, text: str, most: int | None = None) -> list[int]:
        checkpoint()
        leads = self._layout.leads
        text, continuation = (text, False) if leads is None else (leads[slot] + text, True)
        if most is None:
            return encode_whole(self._vocabulary, text, continuation=continuation)
        return self._vocabulary.encode_start(text, most, continuation=continuation)

    @cached_property
    def _layout(self) -> _Layout:
        if template := self._weights.metadata.get("tokenizer.chat_template.rerank"):
            return self._template_layout(template)
        before, after = self._vocabulary.frame
        # RoBERTa and its kin have two separators, and BERT has one, whatever its GGUF says.
        says_two = self._weights.metadata.get("tokenizer.ggml.add_sep_token") == "true"
        two = not self._is_wordpiece and (says_two or self._weights.architecture == "bert")
        return _Layout([before, _QUERY, after + after if two else after, _DOCUMENT, after])

    def _template_layout(self, template: str) -> _Layout:
        pieces = _SLOT.split(template)
        fixed, leads, slots = pieces[::3], pieces[1::3], pieces[2::3]
        if sorted(slots) != [_DOCUMENT, _QUERY]:
            raise InvalidRequestError(
                f"The rerank template of {self._weights.path.name} must hold {{query}} and "
                "{document} once each."
            )
        first, second, third = (
            self._vocabulary.encode([text], continuation=index > 0)
            for index, text in enumerate(fixed)
        )
        parts = [first, slots[0], second, slots[1], third]
        return _Layout(parts, dict(zip(slots, leads, strict=True)))

    @property
    def _is_wordpiece(self) -> bool:
        return self._weights.metadata.get("tokenizer.ggml.model") == "bert"

    @cached_property
    def _has_token_types(self) -> bool:
        """Models with other tokenizers may have the table too, but were trained on one type."""
        count = int(self._weights.metadata.get("tokenizer.ggml.token_type_count", "0"))
        return self._is_wordpiece and count > 1 and "token_types.weight" in self._weights.tensors

    def _typed_rows(self, window: Window) -> Vectors:
        """BERT tells a document from a query by token type, and llama.cpp gives all the first."""
        tensors, width = self._weights.tensors, self._weights.number("embedding_length")
        first, second = tensors["token_types.weight"].rows(width, [0, 1])
        rows = tensors["token_embd.weight"].rows(width, window.tokens)
        rows[window.start :] += second - first
        return rows
