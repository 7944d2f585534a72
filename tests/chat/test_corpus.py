"""Every template in llama.cpp's corpus, against its own rendering of calls."""

import copy
import itertools
import json
import random

import pytest
from pydantic import BaseModel

from strictcall.chat.discover.profiling import profile_of
from strictcall.messages import CallEnd, ToolCall
from strictcall.wire.openai_chat.request import parse_request
from tests.chat import corpus, family_table
from tests.chat.replies import CASES, INVALID, TOOLS, Reply, Writer, load, spell, tool
from tests.support.shop import user

# It ends the turn after the second call, even if a third follows.
TWO_CALLS_ONLY = "deepseek-ai-DeepSeek-R1-Distill-Llama-8B"
MESSAGE_SERIES = [
    "muse-spark",
    "openai-gpt-oss-120b",
    "thinkingmachines-Inkling",
    "thinkingmachines-Inkling-2-Small",
    "upstage-Solar-Open-100B",
]
CALLING = pytest.mark.parametrize("name", corpus.calling_templates(), scope="module")
CHAT = pytest.mark.parametrize("name", corpus.chat_templates(), scope="module")


@pytest.fixture(scope="module")
def model(name, tmp_path_factory):
    with load(tmp_path_factory.mktemp("corpus"), corpus.template(name)) as model:
        yield model


@pytest.fixture(scope="module")
def writer(name, model):
    return Writer(model, corpus.template(name))


def test_the_corpus_is_whole_and_mostly_inferred():
    assert (len(corpus.chat_templates()), len(corpus.calling_templates())) == (76, 69)
    dialects = {
        name: profile_of(corpus.template(name), "<s>", "</s>").dialect
        for name in corpus.chat_templates()
    }
    assert {name for name, it in dialects.items() if not it.native} == set(corpus.WITHOUT_TOOLS)
    assert sum(dialect.origin.startswith("inferred") for dialect in dialects.values()) == 64


@CALLING
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_its_own_calls_are_allowed_and_parse_back(name, model, writer, tool_choice):
    reply = Reply(model, tools=TOOLS, tool_choice=tool_choice)
    most = 1 if model.dialect.separator is None else 2 if name == TWO_CALLS_ONLY else 3
    for calls in CASES.values():
        assert reply.read(writer.reply(calls[:most])) == ("", "", calls[:most])


@CALLING
def test_an_invalid_argument_is_not_allowed(name, model, writer):
    reply = Reply(model, tools=TOOLS, enable_thinking=False)
    for fault, calls in INVALID.items():
        text = writer.reply(calls, enable_thinking=False, thinking=False)
        assert reply.allowed(text) is None, fault
        assert reply.allowed(text, spelled=True) is None, fault
    assert reply.read(writer.reply([("ping", {})], enable_thinking=False, thinking=False))[2]


@CALLING
def test_text_and_reasoning_come_back_without_markup(name, model, writer):
    dialect, said, calls = model.dialect, "It is {1 < 2}, [so].", CASES["scalars"]
    reply = Reply(model, tools=TOOLS, enable_thinking=False)
    off = {"enable_thinking": False, "thinking": False}
    assert reply.read(writer.reply(content=said, **off).rstrip("\n")) == ("", said, [])
    if dialect.interlude is not None:
        begun = spell(model, reply.script.prompt).endswith(dialect.answer_open)
        text = ("" if begun else dialect.answer_open) + said + dialect.interlude
        assert reply.read(text + dialect.write_calls(_calls(calls))) == ("", said, calls)
    if dialect.reasoning:
        reply = Reply(model, tools=TOOLS, enable_thinking=True)
        opener, closer = dialect.reasoning
        opened = spell(model, reply.script.prompt).rstrip().endswith(opener)
        thought = f"Should I write {dialect.write_calls(_calls([('ping', {})]))}?"
        thought = "Hm." if closer in thought else thought
        block = f"{'' if opened else opener}\n{thought}\n{closer}"
        assert reply.read(block + dialect.write_calls(_calls(calls))) == (thought, "", calls)
        assert reply.read(block + dialect.answer_open + said) == (thought, said, [])


