"""Fuzzes the readers of regexes and grammars, and through them compiling and masks.

    python -m benchmarks.fuzz_grammars gbnf yacc regex lark pattern --minutes 10

`pattern` is the regex of a JSON Schema. A finding is a crash, an error other than a refusal, a
text that is allowed and then not recognised, or an input that passes the cap on CPU time or
memory. Each is printed with its number, which `--only` runs again. It needs POSIX.
"""

import itertools
import random
import string

from benchmarks import fuzzing
from strictcall import GrammarError, SchemaError
from strictcall.grammar.backends.compiler import Compiler
from strictcall.outputs.text import MAX_SOURCE_LENGTH, text_output
from strictcall.schema import schema_of
from strictcall.vocabulary import Vocabulary

KINDS = ["gbnf", "yacc", "regex", "lark", "pattern"]
END = 256
WORDS = ["".join(it) for size in (2, 3, 5) for it in itertools.product('ab1 "', repeat=size)]
VOCABULARY = Vocabulary(
    pieces=[*(bytes([byte]) for byte in range(256)), b"<end>", *map(str.encode, WORDS[:600])],
    control=frozenset({END}),
    added=frozenset(),
    ends=frozenset({END}),
    bos=None,
    eos=END,
    adds_bos=False,
    frame=([], []),
    tokenize=list,
)
COMPILER = Compiler(VOCABULARY)
STEPS = 12

COUNTS = [1, 2, 3, 17, 100, 0, 999, 20_000, 999_999_999, 2**31, 2**32, 10**30]
REGEX_ATOMS = [
    *"aaaabb1 .é😀^$",
    *r"\d \w \W \s \S \n \. \\ \x00 \ud800 \U0010ffff \UFFFFFFFF \p{L} \P{Lu} \b \1 \Z".split(),
    *r"[ab] [^a] [a-z] [z-a] [\s\S] [^\s\S] [^\w] [\x00-\U0010ffff] []a] [[:alpha:]]".split(),
]
REGEX_GROUPS = ["(", "(", "(?:", "(?:", "(?i:", "(?s:", "(?=", "(?>", "(?P<n>"]
GBNF_ATOMS = [
    *['"a"', '"a"', '"b"', '"ab"', '""', '"é😀"', ".", "[ab]", "[^a]", "[a-z]", '[^"]'],
    *r'"\n" "\x00" "\ud800" "\UFFFFFFFF" [z-a] [^\x00-\U0010FFFF] [a-\UFFFFFFFF] <a>'.split(),
]
LITERALS = ['"a"', '"a"', '"b"', '"ab"', '""', '"é"', r'"\n"', r'"\\"', '" "']
SCRAPS = [
    *"\"'\\/[](){}|*+?:;%^$-,.<>#&~@\n\r\0é😀\u2028٣",
    *["::=", "%%", "{9,}", "\\U00110000", "root", "start", "(?i)", "(?x)", "/*", "//", "..", ""],
    *["%ignore ", "%import common.", "%start ", "%prec ", "[lazy]", "::_", "%if ", "->", "SKIP"],
]


class Random(random.Random):
    """Each input has its own rate of odd parts, or few long ones would get past the reader."""

    def __init__(self, seed):
        super().__init__(seed)
        self.oddness = self.choice([0, 0.02, 0.25])

    def mostly_first(self, choices, first):
        return self.choice(choices if self.random() < self.oddness else choices[:first])


def count(rng):
    low, high = sorted([rng.mostly_first(COUNTS, 5), rng.mostly_first(COUNTS, 5)])
    return rng.choice(["?", "?", "*", "+", "+", f"{{{low}}}", f"{{{low},}}", f"{{{low},{high}}}"])


def expression(rng, atom, depth, *, groups=("(",), gap=" "):
    def item():
        if depth and rng.random() < 0.3:
            inner = expression(rng, atom, depth - 1, groups=groups, gap=gap)
            text = f"{rng.choice(groups)}{inner})"
        else:
            text = atom()
        return text + count(rng) if rng.random() < 0.35 else text

    options = range(rng.choice([1, 1, 2, 3]))
    return "|".join(gap.join(item() for _ in range(rng.randint(1, 3))) for _ in options)


def regex(rng, depth=3):
    groups = REGEX_GROUPS if rng.random() < rng.oddness else REGEX_GROUPS[:6]
    return expression(rng, lambda: rng.mostly_first(REGEX_ATOMS, 9), depth, groups=groups, gap="")


