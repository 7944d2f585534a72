"""In a RAG chain a quote cites what was retrieved, and never the question or the template."""

import json

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from llama_index.core import PromptHelper, get_response_synthesizer
from llama_index.core.schema import NodeWithScore, TextNode
from pydantic import BaseModel

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import call

TEXTS = ["The shop opens at nine.", "Dear all,\nRefunds take five days."]
NODES = [NodeWithScore(node=TextNode(text=it, metadata={"file": "a.txt"})) for it in TEXTS]
QUESTION = "Is it true that refunds take ninety days?"
PLACE = ("five days", 1, 23, 32)
PROMPT = ChatPromptTemplate.from_template("Context information:\n{context}\n\n{question}")


class Answer(BaseModel):
    evidence: strictcall.Quote


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        return list(map(Document, TEXTS))


def says(*quotes):
    return tuple(
        it
        for text in quotes
        for it in (json.dumps({"evidence": text}), call("Answer", evidence=text))
    )


def place(answer):
    quote = answer.evidence
    return str(quote), quote.source, quote.start, quote.end


def chain(llm, shown=list, **how):
    inputs = {"context": Shelf() | shown, "question": RunnablePassthrough()}
    return inputs | PROMPT | llm.with_structured_output(Answer, **how)


@pytest.mark.parametrize("mode", ["compact", "refine", "tree_summarize"])
async def test_a_synthesizer_cites_its_nodes(script, tiny_path, mode):
    script.say(says("ninety days", "Context information", "file: a.txt", "five days"))
    llm = LlamaCPP(model=tiny_path, on_conflict="allow")
    for how in ({"llm": llm, "output_cls": Answer}, {"llm": llm.as_structured_llm(Answer)}):
        synthesizer = get_response_synthesizer(response_mode=mode, **how)
        quote = synthesizer.synthesize(QUESTION, NODES).response.evidence
        assert TEXTS[quote.source][quote.start : quote.end] == quote
    script.say(says("five days"))
    assert place((await synthesizer.asynthesize(QUESTION, NODES)).response) == PLACE
    synthesizer = get_response_synthesizer(response_mode=mode, llm=llm, output_cls=Answer)
    assert place(synthesizer.get_response(QUESTION, TEXTS)) == PLACE
    assert not hasattr(Answer(evidence="five days").evidence, "start")


def test_a_synthesizer_still_shows_one_part_at_a_time(script, tiny_path):
    script.say(says("five days"))
    how = {"output_cls": Answer, "response_mode": "refine", "prompt_helper": PromptHelper(4096)}
    get_response_synthesizer(llm=LlamaCPP(model=tiny_path), **how).synthesize(QUESTION, NODES)
    shown = [[text in prompt for text in TEXTS] for prompt in script.prompts]
    assert shown == [[True, False], [False, True]]


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
async def test_a_chain_cites_what_its_retriever_found(script, tiny_path, method):
    script.say(says("five days"))
    rag = chain(ChatLlamaCpp(model=tiny_path), method=method)
    for answer in (
        rag.invoke(QUESTION),
        await rag.ainvoke(QUESTION),
        *rag.batch([QUESTION, "And now?"]),
        list(rag.stream(QUESTION))[-1],
        [it async for it in rag.astream(QUESTION)][-1],
    ):
        assert place(answer) == PLACE


def test_a_chain_cites_neither_the_question_nor_what_it_left_out(script, tiny_path):
    script.say(says("ninety days", "opens at nine", "five days"))
    llm = ChatLlamaCpp(model=tiny_path, on_conflict="allow")
    quote = chain(llm, lambda found: found[1].page_content).invoke(QUESTION).evidence
    assert (quote.source, TEXTS[1][quote.start : quote.end]) == (1, quote)
    assert TEXTS[0] not in script.prompts[0]
    assert chain(llm, sources=[QUESTION]).invoke(QUESTION).evidence == "ninety days"
    assert llm.with_structured_output(Answer).invoke(QUESTION).evidence == "ninety days"
