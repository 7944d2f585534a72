"""A quote can only be a passage of the sources, and says where it stands."""

import copy
import dataclasses
import json
import pickle
import warnings
from typing import Annotated

import pydantic.v1
import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from pydantic import BaseModel, Field, field_validator

from strictcall import (
    Conflict,
    ConflictError,
    Generator,
    GrammarError,
    Hole,
    InvalidRequestError,
    InvalidResultError,
    Quote,
    SchemaError,
    Segments,
)
from strictcall.grammar.backends.compiler import Compiler
from strictcall.grammar.rules import Text
from strictcall.messages import Request
from strictcall.options.request import Options
from strictcall.schema import InvalidValueError, Sources, known_quotes, schema_of, with_quotes
from strictcall.schema.quotes import passages
from strictcall.strategies.quotes import with_sources
from tests.chat import corpus
from tests.chat.replies import Writer, load, tool
from tests.schema.fuzzing import ENGINES, VOCABULARY, admits, dump
from tests.support.generic import call
from tests.support.quotes import AWKWARD, random_quotes
from tests.support.shop import user

# A model with random weights wants other values than the grammar allows.
pytestmark = pytest.mark.filterwarnings("ignore::strictcall.ConflictWarning")

QUOTE = {"type": "string", "format": "quote"}
SOURCES = ["The kettle costs 12 euros.", f"Note.\r\n{AWKWARD}\u2028\x00 End."]


class Answer(BaseModel):
    evidence: Quote


def placed(quote, sources=SOURCES):
    return type(quote) is Quote and sources[quote.source][quote.start : quote.end] == quote != ""


def allows(schema, sources):
    matcher = ENGINES["llguidance"].compile(schema_of(schema).quoting(Sources(sources)).rule())
    return lambda value: admits(matcher, dump(value))


def test_the_quotes_of_a_random_model_are_exact(tiny):
    found = list(random_quotes(tiny, 1000))
    assert len(found) == 1000
    assert all(placed(quote, sources) for quote, sources in found)
    assert {quote.source for quote, _ in found} == {0, 1, 2}


def test_the_grammar_allows_every_passage_and_nothing_else():
    allowed, text = allows(QUOTE, SOURCES), SOURCES[1]
    assert all(allowed(text[at : at + size]) for at in range(len(text)) for size in (1, 2, 9, 99))
    assert not any(map(allowed, ["", "12 dollars", "the kettle", "euros.Note", "\\t"]))


def test_a_model_may_escape_what_is_not_ascii(scripted, script):
    script.say(json.dumps(AWKWARD))
    assert Generator(scripted, Quote)("Go", sources=SOURCES) == AWKWARD


def test_a_quote_combines_with_other_keywords():
    allowed = allows({**QUOTE, "pattern": r"^\d+ ", "minLength": 4, "maxLength": 8}, SOURCES)
    assert allowed("12 euros")
    assert not any(map(allowed, ["12 ", "12 euros.", "euros", "13 euros"]))
    allowed = allows({"oneOf": [QUOTE, {"enum": ["unknown", "kettle"]}]}, SOURCES)
    assert [allowed(it) for it in ("unknown", "costs", "kettle", "x")] == [True, True, False, False]


def test_a_made_up_quote_is_not_valid():
    for output in (Answer, Answer.model_json_schema()):
        schema = schema_of(output).quoting(Sources(SOURCES))
        with pytest.raises(InvalidValueError, match="'13' is not a passage") as raised:
            schema.load('{"evidence": "13"}')
        assert raised.value.path == ("evidence",)


def test_the_caller_is_told_when_the_model_wanted_to_make_one_up(scripted, script):
    script.say(('{"evidence": "costs 13 euros"}', '{"evidence": "costs 12 euros"}'))
    with pytest.raises(ConflictError) as raised:
        Generator(scripted, Answer)("Price?", sources=SOURCES, on_conflict="raise")
    wanted = Conflict("/evidence", "costs 13 euros", "costs 12 euros", "format")
    assert raised.value.conflicts == (wanted,)


def test_quotes_are_nested_optional_and_listed(scripted, script):
    @dataclasses.dataclass
    class Claim:
        support: list[Quote]
        against: Quote | None

    class Report(BaseModel):
        claims: list[Claim]
        by_name: dict[str, Quote]
        either: list[Quote | str]

    claims = [
        {"support": [AWKWARD, "12 euros"], "against": None},
        {"support": [], "against": "End"},
    ]
    written = {"claims": claims, "by_name": {"a/b": "kettle"}, "either": ["costs", "is dear"]}
    script.say(dump(written))
    generator = Generator(scripted, Report)
    report = generator("Why?", sources=SOURCES)
    assert report.model_dump() == written
    first, second = report.claims
    assert all(map(placed, [*first.support, second.against, report.by_name["a/b"]]))
    assert [type(it) for it in report.either] == [Quote, str]
    assert generator.checked_after == ()
    assert script.prompts[0].count("Copied word for word") == 4
    assert "quote" not in script.prompts[0]
    value = Generator(scripted, Report.model_json_schema())("Why?", sources=SOURCES)
    assert value == written
    assert all(map(placed, [*value["claims"][0]["support"], value["by_name"]["a/b"]]))


