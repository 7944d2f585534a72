"""Embeddings, reranking, and the choice among many tools, on real models."""

import pickle

import numpy as np
import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_core.documents import Document
from langchain_core.tools import StructuredTool
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.tools import FunctionTool

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCppEmbeddings, LlamaCppRerank, _tools
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from llama_index.postprocessor.strictcall import LlamaCPPRerank
from tests.support.generic import answer, call
from tests.support.shop import Order, count_stock, user

QUERY = "When do I get my money back?"
TEXTS = ["The shop opens at nine.", "Refunds are paid within five days.", "Kettles boil water."]
INSTRUCTIONS = {"query_instruction": "query: ", "text_instruction": "passage: "}
JOBS = {
    "weather": "Give the forecast for a city.",
    "refund": "Return a payment to a customer.",
    "translate": "Put a text into another language.",
}


@pytest.fixture(scope="module")
def reranker():
    with strictcall.Model("reranker") as model:
        yield model


@pytest.fixture(scope="module")
def embedder():
    with strictcall.Model("embedder", embedding=True) as model:
        yield model


def tools(kind):
    make = StructuredTool.from_function if kind is ChatLlamaCpp else FunctionTool.from_defaults
    return [make(count_stock, name=name, description=job) for name, job in JOBS.items()]


async def test_langchain_reranks(reranker):
    scores = reranker.rerank(QUERY, TEXTS)
    documents = [Document(text, id=str(at), metadata={"at": at}) for at, text in enumerate(TEXTS)]
    with LlamaCppRerank(model="reranker", top_n=2) as compressor:
        kept = compressor.compress_documents(documents, QUERY)
        assert [it.metadata["relevance_score"] for it in kept] == pytest.approx(
            sorted(scores, reverse=True)[:2], abs=0.05
        )
        assert (kept[0].page_content, kept[0].id, kept[0].metadata["at"]) == (TEXTS[1], "1", 1)
        assert documents[1].metadata == {"at": 1}
        again = pickle.loads(pickle.dumps(compressor))
        assert [it.id for it in await again.acompress_documents(documents, QUERY)][:1] == ["1"]
        assert compressor.compress_documents([], QUERY) == []


async def test_llamaindex_reranks(reranker):
    nodes = [NodeWithScore(node=TextNode(text=text), score=0.5) for text in TEXTS]
    ranker = LlamaCPPRerank(client=reranker, top_n=None, keep_retrieval_score=True)
    kept = await ranker.apostprocess_nodes(nodes, query_str=QUERY)
    assert [it.score for it in kept] == sorted(reranker.rerank(QUERY, TEXTS), reverse=True)
    assert (kept[0].text, kept[0].metadata) == (TEXTS[1], {"retrieval_score": 0.5})
    assert (nodes[1].score, nodes[1].metadata) == (0.5, {})
    with pytest.raises(strictcall.InvalidRequestError, match="query"):
        ranker.postprocess_nodes(nodes)


@pytest.mark.parametrize("kind", [LlamaCppRerank, LlamaCPPRerank])
def test_a_model_that_cannot_rerank_is_refused_at_once(tiny_path, kind):
    with pytest.raises(strictcall.InvalidRequestError, match="rerank"):
        kind(model=tiny_path)


def test_embeddings_take_instructions_dimensions_and_normalize(embedder):
    shape = {"dimensions": 64, "normalize": True}
    (query,) = embedder.embed([f"query: {QUERY}"], **shape)
    texts = embedder.embed([f"passage: {text}" for text in TEXTS], **shape)
    chain = LlamaCppEmbeddings(model="embedder", chunk_size=2, **shape, **INSTRUCTIONS)
    index = LlamaCPPEmbedding(model_name="embedder", **shape, **INSTRUCTIONS)
    for found in (
        [chain.embed_query(QUERY), *chain.embed_documents(TEXTS)],
        [index.get_query_embedding(QUERY), *index.get_text_embedding_batch(TEXTS)],
    ):
        assert np.shape(found) == (4, 64) and np.allclose(np.linalg.norm(found, axis=1), 1)
        assert np.allclose(found, [query, *texts], atol=0.01)


@pytest.mark.parametrize(
    "kind", [LlamaCppEmbeddings, LlamaCPPEmbedding, LlamaCppRerank, LlamaCPPRerank]
)
def test_either_frameworks_model_ranks_the_tools(embedder, reranker, tiny, kind):
    embeds = "Embed" in kind.__name__
    ranker = kind(client=embedder, **INSTRUCTIONS) if embeds else kind(client=reranker)
    settings = {"client": tiny, "max_tools": 1, "tool_ranker": ranker, "max_tokens": 1}
    ask = "I want my money back"
    chat = ChatLlamaCpp(**settings).bind_tools(tools(ChatLlamaCpp), tool_choice="none")
    assert chat.invoke(ask).response_metadata["shown_tools"] == ["refund"]
    response = LlamaCPP(**settings).chat_with_tools(tools(LlamaCPP), ask, tool_choice="none")
    assert response.additional_kwargs["shown_tools"] == ["refund"]


async def test_agents_say_which_tools_were_shown(script, tiny_path):
    order = {"quantity": 1, "product": "lamp", "city": "Porto"}
    script.say(call("Order", **order))
    llm = ChatLlamaCpp(model=tiny_path, max_tools=2)
    agent = create_agent(llm, tools(ChatLlamaCpp), response_format=ToolStrategy(Order))
    state = agent.invoke({"messages": user("The forecast, in another language")})
    assert "Order" in state["messages"][1].response_metadata["shown_tools"]
    assert "refund" not in script.prompts[0] and state["structured_response"] == Order(**order)
    script.say(answer("Sunny."))
    agent = FunctionAgent(tools=tools(LlamaCPP), llm=LlamaCPP(model=tiny_path, max_tools=1))
    assert (await agent.run("The forecast")).response.additional_kwargs["shown_tools"] == [
        "weather"
    ]


def test_a_tool_is_converted_once_until_it_changes(script, tiny_path, monkeypatch):
    made, make = [], _tools.make_tool
    monkeypatch.setattr(
        _tools, "make_tool", lambda *it, **how: made.append(it[0]) or make(*it, **how)
    )
    script.say(answer("Fine."))
    llm, given = ChatLlamaCpp(model=tiny_path), tools(ChatLlamaCpp)
    for _ in range(2):
        llm.bind_tools(given).invoke("Go")
    assert made == list(JOBS)
    given[0].description = "Tell of tomorrow's rain."
    llm.bind_tools(given).invoke("Go")
    assert made == [*JOBS, "weather"] and "tomorrow's rain" in script.prompts[-1]


@pytest.mark.filterwarnings("error")
def test_the_end_of_a_long_text_counts(embedder, reranker):
    long = [f"{'The harbour is grey today. ' * 90}{text * 30}" for text in TEXTS[:2]]
    for embed in (
        LlamaCppEmbeddings(client=embedder).embed_documents,
        LlamaCPPEmbedding(client=embedder).get_text_embedding_batch,
    ):
        assert not np.allclose(*embed(long), atol=0.01)
    for kind in (LlamaCppRerank, LlamaCPPRerank):
        worse, better = kind(client=reranker).rerank(QUERY, long)
        assert worse + 1 < better
