"""What is valid is never changed or dropped, and a slip in the syntax does not cut a value."""

import json

import pytest
from pydantic import BaseModel

import strictcall
from strictcall import Generator, RepetitionError
from strictcall.decode.checks import repetition
from tests.chat import corpus
from tests.chat.replies import INTEGER, STRING, load, tool
from tests.decode.test_default import chat, made
from tests.decode.test_reporting import around, reply
from tests.support.generic import call, calls

NULLABLE = {"type": ["string", "null"]}


@pytest.mark.parametrize(
    ("asked", "wanted", "expected"),
    [
        ("My last name is Null.", "Null", "Null"),
        ("Set my allergies to Unknown.", "Unknown", "Unknown"),
        ("Allergies: None", "None", "None"),
        ('Set it to "null".', "null", "null"),
        ("Clear it.", "", ""),
        ("Use null for what is missing.", "null", None),
        ("Her name is Kim.", "Unknown", None),
    ],
)
def test_a_word_for_absence_stays_if_it_was_given(scripted, script, asked, wanted, expected):
    script.say(reply(wanted, False))
    generate = Generator(scripted, around(NULLABLE, False))
    assert generate(asked) == {"x": expected, "note": "ok"}
    assert "".join(generate.stream(asked)) == reply(expected, False)


@pytest.mark.parametrize(
    ("asked", "raw", "expected"),
    [
        ("Go", 'The "Save all" button after the "Export" step.', None),
        ("Go", 'She said "stop", and left', None),
        ("Go", 'A 5" disk', None),
        ("Go", 'd = {"a": "b"} or x', None),
        ("Go", "two\nlines", None),
        ("Go", r"\d+ and \alpha", None),
        ("Go", r"C:\Users\new\table", None),
        ("Go", r"C:\temp\new", None),
        ("Go", r"\beta and \frac", None),
        (
            r"It is $v = \frac{d}{t} \times \nu$.",
            r"v = \\frac{d}{t} \times \nu",
            r"v = \frac{d}{t} \times \nu",
        ),
        ("Go", r"one\ntwo\tthree", "one\ntwo\tthree"),
        (json.dumps({"text": "one\ntwo"}), r"one\ntwo", "one\ntwo"),
    ],
)
@pytest.mark.parametrize("last", [True, False])
def test_a_missing_escape_changes_no_string(scripted, script, asked, raw, expected, last):
    script.say(reply("@", last).replace("@", raw))
    generate, whole = Generator(scripted, around(STRING, last)), reply(expected or raw, last)
    assert generate(asked, on_conflict="raise", max_tokens=100) == json.loads(whole)
    assert "".join(generate.stream(asked, max_tokens=100)) == whole


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("1,250.00", 1250),
        ("5 million", 5_000_000),
        ("5k", 5000),
        ('"5 MIO"', 5_000_000),
        ("(500)", -500),
    ],
)
def test_a_number_is_not_ended_early(scripted, script, raw, expected):
    script.say((reply("@", False).replace('"@"', raw), reply(1, False), reply(5, False)))
    value = Generator(scripted, around({"type": "number"}, False))("Go", on_conflict="raise")
    assert value == {"x": expected, "note": "ok"}


def test_a_comma_in_a_list_of_numbers(scripted, script):
    generate = Generator(scripted, list[int])
    script.say("[1,250,3]")
    assert generate("Pages 1, 250 and 3.") == [1, 250, 3]
    script.say("[1,250, 3]")
    assert generate("It cost 1,250, and then 3.") == [1250, 3]


@pytest.mark.parametrize(
    "form",
    ["```json\n[{0}, {0}]\n```", "Here they are: [{0}, {0}]", "{0}\n{0}", '{{"rows": [{0}, {0}]}}'],
)
def test_a_list_in_another_wrapping_keeps_its_items(scripted, script, form):
    script.say(form.format(reply(5, True)))
    generate = Generator(scripted, {"type": "array", "items": around(INTEGER, True)})
    assert generate("Go", on_conflict="raise") == [{"x": 5}] * 2


def test_bytes_that_are_no_text_are_no_crash(tiny):
    schema = around({"enum": ["a", "b"]}, True)
    options = {
        "logit_bias": {tiny._runtime.vocabulary.byte_tokens[0xFF]: 100},
        "on_conflict": "allow",
    }
    assert Generator(tiny, schema).result("Go", **options).value["x"] in "ab"


def test_a_closing_tag_inside_a_value(script, tmp_path):
    model = load(tmp_path, corpus.template("MiniMax-M2"))
    content = "<job>\n  <parameter>speed</parameter>\n  <limit>4</limit>\n</job>"
    script.say(
        'Fine.\n</think>\n\n<minimax:tool_call>\n<invoke name="write">\n'
        f'<parameter name="content">{content}</parameter>\n</invoke>\n</minimax:tool_call>'
    )
    try:
        choice = chat(model, "Go", tools=[tool("write", ["content"], content=STRING)])
    except strictcall.ConflictError as error:
        assert error.conflicts[0].wanted == content
    else:
        assert made(choice) == [("write", {"content": content})]


