"""No regex, grammar or schema costs much: it runs, or is refused with the cause."""

import itertools
import threading
import time
from types import SimpleNamespace

import pytest

from benchmarks import fuzz_grammars
from strictcall import (
    GenerationError,
    Generator,
    Grammar,
    GrammarError,
    Hole,
    Regex,
    RequestTimeoutError,
    SchemaError,
    Segments,
    cancellation,
)
from strictcall.grammar.backends import guard, llguidance
from strictcall.grammar.backends.compiler import Compiler
from strictcall.grammar.ending import Position, closing
from strictcall.grammar.rules import Lark, Pattern
from strictcall.grammar.size import measure_regex
from strictcall.schema import schema_of
from strictcall.wire.errors import as_failure
from tests.schema.fuzzing import ENGINES, VOCABULARY, admits

ENDLESS = "forces text that never ends"
ROW = "1,000 optional parts in a row"
GO = [{"role": "user", "content": "Go"}]


def doubling(name, leaf, levels):
    links = "".join(f"{name}{it + 1}: {name}{it} {name}{it}\n" for it in range(levels))
    return f"start: {name}{levels}\n{name}0: {leaf}\n{links}"


@pytest.mark.parametrize(
    ("syntax", "source", "cause"),
    [
        ("lark", "start: A A\nA: /a+/", ENDLESS),
        ("yacc", '%%\nstart: A A;\nA: "/a+/";', ENDLESS),
        ("lark", 'start: /(ab)+/ "a"', ENDLESS),
        ("lark", 'start: /[0-9]{3}/ ("x" | "y" A A)\nA: /é+/', ENDLESS),
        ("regex", "x|ya{2000000000}", ENDLESS),
        ("regex", "((a{999}){999}){999}", ENDLESS),
        ("gbnf", 'root ::= "a"{90000}', ENDLESS),
        ("lark", 'start: "x" | /a{2000000000}/ b\nb: "b" | "c"', ENDLESS),
        ("lark", "start: /(a{999}){999}/i", "line 1: the rule 'start' never ends"),
        ("lark", doubling("A", '/[ab]/ | ""', 40), ROW),
        ("lark", doubling("A", "/[ab]?c?/", 40), ROW),
        ("lark", doubling("a", '"a"?', 40), ROW),
        ("lark", doubling("A", "/[ab]/", 40), "never ends"),
        ("lark", doubling("A", "/a|bbbbbbbb/", 16), "written out"),
        ("lark", doubling("A", "/[ab]/", 40).replace("start:", 'start: "x"\n%ignore'), "never"),
        ("gbnf", "root ::= " + '"a"? ' * 1001, ROW),
        ("regex", "x" + "(a|)" * 1001, ROW),
        ("regex", r"\w" * 1001, "Unicode classes"),
        ("lark", "start: " + r"/[\s\S]/i " * 100, "Unicode classes"),
        ("gbnf", r'root ::= "a\UFFFFFFFF"', r"line 1: \UFFFFFFFF is no character"),
        ("gbnf", 'root ::= [a-z]+ x\nx ::= "\\ud800"', r"line 2: \ud800 is no character"),
        ("gbnf", 'root ::= "a" [z-a]', "[z-a] matches no character"),
        ("gbnf", r'root ::= "a" [^\x00-\UFFFFFFFF]', "matches no character"),
        ("yacc", '%%\na: "x" |\n"y" "/[^\\s\\S]/";', "line 3: The regex"),
        ("lark", r'start: /[ab]/ "cd" /[^\s\S]/', "cd': nothing may come next"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_it_is_refused_when_it_is_made(syntax, source, cause):
    with pytest.raises(GrammarError) as raised:
        Regex(source) if syntax == "regex" else Grammar(source, syntax)
    assert cause in str(raised.value)
    assert as_failure(raised.value).code == "invalid_grammar"


def test_what_is_large_but_cheap_still_runs():
    for syntax, source, text in [
        ("regex", "a{0,2000000000}b", "aab"),
        ("regex", "|".join(f"w{it}s?" for it in range(3000)), "w2999s"),
        ("regex", "ab" * 5500, "ab" * 5500),
        ("gbnf", 'root ::= "a"{0} "b"{ 0, 0 } "c"{0,} "d"{0,1}', "ccd"),
        ("gbnf", r'root ::= [a-\UFFFFFFFF] [^\uD800-\uDFFF] "b"{900}', "éa" + "b" * 900),
        ("lark", 'start: "a"i? /b/i* ' + '"c"? "d" ' * 1100, "AB" + "d" * 1100),
    ]:
        output = fuzz_grammars.text_output(syntax, source)
        assert admits(ENGINES["llguidance"].compile(output.rule()), text)
        assert output.load(text) == text


def doubled_schema(levels):
    def pair(level):
        item = {"$ref": f"#/$defs/d{level}"}
        return {"type": "array", "prefixItems": [item, item], "minItems": 2, "maxItems": 2}

    pairs = {f"d{it + 1}": pair(it) for it in range(levels)}
    return {"$ref": f"#/$defs/d{levels}", "$defs": {"d0": {"const": "x" * 999}, **pairs}}


@pytest.mark.parametrize(
    "output",
    [
        lambda: Grammar("start: /[ab]{30}/ A A\nA: /c+/"),
        lambda: Segments([Hole("x", Regex("a+")), Hole("y", Regex("a.+"))]),
        lambda: {"type": "string", "pattern": "^[ab]{30}c*$", "minLength": 50_000},
        lambda: {"type": "array", "items": {"const": "x" * 999}, "minItems": 10**9},
        lambda: doubled_schema(20),
    ],
)
def test_endless_forced_text_fails_only_its_request(tiny, output):
    with pytest.raises(GrammarError, match=ENDLESS):
        Generator(tiny, output())("Go", max_tokens=100)
    assert Generator(tiny, Regex("ok"))("Go") == "ok"


@pytest.mark.parametrize(("part", "cause"), [("a?", ROW), (r"\p{L}", "too many large classes")])
def test_a_costly_pattern_is_refused_with_its_path(part, cause):
    with pytest.raises(SchemaError, match=f"#/properties/a.*{cause}"):
        schema_of({"properties": {"a": {"pattern": part * 1001}}})


@pytest.mark.parametrize("member", [r"\ud800", r"\ud800-\udfff", r"\UFFFFFFFF"])
def test_a_pattern_leaves_out_what_is_no_character(member):
    rule = schema_of({"type": "string", "pattern": f"^(?:a|[{member}])$"}).rule()
    assert admits(ENGINES["llguidance"].compile(rule), '"a"')


@pytest.mark.parametrize("end", [r"[^\s\S]", r"\U0010ffff"])
def test_outlines_does_not_follow_a_loop_with_no_way_out(end):
    rule = fuzz_grammars.text_output("regex", f"b|a+{end}").rule
    assert admits(Compiler(VOCABULARY).matcher("key", rule, "auto"), "a\U0010ffff") == ("U" in end)
    matcher = ENGINES["outlines"].compile(rule())
    with pytest.raises(GrammarError, match=ENDLESS):
        matcher.advance(b"a")
        matcher.forced()


def test_ordinary_schemas_need_no_guard():
    day = {"type": "string", "format": "date-time"}
    tree = {"properties": {"day": day, "parts": {"items": {"$ref": "#"}}, "n": {"minimum": 3}}}
    assert not guard.needs_guard(schema_of(tree).rule())


def test_a_grammar_that_is_slow_at_every_token_is_stopped(monkeypatch):
    matcher = ENGINES["llguidance"].compile(Lark("start: /[ab]+/"))

    def follow(seconds_for_each_call):
        clock = itertools.count(0, seconds_for_each_call)
        monkeypatch.setattr(guard, "time", SimpleNamespace(thread_time=clock.__next__))
        return admits(matcher, "ab" * 50)

    assert follow(0.02)
    with pytest.raises(GrammarError, match="too slow to follow"):
        follow(0.1)


def test_the_search_for_an_ending_gives_up_when_it_is_costly(monkeypatch):
    monkeypatch.setattr(closing, "_RESERVE", 5_000)

    def ending(count):
        start = closing.CloserState(Position.start(Pattern(f".*a.{{{count}}}")), b"")
        return start.after(b"a" * 20).ending()

    assert (len(ending(21)), ending(1000)) == (2, b"")


def test_a_reply_that_exhausts_the_lexer_does_not_spoil_the_next(monkeypatch):
    limits = llguidance.LLParserLimits(max_lexer_states=200, verbose_errors=False)
    monkeypatch.setattr(llguidance, "_limits", lambda grammar: limits)
    compiler = Compiler(VOCABULARY)

    def write(length):
        matcher = compiler.matcher("key", lambda: Lark("start: /[ab]{0,999}/"), "auto")
        for _ in range(length):
            assert matcher.mask()[ord("a")]
            matcher.advance([ord("a")])

    with pytest.raises(GenerationError, match="too complex"):
        write(500)
    write(5)


def test_a_request_stops_waiting_for_a_compiler_at_its_deadline(monkeypatch):
    release, compiler = threading.Event(), Compiler(VOCABULARY)
    monkeypatch.setattr(llguidance, "LLMatcher", lambda *_, **__: release.wait())
    with pytest.raises(RequestTimeoutError), cancellation.limited(timeout=0.05):
        compiler.matcher("key", lambda: Lark("start: " + '"a" ' * 500), "auto")
    release.set()


@pytest.mark.parametrize(
    ("syntax", "source"),
    [("gbnf", 'root ::= "{}"'), ("yacc", '%%\na: "/{}/";'), ("lark", "start: /{}/")],
)
def test_reading_a_grammar_ends_when_it_is_cancelled(syntax, source):
    stop = threading.Event()
    stop.set()
    with cancellation.limited(stop), pytest.raises(GenerationError, match="cancelled"):
        time.sleep(0.02)
        Grammar(source.format("cancelled"), syntax)


@pytest.mark.parametrize(
    ("regex", "shortest", "row"),
    [
        (r"a\?[?*(]\x{3F}\p{L}{2}", 6, 0),
        (r"(?i)(?:a|bc)+?(?P<n>d){0,2}e*", 1, 2),
        (r"(a?b?)(c|)d{3,}e?", 3, 3),
        (r"[]?][^]?]{2}(?s:.)", 4, 0),
        (r"[[^0-9]a]{4}[[:alpha:]]", 5, 0),
    ],
)
def test_a_regex_is_measured_from_its_text(regex, shortest, row):
    size = measure_regex(regex)
    assert (size.shortest, size.row) == (shortest, row)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", fuzz_grammars.KINDS)
def test_fuzzed_input_runs_or_is_refused(kind):
    sources = (fuzz_grammars.make_input(kind, number, large=False) for number in range(60))
    outcomes = {fuzz_grammars.run_input(kind, source) for source in sources if len(source) < 200}
    assert outcomes >= {"ran", "refused"}
