"""A call with a required value that nobody gave is withdrawn, and the model asks."""

import json

import pytest
from langchain.agents import create_agent
from llama_index.core.tools import FunctionTool
from pydantic import BaseModel

import strictcall
from langchain_strictcall import ChatLlamaCpp
from llama_index.llms.strictcall import LlamaCPP
from strictcall.messages import Reply, ToolCall
from strictcall.strategies.invented.arguments import required_arguments
from strictcall.strategies.invented.sources import Conversation, has_source
from strictcall.wire.openai_chat.request import parse_chat_completion
from tests.support.coding_calls import SESSIONS
from tests.support.generic import answer, call, calls

LUIGIS = [{"role": "user", "content": "Book a table at Luigi's."}]
GUESS = call("book_table", restaurant="Luigi's", time="10:00")
QUESTION = "At what time?"
INVENTED = {
    "path": "/time",
    "wanted": "10:00",
    "written": "10:00",
    "keyword": "invented",
    "call": 0,
}


def book_table(restaurant: str, time: str) -> str:
    """Book a table at a restaurant."""
    return "Booked."


def get_price(ticker: str) -> str:
    """Give the price of a share."""
    return "12"


def tool(name, /, **fields):
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def doubts(messages, tools, name, arguments):
    """The arguments that text alone finds no source for."""
    request, _ = parse_chat_completion(messages, {"tools": tools}, "")
    made = (ToolCall("", name, json.dumps(arguments)),)
    reply = Reply("", "", made, "tool_calls", None, None, "")
    conversation = Conversation(request)
    return [
        it.path for it in required_arguments(request, reply) if not has_source(it, conversation)
    ]


def is_doubted(text, key, value, field=None, name="act"):
    messages = [{"role": "user", "content": text}]
    return bool(doubts(messages, [tool(name, **{key: field or {}})], name, {key: value}))


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("Weather in zurich?", "city", "Zürich, Switzerland"),
        ("Weather in SF?", "city", "San Francisco"),
        ("A table for four", "guests", 4),
        ("A table for me", "guests", 1),
        ("Wake me in two hours", "minutes", 120),
        ("Split 90 among 3", "amount", 30),
        ("Book it for tomorrow", "date", "2031-05-06"),
        ("Book it at 7pm", "time", "19:00"),
        ("Buche es für morgen", "date", "2031-05-06"),
        ("Pay in Norwegian kroner", "currency", "NOK"),
        ("Cancel order 1002", "order_id", "A-1002"),
        ("Call 030 1234 5678", "phone", "+493012345678"),
        ("Text (415) 555-0142", "to", "+14155550142"),
        ("I moved to Utrecht", "key", "home_city"),
        ("Write to Ana at Acme", "to", "ana@acme.com"),
        ("Who won?", "query", "latest election results"),
        ("Tell Ana I am late", "message", "Running behind, sorry!"),
        ("Why does it fail?", "path", "src/main.py"),
        ("Weather in Oslo?", "latitude", 59.91),
        ("Find shoes", "size", "any"),
        ("Find shoes", "in_stock", True),
        ("Invite Ana", "people", ["Ana", "Me"]),
    ],
)
def test_a_value_that_is_given_or_composed_raises_no_doubt(text, key, value):
    assert not is_doubted(text, key, value)


@pytest.mark.parametrize(
    ("text", "key", "value"),
    [
        ("Book a table at Luigi's.", "time", "10:00"),
        ("Book a table at Luigi's tonight.", "time", "19:00"),
        ("Book a flight to Rome.", "date", "2023-04-15"),
        ("Book a table at 7pm.", "guests", 4),
        ("What is the weather?", "city", "San Francisco, CA"),
        ("Cancel the order.", "order_id", "order_123"),
        ("Cancel the order.", "order_id", 1),
        ("Cancel the one after ORD-555.", "order_id", "ORD-12345"),
        ("Write to Ana.", "to", "ana@gmail.com"),
        ("Write to the example man.", "email", "john@example.com"),
        ("Add a user.", "name", "John Doe"),
        ("Which chords are common?", "scale", "C"),
        ("Fetch the page.", "url", "https://example.com"),
        ("Find a hotel.", "location", ""),
        ("Invite them.", "people", ["Alice", "Bob"]),
    ],
)
def test_a_value_from_nowhere_is_doubted(text, key, value):
    assert is_doubted(text, key, value)


def test_a_default_is_a_source_and_an_example_or_a_list_is_none():
    assert not is_doubted("Fly to Rome.", "cabin", "economy", {"default": "economy"})
    assert not is_doubted("Fly to Rome.", "cabin", "economy", {"description": "Default: economy"})
    assert is_doubted("Fly to Rome.", "cabin", "economy", {"description": "Such as economy"})
    assert is_doubted("Fly to Rome.", "cabin", "economy", {"enum": ["economy", "first"]})


