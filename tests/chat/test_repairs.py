"""Templates that lose, refuse or misspell a part of a conversation."""

import json

import pytest

import strictcall
from strictcall.errors import InvalidRequestError, TemplateError
from tests.chat import corpus
from tests.chat.replies import STRING, load, made, message, spell, tool
from tests.support.shop import user
from tests.support.tiny import CHATML, write_tiny_model

STOCK = [tool("count_stock", ["product"], product=STRING)]
CALL = '{"name": "count_stock", "arguments": {"product": "kettle"}}'
KETTLE = [("count_stock", {"product": "kettle"})]


def template(
    tools="{{ tools|tojson }}",
    turns="messages",
    before="",
    content="{{ m.content or '' }}",
    call="<tool_call>{{ c.function|tojson }}</tool_call>",
    prompt="",
):
    """ChatML with tools, of which each part can be replaced."""
    return (
        f"{{% if tools %}}<|im_start|>system\n{tools}<|im_end|>\n{{% endif %}}"
        f"{{% for m in {turns} %}}<|im_start|>{{{{ m.role }}}}\n{before}{content}"
        f"{{% for c in m.tool_calls or [] %}}{call}{{% endfor %}}<|im_end|>\n{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant\n{prompt}{{% endif %}}"
    )


def conversation(label="call_1", arguments='{"product": "Mark2"}'):
    call = {"id": label, "function": {"name": "count_stock", "arguments": arguments}}
    return [
        {"role": "system", "content": "Mark0"},
        *user("Mark1"),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": label, "content": "Mark3"},
        {"role": "assistant", "content": "Mark4"},
        *user("Mark5"),
    ]


def prompt(model, messages, tools=STOCK):
    return spell(model, model.tokenize_chat(messages, tools))


