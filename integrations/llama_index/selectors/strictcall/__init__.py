"""A LlamaIndex selector on local llama.cpp models. Only the names in `__all__` are public."""

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        "llama_index.selectors.strictcall needs LlamaIndex: pip install 'strictcall[llamaindex]'"
    ) from error

from llama_index.selectors.strictcall.base import LlamaCPPSelector

__all__ = ["LlamaCPPSelector"]
