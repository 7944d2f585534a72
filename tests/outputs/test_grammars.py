import contextlib
import ctypes
import itertools
import random

import llama_cpp
import pytest

from strictcall import Generator, Grammar, GrammarError
from tests.support.shop import user

LARK = """
?start: sum "."
?sum: NUMBER | sum "+" NUMBER -> add
NUMBER: /[0-9]{1,2}/
"""
GBNF = """
root ::= number ("+" number){0,3} "."  # A sum.
number ::= [0-9]{1,2}
"""
YACC = """
%start line
%%
sum: NUMBER | sum '+' NUMBER ;
line: sum "." ;
NUMBER: "/[0-9]{1,2}/" ;
"""
SCRIPT = r"""
/* A small language of
   assignments. */
%start program
%token NAME
%left "+" "/"
%%
SKIP
    : "/\(\*[^*]*\*\)/"   // a comment
    | "///[^\n]*/"
    | "/[ \t\n]*/"        // can match nothing
    ;
NAME: "/[a-z_]+/" ;
UNIT: "/[a-z]+_u/" ;
NUMBER: "/[0-9]+k*?/" | "/[0-9]+\\.[0-9]+/" ;
TEXT: '/"([^"\\]|\\.)*"/' ;
program: %empty | program step ;
step: "let" NAME "=" value ";" | NAME "==" value ';' | UNIT NAME ";" ;
value: NAME | NUMBER | TEXT | value "+" value | value "/" value | "(" value ")" | '\'' ;
%%
int main() { return 0; }
"""


@pytest.mark.parametrize(("source", "syntax"), [(LARK, "lark"), (GBNF, "gbnf"), (YACC, "yacc")])
def test_each_syntax_runs_on_the_starter_model(starter, source, syntax):
    generate = Generator(starter, Grammar(source, syntax))
    text = generate("Write 12+30 and a full stop.", temperature=0, logit_bias={30: 6})
    assert text.endswith(".")
    assert all(part.isdigit() for part in text[:-1].split("+"))
    assert generate.allows("1+22+3.")
    assert not generate.allows("1+.")


@pytest.mark.parametrize(
    ("text", "allowed"),
    [
        ("", True),
        ("  let x=1;\n", True),
        ("let letter = 1.5 / (x+2k) ; // done", True),
        ("x == (* why *) 1 /2;", True),
        (r'let s = "a\"b\\" + ' + "';", True),
        ("metre_u x; metre_u == 3;", True),
        ("let x = 1x5;", False),
        (r"let x = 1\x5;", False),
        (r'let s = "a\";', False),
        ("let x = 1 2;", False),
        ("metre x;", False),
    ],
)
def test_yacc_as_mistral_rs_wrote_it(tiny, text, allowed):
    assert Generator(tiny, Grammar(SCRIPT, "yacc")).allows(text) == allowed


def random_gbnf(pick):
    atoms = ['"a"', '"ab"', '"abc"', '"bc"', '""', "[a-b]", "[^a]", "[c-]", ".", r'"\x61"']

    def options(depth, names):
        return " | ".join(sequence(depth, names) for _ in range(pick.randint(1, 2)))

    def sequence(depth, names):
        return " ".join(item(depth, names) for _ in range(pick.randint(1, 3)))

    def item(depth, names):
        repeat = pick.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{1,}"])
        if depth and pick.random() < 0.3:
            return f"([a-c] ({options(depth - 1, ['root', 'x-1'])}))" + pick.choice(["?", "*"])
        atom = pick.choice(atoms + names)
        return atom if atom in ['""', *names] else atom + repeat

    return f"root ::= {options(1, ['x-1'])}\nx-1 ::= {options(1, [])}\n"


def test_gbnf_allows_just_what_llama_cpp_allows(tiny, tiny_path):
    llama = llama_cpp.Llama(tiny_path, vocab_only=True, verbose=False)
    vocabulary = llama_cpp.llama_model_get_vocab(llama.model)

    def native(source, text):
        sampler = llama_cpp.llama_sampler_init_grammar(vocabulary, source.encode(), b"root")
        assert sampler
        with contextlib.ExitStack() as stack:
            stack.callback(llama_cpp.llama_sampler_free, sampler)
            for token in [*tiny.tokenize(text), llama.token_eos()]:
                data = llama_cpp.llama_token_data(token, 0, 0)
                array = llama_cpp.llama_token_data_array(ctypes.pointer(data), 1, -1, False)
                llama_cpp.llama_sampler_apply(sampler, ctypes.byref(array))
                if data.logit < 0:
                    return False
                llama_cpp.llama_sampler_accept(sampler, token)
        return True

    pick, matches = random.Random(0), 0
    texts = ["".join(chars) for size in range(5) for chars in itertools.product("abc", repeat=size)]
    for _ in range(30):
        source = random_gbnf(pick)
        expected = [text for text in texts if native(source, text)]
        assert list(filter(Generator(tiny, Grammar(source, "gbnf")).allows, texts)) == expected
        matches += len(expected)
    assert matches > 300


def test_gbnf_text_may_run_into_the_literal_after_it(scripted, script):
    script.say("the ending is not the end")
    generate = Generator(scripted, Grammar('root ::= [^"]* "end"', "gbnf"))
    assert generate("Go") == "the ending is not the end"
    script.say("unfinished")
    assert generate("Go", max_tokens=40, logit_bias={scripted.tokenize("end")[0]: 10}).endswith(
        "end"
    )