LAST_USER = "loop.last and m.role == 'user'"
PARTS = "{% for p in m.content %}{{ p.text }}{% endfor %}"
LOSSY = {
    "system only before a last user turn": template(
        turns="messages if m.role != 'system'",
        before=f"{{% if {LAST_USER} and messages[0].role == 'system' %}}"
        "{{ messages[0].content }}{% endif %}",
    ),
    "system only without tools": template(turns="messages if m.role != 'system' or not tools"),
    "tools only before a last user turn": template(
        tools="", before=f"{{% if {LAST_USER} %}}{{{{ tools|tojson }}}}{{% endif %}}"
    ),
    "the first tool only": template(tools="{{ tools[0]|tojson }}"),
    "a result only when it is last": template(
        content="{{ m.content if m.role != 'tool' or loop.last }}"
    ),
    "the last three turns only": template(turns="messages[-3:]"),
    "content only as parts": template(content=PARTS),
    "only users' content as parts": template(
        content=f"{{% if m.role == 'user' %}}{PARTS}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    ),
    "long ids only": template(
        call="{{ raise_exception('short') if c.id|length < 9 }}"
        "<tool_call>{{ c.function|tojson }}</tool_call>"
    ),
    "no answer after a result": template(
        before="{{ raise_exception('no') if not loop.first and loop.previtem.role == 'tool' }}"
    ),
}


@pytest.mark.parametrize("fault", LOSSY)
def test_all_of_a_conversation_reaches_the_prompt_on_every_turn(tmp_path, fault):
    with load(tmp_path, LOSSY[fault]) as model:
        assert model.dialect.native
        for size in (2, 4, 6):
            text = prompt(model, conversation()[:size], [*STOCK, tool("ping")])
            assert [mark for mark in range(size) if f"Mark{mark}" not in text] == []
            assert "Does count_stock." in text and "Does ping." in text
            assert "'text'" not in text


def test_a_template_that_shows_no_message_is_refused(tiny_path):
    with pytest.raises(TemplateError, match="leaves out the text of a user message"):
        strictcall.Model(tiny_path, chat_template="{{ bos_token }}{{ prompt }}")


@pytest.mark.parametrize(
    "source",
    [
        template(
            tools="{% for t in tools %}{{ t.function.name }}: {{ t.function.description }}"
            "{% for k, v in t.function.parameters.properties.items() "
            "if k not in ['type', 'description'] %}{{ k }}: {{ v.description }}"
            "{% endfor %}{% endfor %}"
        ),
        template(
            tools="{% for t in tools %}{{ t.function.name ~ t.function.description }}{% endfor %}"
        ),
        "google-gemma-4-31B-it",
        "openai-gpt-oss-120b",
    ],
    ids=lambda source: source[-30:],
)
def test_every_parameter_reaches_the_prompt(tmp_path, source):
    def text(number):
        return {"type": "string", "description": f"Mark{number}"}

    inner = {"type": "object", "properties": {"type": text(3), "Mark4": {"enum": ["Mark5"]}}}
    ticket = tool("open_ticket", title=text(0), type=text(1), description=text(2), more=inner)
    with load(tmp_path, source if "{" in source else corpus.template(source)) as model:
        shown = prompt(model, user("Hi"), [ticket])
    assert [mark for mark in range(6) if f"Mark{mark}" not in shown] == []


@pytest.mark.parametrize("dialect", [None, "generic"])
def test_only_the_definitions_in_use_are_shown(tmp_path, dialect):
    schema = {
        "type": "object",
        "properties": {"to": {"$ref": "#/$defs/Place"}},
        "$defs": {
            "Invoice": {"properties": {"vat_number": {"$ref": "#/$defs/Invoice"}}},
            "Place": {"properties": {"street": {"$ref": "#/$defs/a~1b"}}},
            "a/b": {"type": "string", "description": "With its number."},
        },
    }
    with load(tmp_path, template(), dialect=dialect) as model:
        shown = prompt(model, user("Hi"), [{"name": "send", "parameters": schema}])
    assert "street" in shown and "With its number." in shown
    assert "Invoice" not in shown and "vat_number" not in shown


def test_an_earlier_call_is_shown_as_the_grammar_would_have_it(tmp_path):
    source = template(
        call='<tool_call>{"name": "{{ c.function.name }}", "arguments": { '
        "{%- for k, v in c.function.arguments.items() %}"
        '"{{ k }}": {{ v|tojson if v is string else v }}{{ ", " if not loop.last }}'
        "{% endfor %}}}</tool_call>"
    )
    arguments = '{"tags": ["red", "sale"], "all": true}'
    with load(tmp_path, source) as model:
        assert f"{arguments}}}</tool_call>" in prompt(model, conversation(arguments=arguments))


@pytest.mark.usefixtures("values_given")
def test_calls_that_cannot_be_read_give_the_generic_dialect_and_a_warning(script, tmp_path):
    source = template(
        call="{{ c.function.name }}({% for k, v in c.function.arguments.items() %}"
        "{{ k }}={{ v }}{{ ', ' if not loop.last }}{% endfor %})"
    )
    with pytest.warns(UserWarning, match="generic dialect.*where an argument's value ends"):
        model = load(tmp_path, source)
    script.say('Call: count_stock(product="kettle")')
    assert made(message(model, tools=STOCK)) == KETTLE


@pytest.mark.parametrize("opening", ["Answer:", "Sure, here it is: ", "<answer>"])
def test_a_prompt_may_open_the_answer(script, tmp_path, opening):
    model = load(tmp_path, template(prompt=opening))
    script.say("Twelve.")
    for tools in (None, STOCK):
        choice = model.create_chat_completion(user("Hi"), tools=tools, raw_text=True)["choices"][0]
        assert (choice["raw_text"], choice["message"]["content"]) == ("Twelve.", "Twelve.")


@pytest.mark.parametrize(
    ("past", "opening"),
    [("## {{ m.role|upper }}\n", "## Assistant\n"), ("{{ m.role }} said: ", "AI: ")],
)
@pytest.mark.parametrize("calls", ["", "{{ '<run>' ~ c.function|tojson ~ '</run>' }}"])
@pytest.mark.usefixtures("values_given")
def test_a_header_that_only_history_has_is_not_forced(script, tmp_path, past, opening, calls):
    source = (
        f"{{{{ tools|tojson if tools }}}}{{% for m in messages %}}{past}{{{{ m.content }}}}"
        f"{{% for c in m.tool_calls or [] %}}{calls}{{% endfor %}}{{{{ '\\n\\n' }}}}{{% endfor %}}"
        f"{{{{ {opening!r} if add_generation_prompt }}}}"
    )
    model = load(tmp_path, source)
    script.say("The kettles are in stock.")
    assert message(model)["content"] == "The kettles are in stock."
    if calls:
        script.say(f"<run>{CALL}</run>")
        assert made(message(model, tools=STOCK)) == KETTLE


def test_the_templates_space_before_an_answer_is_no_part_of_it(script, tmp_path):
    source = "{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
    model = load(tmp_path, source + "{{ 'assistant:' if add_generation_prompt }}")
    script.say(" Lisbon, I think.")
    assert message(model)["content"] == "Lisbon, I think."


@pytest.mark.parametrize(
    ("opener", "between", "closer"),
    [
        ("functools[", ", ", "]"),
        ("<|use|>[", ",", "]<|/use|>"),
        ("<run>", "</run>\n<run>", "</run>"),
    ],
)
@pytest.mark.usefixtures("values_given")
def test_markup_that_only_the_instructions_teach_is_markup(
    script, tmp_path, opener, between, closer
):
    source = template(
        tools=f'{{{{ tools|tojson }}}} Write {opener}{{"name": ..., "arguments": ...}}{closer}',
        call="{{ c.function|tojson }}{{ ',' if not loop.last }}",
    )
    model = load(tmp_path, source)
    script.say(opener + CALL + between + CALL.replace("kettle", "pan") + closer)
    asked = message(model, tools=STOCK)
    assert made(asked) == [*KETTLE, ("count_stock", {"product": "pan"})]
    assert not asked["content"]
    assert opener + CALL in prompt(model, [*user("Hi"), asked])


@pytest.mark.parametrize(
    "start", ["{{ '\\n\\n \\n' }}{{ bos_token }}", "{{ (bos_token ~ ' ') * 3 }}"]
)
def test_whitespace_does_not_hide_a_start_token(tmp_path, start):
    with load(tmp_path, start + CHATML) as model:
        tokens, bos = model.tokenize_chat(user("Hi")), model._runtime.vocabulary.bos
    assert (tokens[0], tokens.count(bos)) == (bos, 1)


def test_any_effort_switches_on_thinking_that_has_no_levels(tmp_path):
    source = template(prompt="{{ '<think>' if enable_thinking else '<think></think>' }}")
    with load(tmp_path, source) as model:
        assert spell(model, model.tokenize_chat(user("Hi"), reasoning_effort="low")).endswith(
            "\n<think>"
        )
        with pytest.raises(InvalidRequestError, match="both on and off"):
            model.tokenize_chat(user("Hi"), reasoning_effort="low", enable_thinking=False)
    with load(tmp_path, CHATML) as model, pytest.raises(InvalidRequestError, match="no reasoning"):
        model.tokenize_chat(user("Hi"), reasoning_effort="low")


MINE = "{% for m in messages %}[{{ m.role }}] {{ m.content }}\n{% endfor %}[assistant]"
NAMED = [{"name": "tool_use", "template": template()}, {"name": "default", "template": MINE}]


@pytest.mark.parametrize(
    "text",
    [
        MINE,
        json.dumps(MINE),
        *(json.dumps({"chat_template": it}, indent=1) for it in (MINE, NAMED)),
    ],
    ids=["jinja", "string", "config", "named"],
)
def test_a_template_is_read_from_text_or_a_file(tiny_path, tmp_path, text):
    file = tmp_path / "template"
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    for given in (text, file, str(file)):
        with strictcall.Model(tiny_path, chat_template=given) as model:
            assert prompt(model, user("Hi"), None).endswith("[user] Hi\n[assistant]")
            assert model.dialect.native == ("tool_use" in text)


def test_chatml_is_a_name(tmp_path):
    path = write_tiny_model(tmp_path / "bare.gguf", template=None)
    with strictcall.Model(path, chat_template="chatml") as model:
        assert "<|im_start|>user\nHi<|im_end|>\n<|im_start|>" in prompt(model, user("Hi"), None)


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ("llama-3", "'llama-3' is not Jinja source, a file that exists, or one of the names"),
        ("missing/template.jinja", "a file that exists"),
        ('{"eos_token": "</s>"}', "JSON with no default template"),
        ('{"chat_template": "{{ messages }}",}', "is not JSON"),
    ],
)
def test_what_is_no_template_is_refused(tiny_path, given, error):
    with pytest.raises(TemplateError, match=error):
        strictcall.Model(tiny_path, chat_template=given)