def test_a_code_is_given_by_what_it_stands_for():
    field = {"description": "1 for a cleaning service, 2 for an ironing service"}
    assert not is_doubted("I need an ironing service.", "service_id", 2, field)
    assert is_doubted("I need an ironing service.", "service_id", 1, field)


def test_a_guessed_path_is_doubted_only_where_it_destroys():
    assert not is_doubted("Tidy up.", "path", "notes.txt", name="read_file")
    assert is_doubted("Tidy up.", "path", "notes.txt", name="delete_file")


def test_a_record_counts_by_its_required_keys():
    keys = {"city": {}, "street": {}, "floor": {}}
    address = {"type": "object", "properties": keys, "required": ["city", "street"]}
    messages = [{"role": "user", "content": "Ship it to Porto."}]
    value = {"to": {"city": "Porto", "street": "Rua Nova", "floor": 9}}
    assert doubts(messages, [tool("ship", to=address)], "ship", value) == ["/to/street"]


def test_a_result_gives_values_but_no_identifier_is_computed_from_it():
    function = {"name": "find", "arguments": "{}"}
    messages = [
        {"role": "user", "content": "Refund half of my order."},
        {
            "role": "assistant",
            "tool_calls": [{"id": "a", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "a", "content": '{"order": 4102, "price": 45}'},
    ]
    tools = [tool("refund", order_id={}, amount={})]
    assert doubts(messages, tools, "refund", {"order_id": 4102, "amount": 22.5}) == []
    paying = [tool("pay", by={"enum": ["card", "cash"]})]
    assert doubts(messages, paying, "pay", {"by": "cash"}) == ["/by"]
    assert doubts(messages, tools, "refund", {"order_id": 4103, "amount": 22.5}) == ["/order_id"]


def test_a_coding_agent_raises_no_doubt_in_200_calls():
    made = [it for session in SESSIONS for it in session.calls()]
    assert len(made) == 200
    assert [
        it.arguments for it in made if doubts(it.messages, it.tools, it.name, it.arguments)
    ] == []


def choice(model, messages=LUIGIS, tools=(book_table,), **options):
    return model.create_chat_completion(messages, tools=list(tools), **options)["choices"][0]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_the_model_is_told_and_asks(script, starter_path, is_streamed):
    script.say(GUESS, answer(QUESTION))
    llm = ChatLlamaCpp(model_path=starter_path).bind_tools([book_table])
    first, *rest = llm.stream(LUIGIS) if is_streamed else [llm.invoke(LUIGIS)]
    message = sum(rest, first)
    assert (message.text, message.tool_calls) == (QUESTION, [])
    assert message.response_metadata["conflicts"] == [INVENTED]
    assert "has not given the time" in script.prompts[-1]


@pytest.mark.parametrize("again", [GUESS, (call("book_table", restaurant="Luigi's"), GUESS)])
def test_a_model_that_guesses_again_is_left_no_tool(scripted, script, again):
    script.say(GUESS, again, answer(QUESTION))
    made = choice(scripted)
    assert made["message"]["content"] == QUESTION
    assert (made["finish_reason"], made["conflicts"]) == ("stop", [INVENTED])


def test_a_guess_that_is_corrected_to_another_guess_is_asked_for(scripted, script):
    def reply(prompt):
        if "has not given the guests" in prompt:
            return answer("How many?")
        valid = call("book", guests=4)
        return valid if "refused" in prompt else (call("book", guests=9), valid)

    script.say(reply)
    made = choice(scripted, tools=[tool("book", guests={"type": "integer", "maximum": 8})])
    assert made["message"]["content"] == "How many?"
    assert [it["keyword"] for it in made["conflicts"]] == ["maximum", "invented"]


def test_a_model_that_is_told_may_look_the_value_up(scripted, script):
    script.say(GUESS, call("calendar"))
    (made,) = choice(scripted, tools=[book_table, tool("calendar")])["message"]["tool_calls"]
    assert made["function"]["name"] == "calendar"


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_call_that_needs_an_earlier_ones_result_waits(script, starter_path, is_streamed):
    script.say(calls(("find", {"customer": "Ana"}), ("cancel", {"order_id": 12345})))
    tools = [
        tool("find", customer={"type": "string"}),
        tool("cancel", order_id={"type": "integer"}),
    ]
    llm, asked = ChatLlamaCpp(model_path=starter_path).bind_tools(tools), "Cancel Ana's order."
    first, *rest = llm.stream(asked) if is_streamed else [llm.invoke(asked)]
    message = sum(rest, first)
    assert [it["name"] for it in message.tool_calls] == ["find"]
    assert [it["path"] for it in message.response_metadata["conflicts"]] == ["/order_id"]
    assert len(message.response_metadata["confidences"]) == len(script.prompts) == 1


def test_a_model_that_never_asks_gives_an_error_that_names_the_value(script, granite_path):
    made = {"name": "book_table", "arguments": {"restaurant": "Luigi's", "time": "10:00"}}
    script.say(*[f"<tool_call>\n{json.dumps(made)}\n</tool_call>"] * 2, "")
    named = pytest.raises(strictcall.ConflictError, match=r"invented '10:00' at /time.*check_inv")
    with strictcall.Model(granite_path) as model, named:
        choice(model, max_tokens=60)


def test_a_call_that_raises_no_doubt_costs_no_further_pass(scripted, script):
    asked = [{"role": "user", "content": "Book a table at Luigi's for 10 am."}]
    script.say(GUESS)
    replies = [
        scripted.create_chat_completion(asked, tools=[book_table], cache_prompt=False, **options)
        for options in ({}, {"check_invented": False})
    ]
    assert len({it["timings"]["forward_passes"] for it in replies}) == 1
    assert len(script.prompts) == 2


@pytest.mark.parametrize(
    "options",
    [{"check_invented": False}, {"tool_choice": "required"}, {"tool_choice": "book_table"}],
)
def test_it_can_be_turned_off_and_spares_a_forced_call(scripted, script, options):
    script.say(GUESS)
    made = choice(scripted, **options)
    assert made["finish_reason"] == "tool_calls"
    assert "conflicts" not in made


def test_on_conflict_decides_as_for_any_conflict(scripted, script):
    script.say(GUESS)
    with pytest.raises(strictcall.ConflictError, match="invented"):
        choice(scripted, on_conflict="raise")
    with pytest.warns(strictcall.ConflictWarning, match="nobody gave"):
        assert choice(scripted, on_conflict="warn")["finish_reason"] == "tool_calls"
    assert choice(scripted, on_conflict="allow")["conflicts"] == [INVENTED]


def test_an_example_is_no_source(scripted, script):
    shown = {"name": "book_table", "arguments": {"restaurant": "Roma", "time": "10:00"}}
    script.say(lambda prompt: answer(QUESTION) if "has not given" in prompt else GUESS)
    made = choice(scripted, examples=[("Book Roma at 10:00.", shown)])
    assert made["message"]["content"] == QUESTION


def test_a_value_that_needs_the_users_words_follows_from_them(scripted, script):
    asked, made = [{"role": "user", "content": "Apple's price?"}], call("get_price", ticker="AAPL")
    script.say(lambda prompt: made if "Apple" in prompt else call("get_price", ticker="XYZ"))
    assert choice(scripted, asked, [get_price])["finish_reason"] == "tool_calls"
    script.say(lambda prompt: answer("Which?") if "has not given" in prompt else made)
    assert choice(scripted, asked, [get_price])["message"]["content"] == "Which?"


def test_the_value_of_a_later_call_is_judged_after_the_earlier_ones(scripted, script):
    made = calls(*(("get_price", {"ticker": it}) for it in ("AAPL", "MSFT")))
    script.say(lambda prompt: made if "Apple" in prompt else call("get_price", ticker="XYZ"))
    asked = [{"role": "user", "content": "The prices of Apple and Microsoft?"}]
    assert len(choice(scripted, asked, [get_price], max_tokens=60)["message"]["tool_calls"]) == 2


def test_both_frameworks_take_the_option(script, starter_path):
    script.say(GUESS)
    chat = ChatLlamaCpp(model_path=starter_path, check_invented=False)
    assert chat.bind_tools([book_table]).invoke(LUIGIS).tool_calls
    llm = LlamaCPP(model_path=str(starter_path), check_invented=False)
    response = llm.chat_with_tools([FunctionTool.from_defaults(book_table)], LUIGIS[0]["content"])
    assert llm.get_tool_calls_from_response(response)[0].tool_kwargs["time"] == "10:00"


def test_an_agent_with_a_response_format_asks_in_it(script, starter_path):
    class Said(BaseModel):
        text: str

    def reply(prompt):
        if "has not given" not in prompt:
            return GUESS
        typed = json.dumps({"text": QUESTION})
        return (answer(typed), typed) if "JSON" in prompt else answer(QUESTION)

    script.say(reply)
    llm = ChatLlamaCpp(model_path=starter_path, max_tokens=40)
    agent = create_agent(llm, [book_table], response_format=Said)
    state = agent.invoke({"messages": LUIGIS})
    assert state["structured_response"] == Said(text=QUESTION)
    assert "Booked." not in [message.text for message in state["messages"]]


def test_granite_asks_for_the_time_and_then_books(granite):
    asked = choice(granite, temperature=0)["message"]
    assert "time" in asked["content"].lower()
    assert not asked.get("tool_calls")
    later = [*LUIGIS, asked, {"role": "user", "content": "At 7 pm."}]
    (made,) = choice(granite, later, temperature=0)["message"]["tool_calls"]
    assert made["function"]["name"] == "book_table"


def test_granite_knows_a_ticker_from_its_company(granite):
    asked = [{"role": "user", "content": "What does a share of Microsoft cost?"}]
    (made,) = choice(granite, asked, [get_price], temperature=0)["message"]["tool_calls"]
    assert json.loads(made["function"]["arguments"]) == {"ticker": "MSFT"}
