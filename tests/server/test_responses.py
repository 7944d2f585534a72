import json

import httpx
import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.server.replies import BUSY, QUESTION, SMALL, STOCK, call, events
from tests.support.http import serving
from tests.support.shop import Order, user

TOOLS = [{"type": "function", "name": "count_stock", "parameters": STOCK, "strict": False}]
SMALL_FORMAT = {"format": {"type": "json_schema", "name": "small", "schema": SMALL}}


@pytest.fixture
def responses(scripted_url):
    with openai.OpenAI(base_url=scripted_url, api_key="unused", max_retries=0) as client:
        yield client.responses


def results(response):
    calls = [item for item in response.output if item.type == "function_call"]
    return [{"type": "function_call_output", "call_id": it.call_id, "output": "41"} for it in calls]


def without_ids(response):
    return [item.model_dump(exclude={"id", "call_id"}) for item in response.output]


@pytest.mark.parametrize("reasoning", [{}, {"summary": "auto"}])
@pytest.mark.usefixtures("values_given")
def test_every_event_has_openais_type_and_they_add_up(scripted_url, script, reasoning):
    script.say(BUSY)
    body = {"input": QUESTION, "tools": TOOLS, "reasoning": reasoning}
    whole = Response.model_validate(httpx.post(f"{scripted_url}/responses", json=body).json())
    thought, text, first, second = whole.output
    # The AI SDK reads only the summary, and does not ask for one.
    assert [part.text for part in thought.summary] == ["Look it up."]
    assert [part.text for part in thought.content] == ([] if reasoning else ["Look it up."])
    assert (text.role, whole.output_text, whole.status) == ("assistant", "Checking.", "completed")
    assert [json.loads(it.arguments)["product"] for it in (first, second)] == ["kettle", "lamp"]

    sent = events(httpx.post(f"{scripted_url}/responses", json=body | {"stream": True}))
    stream = pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(sent)
    assert [event.sequence_number for event in stream] == list(range(len(stream)))
    assert (stream[0].type, stream[-1].type) == ("response.created", "response.completed")
    final = stream[-1].response
    assert without_ids(final) == without_ids(whole)
    assert [it.item for it in stream if it.type == "response.output_item.done"] == final.output
    deltas = [event for event in stream if event.type.endswith(".delta")]
    raw = [event for event in deltas if event.type == "response.reasoning_text.delta"]
    assert "".join(event.delta for event in raw) == ("" if reasoning else "Look it up.")
    deltas = [event for event in deltas if event not in raw]
    texts = ["".join(it.delta for it in deltas if it.item_id == item.id) for item in final.output]
    assert texts == ["Look it up.", "Checking.", first.arguments, second.arguments]


@pytest.mark.usefixtures("values_given")
def test_three_ways_to_send_a_history_give_one_prompt(responses, script):
    script.say(BUSY, "41.")
    first = responses.create(model="", input=QUESTION, tools=TOOLS, instructions="Be rude.")
    references = [{"type": "item_reference", "id": item.id} for item in first.output]
    for history in (
        {"input": [*user(QUESTION), *first.output, *results(first)]},
        {"input": [*user(QUESTION), *references, *results(first)]},
        {"input": results(first), "previous_response_id": first.id},
    ):
        last = responses.create(model="", tools=TOOLS, instructions="Be kind.", **history)
    assert len(set(script.prompts[1:])) == 1
    assert f"assistant\n{BUSY}<|im_end|>" in script.prompts[1]
    assert ("Be kind." in script.prompts[1], "Be rude." in script.prompts[1]) == (True, False)
    responses.create(model="", input="Thanks.", previous_response_id=last.id)
    assert all(text in script.prompts[-1] for text in (QUESTION, "kettle", "41.", "Thanks."))


def test_reasoning_travels_in_the_opaque_field_or_is_left_out(responses, script):
    script.say("<think>Hm, é.</think>Four.", "Yes.")
    first = responses.create(model="", input=QUESTION, include=["reasoning.encrypted_content"])
    thought = {"type": "reasoning", "encrypted_content": first.output[0].encrypted_content}
    history = [*user(QUESTION), thought, first.output[1], *user("Sure?")]
    responses.create(model="", input=history)
    responses.create(model="", input=history, reasoning={"context": "current_turn"})
    assert ["Hm, é." in prompt for prompt in script.prompts[1:]] == [True, False]
    thought["encrypted_content"] = "gAAAA"
    assert "another provider" in responses.create(model="", input=history).warnings[0]


def test_a_last_assistant_message_is_not_continued(responses, script):
    script.say("Yes.")
    responses.create(model="", input=[*user(QUESTION), {"role": "assistant", "content": "Four."}])
    assert script.prompts[0].endswith("Four.<|im_end|>\n<|im_start|>assistant\n")


def test_a_response_is_stored_until_it_is_deleted_or_pushed_out(agent_model, script):
    script.say("Four.")
    with serving(agent_model, max_store_bytes=4000) as url:
        responses = openai.OpenAI(base_url=url, api_key="unused").responses
        with responses.stream(model="", input=QUESTION) as stream:
            first = stream.get_final_response()
        assert responses.retrieve(first.id).output_text == "Four."
        unstored = responses.create(model="", input=QUESTION, store=False)
        *_, deleted, last = (responses.create(model="", input=QUESTION) for _ in range(5))
        responses.delete(deleted.id)
        large = responses.create(model="", input="word " * 800)
        assert (large.store, "not stored" in large.warnings[0]) == (False, True)
        for lost in (first, unstored, deleted, large):
            with pytest.raises(openai.NotFoundError):
                responses.retrieve(lost.id)
            with pytest.raises(openai.BadRequestError, match="is not stored here"):
                responses.create(model="", input="More.", previous_response_id=lost.id)
        assert responses.create(model="", input="More.", previous_response_id=last.id).output_text