def test_a_llama_grammar_is_taken_as_it_is(tiny):
    grammar = llama_cpp.LlamaGrammar.from_string('root ::= "oui" | "non"')
    reply = tiny.create_chat_completion(user("Oui?"), grammar=grammar)
    assert reply["choices"][0]["message"]["content"] in ("oui", "non")


@pytest.mark.parametrize(
    ("syntax", "source", "message"),
    [
        ("lark", "start: a\n\na: b", 'line 3: unknown name: "b"'),
        ("lark", "start: a\na: /(/", "line 2: invalid regex"),
        ("lark", 'start: "a"\n%import .secrets.KEY', "line 2: Unknown common regex"),
        ("lark", 'start: "<b>"\n\na: <|im_end|>', "line 3: <|im_end|> names a token"),
        ("lark", "start: a\na[max_tokens=3]: /.*/", "line 2: max_tokens= is not supported"),
        ("lark", '%llguidance {"no_forcing": true}\nstart: "a"', "line 1: %llguidance is not"),
        ("lark", 'start: %json {"$ref": "other.json"}', "line 1: %json is not supported"),
        ("lark", '\n{"grammars": []}', "line 2: expected a rule"),
        ("lark", 'a: "a"', "no start rule"),
        ("gbnf", "root ::= a\n\na ::= b", "line 3: the rule 'b' is not defined"),
        ("gbnf", 'root ::= a\na ::= ("x"\nb ::= "y"', "line 2: a '(' is not closed"),
        ("gbnf", "# digits\nroot ::= [\\d]", "line 2: GBNF has no escape \\d"),
        ("gbnf", '\nroot ::= "a"{3,1}', "line 2: the bounds"),
        ("gbnf", '\nroot ::= "a', "line 2: '\"a' is not understood"),
        ("gbnf", "root ::= <think>", "line 1: <think> names a token"),
        ("gbnf", 'start ::= "a"', "no rule named 'root'"),
        ("gbnf", 'root ::= [ab] x\nx ::= "a" x', "line 2: the rule 'x' never ends"),
        ("gbnf", 'root ::= x?\nx ::= ("a"{1000}){1000}', "line 2: the rule 'x' never ends"),
        ("lark", 'start: "b" | a\n?a: "a" (a | a)+', "line 2: the rule 'a' never ends"),
        ("yacc", '%%\na: "x" | b;\nb: b "y";', "line 3: the rule 'b' never ends"),
        ("yacc", '%%\na: "x"\nb: "y";', "line 3: expected '|' or the ';'"),
        ("yacc", '/* a\nb */\n%%\na: "/(/";', "line 4: The regex '(' cannot be used"),
        ("yacc", '%start b\n%%\na: "x";', "line 1: the rule 'b' is not defined"),
        ("yacc", 'a: "x";', "line 1: expected %start"),
        ("peg", "a", "syntax must be one of"),
    ],
)
def test_an_error_gives_its_line(syntax, source, message):
    with pytest.raises(GrammarError) as raised:
        Grammar(source, syntax)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("syntax", "head", "link", "tail"),
    [
        ("lark", "start: r0\n", 'r{}: r{} | "b"\n', 'r{}: "a"'),
        ("lark", "start: R0\n", 'R{}: (((R{}))) | "b"\n', 'R{}: "a"'),
        ("gbnf", "root ::= r0\n", 'r{} ::= r{} | "b"\n', 'r{} ::= "a"'),
        ("yacc", "%%\n", 'r{}: r{} | "b";\n', 'r{}: "a";'),
    ],
)
def test_a_chain_that_would_overflow_the_stack_is_refused(tiny, syntax, head, link, tail):
    def chain(length):
        links = "".join(link.format(number, number + 1) for number in range(length))
        return Grammar(head + links + tail.format(length), syntax)

    assert Generator(tiny, chain(55)).allows("a")
    with pytest.raises(GrammarError, match="more than 250 deep"):
        chain(8000)
    with pytest.raises(GrammarError, match="the limit is 250,000"):
        chain(20_000)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_works_as_people_save_it(tiny, tmp_path, encoding):
    path = tmp_path / "ma grammaire é.GBNF"
    path.write_bytes('root ::= a # é\r\na ::= "é"\r\n'.encode(encoding))
    assert Generator(tiny, Grammar.from_file(path))("Go") == "é"


@pytest.mark.filterwarnings("ignore:Possible:FutureWarning")
@pytest.mark.parametrize(("source", "syntax"), [(LARK, "lark"), (GBNF, "gbnf"), (SCRIPT, "yacc")])
def test_a_damaged_grammar_compiles_or_is_refused(source, syntax):
    pick, outcomes = random.Random(0), set()
    scraps = [*"\"'\\/[](){}|*+?:;%^-,.<>#\n\0é😀", "::=", "%%", "{9,}", "\\U00110000", "root", ""]
    for _ in range(400):
        chars = list(source)
        for _ in range(pick.randint(1, 3)):
            start = pick.randrange(len(chars))
            chars[start : start + pick.randint(0, 4)] = pick.choice(scraps)
        try:
            Grammar("".join(chars), syntax)
            outcomes.add("compiled")
        except GrammarError:
            outcomes.add("refused")
    assert outcomes == {"compiled", "refused"}
