import enum
import pickle
import random
import re

import pytest

from strictcall import Choice, Generator, Grammar, GrammarError, Regex, TruncatedError
from strictcall.grammar.syntax.regex_gbnf import as_gbnf
from strictcall.outputs.types import as_output
from tests.support.shop import user

BULLETS = r"(- [^\n]*\n)+(- [^\n]*)(\n\n)?"
BACKENDS = ["llguidance", "outlines"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_open_ended_regex_goes_on_past_its_first_match(starter, backend):
    generate = Generator(starter, Regex("Sure! (?s:.)*"), backend)
    assert re.fullmatch(r"Sure! (?s:.){10,}", generate("Tell a joke", temperature=0, max_tokens=12))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_list_takes_more_than_two_items(scripted, script, backend):
    script.say("- tea\n- café\n- milk\n\n")
    generate = Generator(scripted, Regex(BULLETS), backend)
    assert generate("List drinks") == "- tea\n- café\n- milk\n\n"
    assert not generate.allows("- tea")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_choice_on_the_starter_model(starter, backend):
    generate = Generator(starter, Choice(["Madrid", "Paris", "Par"]), backend)
    assert generate("What is the capital of France? Name the city.", temperature=0) == "Paris"
    assert generate.allows("Par")


def test_a_choice_returns_the_option_itself(tiny):
    size = enum.Enum("Size", {"SMALL": "s"})
    for option in (size.SMALL, 3, 2.5, True, "", 'a"b\\/\n\x7f'):
        assert Generator(tiny, Choice([option]))("Pick") == option
    many = Choice(f"item {number}.*" for number in range(5000))
    assert Generator(tiny, many)("Pick", temperature=1) in many.options


@pytest.mark.parametrize("options", [[], "abc", [["a"]], None, ["\ud800"]])
def test_a_bad_choice_is_refused(options):
    with pytest.raises(GrammarError):
        Choice(options)


PATTERNS = [
    r"^a+$|^b*\Z",
    r"(?i)ab?[a-b]",
    r"(?i:a)b(?-i:B)?",
    r"(?i)[^a]É",
    r"(?x) a \ ? b?  # a comment",
    r"\d{,2}\D",
    r"[^\d\s]\w*",
    r"(?a)\w\W?",
    r"\S\s?[\W\d]?",
    r"(?P<name>a|ab)+?B*",
    r".(?s:.)?",
    r"a{|\{1}|/[/\]]?",
    r"[\x00-\ud900]\N{LATIN SMALL LETTER E WITH ACUTE}?",
    r"",
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_regex_means_what_it_does_in_python_also_as_gbnf(tiny, pattern):
    direct = Generator(tiny, Regex(pattern))
    restated = Generator(tiny, Grammar(as_gbnf(as_output(Regex(pattern)).rule()), "gbnf"))
    pick = random.Random(0)
    texts = {"".join(pick.choices("aAbB1 \né{}/]_", k=pick.randrange(4))) for _ in range(900)}
    expected = {text for text in texts if re.fullmatch(pattern, text)}
    assert expected
    assert set(filter(direct.allows, texts)) == set(filter(restated.allows, texts)) == expected


def test_digits_and_case_stay_plain(tiny):
    assert not Generator(tiny, Regex(r"\d")).allows("٣")
    assert not Generator(tiny, Regex(r"\D")).allows("٣")
    generate = Generator(tiny, re.compile("yes", re.IGNORECASE))
    assert generate.allows("YeS")
    assert not generate.allows("yeſ")
    assert Generator(tiny, Regex(r"\p{Greek}[\p{Lu}1]\z")).allows("λÉ")


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"(?=a)a", "lookaround"),
        (r"(a)\1", "backreference"),
        (r"a\b", "anchor"),
        (r"a^b", "anchor"),
        (r"(^a)+", "anchor"),
        (r"a++", "possessive"),
        (r"(a", "unterminated"),
        (r"[[:alpha:]]", "POSIX"),
        (r"\p{Nope}", "property not found"),
        (r"[^\s\S]", "matches no text"),
        ("(" * 2000 + ")" * 2000, "nested too deeply"),
        ("a" * 250_001, "the limit is 250,000"),
        (b"a", "must be a string"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_a_regex_that_cannot_run_says_why(pattern, cause):
    with pytest.raises(GrammarError, match=cause):
        Regex(pattern)


def test_at_the_token_limit_a_chat_reports_and_a_generator_raises(tiny):
    pattern = Regex(r"[a-z]{40}")
    (choice,) = tiny.create_chat_completion(user("Go"), grammar=pattern, max_tokens=5)["choices"]
    assert (choice["finish_reason"], len(choice["message"]["content"])) == ("length", 5)
    with pytest.raises(TruncatedError, match="max_tokens=5"):
        Generator(tiny, pattern)("Go", max_tokens=5)


def test_constraints_pickle():
    for constraint in (Regex("a+"), Choice(["a"]), Grammar('root ::= "a"', "gbnf")):
        assert pickle.loads(pickle.dumps(constraint)) == constraint
