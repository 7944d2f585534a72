"""A tracer sees the calls that a user made, and none of a wrapper's own steps."""

import pytest
from llama_index.core.base.llms.types import ChatMessage
from llama_index_instrumentation import get_dispatcher
from llama_index_instrumentation.span_handlers import SimpleSpanHandler

from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP


@pytest.fixture
def spans(monkeypatch):
    handler, root = SimpleSpanHandler(), get_dispatcher()
    monkeypatch.setattr(root, "span_handlers", [*root.span_handlers, handler])
    return lambda: [span.id_.partition("-")[0] for span in handler.completed_spans]


async def test_one_call_is_one_span(tiny, spans):
    llm = LlamaCPP(client=tiny, max_new_tokens=2)
    llm.chat([ChatMessage("hi")])
    list(llm.stream_complete("hi"))
    await llm.achat([ChatMessage("hi")])
    assert spans() == ["LlamaCPP.chat", "LlamaCPP.stream_complete", "LlamaCPP.achat"]


def test_an_embedder_has_only_llamaindexs_own_spans(tiny_path, spans):
    LlamaCPPEmbedding(tiny_path, pooling_type=1).get_text_embedding("hi")
    assert [name.lstrip("_") for _, name in (it.split(".") for it in spans())] == [
        "get_text_embedding"
    ] * 2
