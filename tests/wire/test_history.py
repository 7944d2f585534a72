import base64
import datetime
import warnings

import pytest

import strictcall
from strictcall.wire.history import parse_messages
from tests.support.generic import answer, call
from tests.support.shop import TOOLS, user

KETTLES = user("How many kettles?")
PACKED = base64.b64encode(b"4173 kettles").decode()
PASSAGE = {"title": "Stock list", "source": "stock.txt"}


def asked(arguments='{"product": "kettle"}', name="count_stock", call_id="call_1"):
    function = {"name": name, "arguments": arguments}
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]}


def after(result, **call_fields):
    answered = {"role": "tool", "tool_call_id": "call_1", "content": result}
    return [*KETTLES, asked(**call_fields), answered]


def prompt(model, messages, **fields):
    tokens = model.tokenize_chat(messages, **fields)
    return model._runtime.vocabulary.spell(tokens).decode()


@pytest.mark.parametrize(
    ("part", "text"),
    [
        ({"type": "json", "json": {"units": 4173}}, '{"units": 4173}'),
        ({"type": "refusal", "refusal": "No."}, "No."),
        (
            {"type": "search_result", **PASSAGE, "content": [{"type": "text", "text": "4173"}]},
            "Stock list\nstock.txt\n4173",
        ),
        ({"type": "file", "mime_type": "text/plain", "base64": PACKED}, "4173 kettles"),
        ({"type": "file", "source_type": "text", "text": "4173"}, "4173"),
        ({"type": "text-plain", "base64": PACKED, "title": "Stock"}, "Stock\n4173 kettles"),
        (
            {
                "type": "file",
                "file": {"filename": "a", "file_data": f"data:text/csv;base64,{PACKED}"},
            },
            "a\n4173 kettles",
        ),
        ({"type": "input_file", "file_data": "data:text/plain;charset=latin-1,caf%E9"}, "café"),
        ({"type": "input_file", "file_data": "data:application/json,%EF%BB%BF1"}, "1"),
        ({"type": "document", "source": {"type": "text", "data": "4173"}}, "4173"),
        ({"type": "document", "source": {"type": "content", "content": "4173"}}, "4173"),
        ({"type": "resource", "resource": {"uri": "shop://a", "text": "4173"}}, "shop://a\n4173"),
    ],
)
def test_a_part_that_holds_text_becomes_text_in_any_turn(part, text):
    with warnings.catch_warnings(action="error"):
        assert parse_messages(after([part]))[-1].content == text
        assert parse_messages(user([part]))[0].content == text


@pytest.mark.parametrize(
    "part",
    [
        {"type": "audio", "base64": "AAAA"},
        {"type": "file", "mime_type": "application/pdf", "base64": "AAAA"},
        {"type": "file", "mime_type": "text/plain", "base64": "/w=="},
        {"type": "input_file", "file_data": "data:text/plain;charset=punycode,a-a"},
        {"type": "input_file", "file_data": "data:text/plain;charset=unicode_escape,a"},
        {"type": "file", "mime_type": "text/plain", "url": "stock.txt"},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "hologram", "data": "A" * 5000},
        {"type": "text", "text": 4},
    ],
)
def test_an_unreadable_part_is_a_note_in_a_result_and_an_error_in_a_users_turn(part):
    with pytest.warns(UserWarning, match=f"note stands for a part of type '{part['type']}'"):
        *_, result = parse_messages(after(["4173", part]))
    assert result.content == f"4173\n[{part['type']} not shown]"
    with pytest.raises(strictcall.InvalidRequestError, match=r"messages\[0\]"):
        parse_messages(user([part]))


def test_a_tools_own_records_are_shown_as_json():
    assert parse_messages(after({"units": 4}))[-1].content == '{"units": 4}'
    day = datetime.date(2030, 1, 2)
    assert parse_messages(after([{"day": day}, 7]))[-1].content == '{"day": "2030-01-02"}\n7'
    for kind in ("kettle", "file"):
        with pytest.warns(UserWarning, match="as JSON"):
            *_, result = parse_messages(after([{"type": kind, "size": 4}]))
        assert result.content == f'{{"type": "{kind}", "size": 4}}'


