"""Reads `sources`: texts, or either framework's documents."""

from collections.abc import Iterable, Mapping
from typing import Any

MAX_SOURCES = 4096


def source_texts(given: Any) -> tuple[str, ...]:
    """Raises `ValueError`, which names the source that is wrong."""
    one = _text(given) is not None or isinstance(given, bytes | Mapping)
    if isinstance(given, set | frozenset) or not (one or isinstance(given, Iterable)):
        raise ValueError("it must be a list of texts or documents")
    texts = []
    for index, source in enumerate([given] if one else given):
        if index == MAX_SOURCES:
            raise ValueError(f"the limit is {MAX_SOURCES:,} sources")
        if (text := _text(source)) is None:
            raise ValueError(
                f"sources[{index}] is a {type(source).__name__}, not a text or a document"
            )
        texts.append(text)
    return tuple(texts)


def _text(source: Any) -> str | None:
    if isinstance(source, Mapping):  # A document of either framework, as JSON.
        source = source.get("page_content", source.get("text"))
    elif hasattr(source, "page_content"):  # LangChain's Document.
        source = source.page_content
    elif hasattr(source, "get_content"):  # LlamaIndex's Document, node or NodeWithScore.
        source = source.get_content()
    return source if isinstance(source, str) else None
