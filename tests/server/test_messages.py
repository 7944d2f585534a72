import anthropic
import httpx
import pydantic
import pytest
from anthropic.types import ErrorResponse, Message, RawMessageStreamEvent

import strictcall
from tests.server.replies import BUSY, QUESTION, SMALL, STOCK, call, events
from tests.support.http import serving
from tests.support.shop import Order, user

TOOLS = [{"name": "count_stock", "input_schema": STOCK, "cache_control": {"type": "ephemeral"}}]
ASK = {"model": "any", "max_tokens": 2000, "messages": user(QUESTION)}
THINK = {"thinking": {"type": "enabled", "budget_tokens": 1024}}


def connect(url, key="unused"):
    return anthropic.Anthropic(base_url=url.removesuffix("/v1"), api_key=key, max_retries=0)


@pytest.fixture
def messages(scripted_url):
    with connect(scripted_url) as client:
        yield client.messages


@pytest.fixture(params=["whole", "streamed"])
def ask(request, messages):
    def ask(**fields):
        if request.param == "whole":
            return messages.create(**ASK | fields)
        with messages.stream(**ASK | fields) as stream:
            return stream.get_final_message()

    return ask


@pytest.mark.usefixtures("values_given")
def test_every_event_has_anthropics_type(scripted_url, script):
    script.say(BUSY)
    url, body = f"{scripted_url}/messages", ASK | THINK | {"tools": TOOLS}
    sent = events(httpx.post(url, json=body | {"stream": True}))
    stream = pydantic.TypeAdapter(list[RawMessageStreamEvent]).validate_python(sent)
    assert [event.type for event in stream if event.type != "content_block_delta"] == [
        "message_start",
        *["content_block_start", "content_block_stop"] * 4,
        "message_delta",
        "message_stop",
    ]
    usage = Message.model_validate(httpx.post(url, json=body).json()).usage
    assert usage.cache_read_input_tokens > 0
    counted = httpx.post(f"{url}/count_tokens", json=body).json()["input_tokens"]
    assert usage.input_tokens + usage.cache_read_input_tokens == counted
    assert stream[0].message.usage.input_tokens == counted


@pytest.mark.parametrize(
    ("display", "shown"), [("summarized", "Look it up."), ("omitted", ""), ("updates", "")]
)
@pytest.mark.usefixtures("values_given")
def test_a_reply_can_be_sent_back_as_history(ask, script, display, shown):
    script.say(BUSY, "41.")
    fields = {"tools": TOOLS, "thinking": {"type": "adaptive", "display": display}}
    reply = ask(**fields)
    thought, text, first, second = reply.content
    assert (thought.thinking, text.text, reply.stop_reason) == (shown, "Checking.", "tool_use")
    assert (first.input, second.input) == ({"product": "kettle"}, {"product": "lamp"})
    results = [
        {"type": "tool_result", "tool_use_id": first.id, "content": "41"},
        {"type": "tool_result", "tool_use_id": second.id, "content": "No lamps", "is_error": True},
        {"type": "text", "text": "And be quick."},
    ]
    history = [*user(QUESTION), {"role": "assistant", "content": reply.content}, *user(results)]
    last = ask(**fields, messages=history, system=[{"type": "text", "text": "Be kind."}])
    assert (last.content[0].text, last.stop_reason) == ("41.", "end_turn")
    for part in ("system\nBe kind.", BUSY, "tool\n41<", "failed:\nNo lamps", "user\nAnd be quick."):
        assert part in script.prompts[1]


def test_thinking_is_off_unless_asked_for_and_keeps_to_its_budget(ask, script):
    script.say("Four.", "<think>" + "Hm. " * 50)
    assert ask().content[0].text == "Four."
    assert script.prompts[0].endswith("<think></think>")
    reply = ask(thinking={"type": "enabled", "budget_tokens": 20})
    assert 0 < len(reply.content[0].thinking) <= 20


def test_a_stop_sequence_is_named_and_a_last_assistant_message_is_continued(ask, script):
    script.say("one, two; three")
    begun = [*user(QUESTION), {"role": "assistant", "content": "Count:"}]
    reply = ask(stop_sequences=["three", ";"], messages=begun)
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", ";")
    assert (reply.content[0].text, script.prompts[0][-6:]) == ("one, two", "Count:")