@pytest.mark.parametrize("arguments", ['{"product": "ket', "[1]", "kettle", 7, "[" * 2000])
def test_a_broken_call_stays_paired_with_its_result(tiny, arguments):
    messages = after("Not JSON. Try again.", arguments=arguments)
    with pytest.warns(UserWarning, match="not a JSON object"):
        _, called, result = parse_messages(messages)
        assert "Not JSON. Try again." in prompt(tiny, messages, tools=TOOLS)
    assert (result.tool_call_id, result.name) == (called.tool_calls[0].id, "count_stock")


def test_half_of_a_surrogate_pair_is_replaced_in_results_and_calls(tiny):
    messages = after("4173 \ud83d left \ud83e\uded6", arguments='{"product": "k\\ud83d"}')
    text = prompt(tiny, messages, tools=TOOLS)
    assert "4173 \ufffd left 🫖" in text
    assert "k\ufffd" in text


@pytest.mark.parametrize(
    "fields", [{"content": [{"type": "refusal", "refusal": "I cannot."}]}, {"refusal": "I cannot."}]
)
def test_a_refusal_is_the_assistants_text(fields):
    assert parse_messages([*KETTLES, {"role": "assistant", **fields}])[1].content == "I cannot."


def test_results_find_their_calls_by_id_by_name_or_in_order():
    calls = [asked(name=name, call_id=name * 2)["tool_calls"][0] for name in "abc"]
    results = [{"tool_call_id": "bb"}, {"name": "c"}, {}, {"tool_call_id": "bb"}]
    messages = [{"role": "assistant", "tool_calls": calls}]
    _, *read = parse_messages(messages + [{"role": "tool", **it} for it in results])
    assert [it.name for it in read] == ["b", "c", "a", "tool"]


def test_the_number_of_messages_and_of_calls_is_limited():
    assert len(parse_messages(user("") * 10_000)) == 10_000
    with pytest.raises(strictcall.InvalidRequestError, match=r"200,000 messages.*10,000"):
        parse_messages(user("") * 200_000)
    with pytest.raises(strictcall.InvalidRequestError, match=r"1,025 calls.*1,024"):
        parse_messages([{"role": "assistant", "tool_calls": asked()["tool_calls"] * 1025}])
    with pytest.raises(strictcall.ContextOverflowError, match=r"7,000,009 characters"):
        parse_messages(after("", arguments=f'{{"a": "{"b" * 7_000_000}"}}'))


def test_only_the_allowed_tools_can_be_called(scripted, script):
    def reply(mode, name="opening_hours"):
        allowed = {"mode": mode, "tools": [{"type": "function", "function": {"name": name}}]}
        choice = {"type": "allowed_tools", "allowed_tools": allowed}
        completion = scripted.create_chat_completion(
            KETTLES, tools=TOOLS, tool_choice=choice, on_conflict="allow"
        )
        return completion["choices"][0]["message"]

    script.say((call("count_stock", product="a"), answer("No."), call("opening_hours", branch="b")))
    assert reply("auto")["content"] == "No."
    assert reply("required")["tool_calls"][0]["function"]["name"] == "opening_hours"
    with pytest.raises(strictcall.InvalidRequestError, match=r"'absent'.*names no tool"):
        reply("auto", "absent")
    with pytest.raises(strictcall.InvalidRequestError, match="needs a mode"):
        reply("never")


def test_add_generation_prompt_is_the_opposite_of_continuing(scripted, script):
    script.say("")
    begun = [*KETTLES, {"role": "assistant", "content": "There are 4"}]
    scripted.create_chat_completion(begun, add_generation_prompt=True)
    scripted.create_chat_completion(begun, add_generation_prompt=False, continue_final_message=True)
    assert [text.count("assistant\n") for text in script.prompts] == [2, 1]
    with pytest.raises(strictcall.InvalidRequestError, match="must differ"):
        prompt(scripted, begun, add_generation_prompt=True, continue_final_message=True)


def test_cache_options_and_medium_verbosity_leave_the_prompt_alone(tiny):
    plain = prompt(tiny, KETTLES)
    with pytest.warns(strictcall.ArgumentWarning, match="prompt_cache_options"):
        assert prompt(tiny, KETTLES, prompt_cache_options={"ttl": "30m"}) == plain
    assert prompt(tiny, KETTLES, verbosity="medium") == plain
    system = [{"role": "system", "content": "Be kind."}]
    assert "Be kind.\n\nAnswer as briefly" in prompt(tiny, system + KETTLES, verbosity="low")
    assert "in detail" in prompt(tiny, KETTLES, verbosity="high")
