import codecs
import json

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import ModelInvalidRequestError
from llama_cpp import LlamaGrammar

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from tests.support.shop import Order

GBNF = 'root ::= "yes" | "no"\n'


def test_on_the_starter_model(starter):
    llm = LlamaCpp(model_path=starter.model_path, temperature=0, max_tokens=60)
    assert "Paris" in llm.invoke("The capital of France is", stop=["."])
    assert llm.invoke("Is Paris in France? ", grammar=GBNF) in ("yes", "no")
    prompt = "Send 12 kettles to Lisbon. The quantity, product and city as JSON:\n"
    assert isinstance(llm.with_structured_output(Order).invoke(prompt, on_conflict="allow"), Order)
    assert llm.get_num_tokens("12 kettles") == len(starter.tokenize("12 kettles"))


@pytest.mark.parametrize("echo", [False, True])
async def test_every_way_of_calling(script, tiny_path, echo):
    script.say("two three")
    llm = LlamaCpp(model_path=tiny_path, echo=echo, stop=["e"])
    texts = [
        llm.invoke("one\n"),
        await llm.ainvoke("one\n"),
        "".join(llm.stream("one\n")),
        "".join([part async for part in llm.astream("one\n")]),
        *llm.batch(["one\n"] * 2),
        *await llm.abatch(["one\n"] * 2),
    ]
    assert set(texts) == {"one\n" * echo + "two thr"}
    assert set(script.prompts) == {"<s>one\n"}
    assert llm.invoke("one\n", stop=["w"], echo=False) == "t"
    assert llm.generate(["one\n"] * 2).llm_output["token_usage"]["prompt_tokens"] == 10


@pytest.mark.parametrize("kind", [LlamaCpp, ChatLlamaCpp])
def test_grammars(script, tiny_path, tmp_path, kind):
    script.say(("maybe", "no", "7"))
    saved = tmp_path / "sí o no.gbnf"
    saved.write_bytes(codecs.BOM_UTF8 + GBNF.replace("\n", "\r\n").encode())
    for arguments in (
        {"grammar": GBNF},
        {"grammar": LlamaGrammar.from_string(GBNF)},
        {"grammar": strictcall.Regex("yes|no")},
        {"grammar_path": saved},
    ):
        llm = kind(model_path=tiny_path, **arguments)
        reply = llm.invoke("Go\n")
        assert getattr(reply, "content", reply) == "no"
        assert llm.with_structured_output(int).invoke("Go\n") == 7
    with pytest.raises(ModelInvalidRequestError, match="not both"):
        kind(model_path=tiny_path, grammar=GBNF, grammar_path=saved)
    with pytest.raises(strictcall.GrammarError):
        kind(model_path=tiny_path, grammar="root ::= missing")


def test_structured_output_is_not_served_from_a_plain_call_in_the_cache(script, tiny_path):
    order = Order(quantity=1, product="lamp", city="Porto")
    script.say(("Sure!", json.dumps(order.model_dump())))
    llm = LlamaCpp(model_path=tiny_path, cache=InMemoryCache())
    assert llm.invoke("Go\n") == llm.invoke("Go\n") == "Sure!"
    model = llm.with_structured_output(Order)
    assert model.invoke("Go\n") == model.invoke("Go\n") == order
    assert len(script.prompts) == 2
    assert list(model.stream("Go\n"))[-1] == order
    with pytest.raises(strictcall.TruncatedError, match="max_tokens"):
        llm.with_structured_output(Order, max_tokens=5).invoke("Go\n")