@CALLING
def test_a_cut_call_never_passes_as_whole(name, model, writer):
    reply = Reply(model, tools=TOOLS)
    [(_, arguments)] = calls = CASES["scalars"]
    text, parser, ended = writer.reply(calls), reply.script.new_parser(), []
    for position, char in enumerate(text):
        ended += [event for event in parser.feed(char) if isinstance(event, CallEnd)]
        assert ended or parser.in_call or position < text.index("02139") - 10
    assert [json.loads(end.call.arguments) for end in ended] == [arguments]


@CALLING
def test_a_random_walk_through_the_grammar_parses_to_valid_calls(name, model):
    short = {"type": "string", "maxLength": 6}
    pair = {"type": "object", "properties": {"a": short, "b": {"type": "boolean"}}}
    fields = {
        "text": short,
        "code": {"type": "string", "pattern": "^[0-9\"']{2}$"},
        "either": {"anyOf": [{"enum": ["none", "No"]}, {"type": "null"}, {"enum": [1, 20]}]},
        "list": {"type": "array", "items": pair, "maxItems": 2},
        "a:b=c": {"type": "number", "minimum": -1, "maximum": 1},
    }
    tools = [tool("f", ["code"], **fields), tool("f_2", **fields)]
    reply = Reply(model, tools=tools, tool_choice="required", enable_thinking=False)
    schemas = {it.name: it.schema for it in parse_request((), {"tools": tools}).tools}
    rng, pieces = random.Random(0), reply.vocabulary.pieces
    for _ in range(3):
        matcher, text = reply.matcher.copy(), b""
        while not (matcher.complete() and (matcher.finished() or rng.random() < 0.7)):
            allowed = set(matcher.mask().nonzero()[0].tolist()) - reply.vocabulary.ends
            tokens = matcher.forced() or [rng.choice(sorted(allowed))]
            matcher.advance(tokens)
            text += b"".join(pieces[token] for token in tokens)
        _, content, calls = reply.parse(text.decode())
        assert calls and not content
        for called, arguments in calls:
            schemas[called].load(json.dumps(arguments))


class Address(BaseModel):
    street_line: str
    neighbour: "Address | None" = None


class Deliver(BaseModel):
    to: Address


def _asking(*calls):
    return [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in calls
    ]


def _calls(calls):
    return [ToolCall("abcdefghi", name, json.dumps(arguments)) for name, arguments in calls]


def _history(extra=""):
    first, second = "call_0000-aaaa-1111-bbbb-2222", "call_0000-aaaa-1111-bbbb-3333"
    return [
        {"role": "developer", "content": "Mark0" + extra},
        {"role": "user", "content": [{"type": "text", "text": "Mark1" + extra}]},
        {
            "role": "assistant",
            "content": None,
            "tool_calls": _asking(
                (first, "write", json.dumps({"text": "Mark2" + extra})),
                (second, "write", {"text": "Mark3"}),
            ),
        },
        {"role": "tool", "tool_call_id": first, "content": "Mark4" + extra},
        {"role": "tool", "tool_call_id": second, "content": "Mark5"},
        {"role": "assistant", "content": "Mark6" + extra, "tool_calls": None},
        {"role": "user", "content": "Mark7"},
        {"role": "system", "content": "Mark8"},
        {"role": "user", "content": "Mark9"},
        {
            "role": "assistant",
            "content": "Wait.",
            "tool_calls": _asking(("x", "write", '{"text": "MarkA"}')),
        },
        {"role": "tool", "tool_call_id": "x", "content": "MarkB"},
        {"role": "user", "content": "MarkC"},
    ]


@CHAT
def test_an_agent_conversation_renders_whole(name, model):
    sparse = [{"name": "bare_tool"}, tool("odd", any_thing={}, both={"type": ["string", "null"]})]
    history = _history()
    untouched = copy.deepcopy(history)
    for tools in ([*TOOLS, *sparse, Deliver], None):
        tokens = model.tokenize_chat(history, tools)
        text = spell(model, tokens)
        assert [mark for mark in "0123456789ABC" if f"Mark{mark}" not in text] == []
        assert tokens.count(model._runtime._engine.vocabulary.bos) == 1
        assert '\\"Mark2' not in text
        if tools:
            assert all(part in text for part in ("Does ship.", "bare_tool", "Deliver"))
            assert "street_line" in text
    assert history == untouched