@pytest.mark.usefixtures("values_given")
def test_an_empty_tag_leaves_an_optional_number_out(script, tmp_path):
    corpus.skip_if_newer_than_llama_cpp("Qwen3.5-4B")
    model = load(tmp_path, corpus.template("Qwen3.5-4B"))
    start = "Fine.\n</think>\n\n<tool_call>\n<function=find>\n<parameter=word>\nx\n</parameter>\n"
    limits = [*(f"<parameter=limit>\n{it}\n</parameter>\n" for it in ("", "0")), ""]
    script.say(tuple(f"{start}{limit}</function>\n</tool_call>" for limit in limits))
    choice = chat(model, "Go", tools=[tool("find", ["word"], word=STRING, limit=INTEGER)])
    assert (made(choice), choice.get("conflicts")) == ([("find", {"word": "x"})], None)


@pytest.mark.parametrize("code", ["print('hi')", "f('a', 'b')", "x = ['a']; g(x)"])
def test_quotes_inside_a_python_call(script, tmp_path, code):
    model = load(tmp_path, corpus.template("LFM2.5-VL"))
    script.say(f"<|tool_call_start|>[py(code='{code}')]<|tool_call_end|>")
    choice = chat(model, "Go", tools=[tool("py", ["code"], code=STRING)], on_conflict="raise")
    assert made(choice) == [("py", {"code": code})]


@pytest.mark.usefixtures("values_given")
def test_repeated_calls_and_many_calls_all_come_back(scripted, script):
    tools = [tool("add", ["item"], item=STRING)]
    for items in (["tea", "coffee", "tea", "tea", "sugar"], list(map(str, range(20)))):
        script.say(calls(*(wanted := [("add", {"item": item}) for item in items])))
        assert made(chat(scripted, "Go", tools=tools)) == wanted


class Topics(BaseModel):
    topics: list[str]


def test_a_loop_is_stopped_early_and_named(scripted, script):
    script.say('{"topics": ["tea", ' + '"kettle", "water", ' * 1000)
    with pytest.raises(RepetitionError, match=r"repeated .*kettle") as caught:
        Generator(scripted, Topics)("Go")
    assert caught.value.partial.usage.completion_tokens < 1000
    script.say((call("ping") + "\n") * 1000)
    with pytest.raises(RepetitionError, match="ping"):
        chat(scripted, "Go", tools=[tool("ping")])


def test_a_finite_run_is_no_loop(scripted, script):
    for asked, count in [("Go", 60), ("Give 300 sevens.", 300)]:
        script.say(json.dumps([7] * count))
        assert Generator(scripted, list[int])(asked) == [7] * count


def test_the_limit_on_calls_is_an_error(scripted, script, monkeypatch):
    monkeypatch.setattr(repetition, "MAX_CALLS", 3)
    script.say(calls(*(("add", {"n": it}) for it in range(4))))
    with pytest.raises(RepetitionError, match="more than 3 calls"):
        chat(scripted, "Go", tools=[tool("add", n=INTEGER)])


def test_a_real_model_keeps_quotes_and_backslashes(granite):
    generate = Generator(
        granite, {"type": "object", "properties": {"sentence": STRING}, "required": ["sentence"]}
    )
    asked = 'Repeat exactly: The "Save all" button does not appear after the "Export" step.'
    sentence = generate(asked, temperature=0)["sentence"]
    assert "Save all" in sentence and "Export" in sentence
    generate = Generator(
        granite, {"type": "object", "properties": {"formula": STRING}, "required": ["formula"]}
    )
    asked = (
        "Extract the formula, in LaTeX, from: "
        r"The mean speed is $v = \frac{d}{t} \times \beta$ in this case."
    )
    assert r"\frac{d}{t} \times \beta" in generate(asked, temperature=0)["formula"]


def test_a_real_model_keeps_its_words_and_calls(granite):
    tools = [tool("update_ticket", ["id"], id=INTEGER, note=NULLABLE)]
    choice = chat(granite, 'Set the note of ticket 3 to the empty string "".', tools=tools)
    assert made(choice) == [("update_ticket", {"id": 3, "note": ""})]
    asked = "Add to the cart, one call for each: tea, coffee, tea, sugar, bread."
    choice = chat(granite, asked, tools=[tool("add_to_cart", ["item"], item=STRING)])
    assert [it["item"] for _, it in made(choice)] == ["tea", "coffee", "tea", "sugar", "bread"]
