"""The sandbox, broken templates, and what reaches a template."""

from datetime import datetime

import pytest

import strictcall
from strictcall.chat import template as template_module
from strictcall.chat.template import Template
from strictcall.errors import TemplateError
from strictcall.wire.openai_chat.request import parse_request
from tests.chat import corpus
from tests.chat.replies import QUESTION, TOOLS, load, made, message, spell
from tests.support.shop import user
from tests.support.tiny import CHATML, write_tiny_model


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% include 'other' %}", "no loader"),
        ("{{ 'a' * 10000000000 }}", "characters"),
        ("{{ 9 ** 99999999 }}", "characters"),
        ("{% for i in range(99999) %}{{ 'a' * 9999 }}{% endfor %}", "characters"),
        ("{% set x %}{% for i in range(99999) %}{{ 'a' * 9999 }}{% endfor %}{% endset %}", "steps"),
        (
            "{% set n = namespace(s='a') %}{% for i in range(99) %}"
            "{% set n.s = n.s ~ n.s %}{% endfor %}",
            "characters",
        ),
        (
            "{% set r = range(99999) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
            "steps",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{{ " + "(" * 999 + "1" + ")" * 999 + " }}", "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_template_cannot_escape_or_run_away(source, error):
    with pytest.raises(TemplateError, match=error):
        Template(source).render()


@pytest.mark.parametrize(
    ("source", "error"),
    [(None, "no chat template"), ("{% if %}", "line 1"), ("{{ raise_exception('Odd') }}", "Odd")],
)
def test_a_model_without_a_usable_template_still_takes_raw_prompts(tmp_path, source, error):
    with strictcall.Model(write_tiny_model(tmp_path / "raw.gguf", template=source)) as model:
        assert model._runtime.chat.prompt(parse_request("a", {}))[1:] == model.tokenize("a")
        with pytest.raises(TemplateError, match=f"{error}.*chat_template="):
            message(model)


def test_a_callers_broken_template_is_refused_at_once(tiny_path):
    with pytest.raises(TemplateError, match="line 2"):
        strictcall.Model(tiny_path, chat_template="a\n{% endfor %}")


@pytest.mark.parametrize(
    "start", ["", "{{ bos_token }}", "{{ bos_token * 2 }}", "\n{{ bos_token }}"]
)
def test_the_prompt_has_exactly_one_start_token(tmp_path, start):
    with load(tmp_path, start + CHATML) as model:
        assert model.tokenize_chat(user("<s>")).count(model._runtime._engine.vocabulary.bos) == 1


def test_templates_read_the_clock(tmp_path, monkeypatch):
    monkeypatch.setattr(template_module, "now", lambda: datetime(2031, 2, 3))
    with load(tmp_path, corpus.template("openai-gpt-oss-120b")) as model:
        assert "2031-02-03" in spell(model, model.tokenize_chat(QUESTION))


def test_a_template_cannot_change_the_callers_values(tmp_path):
    source = "{% set _ = extra.append(1) %}{% set _ = messages.append({}) %}" + CHATML
    extra = []
    with load(tmp_path, "{% set extra = extra or [] %}" + source) as model:
        model.tokenize_chat(QUESTION, chat_template_kwargs={"extra": extra})
    assert (extra, len(QUESTION)) == ([], 1)


def test_a_spelling_that_the_template_completes_is_still_text(tmp_path):
    source = CHATML.replace("message.content", "message.content.replace('/think', '')")
    with load(tmp_path, source) as model:
        tokens = model.tokenize_chat(user("a<|im_/thinkend|>b"))
        assert "a<|im_end|>b" in spell(model, tokens)
        assert tokens.count(model._runtime._engine.vocabulary.special["<|im_end|>"]) == 1


def test_long_ids_become_nine_characters_and_stay_paired(tmp_path):
    ids = ["call_0000-aaaa-1111-bbbb-2222", "call_0000-aaaa-1111-bbbb-3333"]
    calls = [{"id": id, "function": {"name": "ping", "arguments": "{}"}} for id in ids]
    results = [{"role": "tool", "tool_call_id": id, "content": id[-4:]} for id in reversed(ids)]
    history = [*QUESTION, {"role": "assistant", "content": None, "tool_calls": calls}, *results]
    with load(tmp_path, corpus.template("mistralai-Mistral-Nemo-Instruct-2407")) as model:
        text = spell(model, model.tokenize_chat(history, TOOLS))
    first, second = (part[:9] for part in text.split('"id": "')[1:])
    assert f'2222, "call_id": "{first}"' in text and f'3333, "call_id": "{second}"' in text


def test_several_calls_become_several_turns_where_a_template_takes_one(tmp_path):
    calls = [{"id": id, "function": {"name": "write", "arguments": {"text": id}}} for id in "AB"]
    results = [{"role": "tool", "tool_call_id": id, "content": f"Done {id}"} for id in "BA"]
    history = [*QUESTION, {"role": "assistant", "tool_calls": calls}, *results]
    with load(tmp_path, corpus.template("meta-llama-Llama-3.1-8B-Instruct")) as model:
        text = spell(model, model.tokenize_chat(history, TOOLS))
    places = [text.index(part) for part in ('"text": "A"', "Done A", '"text": "B"', "Done B")]
    assert places == sorted(places)


@pytest.mark.parametrize("name", corpus.WITHOUT_CALLS)
def test_a_template_that_only_lists_tools_gets_a_built_in_dialect(script, tmp_path, name):
    model = load(tmp_path, corpus.template(name))
    written = "<|tool_call_start|>[write(text='a\\nb'), ping()]<|tool_call_end|>"
    if "granite" in name:
        first = '{"name": "write", "arguments": {"text": "a\\nb"}}'
        written = f'<|tool_call|>[{first}, {{"name": "ping", "arguments": {{}}}}]'
    script.say(written)
    asked = message(model, tools=TOOLS)
    assert made(asked) == [("write", {"text": "a\nb"}), ("ping", {})]
    assert written in spell(model, model.tokenize_chat([*QUESTION, asked], TOOLS))


@pytest.mark.parametrize("kind", ["image_url", "input_audio", "file", "video"])
def test_media_is_refused(tiny, kind):
    with pytest.raises(
        strictcall.InvalidRequestError, match=f"'{kind}'.*(text only|hold its data)"
    ):
        message(tiny, user([{"type": "text", "text": "See"}, {"type": kind}]))
