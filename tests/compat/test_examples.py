import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.messages import AIMessage
from llama_index.core import PromptTemplate
from llama_index.core.program import FunctionCallingProgram
from pydantic import BaseModel

from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from strictcall import InvalidRequestError


class Order(BaseModel):
    item: str
    city: str


def weather(city: str) -> str:
    """The weather in a city."""
    return city


PAIRS = [("Send lamps to Porto", Order(item="lamps", city="Porto"))]
ASKED, ROME = "Send chairs to Rome", Order(item="chairs", city="Rome")


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_a_bad_example_fails_when_it_is_bound(scripted, method):
    llm = ChatLlamaCpp(client=scripted)
    with pytest.raises(InvalidRequestError, match=r"examples\[1\]"):
        llm.with_structured_output(Order, method=method, examples=[*PAIRS, ("x", {"item": "a"})])


def test_an_example_of_an_unknown_tool_fails_when_it_is_bound(scripted):
    with pytest.raises(InvalidRequestError, match="no tool 'news'"):
        ChatLlamaCpp(client=scripted).bind_tools([weather], examples=[("x", {"name": "news"})])


def test_the_cache_tells_examples_apart(script, scripted):
    script.say(ROME.model_dump_json())
    llm = ChatLlamaCpp(client=scripted, cache=InMemoryCache())
    for examples in (PAIRS, iter(PAIRS), [("Pens to Oslo", Order(item="Pens", city="Oslo"))]):
        assert llm.with_structured_output(Order, examples=examples).invoke(ASKED) == ROME
    assert ["Porto" in prompt for prompt in script.prompts] == [True, False]


def test_a_wrapper_keeps_examples_that_came_from_an_iterator(script, scripted):
    script.say("Hello")
    llm = ChatLlamaCpp(client=scripted, examples=zip(["Ahoy"], ["Aye"], strict=True))
    llm.batch(["Hi", "Hey"])
    assert ["Ahoy" in prompt for prompt in script.prompts] == [True, True]


def test_structured_predict_shows_them(script, scripted):
    script.say(ROME.model_dump_json())
    llm, prompt = LlamaCPP(client=scripted), PromptTemplate("{text}")
    assert llm.structured_predict(Order, prompt, text=ASKED, examples=PAIRS) == ROME
    assert '{"item": "lamps", "city": "Porto"}' in script.prompts[0]


def test_a_call_does_not_take_its_value_from_an_example(script, granite_path):
    asked = "And the weather?"
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": "%s"}}\n</tool_call>'
    script.say(lambda prompt: call % "Oslo" if "Oslo" in prompt else "Where?")
    examples = [("Rain in Oslo?", {"name": "weather", "args": {"city": "Oslo"}})]
    with ChatLlamaCpp(model=granite_path) as llm:
        bound = llm.bind_tools([weather], examples=examples)
        assert bound.invoke(asked).text == "Where?"
        assert not any(chunk.tool_call_chunks for chunk in bound.stream(asked))
        assert bound.invoke("Snow in Oslo?").tool_calls[0]["args"] == {"city": "Oslo"}


def test_granite_in_langchain(granite):
    llm = ChatLlamaCpp(client=granite, temperature=0)
    assert llm.with_structured_output(Order, examples=PAIRS).invoke(ASKED) == ROME
    call = {"name": "weather", "args": {"city": "Oslo"}, "id": "1"}
    examples = [("Rain in Oslo?", AIMessage("", tool_calls=[call])), ("Thanks", "Welcome!")]
    reply = llm.bind_tools([weather], examples=examples).invoke("Rain in Rome?")
    assert [it["args"] for it in reply.tool_calls] == [{"city": "Rome"}]


def test_granite_in_a_program(granite):
    llm = LlamaCPP(client=granite, temperature=0)
    program = FunctionCallingProgram.from_defaults(Order, prompt_template_str="{text}", llm=llm)
    assert program(text=ASKED, llm_kwargs={"examples": PAIRS}) == ROME
    with pytest.raises(InvalidRequestError, match=r"examples\[0\]"):
        program(text=ASKED, llm_kwargs={"examples": [("x", {"item": "a"})]})
