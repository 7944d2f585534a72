import gc
import json
import weakref

import pytest

import strictcall
from strictcall import InvalidRequestError
from tests.support.shop import count_stock, user


def tool(name, description, **parameters):
    properties = {key: {"type": "string", "description": text} for key, text in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": description, "parameters": schema}


FILLERS = [tool(f"widget_{number}", f"Service widget {number}.") for number in range(40)]
TOOLS = [
    *FILLERS[:20],
    tool("getWeather", "Give the forecast for a city.", city="The city"),
    tool("convert_currency", "Exchange money between currencies.", amount="How much"),
    tool("book_flight", "Reserve a seat on a plane.", to="A city, such as Paris"),
    tool("search", "Look through the intranet.", words="What to look for"),
    tool("fanyi", "把文字翻译成英语", text="文字"),
    *FILLERS[20:],
]
WEATHER = user("What is the weather in Lisbon?")


def said(text):
    return [{"role": "assistant", "content": text}]


def used(name):
    call = {"id": "a", "type": "function", "function": {"name": name, "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "a", "content": "Money exchanged, flights booked."}
    return [{"role": "assistant", "tool_calls": [call]}, result]


@pytest.fixture
def shown(tiny):
    def shown(messages, max_tools=3, tools=TOOLS, **fields):
        reply = tiny.create_chat_completion(
            messages, tools=tools, max_tools=max_tools, max_tokens=1, **fields
        )
        return reply["choices"][0]["shown_tools"]

    return shown


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("What is the weather like?", "getWeather"),
        ("I am exchanging dollars", "convert_currency"),
        ("To Paris, please", "book_flight"),
        ("请翻译这句话", "fanyi"),
        ("Widget 33 is broken", "widget_33"),
        ("Filler. " * 5000 + "Any forecasts?", "getWeather"),
    ],
    ids=["name", "stem", "parameter", "unspaced", "number", "long"],
)
def test_the_prompt_is_that_of_the_best_tool_alone(tiny, text, name):
    alone = [it for it in TOOLS if it["name"] == name]
    assert tiny.tokenize_chat(user(text), TOOLS, max_tools=1) == tiny.tokenize_chat(
        user(text), alone
    )


def test_only_a_shown_tool_can_be_called(tiny):
    options = {"tool_choice": "required", "max_tokens": 80, "on_length": "close", "temperature": 2}
    options["on_conflict"] = "allow"
    for seed in range(5):
        reply = tiny.create_chat_completion(WEATHER, tools=TOOLS, max_tools=2, seed=seed, **options)
        (choice,) = reply["choices"]
        assert choice["shown_tools"] == ["widget_0", "getWeather"]
        called = {call["function"]["name"] for call in choice["message"]["tool_calls"]}
        assert called <= set(choice["shown_tools"])


def test_the_reply_says_what_was_shown_only_when_it_is_on(tiny, shown):
    plain = tiny.create_chat_completion(WEATHER, tools=TOOLS[:2], max_tokens=1)
    assert "shown_tools" not in plain["choices"][0]
    assert shown(WEATHER, 5, TOOLS[:2]) == ["widget_0", "widget_1"]
    *_, last = tiny.create_chat_completion(
        WEATHER, tools=TOOLS, max_tools=1, max_tokens=1, stream=True
    )
    assert last["choices"][0]["shown_tools"] == ["getWeather"]


def test_named_and_used_tools_are_kept(shown):
    assert shown(WEATHER, 2, tool_choice="widget_39") == ["getWeather", "widget_39"]
    assert shown(WEATHER, 1, tool_choice="widget_39") == ["widget_39"]
    assert shown(WEATHER + used("widget_39") + used("gone"), 2) == ["getWeather", "widget_39"]
    system = [{"role": "system", "content": "End by calling widget_7."}]
    assert shown(system + WEATHER, 2) == ["widget_7", "getWeather"]
    named = user("Use `search`.") + said("For what?") + user("The weather forecast, in money")
    assert "search" in shown(named, 2)


def test_a_system_prompt_that_lists_every_tool_keeps_none(shown):
    system = [{"role": "system", "content": ", ".join(it["name"] for it in TOOLS)}]
    assert shown(system + WEATHER, 1) == ["getWeather"]


def test_many_used_tools_leave_room_for_the_new_question(shown):
    history = user("Fix them") + used("widget_1") + used("widget_2") + said("Done.")
    assert shown(history + WEATHER, 2) == ["widget_1", "widget_2", "getWeather"]


@pytest.mark.parametrize("follow_up", ["Thanks!", "And in Paris?", "What is the weather in Rome?"])
def test_the_choice_and_the_cache_hold_over_turns(tiny, follow_up):
    messages, replies = [], []
    for more in (WEATHER, used("getWeather"), said("Sunny.") + user(follow_up)):
        messages += more
        replies.append(
            tiny.create_chat_completion(
                messages, tools=TOOLS, max_tools=3, max_tokens=30, on_conflict="allow"
            )
        )
    assert len({tuple(reply["choices"][0]["shown_tools"]) for reply in replies}) == 1
    first, *later = (reply["usage"] for reply in replies)
    for usage in later:
        assert usage["prompt_tokens_details"]["cached_tokens"] >= first["prompt_tokens"] - 1


def test_a_new_subject_gets_its_tools_and_an_unfinished_one_keeps_them(shown):
    messages = user("Book a flight") + said("Which day?") + user("It depends on the weather")
    assert {"book_flight", "getWeather"} <= set(shown(messages))
    assert shown(user("Hello") + said("Hello.") + WEATHER, 1) == ["getWeather"]


class Embeddings:
    """Puts umbrellas next to forecasts, which no keyword does."""

    def __init__(self):
        self.embedded = []

    def embed_query(self, text):
        self.embedded.append(text)
        return [9.0, 0.0] if "umbrella" in text or "forecast" in text else [0.1, 1.0]

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]


