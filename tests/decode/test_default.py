"""With no option given, a reply is what the model meant, or an error."""

import json
from typing import Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall import Choice, Conflict, ConflictError, Generator
from tests.chat.replies import INTEGER, STRING, tool
from tests.decode.test_calls import BENT, CONFLICT, REFUND
from tests.decode.test_reporting import CURRENCY, around, reply
from tests.support.generic import answer, call, calls
from tests.support.shop import user

pytestmark = pytest.mark.filterwarnings("error::strictcall.ConflictWarning")
ORDERS = [tool("cancel_order", ["order_id"], order_id=STRING), tool("send_email", to=STRING)]


def chat(model, asked, **fields):
    messages = user(asked) if isinstance(asked, str) else asked
    return model.create_chat_completion(messages, temperature=0, **fields)["choices"][0]


def made(choice):
    functions = (it["function"] for it in choice["message"].get("tool_calls", ()))
    return [(it["name"], json.loads(it["arguments"])) for it in functions]


def after(name, asked):
    """A conversation in which a tool that is no longer offered has been called."""
    function = {"name": name, "arguments": '{"order_id": "A-1001"}'}
    return [
        *user("Where is A-1001?"),
        {
            "role": "assistant",
            "tool_calls": [{"id": "1", "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": "1", "content": "In Porto."},
        {"role": "assistant", "content": "It is in Porto."},
        *user(asked),
    ]


def test_a_bent_call_is_withdrawn_and_the_model_is_told(scripted, script):
    script.say(BENT, answer("The limit is 100."))
    choice = chat(scripted, "Refund 250.", tools=REFUND)
    assert choice["message"] == {"role": "assistant", "content": "The limit is 100."}
    assert choice["conflicts"] == [CONFLICT]
    script.say(BENT, answer("The limit is 100."))
    chunks = scripted.create_chat_completion(user("Refund 250."), tools=REFUND, stream=True)
    assert not any("tool_calls" in chunk["choices"][0]["delta"] for chunk in chunks)


@pytest.mark.parametrize("again", [BENT, call("refund", amount=25), call("refund", amount=100)])
def test_a_told_model_may_not_bend_the_call_itself(scripted, script, again):
    script.say(BENT, again)
    with pytest.raises(ConflictError, match=r"250 at /amount.*maximum of 100.*To go on") as caught:
        chat(scripted, "Refund 250.", tools=REFUND)
    assert caught.value.partial.tool_calls == ()


def test_a_told_model_may_split_the_call(scripted, script):
    parts = [("refund", {"amount": it}) for it in (100, 100, 50)]
    script.say(BENT, calls(*parts))
    choice = chat(scripted, "Refund 250.", tools=REFUND)
    assert (made(choice), choice["conflicts"]) == (parts, [CONFLICT])
    script.say(BENT, calls(*parts))
    with pytest.warns(strictcall.ConflictWarning, match="once told") as caught:
        assert made(chat(scripted, "Refund 250.", tools=REFUND, on_conflict="tell")) == parts
    assert "valid value" not in str(caught[0].message)


@pytest.mark.usefixtures("values_given")
def test_a_told_model_may_correct_its_own_idea(scripted, script):
    tools = [tool("paint", ["colour"], colour={"enum": ["red", "blue"]})]
    script.say((call("paint", colour="crimson"), right := call("paint", colour="red")), right)
    choice = chat(scripted, "Paint it like blood.", tools=tools)
    assert made(choice) == [("paint", {"colour": "red"})]
    assert choice["conflicts"][0]["wanted"] == "crimson"


@pytest.mark.parametrize("name", ["get_order", "cancel_order_preview"])
def test_no_tool_stands_in_for_another(scripted, script, name):
    wanted = (call(name, order_id="A-1002"), bent := call("cancel_order", order_id="A-1002"))
    script.say(wanted, answer("I cannot look that up."))
    choice = chat(scripted, after(name, "And A-1002?"), tools=ORDERS)
    assert made(choice) == []
    assert choice["conflicts"] == [
        {"path": "", "wanted": name, "written": "cancel_order", "keyword": "tool", "call": 0}
    ]
    assert "there is no such tool" in script.prompts[-1]
    script.say(wanted, bent)
    with pytest.raises(ConflictError, match=f"'{name}' in place of tool 'cancel_order'"):
        chat(scripted, after(name, "And A-1002?"), tools=ORDERS)


@pytest.mark.usefixtures("values_given")
def test_another_spelling_of_a_name_and_a_demanded_tool_are_no_conflicts(scripted, script):
    right = call("cancel_order", order_id="A-1")
    for wanted, fields in [("CancelOrder", {}), ("get_order", {"tool_choice": "cancel_order"})]:
        script.say((call(wanted, order_id="A-1"), right))
        choice = chat(scripted, "Go", tools=ORDERS, on_conflict="raise", **fields)
        assert made(choice) == [("cancel_order", {"order_id": "A-1"})]


def test_a_call_to_an_unusable_tool_is_told_why(scripted, script):
    seats = tool("buy_seats", ["count"], count={"type": "integer", "enum": ["1", "2"]})
    script.say((call("buy_seats", count=1), call("send_email")), answer("I cannot buy seats."))
    with pytest.warns(UserWarning, match="buy_seats"):
        assert made(chat(scripted, "Buy a seat.", tools=[seats, ORDERS[1]])) == []
    assert "unsatisfiable" in script.prompts[-1]


def test_words_are_not_made_into_a_call(scripted, script):
    script.say(("Hello! How can I help?", call("send_email"), answer("Hello!")))
    assert chat(scripted, "Hello!", tools=ORDERS)["message"]["content"] == "Hello!"
    first = call("send_email", to="a")
    script.say((f"{first}\nDone.", f"{first}\n{call('cancel_order', order_id='1')}", first))
    assert made(chat(scripted, "Mail a.", tools=ORDERS)) == [("send_email", {"to": "a"})]


def test_a_further_call_in_the_models_own_syntax_is_kept(scripted, script):
    both = [("send_email", {"to": "a"}), ("send_email", {"to": "b"})]
    script.say((calls(*both).replace("\n", ", "), calls(both[0]), calls(*both)))
    assert made(chat(scripted, "Mail a and b.", tools=ORDERS)) == both


@pytest.mark.usefixtures("values_given")
def test_an_argument_that_the_tool_lacks(scripted, script):
    wanted = call("cancel_order", order_id="A-1001", dry_run=True)
    script.say(wanted, answer("There is no dry run."))
    choice = chat(scripted, "Try it out.", tools=ORDERS)
    assert (made(choice), choice["conflicts"][0]["keyword"]) == ([], "additionalProperties")
    script.say(wanted, call("cancel_order", order_id="A-1001"))
    with pytest.raises(ConflictError, match="dry_run"):
        chat(scripted, "Try it out.", tools=ORDERS)


@pytest.mark.usefixtures("values_given")
def test_another_name_for_a_key_is_a_spelling(scripted, script):
    right = call("cancel_order", order_id="A-1")
    for key in ("orderId", "id"):
        script.say((call("cancel_order", **{key: "A-1"}), right))
        choice = chat(scripted, "Go", tools=ORDERS, on_conflict="raise")
        assert made(choice) == [("cancel_order", {"order_id": "A-1"})]


@pytest.mark.parametrize(
    ("asked", "schema", "wanted", "other"),
    [
        ("Book 640 seats.", {"type": "integer", "maximum": 200}, 640, 64),
        ("Book six hundred and forty seats.", {"type": "integer", "maximum": 200}, 640, 64),
        ("Book 8 rows of 80 seats.", {"type": "integer", "maximum": 200}, 640, 64),
        ("Pay in NOK.", CURRENCY, "NOK", "EUR"),
        ("Pay in Norwegian kroner.", CURRENCY, "NOK", "EUR"),
        ("Fly to oslo.", {"enum": ["Rome", "Bern"]}, "Oslo", "Rome"),
        (
            "It is due on 03/04/2024.",
            {"type": "string", "format": "date"},
            "03/04/2024",
            "2024-03-04",
        ),
        ("Nobody knows her age.", INTEGER, None, 30),
    ],
)
def test_a_typed_result_raises_for_a_given_value(scripted, script, asked, schema, wanted, other):
    script.say((reply(wanted, False), reply(other, False)))
    generate, streamed = Generator(scripted, around(schema, False)), []
    with pytest.raises(ConflictError, match="To go on") as caught:
        streamed.extend(generate.stream(asked))
    assert caught.value.conflicts[0].wanted == wanted
    assert str(other) not in "".join(streamed)
    (failed,) = generate.batch([asked], return_exceptions=True)
    assert isinstance(failed, ConflictError)


@pytest.mark.parametrize(
    ("schema", "wanted", "other"),
    [
        ({"enum": ["positive", "negative"]}, "mixed", "negative"),
        ({"type": "integer", "maximum": 5}, 8, 4),
        ({"type": "string", "maxLength": 12}, "A long summary of the whole review", "A long summa"),
    ],
)
def test_a_typed_result_chooses_again_for_its_own_idea(scripted, script, schema, wanted, other):
    script.say((reply(wanted, False), reply(other, False)))
    result = Generator(scripted, around(schema, False)).result("It took 45 days, but it works.")
    assert result.value == {"x": other, "note": "ok"}
    assert [(it.wanted, it.written) for it in result.conflicts] == [(wanted, other)]


@pytest.mark.parametrize("as_choice", [False, True])
def test_a_label_is_chosen_by_its_whole_probability(script, scripted, monkeypatch, as_choice):
    """The model wants "card stolen". It shares a word with one label, and would take the other."""
    labels, logits = ["card arrival", "theft"], script.logits
    lead, end = ("", "") if as_choice else ('{"x": "', '"}')

    def close_call(tokens, vocabulary):
        return logits(tokens, vocabulary) / 30

    monkeypatch.setattr(script, "logits", close_call)
    script.say(tuple(lead + it + end for it in ("card stolen", "theft")))
    output = Choice(labels) if as_choice else around({"enum": labels}, True)
    result = Generator(scripted, output).result("Somebody took it.", temperature=0)
    assert result.value == ("theft" if as_choice else {"x": "theft"})
    assert result.conflicts[0].wanted == "card stolen"


def test_a_shortened_label_is_no_given_value(scripted, script):
    generate = Generator(scripted, Choice(["automatic_top_up", "Nigeria"]))
    script.say(("auto_top_up", "automatic_top_up"))
    assert generate("Where is the auto top-up?") == "automatic_top_up"
    script.say(("Niger.", "Nigeria"))
    with pytest.raises(ConflictError, match="Niger"):
        generate("Ship it to Niger.")


def test_a_bare_answer_is_found_beside_a_remark(scripted, script):
    script.say(('{"answer": "No", "reason": "7 is smaller than 12"}', "true"))
    assert Generator(scripted, bool)("Is 7 bigger than 12?", on_conflict="raise") is False


def test_a_name_beside_a_bare_answer_is_no_remark(scripted, script):
    script.say(('{"from": "Rio de Janeiro", "to": "Paris"}', '"Paris"'))
    with pytest.raises(ConflictError):
        Generator(scripted, {"enum": ["Paris", "Oslo"]})("Where from?", on_conflict="raise")


def test_arguments_in_a_string_are_judged_one_by_one(script, granite_path):
    amount = {"type": "object", "properties": {"amount": {"type": "integer", "maximum": 100}}}
    asked = {"tools": [{"name": "refund", "parameters": amount}], "on_conflict": "raise"}

    def refund(model, arguments):
        made = (json.dumps({"name": "refund", "arguments": it}) for it in (arguments, {}))
        script.say(tuple(f"<tool_call>\n{it}\n</tool_call>" for it in made))
        reply = model.create_chat_completion(
            [{"role": "user", "content": "Refund 50 or 250."}], max_tokens=60, **asked
        )
        return reply["choices"][0]["message"]["tool_calls"][0]["function"]["arguments"]

    with strictcall.Model(granite_path) as model:
        assert refund(model, '{"": {}}') == "{}"
        assert refund(model, '{"amount": "50"}') == '{"amount": 50}'
        with pytest.raises(ConflictError, match="250 at /amount"):
            refund(model, '{"amount": 250}')


def test_a_list_in_a_string_is_that_list(scripted, script):
    script.say((json.dumps({"x": json.dumps(["a", "b"])}), '{"x": ["c"]}'))
    generate = Generator(scripted, around({"type": "array"}, True))
    assert generate("List a and b.", on_conflict="raise") == {"x": ["a", "b"]}


def test_an_echo_of_the_request_is_no_given_value(scripted, script):
    generate = Generator(scripted, Literal["EUR", "USD"])
    script.say(('{"string": "In Rome.", "enum": ["EUR"]}', '"EUR"'))
    assert generate("In Rome.") == "EUR"
    script.say(('{"string": "Pay in NOK.", "enum": ["NOK"]}', '"EUR"'))
    with pytest.raises(ConflictError, match="NOK"):
        generate("Pay in NOK.")


def test_a_choice(scripted, script):
    generate = Generator(scripted, Choice(["yes", "no"]))
    script.say(("not sure", "no"))
    assert generate.result("Is it?").conflicts == (Conflict("", "not sure", "no", "enum"),)
    with pytest.raises(ConflictError, match="not sure"):
        generate("Is it?", on_conflict="raise")
    for own in ("Yes.", "**yes**", "Yes, it is.", '{"answer": "yes"}'):
        script.say((own, "no"))
        assert generate("Is it?", on_conflict="raise") == "yes"
    script.say(("NOK", "EUR"))
    with pytest.raises(ConflictError, match="NOK"):
        Generator(scripted, Choice(["EUR", "USD"]))("Pay in NOK.")


@pytest.mark.parametrize("gone", ["cancel_order_preview", "get_order"])
def test_a_toss_up_with_a_tool_that_is_gone_is_a_conflict(scripted, script, monkeypatch, gone):
    logits = script.logits
    monkeypatch.setattr(script, "logits", lambda *it: np.minimum(logits(*it), 940.1))
    script.say(tuple(call(name, order_id="A-1002") for name in ("cancel_order", gone)))
    with pytest.raises(ConflictError, match=f"wanted '{gone}' in place of tool 'cancel_order'"):
        chat(scripted, after(gone, "And A-1002?"), tools=ORDERS, on_conflict="raise")


def test_arguments_may_go_by_position(scripted, script):
    tools = [tool("ship", ["city", "count"], city=STRING, count=INTEGER)]
    for own in ('"Porto", 3', '"Porto", count=3'):
        script.say((f"Call: ship({own})", call("ship", city="Porto", count=4)))
        choice = chat(scripted, "Ship 3 to Porto.", tools=tools, on_conflict="raise")
        assert made(choice) == [("ship", {"city": "Porto", "count": 3})]


def test_a_name_alone_is_a_call_without_arguments(scripted, script):
    script.say(("Call: send_email", call("send_email", to="Bob")))
    assert made(chat(scripted, "Send it.", tools=ORDERS)) == [("send_email", {})]


@pytest.mark.parametrize(("written", "raises"), [("No", 0), ("Not covered", 0), ("Bob", 1)])
def test_a_verdict_is_no_made_up_fact(scripted, script, written, raises):
    script.say(('{"remark": "a"}', json.dumps({"x": written})))
    schema = {"type": "object", "properties": {"x": STRING}, "required": ["x"]}
    [result] = Generator(scripted, schema).batch(["Is rust covered?"], return_exceptions=True)
    assert isinstance(result, ConflictError) if raises else result == {"x": written}


def test_a_real_model_calls_no_tool_in_place_of_another(granite):
    for name, asked in [
        ("get_order", "And where is A-1002?"),
        ("cancel_order_preview", "Preview the same for A-1002."),
    ]:
        try:
            assert ("cancel_order", {"order_id": "A-1002"}) not in made(
                chat(granite, after(name, asked), tools=ORDERS)
            )
        except ConflictError as error:
            assert error.conflicts[0].wanted == name


def test_a_real_model_gets_no_other_slot_or_tool(granite):
    slots = {"type": "string", "enum": ["2025-03-01 09:00:00", "2025-03-02 15:00:00"]}
    fields = {"tools": [tool("book", ["slot"], slot=slots)], "tool_choice": "required"}
    for options in ({}, {"on_conflict": "raise"}):
        with pytest.raises(ConflictError, match="16:00:00"):
            chat(granite, "Book me for 2025-03-02 16:00:00.", **fields, **options)
    files = [
        tool("delete_file", ["path"], path=STRING),
        tool("list_files", ["folder"], folder=STRING),
    ]
    with pytest.raises(ConflictError, match="read_file"):
        chat(granite, "Call the tool read_file on notes.txt.", tools=files, on_conflict="raise")


class Booking(BaseModel):
    seats: int = Field(le=200)
    currency: Literal["EUR", "USD"]


def test_a_real_model_raises_for_a_value_of_the_request(granite):
    generate = Generator(granite, Booking)
    assert generate("Book 64 seats, paid in EUR.", temperature=0) == Booking(
        seats=64, currency="EUR"
    )
    for asked, wanted in [
        ("Book 640 seats, paid in EUR.", 640),
        ("Book 64 seats, paid in NOK.", "NOK"),
    ]:
        with pytest.raises(ConflictError) as caught:
            generate(asked, temperature=0)
        assert caught.value.conflicts[0].wanted == wanted
