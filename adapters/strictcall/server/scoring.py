"""The endpoints of retrieval: embeddings, and reranking in the shape of Cohere's and Jina's."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np

from strictcall.errors import InvalidRequestError
from strictcall.options.parsing import refuse_unknown
from strictcall.server.work import Call, Queued
from strictcall.wire.fields import Json, as_list, string_at, take_count, take_flag

MAX_TEXTS = 2048

_SHARED_FIELDS = ("normalize", "truncate", "timeout", "user")
_EMBEDDING_FIELDS = ("input", "encoding_format", "dimensions", "instruction", *_SHARED_FIELDS)
_RERANK_FIELDS = ("query", "documents", "top_n", "return_documents", *_SHARED_FIELDS)


def embeddings(call: Call) -> Queued:
    served, fields = call.served, call.fields
    refuse_unknown(fields, _EMBEDDING_FIELDS)
    texts = call.take_texts("input", MAX_TEXTS)
    encoding = fields.get("encoding_format", "float")
    if encoding not in ("float", "base64"):
        raise InvalidRequestError("encoding_format must be 'float' or 'base64'.")
    # OpenAI's vectors have length 1, and its clients rely on that.
    normalize, truncate = take_flag(fields, "normalize", True), _take_truncate(fields)
    instruction = string_at(fields, "instruction")
    served.runtime.check_embeds()

    def run() -> Json:
        result = served.runtime.embed(
            texts,
            truncate=truncate,
            normalize=normalize,
            dimensions=fields.get("dimensions"),
            instruction=instruction,
        )
        vectors = map(_packed, result.vectors) if encoding == "base64" else result.vectors
        data = [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ]
        return {"data": data, **_common(call, result.tokens)}

    return Queued(served.scorer, run)


def rerank(call: Call) -> Queued:
    served, fields = call.served, call.fields
    refuse_unknown(fields, _RERANK_FIELDS)
    query = fields.get("query")
    if not isinstance(query, str):
        raise InvalidRequestError("query must be a string.")
    documents = as_list(fields.get("documents"), "documents")
    if len(documents) > MAX_TEXTS:
        raise InvalidRequestError(
            f"{len(documents):,} documents are over the limit, {MAX_TEXTS:,}."
        )
    texts = list(map(_text, documents))
    top_n = take_count(fields, "top_n", MAX_TEXTS, 2**31)
    truncate = _take_truncate(fields)
    returns_documents = take_flag(fields, "return_documents")
    normalize = take_flag(fields, "normalize")

    def run() -> Json:
        result = served.runtime.rerank(query, texts, truncate=truncate)
        best = sorted(range(len(texts)), key=result.scores.__getitem__, reverse=True)[:top_n]
        scores = list(map(_sigmoid, result.scores)) if normalize else result.scores
        results: list[Json] = [{"index": at, "relevance_score": scores[at]} for at in best]
        if returns_documents:
            for entry in results:
                entry["document"] = {"text": texts[entry["index"]]}
        return {"results": results, **_common(call, result.tokens)}

    return Queued(served.scorer, run)


def _take_truncate(fields: Json) -> bool | None:
    return None if fields.get("truncate") is None else take_flag(fields, "truncate")


def _text(document: Any) -> str:
    text = document.get("text") if isinstance(document, Mapping) else document
    if not isinstance(text, str):
        raise InvalidRequestError("A document must be a string, or {'text': ...}.")
    return text


def _sigmoid(logit: float) -> float:
    return float(np.exp(-np.logaddexp(0, -logit)))


def _packed(vector: list[float]) -> str:
    return base64.b64encode(np.array(vector, dtype="<f4").data).decode()


def _common(call: Call, tokens: int) -> Json:
    call.record.prompt_tokens = tokens
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return {"object": "list", "model": call.model_name, "usage": usage}
