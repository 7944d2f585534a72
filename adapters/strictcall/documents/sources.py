"""Reads `sources`: texts, files, or either framework's documents."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from strictcall.documents.document import Document, DocumentText, as_document, page
from strictcall.documents.inline import FILE_TYPES, read_file_part
from strictcall.documents.reading import read_path

MAX_SOURCES = 4096


def source_texts(given: Any) -> tuple[str, ...]:
    """Raises `ValueError`, which names the source that is wrong."""
    one = is_one_source(given) or isinstance(given, bytes | Mapping)
    if isinstance(given, set | frozenset) or not (one or isinstance(given, Iterable)):
        raise ValueError("it must be a list of texts or documents")
    texts = []
    for index, source in enumerate([given] if one else given):
        if index == MAX_SOURCES:
            raise ValueError(f"the limit is {MAX_SOURCES:,} sources")
        if (document := document_of(source)) is None:
            raise ValueError(
                f"sources[{index}] is a {type(source).__name__}, not a text or a document"
            )
        texts.append(DocumentText.of(document))
    return tuple(texts)


def is_one_source(given: Any) -> bool:
    """Pydantic makes a framework's document iterable."""
    is_frameworks = any(hasattr(given, name) for name in ("page_content", "get_content"))
    return is_frameworks or isinstance(given, str | os.PathLike | Document)


def document_of(source: Any) -> Document | None:
    """A `str` is always a text, so that no request over HTTP can name a file."""
    if isinstance(source, Document):
        return source
    if isinstance(source, os.PathLike):
        return read_path(source)
    text, metadata, from_zero = source, getattr(source, "metadata", None), False
    if isinstance(source, Mapping):  # A document of either framework, as JSON.
        text, metadata = source.get("page_content", source.get("text")), source.get("metadata")
        from_zero = "page_content" in source
        if text is None and source.get("type") in FILE_TYPES:
            return read_file_part(source)
    elif hasattr(source, "page_content"):  # LangChain's Document.
        text, from_zero = source.page_content, True
    elif hasattr(source, "get_content"):  # LlamaIndex's Document, node or NodeWithScore.
        text = source.get_content()
    if not isinstance(text, str):
        return None
    number = _page_number(metadata, from_zero) if isinstance(metadata, Mapping) else None
    return page(number, text) if number else as_document(text)


def _page_number(metadata: Mapping[str, Any], from_zero: bool) -> int | None:
    """LangChain's loaders count "page" from 0. A label may be a Roman numeral, so it comes last."""
    for key in ("page_number", "page", "page_label"):
        value = metadata.get(key)
        if isinstance(value, int | str) and len(digits := str(value)) < 10 and digits.isdecimal():
            return int(digits) + (from_zero and key == "page")
    return None