def test_an_embedder_reads_each_text_once_and_is_not_kept_alive(shown):
    embeddings, question = Embeddings(), user("Do I need an umbrella?")
    assert shown(question, 1) != ["getWeather"]
    assert shown(question, 1, tool_ranker=embeddings) == ["getWeather"]
    assert shown(question + used("getWeather"), 1, tool_ranker=embeddings) == ["getWeather"]
    assert shown(user("An umbrella?"), 1, TOOLS[1:], tool_ranker=embeddings) == ["getWeather"]
    assert len(embeddings.embedded) == len(TOOLS) + 2
    alive = weakref.ref(embeddings)
    del embeddings
    gc.collect()
    assert alive() is None


def test_a_function_ranks(shown):
    def ranker(query, texts):
        return [-5 if "intranet" in text else -9 for text in texts]

    assert shown(WEATHER, 1, tool_ranker=ranker) == ["search"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_tools": 0}, "max_tools=0"),
        ({"max_tools": True}, "max_tools=True"),
        ({"max_tools": None, "tool_ranker": len}, "tool_ranker needs max_tools"),
        ({"tool_ranker": "reranker.gguf"}, "tool_ranker takes a Model"),
        ({"tool_ranker": lambda *_: [1.0]}, "for each of the 45 tools"),
        ({"tool_ranker": lambda _, texts: texts}, "for each of the 45 tools"),
    ],
)
def test_bad_options_are_refused(shown, fields, message):
    with pytest.raises(InvalidRequestError, match=message):
        shown(WEATHER, **fields)


def test_errors_for_too_many_tools_point_to_max_tools(tiny_path):
    many = [*TOOLS, *(tool(f"spare_{number}", "") for number in range(1000))]
    with strictcall.Model(tiny_path, n_ctx=2048) as model:
        with pytest.raises(strictcall.ContextOverflowError, match="45 tools; max_tools=N"):
            model.create_chat_completion(WEATHER, tools=TOOLS)
        with pytest.raises(InvalidRequestError, match=r"limit is 1024.*max_tools"):
            model.create_chat_completion(WEATHER, tools=many)
        reply = model.create_chat_completion(WEATHER, tools=many, max_tools=1, max_tokens=1)
    assert reply["choices"][0]["shown_tools"] == ["getWeather"]


def test_granite_calls_the_right_one_of_many(granite):
    reply = granite.create_chat_completion(WEATHER, tools=TOOLS, max_tools=3, temperature=0)
    (call,) = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "getWeather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Lisbon"}


@pytest.mark.parametrize("name", ["embedder", "reranker"])
def test_a_real_ranker_finds_a_tool_that_shares_no_word(shown, name):
    question, tools = user("Will it rain tomorrow?"), TOOLS[18:24]
    assert shown(question, 1, tools) != ["getWeather"]
    with strictcall.Model(name) as ranker:
        assert shown(question, 1, tools, tool_ranker=ranker) == ["getWeather"]


def test_a_long_list_that_is_changed_in_place_is_read_again(shown):
    tools = [*(tool(f"spare_{number}", "") for number in range(70)), count_stock]
    assert shown(user("Any stock?"), 1, tools) == ["count_stock"]
    assert shown(WEATHER, 1, tools) == ["spare_0"]
    tools[9]["description"] = "Give the weather."
    assert shown(WEATHER, 1, tools) == ["spare_9"]
