"""The reply parser on its own: types, odd text, and cost."""

import contextlib
import json
import random
import sys

import pytest

import strictcall
from strictcall.chat.dialect import Tags
from strictcall.chat.discover.profiling import profile_of
from strictcall.chat.reply.layout import Layout
from strictcall.chat.reply.parser import ReplyParser
from strictcall.errors import GenerationError
from strictcall.messages import ArgumentsDelta, CallEnd, CallStart, ToolCall
from strictcall.tools import parse_tools
from tests.chat import corpus
from tests.chat.replies import CASES, TOOLS, Reply, load, tool

ODD_KEYS = ["a", "a=b", ")", "x, y", 'say "hi"', "it's", " a b ", "", "é/\n"]
FAMILIES = pytest.mark.parametrize(
    "name",
    [
        "Qwen-Qwen3-0.6B",
        "Mistral-Small-3.2-24B-Instruct-2506",
        "openai-gpt-oss-120b",
        "Qwen3-Coder",
        "deepseek-ai-DeepSeek-V3.2",
        "openbmb-MiniCPM5-1B",
        "MiniMax-M3",
        "LFM2.5-VL",
        "google-gemma-4-31B-it",
    ],
)


def dialect_of(name):
    return profile_of(corpus.template(name), "<s>", "</s>").dialect


def written(dialect, calls):
    return dialect.write_calls([ToolCall("a", name, json.dumps(value)) for name, value in calls])


def summary(layout, pieces):
    """The events with neighbouring deltas merged, up to the error if there is one."""
    parser, merged = ReplyParser(layout), []
    try:
        events = [event for piece in pieces for event in parser.feed(piece)] + parser.finish()
    except GenerationError:
        return "error"
    for event in events:
        text = event.name if isinstance(event, CallStart) else getattr(event, "text", "")
        if merged and merged[-1][0] is type(event):
            merged[-1][1] += text
        else:
            merged.append([type(event), text])
    return merged, parser.in_call


@FAMILIES
def test_damaged_replies_parse_alike_however_split_or_raise_our_error(name):
    dialect, rng = dialect_of(name), random.Random(0)
    layout = Layout(dialect, "optional" if dialect.reasoning else "off", parse_tools(TOOLS))
    scraps = [*filter(None, dialect.markup()), *"\"'\\{}[],:\n é", "\\u12", "None"]
    for _ in range(300):
        text = written(dialect, rng.choice(list(CASES.values())))
        for _ in range(rng.randrange(4)):
            at = rng.randrange(len(text))
            text = text[:at] + rng.choice(scraps) + text[at + rng.randrange(4) :]
        cuts = sorted(rng.sample(range(len(text)), min(len(text), 20)))
        pieces = [text[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert summary(layout, pieces) == summary(layout, [text]), text


@FAMILIES
def test_any_text_comes_back_as_it_was_written(name, tmp_path):
    rng = random.Random(1)
    scraps = [*"ab \n\t\"'\\/<>&{}[]():,=é🫖", "null", "007", "\\n", "</", "\r"]
    with load(tmp_path, corpus.template(name)) as model:
        reply = Reply(model, tools=TOOLS, tool_choice="required")
        for _ in range(25):
            text, town = ("".join(rng.choices(scraps, k=rng.randrange(8))) for _ in "12")
            for call in (("write", {"text": text}), ("ship_route", {"stops": [{"town": town}]})):
                assert reply.read(written(model.dialect, [call]))[2] == [call]


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "02139", "02139"),
        ({"type": "string"}, "null", "null"),
        ({"type": "string"}, ' "a" ', ' "a" '),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"type": ["string", "integer"]}, "12", 12),
        ({"type": ["string", "integer"]}, "02139", "02139"),
        ({"type": ["string", "integer"]}, "1.5", "1.5"),
        ({"type": ["string", "array"]}, "[1, 2", "[1, 2"),
        ({"enum": ["None of it", "nul", None]}, "null", None),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": "boolean"}, "True", True),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, "NaN", "NaN"),
        ({}, "1e999", "1e999"),
        ({}, "1 2", "1 2"),
    ],
)
def test_the_schema_gives_unquoted_text_its_type(tmp_path, schema, text, value):
    with load(tmp_path, corpus.template("GLM-4.7-Flash")) as model:
        reply = Reply(model, tools=[tool("f", ["v"], v=schema)], enable_thinking=False)
        call = f"<tool_call>f<arg_key>v</arg_key><arg_value>{text}</arg_value></tool_call>"
        assert reply.read(call)[2] == [("f", {"v": value})]


