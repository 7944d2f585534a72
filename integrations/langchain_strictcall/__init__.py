"""LangChain classes for local llama.cpp models. Only the names in `__all__` are public."""

try:
    import langchain_core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "langchain_strictcall needs LangChain: pip install 'strictcall[langchain]'"
    ) from error

from langchain_strictcall.chat_models import ChatLlamaCpp
from langchain_strictcall.classifier import LlamaCppClassifier
from langchain_strictcall.embeddings import LlamaCppEmbeddings
from langchain_strictcall.llms import LlamaCpp
from langchain_strictcall.rerank import LlamaCppRerank

__all__ = ["ChatLlamaCpp", "LlamaCpp", "LlamaCppClassifier", "LlamaCppEmbeddings", "LlamaCppRerank"]
