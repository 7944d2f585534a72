import json

import llama_index.core
import pytest
from llama_index.core import Document, PromptTemplate, SummaryIndex
from llama_index.core.base.llms.types import ChatMessage
from pydantic import BaseModel

import strictcall
from llama_index.llms.strictcall import LlamaCPP

PROSE = "The harbour branch keeps kettles, lamps and toasters on shelf {0}. "
FIGURES = "Order {0}4817 of 2024-03-15 has {0}25 units at 19.99 each for depot 12. "


class Answer(BaseModel):
    city: str
    products: list[str]


def test_structured_answers_on_the_starter_model(llm):
    text = "The shop in Lisbon sells kettles and lamps."
    engine = SummaryIndex.from_documents([Document(text=text)]).as_query_engine(
        llm=llm, output_cls=Answer
    )
    for found in (
        llm.structured_predict(Answer, PromptTemplate(text)),
        llm.as_structured_llm(Answer).chat([ChatMessage(text)]).raw,
        engine.query("Which city has the shop, and what does it sell?").response,
    ):
        assert isinstance(found, Answer)


@pytest.mark.parametrize("output_cls", [None, Answer])
@pytest.mark.parametrize(
    ("mode", "text", "window"),
    [
        ("compact", FIGURES, 1024),
        ("compact", FIGURES, 4096),
        ("tree_summarize", FIGURES, 512),
        ("tree_summarize", PROSE, 1024),
        ("tree_summarize", FIGURES, 2048),
    ],
    ids=lambda value: str(value)[:7],
)
def test_retrieval_fits_a_small_context(
    script, starter_path, caplog, mode, output_cls, text, window
):
    reply = json.dumps({"city": "Lisbon", "products": ["kettles"]})
    script.say(reply)
    llm = LlamaCPP(model_path=starter_path, context_window=window, max_new_tokens=window // 4)
    documents = [Document(text=text.format(number) * 5) for number in range(window // 48)]
    engine = SummaryIndex.from_documents(documents).as_query_engine(
        llm=llm, response_mode=mode, output_cls=output_cls
    )
    assert json.loads(str(engine.query("Where are the kettles?"))) == json.loads(reply)
    assert len(script.prompts) > 1
    assert documents[-1].text[:20] in "".join(script.prompts)
    # Refining logs a request that failed, and goes on without its chunks.
    assert "Structured response error" not in caplog.text
    with pytest.raises(strictcall.ContextOverflowError, match=rf"\d+ tokens.*{window}.*n_ctx"):
        llm.complete(text * window)


def test_the_models_own_tokenizer_frees_the_margin(llm, starter, monkeypatch):
    cautious = llm.metadata.context_window
    monkeypatch.setattr(llama_index.core, "global_tokenizer", llm.tokenize)
    assert cautious < starter.n_ctx() - 300 < llm.metadata.context_window < starter.n_ctx()