@FAMILIES
def test_keys_that_the_schema_does_not_list_come_back(name, tmp_path):
    counts = {"type": "object", "additionalProperties": {"type": "integer"}}
    parameters = {"properties": {"counts": counts}, "additionalProperties": {"type": "string"}}
    call = ("f", {"counts": {"a b": 1, "c.d (e)": 2}, "other": "3"})
    with load(tmp_path, corpus.template(name)) as model:
        reply = Reply(model, tools=[{"name": "f", "parameters": parameters}])
        assert reply.read(written(model.dialect, [call]))[2] == [call]


@pytest.mark.parametrize(
    ("parameters", "arguments"),
    [
        ({"properties": {key: {} for key in ODD_KEYS}}, {key: ['")', None] for key in ODD_KEYS}),
        ({"additionalProperties": True}, dict.fromkeys(ODD_KEYS, "', b=")),
        ({"anyOf": [{"required": [key], "properties": {key: {}}} for key in "ab"]}, {"b": 1.5}),
        ({"properties": {"a": {"type": "string"}}}, {}),
        ({"properties": {}}, {}),
    ],
)
def test_keyword_arguments_take_any_key(tiny_path, parameters, arguments):
    tags = Tags("{key}=", separator=", ", quoted=True)
    dialect = strictcall.Dialect("keywords", "<run>{name}(", ")", tags=tags)
    with strictcall.Model(tiny_path, dialect=dialect) as model:
        reply = Reply(model, tools=[{"name": "f", "parameters": parameters}])
        assert reply.read(written(dialect, [("f", arguments)]))[2] == [("f", arguments)]


@FAMILIES
@pytest.mark.parametrize("most", [20, 600, 100_000])
def test_a_string_is_held_to_its_length_whatever_the_bound(name, tmp_path, most):
    tools = [tool("f", ["a"], a={"type": "string", "minLength": 1, "maxLength": most})]
    with load(tmp_path, corpus.template(name)) as model:
        reply = Reply(model, tools=tools, tool_choice="required", enable_thinking=False)
        fits, long = ([("f", {"a": text})] for text in ("a\n<b>", "a" * 700))
        assert reply.read(written(model.dialect, fits))[2] == fits
        assert (reply.allowed(written(model.dialect, long)) is None) == (most < 700)


@FAMILIES
def test_a_value_of_any_type_may_be_nested(name, tmp_path):
    calls = [("f", {"a": {"b": [1, "x", {"c": True}], "d": "e"}})]
    with load(tmp_path, corpus.template(name)) as model:
        reply = Reply(model, tools=[tool("f", ["a"], a={})], enable_thinking=False)
        assert reply.read(written(model.dialect, calls))[2] == calls


@FAMILIES
def test_numbers_keep_every_digit(name):
    arguments = '{"a": 123456789012345678901234567890, "b": 0.12345678901234567890123, "c": [7.10]}'
    fields = {"a": {"type": "integer"}, "b": {"type": ["number", "string"]}, "c": {"type": "array"}}
    dialect = dialect_of(name)
    parser = ReplyParser(Layout(dialect, tools=parse_tools([tool("f", **fields)])))
    events = parser.feed(dialect.write_calls([ToolCall("a", "f", arguments)]).lstrip())
    assert [event.call.arguments for event in events if isinstance(event, CallEnd)] == [arguments]


@contextlib.contextmanager
def counting_steps(steps):
    """Counts the lines that run, and the characters that the scanner holds at each."""

    def trace(frame, *_):
        steps[0] += 1 + len(getattr(frame.f_locals.get("self"), "_text", ""))
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


@FAMILIES
def test_arguments_stream_and_their_cost_grows_in_step(name):
    dialect, costs = dialect_of(name), []
    for size in (40, 400):
        calls = [("write", {"text": "a <b>\n" * size})]
        calls += [("ship_route", {"stops": [{"town": "a"}] * (size // 8)})]
        steps = [0]
        for call in calls:
            text = written(dialect, [call])
            parser = ReplyParser(Layout(dialect, tools=parse_tools(TOOLS)))
            with counting_steps(steps):
                events = [
                    it for at in range(0, len(text), 4) for it in parser.feed(text[at : at + 4])
                ]
            assert sum(isinstance(event, ArgumentsDelta) for event in events) >= size // 8
            assert (
                json.loads(next(it for it in events if isinstance(it, CallEnd)).call.arguments)
                == call[1]
            )
        costs += steps
    assert costs[1] < 11 * costs[0]
