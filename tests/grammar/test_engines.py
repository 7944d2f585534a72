"""Both engines on real models, the compiler's cache, and the shortest ending."""

import random
import threading

import pytest

import strictcall
from strictcall import Choice, Generator, GrammarError, JsonSchema, Regex
from strictcall.grammar.backends.compiler import Compiler
from strictcall.grammar.backends.outlines import OutlinesMatcher
from strictcall.grammar.ending import Position
from strictcall.grammar.rules import Pattern, Text, Through, concat, either
from strictcall.schema import schema_of
from tests.chat import corpus
from tests.chat.replies import load, made, message, tool
from tests.schema import fuzzing
from tests.schema.fuzzing import ENGINES, VOCABULARY, admits, wander
from tests.support.shop import Order


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("rule", "valid", "invalid"),
    [
        (Pattern("a|ab"), ["a", "ab"], ["", "b"]),
        (Pattern(r"(- [^\n]*\n)+(- [^\n]*)(\n\n)?"), ["- a\n- é\n- c"], ["- a"]),
        (Pattern(r"\S(?s:.*)", ("<a>", "<ab")), ["x<<a<", "é\n"], ["x<<a>", "<ab", " x"]),
        (concat(Through("</t>"), "!"), ["a</</t>!"], ["</t></t>!", "a!"]),
    ],
)
def test_a_rule_means_the_same_on_both_engines(engine, rule, valid, invalid):
    matcher = ENGINES[engine].compile(rule)
    assert all(admits(matcher, text) for text in valid)
    assert not any(admits(matcher, text) for text in invalid)


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (JsonSchema({"type": "array", "items": {"$ref": "#"}}), "recursive"),
        (JsonSchema({"type": "string", "maxLength": 50_000}), "too large"),
        (Regex("[ab]*a[ab]{30}"), "too large"),
        (strictcall.Grammar('start: "a"'), "context-free"),
    ],
)
def test_outlines_refuses_with_the_reason(tiny, output, reason):
    with pytest.raises(GrammarError, match=reason):
        Generator(tiny, output, backend="outlines")


def test_outlines_writes_what_llguidance_writes(starter):
    for output in (Order, Choice(["kettle", "kettles", "pan"])):
        one, other = (
            Generator(starter, output, backend)("Send 12 kettles to Lisbon", temperature=0)
            for backend in ("outlines", "llguidance")
        )
        assert one == other


@pytest.mark.parametrize(
    ("pattern", "valid", "invalid"),
    [(r"\d{4}", "1984", "198a"), (r"\w{4}", "é_9東", "ab-c"), (r"[\d\s]\D\S\W", "1a-!", "1a-b")],
)
def test_outlines_runs_shorthand_classes(tiny, pattern, valid, invalid):
    generator = Generator(tiny, Regex(pattern), backend="outlines")
    assert [generator.allows(text) for text in (valid, invalid)] == [True, False]


def test_outlines_runs_tools_and_free_text(script, tmp_path):
    model = load(tmp_path, corpus.template("Qwen-Qwen2.5-7B-Instruct"), backend="outlines")
    tools = [tool("ship", ["count"], count={"type": "integer"})]

    def call(count):
        return f'<tool_call>\n{{"name": "ship", "arguments": {{"count": {count}}}}}\n</tool_call>'

    def reply(choice, *wanted):
        script.say(wanted)
        written = message(model, tools=tools, tool_choice=choice, on_conflict="allow")
        return written["content"], made(written)

    assert reply("auto", "No need.", call(2)) == ("No need.", [])
    assert reply("auto", call("true"), call(2)) == (None, [("ship", {"count": 2})])
    assert reply("required", "No need.", call(3)) == (None, [("ship", {"count": 3})])


def test_a_slow_compile_delays_no_other_grammar():
    compiler, started, release = Compiler(VOCABULARY), threading.Event(), threading.Event()

    def slow():
        started.set()
        release.wait(30)
        return Text("slow")

    compiler.matcher("quick", lambda: Text("quick"), "auto")
    thread = threading.Thread(target=compiler.matcher, args=("slow", slow, "auto"))
    thread.start()
    started.wait(30)
    cached = compiler.matcher("quick", lambda: Text("built again"), "auto")
    assert thread.is_alive()
    release.set()
    thread.join()
    assert admits(cached, "quick")


def test_the_shortest_ending_completes_any_prefix():
    checked = 0
    for seed in range(150):
        rng = random.Random(seed)
        try:
            rule = schema_of({"allOf": [fuzzing.schema(rng)]}, closed=False).rule(any_order=True)
        except strictcall.SchemaError:
            continue
        matcher = ENGINES["llguidance"].compile(rule)
        for text in filter(None, (wander(matcher, rng) for _ in range(3))):
            cut = rng.randrange(len(text))
            ending = Position.start(rule).after(text[:cut]).ending()
            assert admits(matcher, text[:cut] + ending)
            assert len(ending) <= len(text) - cut
            checked += 1
    assert checked > 200


def test_auto_indexes_only_short_patterns_and_choices():
    compiler = Compiler(VOCABULARY)

    def indexed(rule):
        return isinstance(compiler.matcher(rule, lambda: rule, "auto"), OutlinesMatcher)

    assert indexed(either("yes", "no"))
    assert indexed(Pattern("[0-9]{4}-[0-9]{2}"))
    assert not indexed(Pattern("[a-z ]+"))
    assert not indexed(schema_of(Order).rule())