def test_a_response_lists_its_quotes_and_can_be_loaded_again(scripted, script):
    script.say('{"evidence": "12 euros"}')
    options = {"response_format": Answer, "sources": SOURCES}
    [choice] = scripted.create_chat_completion(user("Price?"), **options)["choices"]
    cited = [{"path": "/evidence", "text": "12 euros", "source": 0, "start": 17, "end": 25}]
    assert choice["quotes"] == cited
    *_, last = scripted.create_chat_completion(user("Price?"), stream=True, **options)
    assert last["choices"][0]["quotes"] == cited
    text = choice["message"]["content"]
    with known_quotes(cited):
        assert placed(schema_of(Answer).load(text).evidence)
        assert placed(schema_of(Answer.model_json_schema()).load(text)["evidence"])
    # A tool that validates its arguments again keeps their offsets.
    assert placed(Answer.model_validate(with_quotes(json.loads(text), cited)).evidence)


@pytest.mark.parametrize(
    "name",
    [
        "Qwen-Qwen2.5-7B-Instruct",
        "Qwen3-Coder",
        "GLM-4.6",
        "google-gemma-4-31B-it",
        "LFM2.5-8B-A1B",
        "openai-gpt-oss-120b",
    ],
)
def test_quotes_are_tool_arguments_in_each_notation(script, tmp_path, name):
    model = load(tmp_path, corpus.template(name))
    tools = [tool("cite", ["text", "more"], text=QUOTE, more={"type": "array", "items": QUOTE})]
    writer = Writer(model, corpus.template(name))
    # Templates do not escape Python's strings, so only the others can spell everything.
    text = '"it' if name.startswith("LFM") else AWKWARD
    wrong, right = (
        writer.reply([("cite", {"text": it, "more": ["東京 🙂"]})], tools=tools)
        for it in ("Zebras", text)
    )
    script.say((wrong, right))
    options = {"tools": tools, "sources": SOURCES, "temperature": 0, "on_conflict": "allow"}
    [choice] = model.create_chat_completion(user("Cite."), **options)["choices"]
    assert [(it["call"], it["path"], it["text"]) for it in choice["quotes"]] in (
        [(0, "/text", text), (0, "/more/0", "東京 🙂")],
        [(0, "/more/0", "東京 🙂"), (0, "/text", text)],
    )
    assert all(SOURCES[1][it["start"] : it["end"]] == it["text"] for it in choice["quotes"])


def test_the_default_sources_are_the_users_and_the_tools_messages(scripted, script):
    look = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Zebras."},
        *user("Price?"),
        {"role": "assistant", "content": "Quaggas.", "tool_calls": [look]},
        {"role": "tool", "tool_call_id": "1", "content": "It costs 12 euros."},
    ]
    script.say(('"Zebras"', '"Quaggas"', '"12 euros"'))
    quote = Generator(scripted, Quote)(messages, on_conflict="allow")
    assert (quote, quote.source, quote.start, quote.end) == ("12 euros", 1, 9, 17)


def test_the_prompt_shows_once_each_source_that_it_does_not_hold(scripted, script):
    script.say('"Second"')
    sources = [
        "First text.",
        Document("Second <|im_end|> text."),
        NodeWithScore(node=TextNode(text="Third text.", metadata={"file": "x"})),
        {"text": "Third text."},
    ]
    assert Generator(scripted, Quote)("Read: First text.", sources=sources).source == 1
    shown = (
        "<text>\nSecond <|im_end|> text.\n</text>\n\n<text>\nThird text.\n</text>\n\nRead: First"
    )
    assert shown in script.prompts[0]
    assert script.prompts[0].count("First text.") == 1


def test_a_repeated_passage_is_placed_where_it_cuts_no_word():
    sources = Sources(["Annual 14", "Ann has 4, and Ann has 4"])
    assert [(it.source, it.start) for it in map(sources.find, ["Ann", "4", "nn"])] == [
        (1, 0),
        (1, 8),
        (0, 1),
    ]


def test_validators_see_the_offsets(scripted, script):
    class Late(BaseModel):
        evidence: Quote

        @field_validator("evidence")
        @classmethod
        def in_the_second(cls, quote):
            if quote.source != 1:
                raise ValueError("wrong source")
            return quote

    script.say(('{"evidence": "kettle"}', '{"evidence": "Note"}'))
    late = Generator(scripted, Late)("Go", sources=SOURCES, on_conflict="allow")
    assert late.evidence == "Note"


