"""The embedding model."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from langchain_core.embeddings import Embeddings
from pydantic import PositiveInt
from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

from langchain_strictcall._base import Loading
from langchain_strictcall._errors import standard_errors
from strictcall.compat.arguments import Arguments
from strictcall.compat.client import encoder_loading
from strictcall.compat.wrapper import Embedder
from strictcall.errors import warn


class LlamaCppEmbeddings(Loading, Embedder, Embeddings):
    """One pooled vector per text.

    It takes the load settings of `strictcall.Model`, and the arguments of `langchain_community`'s
    class, `OllamaEmbeddings` and `OpenAIEmbeddings`.
    """

    _aliases: ClassVar[Mapping[str, str]] = {
        "model": "model_path",
        "document_instruction": "text_instruction",
        "embed_instruction": "text_instruction",
    }

    normalize: bool = False
    """Whether vectors are scaled to length 1."""
    dimensions: PositiveInt | None = None
    """Keeps only the first numbers of each vector, for a model that was trained for that."""
    query_instruction: str = ""
    """Goes before each query, such as "query: "."""
    text_instruction: str = ""
    """Goes before each document, such as "passage: "."""
    truncate: bool | None = None
    """A text over the model's limit is read whole, in windows. True cuts it; False refuses it."""
    show_progress_bar: bool = False
    """Whether `embed_documents` shows its progress."""
    chunk_size: PositiveInt = 256
    """How many texts are handed to the model at a time."""
    verbose: bool = False
    # Accepted with a warning.
    device: str | None = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)

    def embed_documents(self, texts: list[str], chunk_size: int | None = None) -> list[list[float]]:
        """A vector for each text, with `text_instruction` before it."""
        if isinstance(texts, str):
            return self._embed(texts, "")
        texts, size = list(texts), chunk_size or self.chunk_size
        vectors: list[list[float]] = []
        with tqdm(total=len(texts), unit="text", disable=not self.show_progress_bar) as bar:
            for start in range(0, len(texts), size):
                vectors += self._embed(texts[start : start + size], self.text_instruction)
                bar.update(len(vectors) - start)
        return vectors

    def embed_query(self, text: str) -> list[float]:
        """The vector of a query, with `query_instruction` before it."""
        return self._embed([text], self.query_instruction)[0]

    def _embed(self, texts: Sequence[str], instruction: str) -> list[list[float]]:
        with standard_errors():
            return super()._embed(texts, instruction)

    def _loading(self, source: Any) -> Arguments:
        arguments = self._fields(Loading) | {"device": self.device}
        return encoder_loading(source, arguments, "An embedding model")

    def _opened(self) -> None:
        if self._client.runtime.pools_by_default:
            warn(
                f"{self.model_name} names no pooling, so its token vectors are averaged. "
                "langchain_community's class did not pool them: rebuild any index made with it. "
                "Pass pooling_type=1 (the mean) to confirm this and silence the warning.",
            )