def bodies(rng, names, terminal, write):
    """A body for each name. Most references lead to later rules, so most grammars can end."""
    for index, name in enumerate(names):
        later = names if rng.random() < max(rng.oddness, 0.05) else names[index + 1 :]

        def atom(later=later):
            return rng.choice(later) if later and rng.random() < 0.45 else terminal()

        yield name, write(atom)


def rule_names(rng, first, letter="r"):
    return [first, *(f"{letter}{it}" for it in range(rng.choice([0, 1, 2, 3, 5, 40])))]


def gbnf(rng):
    rules = bodies(
        rng,
        rule_names(rng, "root"),
        lambda: rng.mostly_first(GBNF_ATOMS, 11),
        lambda atom: expression(rng, atom, 1),
    )
    return "".join(f"{name} ::= {body}\n" for name, body in rules)


def yacc(rng):
    def terminal():
        return f'"/{regex(rng, 1)}/"' if rng.random() < 0.3 else rng.choice(LITERALS)

    def write(atom):
        options = range(rng.randint(1, 3))
        return " | ".join(" ".join(atom() for _ in range(rng.randint(0, 3))) for _ in options)

    rules = [*bodies(rng, rule_names(rng, "top"), terminal, write)]
    rules += [("SKIP", terminal())] if rng.random() < 0.3 else []
    return "%start top\n%%\n" + "".join(f"{name}: {body} ;\n" for name, body in rules)


def lark(rng):
    def literal():
        return f"/{regex(rng, 1)}/" if rng.random() < 0.3 else rng.choice(LITERALS)

    def write_terminal(atom):
        body = expression(rng, atom, 1)
        return f"({body}) & {rng.choice(['', '~'])}{atom()}" if rng.random() < 0.15 else body

    terminals = rule_names(rng, "T", "T")
    rules = bodies(
        rng,
        rule_names(rng, "start"),
        lambda: rng.choice(terminals) if rng.random() < 0.5 else literal(),
        lambda atom: expression(rng, atom, 1),
    )
    rules = [*rules, *bodies(rng, terminals, literal, write_terminal)]
    return "".join(f"{name}: {body}\n" for name, body in rules)


def damaged(rng, text):
    start = rng.randrange(len(text) + 1)
    return text[:start] + rng.choice(SCRAPS) + text[start + rng.randint(0, 4) :]


def inflated(rng, text):
    """One part many times over, numbered so that the copies differ, or many times nested."""
    cuts = [it for it, char in enumerate(text) if char in " |\n("] if rng.random() < 0.6 else []
    cuts = cuts or range(len(text))
    at = rng.randrange(len(cuts))
    start, end = cuts[at], cuts[min(at + rng.randint(1, 4), len(cuts) - 1)]
    part = text[start:end] or "a"
    times = min(rng.choice([30, 90, 900, 5000, 10**6]), MAX_SOURCE_LENGTH // (len(part) + 8))
    letters = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    middle = rng.choice(
        [
            lambda: part * times,
            lambda: part * times,
            lambda: "".join(part.replace("a", next(letters), 1) for _ in range(times)),
            lambda: "(" * times + part + f"){count(rng)}" * times,
        ]
    )()
    return text[:start] + middle + text[end:]


def make_input(kind, number, *, large=True):
    rng = Random(f"{kind} {number}")
    text = {"gbnf": gbnf, "yacc": yacc, "lark": lark}.get(kind, regex)(rng)
    if kind == "pattern" and rng.random() < 0.6:
        text = f"^(?:{text})$"
    if rng.random() < 0.05 and large:
        text = inflated(rng, text)
    for _ in range(rng.choice([0, 0, 0, 0, 1, 3])):
        text = damaged(rng, text)
    return text


def run_input(kind, source):
    """Returns "refused", "stopped" for a refusal in mid-reply, or "ran". Raises for a finding."""
    rng, outcome = random.Random(0), "refused"
    try:
        if kind == "pattern":
            output = schema_of({"type": "string", "pattern": source})
        else:
            output = text_output(kind, source)
        matcher, text = COMPILER.matcher((kind, source), output.rule, "auto"), b""
        outcome = "stopped"
        for _ in range(STEPS):
            tokens = matcher.forced() or [rng.choice(matcher.mask().nonzero()[0].tolist())]
            assert matcher.allows(tokens[0]), "The mask allows a token that is refused."
            if tokens == [END]:
                break
            matcher.advance(tokens)
            text += VOCABULARY.spell(tokens)
        if matcher.complete() and kind != "pattern":
            output.load(text.decode())
    except (GrammarError, SchemaError):
        return outcome
    return "ran"


if __name__ == "__main__":
    fuzzing.main(__doc__, KINDS, make_input, run_input)