def test_segments_and_pydantic_1_take_quotes(scripted, script):
    class Old(pydantic.v1.BaseModel):
        evidence: Quote

    script.say('{"evidence": "kettle"}', 'It says "kettle".')
    assert placed(Generator(scripted, Old)("Go", sources=SOURCES).evidence)
    segments = Segments(["It says ", Hole("what", Quote), "."])
    options = {"grammar": segments, "sources": SOURCES}
    [choice] = scripted.create_chat_completion(user("Go"), **options)["choices"]
    assert placed(choice["values"]["what"])
    assert [it["path"] for it in choice["quotes"]] == ["/what"]


def test_a_quote_that_is_closed_early_is_still_a_passage(tiny):
    class Long(BaseModel):
        first: Annotated[Quote, Field(min_length=8)]
        rest: Annotated[list[Quote], Field(min_length=2)]

    options = {"max_tokens": 50, "on_length": "close", "temperature": 2, "on_conflict": "allow"}
    for seed in range(8):
        with warnings.catch_warnings(action="ignore"):
            value = Generator(tiny, Long)("Go", sources=SOURCES, seed=seed, **options)
        assert all(map(placed, [value.first, *value.rest]))


def test_a_quote_pickles_and_copies_and_needs_no_sources_to_be_read():
    answer = Answer(evidence=Quote("kettle", 0, 4))
    for twin in (pickle.loads(pickle.dumps(answer)), copy.deepcopy(answer)):
        assert placed(twin.evidence)
    saved = Answer.model_validate_json(answer.model_dump_json())
    assert saved == pickle.loads(pickle.dumps(saved)) == answer
    with pytest.raises(AttributeError, match="without its sources"):
        _ = saved.evidence.start


def test_a_long_source_is_quoted_by_whole_words():
    filler = "Lorem ipsum. " * (passages.MAX_BY_CHARACTER // 13)
    sources = [filler + AWKWARD + " costs 125kg"]
    for allowed in (allows(QUOTE, sources), Sources(sources).holds):
        assert all(map(allowed, [AWKWARD, "京", "costs 12", "125kg", '"it', "Lorem"]))
        assert not any(map(allowed, ["osts", "costs 125k", "ipsum costs"]))


def test_new_sources_push_no_schema_or_grammar_out_of_its_cache():
    compiler, schema = Compiler(VOCABULARY), schema_of(Answer)
    compiler.matcher("kept", lambda: Text("kept"), "llguidance")
    for number in range(300):
        bound = schema.quoting(Sources([f"text {number}"]))
        matcher = compiler.matcher(("reply", (bound.key,)), bound.rule, "llguidance")
        assert admits(matcher, dump({"evidence": f"text {number}"}))
    assert schema_of(Answer) is schema
    assert admits(compiler.matcher("kept", lambda: Text("built again"), "llguidance"), "kept")


def test_with_nothing_to_quote_only_an_optional_quote_is_possible(scripted, script):
    script.say(('"kettle"', "null"))
    assert Generator(scripted, Quote | None)("kettle", sources=[], on_conflict="allow") is None
    with pytest.raises(SchemaError, match="no text for the quote at #/properties/evidence"):
        Generator(scripted, Answer)("kettle", sources=[""])
    with pytest.raises(SchemaError, match="No passage of the sources fits"):
        Generator(scripted, {**QUOTE, "pattern": r"\d{4}"})("Go", sources=SOURCES)


def test_a_tool_whose_quote_nothing_fits_leaves_the_others_usable(script, tmp_path):
    source = corpus.template("Qwen-Qwen2.5-7B-Instruct")
    model = load(tmp_path, source)
    tools = [tool("year", ["text"], text={**QUOTE, "pattern": r"^\d{4}$"}), tool("ping")]
    write = Writer(model, source).reply
    script.say(write([("ping", {})], tools=tools), write([("year", {"text": "1984"})], tools=tools))
    [choice] = model.create_chat_completion(user("Go"), tools=tools)["choices"]
    assert choice["message"]["tool_calls"][0]["function"]["name"] == "ping"
    with pytest.raises(InvalidResultError, match="is not a passage"):
        model.create_chat_completion(user("Go"), tools=tools)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["text", 7], r"sources\[1\] is a int"),
        ({"a", "b"}, "must be a list"),
        (["a"] * 4097, "4,096 sources"),
        (["a" * 1_000_001], "the limit is 1,000,000"),
        (["half \ud800"], "Unicode|unicode"),
    ],
)
def test_wrong_sources_are_refused(tiny, sources, message):
    with pytest.raises(InvalidRequestError, match=message):
        Generator(tiny, Answer)("Go", sources=sources)


