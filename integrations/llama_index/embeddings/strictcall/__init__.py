"""LlamaIndex embeddings from local llama.cpp models. Only the names in `__all__` are public."""

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "llama_index.embeddings.strictcall needs LlamaIndex: pip install 'strictcall[llamaindex]'"
    ) from error

from llama_index.embeddings.strictcall.base import LlamaCPPEmbedding

__all__ = ["LlamaCPPEmbedding"]
