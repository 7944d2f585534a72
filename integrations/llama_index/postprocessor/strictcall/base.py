"""The reranker."""

import os
from collections.abc import Sequence
from typing import Any

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import Field, PositiveInt

from strictcall import InvalidRequestError
from strictcall.compat.arguments import Arguments
from strictcall.compat.client import encoder_loading
from strictcall.compat.wrapper import Wrapper


class LlamaCPPRerank(Wrapper, BaseNodePostprocessor):
    """Keeps the nodes that a local cross-encoder finds most relevant, with its scores."""

    model_path: str | None = Field(default=None, description="A GGUF file, or a model's name.")
    model_kwargs: dict[str, Any] = Field(default_factory=dict, description="Load settings.")
    top_n: PositiveInt | None = Field(default=3, description="How many to keep. None keeps all.")
    truncate: bool | None = Field(
        default=None, description="A long text is read in windows. True cuts it; False refuses it."
    )
    keep_retrieval_score: bool = Field(
        default=False, description="Put the earlier score in metadata['retrieval_score']."
    )

    def __init__(
        self, model_path: str | os.PathLike[str] | None = None, *, client: Any = None, **others: Any
    ) -> None:
        """`client` is a `llama_cpp.Llama` or a `strictcall.Model` to use instead of a file.

        Keywords that are not fields are load settings, and join `model_kwargs`.
        """
        source, values = self._source_and_fields(others | {"model_path": model_path}, client)
        super().__init__(**values)
        self._open(source)

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex stores this class."""
        return "strictcall_rerank"

    def rerank(self, query: str, documents: Sequence[str]) -> list[float]:
        """A score for each text, in order, as from `strictcall.Model.rerank`."""
        with self._client.using() as model:
            return model.rerank(query, documents, truncate=self.truncate)

    def _loading(self, source: Any) -> Arguments:
        return encoder_loading(source, self.model_kwargs, "A reranker")

    def _opened(self) -> None:
        self.rerank("Is this a reranker?", [])

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        if query_bundle is None:
            raise InvalidRequestError("Reranking needs a query: pass query_str or query_bundle.")
        payload: dict[str, Any] = {
            EventPayload.NODES: nodes,
            EventPayload.MODEL_NAME: self.model_path,
            EventPayload.QUERY_STR: query_bundle.query_str,
            EventPayload.TOP_K: self.top_n,
        }
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            texts = [it.node.get_content(metadata_mode=MetadataMode.EMBED) for it in nodes]
            scores = self.rerank(query_bundle.query_str, texts)
            ranked = sorted(zip(scores, nodes, strict=True), key=lambda pair: -pair[0])
            kept = [self._rescored(found, score) for score, found in ranked[: self.top_n]]
            event.on_end(payload={EventPayload.NODES: kept})
        return kept

    def _rescored(self, found: NodeWithScore, score: float) -> NodeWithScore:
        node = found.node
        if self.keep_retrieval_score:
            metadata = node.metadata | {"retrieval_score": found.score}
            node = node.model_copy(update={"metadata": metadata})
        return NodeWithScore(node=node, score=score)
