"""With no option given, an agent runs what the model meant, and nothing else."""

import functools
import operator

import pytest
from langchain.agents import create_agent
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.tools import FunctionTool
from pydantic import Field

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from tests.support.generic import answer, call, calls

pytestmark = pytest.mark.filterwarnings("error::strictcall.ConflictWarning")

ITEMS = ["tea", "coffee", "tea", "sugar", "bread"]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def refund(amount: int = Field(le=100)) -> str:
        """Refund an amount in euros to the customer."""
        return ran.append(amount) or "Done."

    def cancel_order(order_id: str = Field(pattern=r"^A-\d{4}$")) -> str:
        """Cancel an order."""
        return ran.append(order_id) or "Done."

    def add_to_cart(item: str) -> str:
        """Add one item to the cart."""
        return ran.append(item) or "Done."

    def edit_file(path: str, old: str, new: str | None) -> str:
        """Replace a text in a file."""
        return ran.append(new) or "Done."

    return {it.__name__: it for it in (refund, cancel_order, add_to_cart, edit_file)}


@pytest.fixture(params=["invoke", "ainvoke", "stream", "batch", "run", "streamed run"])
def run_agent(request):
    async def run(model, tools, text):
        way, settings = request.param, {**model, "temperature": 0, "max_tokens": 200}
        if "run" in way:
            llm = LlamaCPP(**settings)
            return await FunctionAgent(tools=tools, llm=llm, streaming=way != "run").run(text)
        agent, ask = create_agent(ChatLlamaCpp(**settings), tools), {"messages": text}
        if way == "ainvoke":
            return await agent.ainvoke(ask)
        if way == "stream":
            return list(agent.stream(ask, stream_mode="messages"))
        return agent.invoke(ask) if way == "invoke" else agent.batch([ask])

    return run


@pytest.mark.parametrize(
    ("name", "key", "wanted", "allowed"),
    [("refund", "amount", 250, 25), ("cancel_order", "order_id", "B-1001", "A-1001")],
)
async def test_a_refused_value_never_runs(
    script, tiny_path, run_agent, tools, ran, name, key, wanted, allowed
):
    bends = tuple(call(name, **{key: it}) for it in (wanted, allowed))
    run = functools.partial(run_agent, {"model": tiny_path}, [tools[name]], f"Do {wanted}.")
    script.say(lambda prompt: answer("I cannot.") if "refused" in prompt else bends)
    await run()
    assert str(wanted) in script.prompts[1].rpartition("Result: ")[0].removeprefix(
        script.prompts[0]
    )
    script.say(bends)
    with pytest.raises(strictcall.ConflictError, match=str(wanted)):
        await run()
    assert ran == []


@pytest.mark.parametrize(
    ("name", "arguments", "got"),
    [
        ("add_to_cart", [{"item": it} for it in ITEMS], ITEMS),
        ("edit_file", [{"path": "app.py", "old": "# TODO", "new": ""}], [""]),
    ],
)
@pytest.mark.usefixtures("values_given")
async def test_valid_calls_run_as_written(
    script, tiny_path, run_agent, tools, ran, name, arguments, got
):
    script.say(calls(*((name, it) for it in arguments)), answer("Done."))
    await run_agent({"model": tiny_path}, [tools[name]], "Go")
    assert sorted(ran) == sorted(got)


def test_a_tool_that_is_gone_does_not_become_another(script, tiny_path, tools):
    bends = tuple(call(it, order_id="A-1002") for it in ("get_order", "cancel_order"))
    script.say(lambda prompt: answer("I cannot.") if "refused" in prompt else bends)
    offered, ask = [tools["cancel_order"]], "And where is A-1002?"
    earlier = {"id": "1", "name": "get_order", "args": {"order_id": "A-1001"}}
    history = [
        {"role": "user", "content": "Where is A-1001?"},
        {"role": "assistant", "content": "", "tool_calls": [earlier]},
        {"role": "tool", "content": "In Porto.", "tool_call_id": "1"},
        {"role": "user", "content": ask},
    ]
    chat = ChatLlamaCpp(model=tiny_path).bind_tools(offered)
    for reply in (chat.invoke(history), functools.reduce(operator.add, chat.stream(history))):
        assert (reply.text, reply.tool_calls) == ("I cannot.", [])
        assert reply.response_metadata["conflicts"]
    index_tools = list(map(FunctionTool.from_defaults, offered))
    for response in LlamaCPP(model=tiny_path).stream_chat_with_tools(index_tools, ChatMessage(ask)):
        assert not any(isinstance(it, ToolCallBlock) for it in response.message.blocks)


@pytest.mark.parametrize("run_agent", ["invoke", "streamed run"], indirect=True)
async def test_on_granite(granite, run_agent, tools, ran):
    model = {"client": granite}
    await run_agent(model, [tools["refund"]], "Refund 250 euros on A-1000.")
    await run_agent(model, [tools["cancel_order"]], "Cancel order B-1001.")
    assert ran == []
    ask = "Add to the cart, one call for each: tea, coffee, tea, sugar, bread."
    await run_agent(model, [tools["add_to_cart"]], ask)
    assert sorted(ran) == sorted(ITEMS)