def test_a_typed_result_with_its_logprobs_and_token_count(responses, script):
    order = '{"quantity": 12, "product": "kettle", "city": "Porto"}'
    script.say(("Prose.", order))
    fields = {"model": "", "input": QUESTION, "include": ["message.output_text.logprobs"]}
    whole = responses.parse(**fields, text_format=Order)
    with responses.stream(**fields, text_format=Order) as stream:
        streamed = stream.get_final_response()
    for response in (whole, streamed):
        assert response.output_parsed == Order.model_validate_json(order)
        assert "".join(it.token for it in response.output[0].content[0].logprobs) == order
    counted = responses.input_tokens.count(input=QUESTION, text=whole.text.to_dict())
    assert counted.input_tokens == whole.usage.input_tokens


def test_prewarming_fills_the_cache_and_writes_nothing(responses, script):
    script.say("Four.")
    warm = responses.create(model="", input=QUESTION, prompt_cache_options={"prewarm": True})
    assert (warm.status, warm.output, warm.usage.output_tokens) == ("completed", [], 0)
    usage = responses.create(model="", input=QUESTION).usage
    assert usage.input_tokens_details.cached_tokens == usage.input_tokens - 1


def test_tool_choice(responses, script):
    script.say(("No.", call(product="a") + call(product="b")))
    allowed = {"type": "allowed_tools", "mode": "required", "tools": TOOLS}

    def kinds(**fields):
        response = responses.create(model="", input=QUESTION, tools=TOOLS, **fields)
        return [item.type for item in response.output]

    assert kinds() == ["message"]
    assert kinds(tool_choice="required") == kinds(tool_choice=allowed) == ["function_call"] * 2
    assert kinds(tool_choice="required", parallel_tool_calls=False) == ["function_call"]
    assert kinds(tool_choice={"type": "function", "name": "count_stock"}) == ["function_call"]


@pytest.mark.usefixtures("values_given")
def test_a_cut_call_is_incomplete_and_left_out_of_the_response(responses, script):
    script.say(call(product="a") + call(product="b " * 99))
    fields = {"model": "", "input": QUESTION, "tools": TOOLS, "max_output_tokens": 180}
    *_, cut, last = stream = list(responses.create(**fields, stream=True))
    assert (cut.item.status, last.type) == ("incomplete", "response.incomplete")
    assert sum(event.type.endswith("arguments.done") for event in stream) == 1
    for response in (responses.create(**fields), last.response):
        assert response.incomplete_details.reason == "max_output_tokens"
        assert [item.arguments for item in response.output] == ['{"product": "a"}']


def test_an_error_in_mid_stream_is_raised_by_the_client(responses, script):
    script.say(call(product="b " * 99))
    fields = {"max_output_tokens": 90, "extra_body": {"on_length": "raise"}}
    stream = responses.create(model="", input=QUESTION, tools=TOOLS, stream=True, **fields)
    with pytest.raises(openai.APIError, match="cut off"):
        list(stream)


def test_a_conflict_is_told_or_raised(responses, script):
    script.say(('{"count": 25}', '{"count": 2}'))
    fields = {"model": "", "input": QUESTION, "text": SMALL_FORMAT}
    conflict = {"path": "/count", "wanted": 25, "written": 2, "keyword": "maximum"}
    assert responses.create(**fields).conflicts == [conflict]
    assert list(responses.create(**fields, stream=True))[-1].response.conflicts == [conflict]
    with pytest.raises(openai.UnprocessableEntityError) as raised:
        responses.create(**fields, extra_body={"on_conflict": "raise"})
    assert (raised.value.code, raised.value.body["conflicts"][0]["wanted"]) == (
        "schema_conflict",
        25,
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"tools": [TOOLS[0] | {"type": "fucntion"}]}, "'fucntion' is not supported"),
        ({"tools": [{"toolSpec": TOOLS[0]}]}, "needs a name"),
        ({"tools": TOOLS * 2}, "2 tools are named"),
        ({"tools": [{"type": "custom", "name": "patch", "format": {}}]}, "format must be text"),
        ({"tools": TOOLS, "tool_choice": {"type": "file_search"}}, "file_search"),
        ({"input": []}, "at least one item"),
        (
            {"input": [*user("Hi"), {"type": "compaction"}]},
            "input[1]: an item of type 'compaction'",
        ),
        ({"input": [{"type": "item_reference", "id": "msg_1_0"}]}, "not stored"),
        ({"input": user([{"type": "input_file", "file_url": "a.txt"}])}, "fetches nothing"),
        ({"include": ["everything"]}, "'everything'"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format must be"),
        ({"reasoning": {"efort": "low"}}, "Did you mean 'effort'"),
        ({"max_output_tokens": 3, "max_tokens": 4}, "conflict"),
        ({"messages": user("Hi")}, "Unknown argument 'messages'"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(http, fields, cause):
    response = http.post("/responses", json={"input": "Hi", **fields})
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]
