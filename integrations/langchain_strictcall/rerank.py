"""The reranker."""

from collections.abc import Sequence
from typing import Any

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import PositiveInt

from langchain_strictcall._base import Loading
from langchain_strictcall._errors import standard_errors
from strictcall.compat.arguments import Arguments
from strictcall.compat.client import encoder_loading


class LlamaCppRerank(Loading, BaseDocumentCompressor):
    """Keeps the documents that a local cross-encoder finds most relevant to a query.

    It takes the load settings of `strictcall.Model`.
    """

    top_n: PositiveInt | None = 3
    """How many documents to keep. None keeps all."""
    truncate: bool | None = None
    """A document over the limit is scored by its best window. True cuts it; False refuses it."""
    verbose: bool = False

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)

    def rerank(self, query: str, documents: Sequence[str]) -> list[float]:
        """A score for each text, in order, as from `strictcall.Model.rerank`."""
        with standard_errors(), self._client.using() as model:
            return model.rerank(query, documents, truncate=self.truncate)

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> Sequence[Document]:
        """Copies of the best documents, best first, with `metadata["relevance_score"]`."""
        scores = self.rerank(query, [document.page_content for document in documents])
        ranked = sorted(zip(scores, documents, strict=True), key=lambda pair: -pair[0])
        return [
            document.model_copy(update={"metadata": document.metadata | {"relevance_score": score}})
            for score, document in ranked[: self.top_n]
        ]

    def _loading(self, source: Any) -> Arguments:
        return encoder_loading(source, self._fields(Loading), "A reranker")

    def _opened(self) -> None:
        self.rerank("Is this a reranker?", [])
