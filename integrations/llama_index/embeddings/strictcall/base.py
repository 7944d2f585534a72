"""The embedding model."""

import asyncio
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from llama_index.core.base.embeddings.base import BaseEmbedding, Embedding
from pydantic import Field, PositiveInt

from strictcall.compat.arguments import Arguments
from strictcall.compat.client import encoder_loading
from strictcall.compat.wrapper import Embedder, Identified


class LlamaCPPEmbedding(Identified, Embedder, BaseEmbedding):
    """One pooled vector per text, the same as LangChain's `LlamaCppEmbeddings` gives.

    It also takes the arguments of `OllamaEmbedding` and `OpenAIEmbedding`.
    """

    _aliases: ClassVar[Mapping[str, str]] = {
        "model": "model_path",
        "document_instruction": "text_instruction",
    }

    model_path: str | None = Field(default=None, description="A GGUF file, or a model's name.")
    model_kwargs: dict[str, Any] = Field(default_factory=dict, description="Load settings.")
    truncate: bool | None = Field(
        default=None, description="A long text is read in windows. True cuts it; False refuses it."
    )
    query_instruction: str = Field(default="", description="Goes before each query.")
    text_instruction: str = Field(default="", description="Goes before each document.")
    normalize: bool = Field(default=False, description="Scale each vector to length 1.")
    dimensions: PositiveInt | None = Field(default=None, description="Keep only so many numbers.")

    def __init__(
        self, model_path: str | os.PathLike[str] | None = None, *, client: Any = None, **others: Any
    ) -> None:
        """`client` is a `llama_cpp.Llama` or a `strictcall.Model` to use instead of a file.

        Keywords that are not fields are load settings, and join `model_kwargs`.
        """
        if not (model_path or client or others.get("model")):
            model_path = others.get("model_name")
        source, values = self._source_and_fields(others | {"model_path": model_path}, client)
        given = {name: value for name, value in values.items() if value is not None}
        super().__init__(**{"model_name": values["model_path"], "embed_batch_size": 32, **given})
        self._open(source)

    @classmethod
    def class_name(cls) -> str:
        """The name under which LlamaIndex stores this class."""
        return "strictcall_embedding"

    def _loading(self, source: Any) -> Arguments:
        return encoder_loading(source, self.model_kwargs, "An embedding model")

    def _get_query_embedding(self, query: str) -> Embedding:
        return self._embed([query], self.query_instruction)[0]

    def _get_text_embedding(self, text: str) -> Embedding:
        return self._get_text_embeddings([text])[0]

    def _get_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return self._embed(texts, self.text_instruction)

    async def _aget_query_embedding(self, query: str) -> Embedding:
        return await asyncio.to_thread(self._get_query_embedding, query)

    async def _aget_text_embedding(self, text: str) -> Embedding:
        return await asyncio.to_thread(self._get_text_embedding, text)

    async def _aget_text_embeddings(self, texts: list[str]) -> list[Embedding]:
        return await asyncio.to_thread(self._get_text_embeddings, texts)