def test_thinking_between_tools_is_off_until_a_result_comes(ask, script):
    script.say("Four.")
    fields = {"thinking": {"type": "between_tools"}, "output_config": {"effort": "low"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": "4"}
    ask(**fields)
    ask(**fields, messages=user(QUESTION) + user([result]))
    assert [prompt.endswith("<think></think>") for prompt in script.prompts] == [True, False]


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "tool_choice": {"type": "any"}}])
def test_max_tokens_0_fills_the_cache_and_writes_nothing(ask, script, fields):
    script.say(call(product="a"))
    warm = ask(max_tokens=0, **fields)
    assert (warm.content, warm.stop_reason, warm.usage.output_tokens) == ([], "max_tokens", 0)
    assert ask(**fields).usage.input_tokens == 1


def test_the_end_of_the_context_is_told_from_max_tokens(tiny_path, script):
    script.say("word " * 99)
    with strictcall.Model(tiny_path, n_ctx=256) as model, serving(model) as url:
        create = connect(url).messages.create
        assert create(**ASK).stop_reason == "model_context_window_exceeded"
        assert create(**ASK | {"max_tokens": 9}).stop_reason == "max_tokens"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            create(**ASK | {"messages": user("word " * 99)})


def test_tool_choice(ask, script):
    script.say(("No.", call(product="a") + call(product="b")))

    def kinds(**choice):
        return [block.type for block in ask(tools=TOOLS, tool_choice=choice).content]

    assert kinds(type="auto") == kinds(type="none") == ["text"]
    assert kinds(type="any") == ["tool_use"] * 2
    assert kinds(type="any", disable_parallel_tool_use=True) == ["tool_use"]
    assert kinds(type="tool", name="count_stock") == ["tool_use"]


@pytest.mark.usefixtures("values_given")
def test_half_a_call_is_never_sent_unless_the_tool_asks_for_that(ask, messages, script):
    script.say(call(product="a") + call(product="b " * 99))
    reply = ask(tools=TOOLS, max_tokens=180)
    assert (reply.stop_reason, [it.input for it in reply.content]) == (
        "max_tokens",
        [{"product": "a"}],
    )
    eager = {"tools": [TOOLS[0] | {"eager_input_streaming": True}], "max_tokens": 180}
    stream = messages.create(**ASK | eager, stream=True)
    assert sum(event.type == "content_block_start" for event in stream) == 2


def test_a_typed_result_and_its_conflicts(messages, script):
    script.say(("Prose.", '{"quantity": 12, "product": "a", "city": "b"}'))
    assert messages.parse(**ASK, output_format=Order).parsed_output.quantity == 12
    script.say(('{"count": 25}', '{"count": 2}'))
    fields = ASK | {"output_config": {"format": {"type": "json_schema", "schema": SMALL}}}
    conflict = {"path": "/count", "wanted": 25, "written": 2, "keyword": "maximum"}
    assert messages.create(**fields).conflicts == [conflict]
    assert list(messages.create(**fields, stream=True))[-2].conflicts == [conflict]
    with pytest.raises(anthropic.UnprocessableEntityError) as raised:
        messages.create(**fields, extra_body={"on_conflict": "raise"})
    assert raised.value.body["error"]["conflicts"][0]["wanted"] == 25


def test_an_error_in_mid_stream_is_raised_by_the_client(ask, script):
    script.say("Checking." + call(product="b " * 99))
    with pytest.raises(anthropic.APIStatusError, match="cut off"):
        ask(tools=TOOLS, max_tokens=90, extra_body={"on_length": "raise"})


def test_the_key_and_the_list_of_models(tiny):
    with serving(tiny, api_key="sesame") as url:
        assert [model.display_name for model in connect(url, "sesame").models.list()] == ["tiny"]
        with pytest.raises(anthropic.AuthenticationError) as raised:
            connect(url).messages.create(**ASK)
    assert ErrorResponse.model_validate(raised.value.body).error.type == "authentication_error"


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": [*user("Hi"), {"role": "tool"}]}, "messages[1]: role must be"),
        (
            {"messages": user([{"type": "container_upload"}]), "system": "a"},
            "messages[0]: a content",
        ),
        ({"tool_choice": {"type": "tool"}}, "'tool' with a name"),
        ({"thinking": {"type": "sometimes"}}, "thinking.type must be"),
        ({"output_config": {"format": {"type": "json"}}}, "format must be"),
        ({"logprobs": True}, "logprobs have no place"),
        ({"n": 2}, "n must be 1"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(http, fields, cause):
    response = http.post("/messages", json=ASK | fields)
    error = ErrorResponse.model_validate(response.json()).error
    assert (response.status_code, error.type) == (400, "invalid_request_error")
    assert cause in error.message