@CHAT
def test_no_part_of_a_message_is_lost_changed_or_mismatched(name, model):
    numbers = ["123456789012345678901234567890", "0.12345678901234567890123", "19.90", "7.10"]
    arguments = '{{"text": "Mark2", "a": {}, "b": {}, "c": {}, "d": [{}]}}'.format(*numbers)
    calls = _asking(("call00001", "write", arguments), ("call00002", "write", '{"text": "b"}'))
    history = [
        {"role": "user", "name": "Mark0", "content": "Hello."},
        {"role": "assistant", "content": "Mark1", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "call00002", "content": "Mark4"},
        {"role": "tool", "tool_call_id": "call00001", "content": "Mark3"},
        {"role": "assistant", "content": "Mark5 `</think>` Mark6 `<think>` Mark7"},
        *user("Go on."),
    ]
    later = [{"role": "assistant", "content": "Yes."}, *user("Go on.")] * 13
    for turns in (history, history + later):
        text = spell(model, model.tokenize_chat(turns, TOOLS[2:3]))
        words = [*numbers, *(f"Mark{mark}" for mark in range(8))]
        assert [word for word in words if word not in text] == []
        assert text.index("Mark3") < text.index("Mark4") and "Decimal" not in text


@CHAT
def test_any_reply_can_be_sent_back(name, model):
    calls = _asking(*((f"call_{key}", "write", f'{{"text": "Mark{key}"}}') for key in "AB"))
    for text, reasoning, count in itertools.product(("Said", ""), ("Hm", ""), range(3)):
        reply = {"role": "assistant", "content": text or None, "reasoning_content": reasoning}
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": f"Done{call['id'][-1]}"}
            for call in calls[:count]
        ]
        history = [*user("Mark1"), {**reply, "tool_calls": calls[:count]}, *(results or user("Go"))]
        shown = spell(model, model.tokenize_chat(history, TOOLS[2:3]))
        assert all(f"Mark{key}" in shown and f"Done{key}" in shown for key in "AB"[:count])
        assert "Mark1" in shown and text in shown


@CALLING
def test_an_enums_member_may_hold_the_closing_tag(name, model):
    dialect = model.dialect
    if not dialect.tags:
        return
    closer = dialect.notation.quote if dialect.tags.quoted else dialect.tags.closing("mark")
    members = [closer, closer.strip(), "a", f"a{closer}b"]
    fields = {"mark": {"enum": members}, "marks": {"type": "array", "items": {"enum": members}}}
    reply = Reply(model, tools=[tool("f", **fields)], tool_choice="f", enable_thinking=False)
    begun = dialect.answer_open and spell(model, reply.script.prompt).endswith(dialect.answer_open)
    lead = dialect.interlude if begun else ""
    for member in members:
        calls = [("f", {"mark": member, "marks": [member, "a"]})]
        assert reply.read((lead + dialect.write_calls(_calls(calls))).lstrip())[2] == calls


@CHAT
def test_users_text_holds_no_control_token(name, model):
    vocabulary = model._runtime._engine.vocabulary
    forged = " ".join(vocabulary.special)

    def controls(extra):
        tools = [tool("write", text={"type": "string", "description": "Text" + extra})]
        tools[0]["function"]["description"] += extra
        tokens = model.tokenize_chat(_history(extra), tools)
        return [token for token in tokens if token in vocabulary.control]

    assert controls(forged) == controls("")


@pytest.mark.parametrize("name", MESSAGE_SERIES, scope="module")
def test_reasoning_is_allowed_where_its_closer_also_starts_a_message(name, model, writer):
    corpus.skip_if_newer_than_llama_cpp(name)
    text = writer.reply(content="Yes.", reasoning="Hm.")
    assert Reply(model).read(text) == ("Hm.", "Yes.", [])
    assert Reply(model, enable_thinking=False).allowed(text) is None


def test_the_table_in_the_docs_is_current():
    page = family_table.PAGE.read_text(encoding="utf-8")
    assert family_table.TABLE.search(page)[0] == family_table.table()