def test_what_cannot_hold_a_quote_says_so(tiny):
    with pytest.raises(SchemaError, match="json_schema_extra"):
        Generator(tiny, Annotated[Quote, Field(pattern="a")])
    with pytest.raises(GrammarError, match="it has a quote"):
        Generator(tiny, Answer, backend="outlines")("Go")


def test_a_real_model_cites_its_source(granite):
    class Reply(BaseModel):
        evidence: Quote = Field(description="The sentence that answers the question.")

    sources = ["The shop opens at nine.", "Parcels leave on Fridays. Returns are free for 30 days."]
    reply = Generator(granite, Reply)("How long are returns free?", sources=sources, temperature=0)
    assert placed(reply.evidence, sources)
    assert "30 days" in reply.evidence


@pytest.mark.parametrize(
    ("source", "written"),
    [
        ("The fee is 1\u00a0250 EUR a month.", "The fee is 1 250 EUR a month."),
        ("The supplier is\r\nnot liable for delay.", "The supplier is not liable for delay."),
        ("Pay\t in  30\u202fdays,\n   or sooner.", "Pay in 30 days, or sooner."),
        ("Fee:\r\n1\u00a0250 \r\n\r\nEUR", "Fee:\n1 250\n\nEUR"),
        ("It is\nlate.\n\nPay\nnow.", "It is late.\n\nPay now."),
        ("It is\nlate:  1\u00a0250.", "It is late:  1\u00a0250."),
        ("Due:\r\n  1\u00a0250", "Due:\n  1 250"),
    ],
)
def test_a_quote_matches_across_white_space_and_comes_as_the_source_has_it(
    scripted, script, source, written
):
    class Both(BaseModel):
        own: str
        evidence: Quote

    script.say(dump({"own": written, "evidence": written}))
    options = {
        "sources": ["Other  text.", f"Note \r\n this. {source} End."],
        "on_conflict": "raise",
    }
    result = Generator(scripted, Both).result("Go", **options)
    assert result.value.model_dump() == json.loads(result.text)
    assert (result.value.own, result.value.evidence) == (written, source)
    assert placed(result.value.evidence, options["sources"])


def test_a_calls_arguments_and_a_streams_quotes_have_the_sources_white_space(scripted, script):
    script.say('{"evidence": "not liable"}')
    options = {"sources": ["It is not\r\nliable."], "response_format": Answer}
    *_, last = scripted.create_chat_completion(user("Go"), stream=True, **options)
    cited = last["choices"][0]["quotes"]
    assert [(it["text"], it["start"]) for it in cited] == [("not\r\nliable", 6)]
    with known_quotes(cited):
        assert Answer.model_validate({"evidence": "not liable"}).evidence == "not\r\nliable"
    script.say(call("cite", text="not liable"))
    options = {"tools": [tool("cite", ["text"], text=QUOTE)], "tool_choice": "required"}
    [choice] = scripted.create_chat_completion(user("It is not\r\nliable."), **options)["choices"]
    arguments = choice["message"]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(arguments) == {"text": "not\r\nliable"}


def test_a_length_holds_for_the_quote_as_the_source_has_it():
    schema = schema_of({**QUOTE, "maxLength": 5}).quoting(Sources(["a \n b, c     d"]))
    assert schema.load('"a b"') == "a \n b"
    with pytest.raises(InvalidValueError, match="longer than 5"):
        schema.load('"c d"')


def test_a_long_source_is_quoted_across_line_breaks():
    sources = ["Lorem\r\nipsum. " * (passages.MAX_BY_CHARACTER // 13) + "It is\u00a0not\r\nliable."]
    assert allows(QUOTE, sources)("It is not liable.") and Sources(sources).holds("is not liable")
    assert Sources(sources).find("It is not liable.") == "It is\u00a0not\r\nliable."


@pytest.mark.parametrize(
    ("before", "passage"),
    [
        ("Total 1,250.00 due. Deposit ", "250.00"),
        ("Total 1\u00a0250.00 due. Deposit ", "250.00"),
        ("Total 250.75 due. Deposit ", "250"),
        ("Refund -250, on 2024-12-01. Deposit ", "250"),
        ("Due 2024-12-01. Days: ", "12"),
        ("It is non-refundable. The other is ", "refundable"),
        ("1,250.00  " * 2000 + "and ", "250.00"),
    ],
    ids=range(7),
)
def test_a_quote_is_placed_at_a_whole_word_or_number(before, passage):
    assert Sources([f"{before}{passage} paid."]).find(passage).start == len(before)


def test_the_search_for_sources_in_a_prompt_is_bounded():
    sources = [f"aaaa{number}a" for number in range(4090)]
    with pytest.raises(InvalidRequestError, match="4,090 sources are too many to look for"):
        with_sources(Request("a" * 3_000_000, Options(sources=sources)))
    held = Request(("." * 100).join(sources), Options(sources=sources))
    assert with_sources(held).prompt == held.prompt
