"""`LlamaCPPSelector` routes by the probabilities of `Model.decide`."""

import pickle

import pytest
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import CustomQueryEngine, RouterQueryEngine
from llama_index.core.tools import QueryEngineTool, ToolMetadata

from llama_index.selectors.strictcall import LlamaCPPSelector
from strictcall import InvalidRequestError, RequestTimeoutError

TOPICS = {"weather": "Weather forecasts", "recipes": "Cooking recipes"}


class Fixed(CustomQueryEngine):
    text: str

    def custom_query(self, query_str):
        return self.text


async def test_it_selects_what_decide_chooses_in_any_order(tiny, tiny_path):
    choices = [ToolMetadata(text, name) for name, text in TOPICS.items()]
    with LlamaCPPSelector(tiny_path, instructions="Which?") as selector:
        question = {"type": "choice", "instructions": "Which?", "criteria": TOPICS}
        expected = tiny.decide("Hi", {"it": question})["it"]["choice"]
        assert choices[selector.select(choices, "Hi").ind].name == expected
        choices.reverse()
        with pickle.loads(pickle.dumps(selector)) as copy:
            result = await copy.aselect(choices, "Hi")
    assert choices[result.ind].name == expected and expected in result.reason


def test_what_it_cannot_honour_is_refused(tiny):
    selector = LlamaCPPSelector(client=tiny)
    with pytest.raises(InvalidRequestError, match="its own description"):
        selector.select(["Same", "Same"], "Hi")
    with pytest.raises(InvalidRequestError, match="at least one"):
        selector.select([], "Hi")
    with pytest.raises(InvalidRequestError, match="Set instructions"):
        selector.update_prompts({"prompt": "Choose."})
    with pytest.raises(InvalidRequestError, match="remove temperature"):
        LlamaCPPSelector(client=tiny, temperature=0.5)
    with pytest.raises(RequestTimeoutError):
        LlamaCPPSelector(client=tiny, timeout=1e-6).select(["a", "b"], "Hi")


@pytest.mark.parametrize("named", [True, False])
async def test_granite_routes_an_engines_queries(granite, named):
    tools = [
        QueryEngineTool.from_defaults(Fixed(text=name), name if named else None, text)
        for name, text in TOPICS.items()
    ]
    router = RouterQueryEngine(LlamaCPPSelector(client=granite), tools, llm=MockLLM())
    assert str(router.query("Will it rain tomorrow?")) == "weather"
    assert str(await router.aquery("How do I bake bread?")) == "recipes"
