"""One vector for each text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from strictcall.cancellation import checkpoint
from strictcall.engine.cache.prefixes import common_prefix
from strictcall.engine.native import pooling
from strictcall.engine.native.library import bindings
from strictcall.engine.native.weights import Weights
from strictcall.engine.native.windows import Window, encode_whole, split
from strictcall.errors import ContextOverflowError, InvalidRequestError
from strictcall.options.loading import Settings
from strictcall.vocabulary import Vocabulary


class Embeddings(NamedTuple):
    vectors: list[list[float]]
    tokens: int
    # Whether a text was cut to fit.
    truncated: bool = False


def checked_texts(texts: Iterable[str], name: str) -> list[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise InvalidRequestError(f"{name} must be a list of strings, not {type(texts).__name__}.")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str):
            raise InvalidRequestError(f"{name}[{index}] is {type(text).__name__}, not a string.")
    return listed


def way_to_read_more(weights: Weights, size: int) -> str:
    trained = weights.trained_context
    return f", or raise n_ctx (the model was trained on {trained})." if size < trained else "."


class Embedder:
    def __init__(self, weights: Weights, settings: Settings, vocabulary: Vocabulary) -> None:
        self._weights = weights
        self._settings = settings
        self._vocabulary = vocabulary
        self._named = pooling.named_pooling(weights, settings)
        self._pooler = pooling.Pooler(weights, settings, self._named or pooling.MEAN)
        self.size = self._pooler.size

    @property
    def pools_by_default(self) -> bool:
        """Whether neither the GGUF nor the settings name a pooling, so that the mean is taken."""
        return self._named is None

    def check_embeds(self) -> None:
        """Refuses a chat model, unless it was loaded in order to embed."""
        if self._weights.generates and self.pools_by_default and not self._settings.embedding:
            raise InvalidRequestError(
                f"{self._weights.path.name} is a chat model: it was not trained to embed, and its "
                "vectors would retrieve badly. Use an embedding model, or load this one with "
                "embedding=True (for the server, --embedding) to average its token vectors."
            )

    def embed(
        self,
        texts: Iterable[str],
        *,
        truncate: bool | None = None,
        normalize: bool = False,
        dimensions: int | None = None,
        instruction: str = "",
    ) -> Embeddings:
        """A text that is too long gets the mean of its windows, unless `truncate` is given."""
        self._check_pooling()
        width = self._width(dimensions)
        if not isinstance(instruction, str):
            raise InvalidRequestError("An instruction must be a string.")
        listed = checked_texts(texts, "texts")
        starts = [self._start(it, text, instruction, truncate) for it, text in enumerate(listed)]

        def windows() -> Iterator[Window]:
            for index, tokens in enumerate(starts):
                if truncate is None and len(tokens) > self._room:
                    yield from self._windows(index, listed[index], instruction)
                else:
                    yield self._window(index, [], tokens[: self._room])

        sums, weights, count = np.zeros((len(listed), width)), np.zeros((len(listed), 1)), 0
        for window, vector in self._pooler.run(windows(), width):
            weight = max(window.end - window.start, 1)
            sums[window.text] += weight * vector.astype(np.float64)
            weights[window.text] += weight
            count += len(window.tokens)
        vectors = (sums / weights).astype(np.float32)
        if normalize:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        truncated = bool(truncate) and any(len(tokens) > self._room for tokens in starts)
        return Embeddings(vectors.tolist(), count, truncated)

    def close(self) -> None:
        self._pooler.close()

    @property
    def _room(self) -> int:
        return self.size - sum(map(len, self._vocabulary.frame))

    def _start(self, index: int, text: str, instruction: str, truncate: bool | None) -> list[int]:
        """The tokens that fit, and one more if there is one."""
        checkpoint()
        tokens = self._vocabulary.encode_start(instruction + text, self._room + 1)
        if len(tokens) > self._room and (truncate is False or self._room <= 0):
            raise ContextOverflowError(
                f"Text {index} is too long: the model embeds at most {self.size} tokens. "
                f"Split the text{way_to_read_more(self._weights, self.size)}"
            )
        if not (tokens or any(self._vocabulary.frame)):
            raise InvalidRequestError("This model cannot embed an empty text.")
        return tokens

    def _windows(self, index: int, text: str, instruction: str) -> Iterator[Window]:
        """The instruction goes before each."""
        tokens = encode_whole(self._vocabulary, instruction + text)
        # Its last token may have merged with the text's first.
        length = common_prefix(self._vocabulary.encode_start(instruction, self._room), tokens)
        if length > self._room * 3 // 4:
            raise ContextOverflowError(
                f"The instruction leaves too little room for text {index}: the model embeds at "
                f"most {self.size} tokens. Shorten the instruction"
                f"{way_to_read_more(self._weights, self.size)}"
            )
        for run in split(self._vocabulary, tokens[length:], self._room - length):
            yield self._window(index, tokens[:length], run)

    def _window(self, index: int, instruction: list[int], run: list[int]) -> Window:
        before, after = self._vocabulary.frame
        start = len(before) + len(instruction)
        return Window(index, [*before, *instruction, *run, *after], start, start + len(run))

    def _check_pooling(self) -> None:
        if self._settings.vocab_only:
            raise InvalidRequestError("A model loaded with vocab_only=True cannot embed.")
        if self._named == pooling.RANK:
            raise InvalidRequestError(
                f"{self._weights.path.name} is a reranker, which scores pairs of texts and gives "
                "no vectors. Use it to rerank, and an embedding model to embed."
            )
        if self._named == pooling.NONE:
            raise InvalidRequestError("Embedding needs mean, CLS or last-token pooling_type.")

    def _width(self, dimensions: int | None) -> int:
        llama = bindings()
        with self._weights.pointer() as model:
            width: int = getattr(llama, "llama_model_n_embd_out", llama.llama_model_n_embd)(model)
        if dimensions is None:
            return width
        if type(dimensions) is not int or not 0 < dimensions <= width:
            raise InvalidRequestError(
                f"dimensions must be 1 to {width} for this model, not {dimensions!r:.40}."
            )
        return dimensions
