import itertools
import json
import re

import pytest

import strictcall
from strictcall import InvalidRequestError, extract
from strictcall.cli import main
from strictcall.driver import WINDOW
from strictcall.extraction.pieces import Splitter
from tests.support.debts import FILLER, CitedDebt, Debt, debts, ledger, or_smaller, piece_in, run
from tests.support.planted import CrateOrder, planted


def test_each_item_comes_once_in_order_with_offsets_into_its_whole_text(model, script):
    documents = [ledger(12), "", "Ann owes 7."]
    results = run(model, documents, CitedDebt)
    assert [(it.source, it.value.amount) for it in results] == [
        *((0, amount) for amount in range(12)),
        (2, 7),
    ]
    for result in results:
        quote = result.value.sentence
        assert quote.source == result.source
        assert documents[quote.source][quote.start : quote.end] == quote
        assert json.loads(result.text)["amount"] == result.value.amount
        assert result.fields["/amount"].confidence > 0.9
    assert sum(piece_in(it).count(" owes ") for it in script.prompts) > 13


def test_what_a_text_says_twice_comes_twice(model):
    text = f"Ann owes 5. Ann owes 5. {FILLER * 5}Ann owes 5."
    assert len(run(model, text)) == 3
    starts = [it.value.sentence.start for it in run(model, text, CitedDebt)]
    assert starts == [match.start() for match in re.finditer("Ann", text)]


def test_an_item_that_an_edge_cut_short_is_merged_into_the_fuller_one(model, script):
    names = iter(["Lee", "Ann Lee"])
    script.say(lambda _: json.dumps([{"name": next(names), "amount": 5}]))
    (result,) = run(model, f"{FILLER * 2}Ann Lee owes 5. {FILLER * 2}")
    assert result.value.name == "Ann Lee"


def test_a_model_that_repeats_itself_or_makes_items_up(model, script):
    script.say("[" + '{"name": "Ann", "amount": 5}, ' * 40)
    assert [it.value.name for it in run(model, "Ann owes 5.")] == ["Ann"]
    script.say('[{"name": "John Doe", "amount": 1}]', "No")
    assert run(model, FILLER) == []
    script.say('[{"name": "Ann", "amount": 5}]', "Yes")
    assert len(run(model, "A fiver is what she owes.")) == 1


def test_a_long_reply_gets_more_room_and_a_limit_of_the_users_holds(model, script):
    long = json.dumps([{"name": "Ann" * 60, "amount": 5}])
    script.say(long, long, long, "Yes", debts)
    assert len(run(model, "Ann owes 5.")) == 1
    (error,) = run(model, "Ann owes 5.", max_tokens=9, return_exceptions=True)
    assert isinstance(error, strictcall.TruncatedError)


def test_a_failed_piece_or_document_is_raised_after_the_other_results(model, script, tmp_path):
    script.say(or_smaller)
    documents = ["Ann owes 1.", None, tmp_path / "none.txt", "\ud800", "Bo owes 500.", "Cy owes 2."]
    results = extract(model, Debt, documents, piece_tokens=200)
    assert [it.source for it in itertools.islice(results, 2)] == [0, 5]
    with pytest.raises(InvalidRequestError, match="NoneType") as raised:
        next(results)
    causes = [r"\[1\]", "cannot be read", "surrogate", r"0 to 12 of .*ConflictError", ": 4"]
    assert all(re.search(a, b) for a, b in zip(causes, raised.value.__notes__, strict=True))
    assert raised.value.index == 1
    outcomes = run(model, documents, return_exceptions=True)
    assert [it.index for it in outcomes[1:-1]] == [1, 2, 3, 4]


def test_a_caller_who_stops_early_is_warned_of_the_failures_so_far(model):
    results = extract(model, Debt, [None, "Ann owes 1.", "Bo owes 2."], piece_tokens=200)
    assert next(results).source == 1
    with pytest.warns(strictcall.ExtractionWarning, match=r"documents\[0\].*NoneType"):
        results.close()


def test_only_a_refused_value_that_the_text_gave_fails_a_piece(model, script):
    script.say(('[{"name": "Bo", "amount": 500}]', '[{"name": "Bo", "amount": 50}]'))
    with pytest.raises(strictcall.ConflictError, match="500"):
        run(model, "Bo owes 500.")
    script.say(('["loan"]', '["debt"]'), "Yes")
    (result,) = run(model, "Bo owes 50.", {"enum": ["debt", "gift"]})
    assert (result.value, result.conflicts[0].wanted) == ("debt", "loan")


def test_a_bare_value_stands_for_an_item_with_one_field(model, script):
    script.say(("[5]", '[{"amount": 5}]'))
    schema = {
        "type": "object",
        "properties": {"amount": {"type": "integer"}},
        "required": ["amount"],
    }
    assert [it.value for it in run(model, "Bo owes 5.", schema)] == [{"amount": 5}]


def test_an_item_that_the_model_wanted_outside_an_array_is_not_lost(model, script):
    script.say('{"name": "Bo", "amount": 5}')
    assert [it.value for it in run(model, "Bo owes 5.")] == [Debt(name="Bo", amount=5)]


def test_documents_are_read_as_they_are_needed(model, tmp_path):
    run(model, "Ann owes 1.", checkpoint=tmp_path / "saved")
    for checkpoint in (None, tmp_path / "saved"):
        counter = itertools.count()
        endless = ("Ann owes 1." for _ in counter)
        results = extract(model, Debt, endless, checkpoint, piece_tokens=200)
        assert [it.source for it in itertools.islice(results, 3)] == [0, 1, 2]
        assert next(counter) <= WINDOW + 3
        results.close()


def test_either_frameworks_documents_and_models(model, script, tiny_path):
    from langchain_core.documents import Document
    from llama_index.core import Document as IndexDocument

    from langchain_strictcall import ChatLlamaCpp, LlamaCpp
    from llama_index.llms.strictcall import LlamaCPP

    documents = [Document("Ann owes 1."), IndexDocument(text="Bo owes 2.", metadata={"a": "b"})]
    for kind in (ChatLlamaCpp, LlamaCpp, LlamaCPP):
        assert [it.value.name for it in run(kind(model_path=tiny_path), documents)] == ["Ann", "Bo"]
    assert [len(run(model, document)) for document in documents] == [1, 1]


def test_a_json_schema_keeps_its_references(model, script):
    schema = {
        "properties": {"name": {"$ref": "#/$defs/name"}, "boss": {"$ref": "#"}},
        "$defs": {"name": {"type": "string", "format": "quote"}},
        "type": "object",
    }
    found = '[{"name": "Ann", "boss": {"name": "Bo"}}]'
    script.say(lambda prompt: "Yes" if "Answer Yes or No" in prompt else found)
    (result,) = run(model, "Ann works for Bo.", schema)
    assert result.value["boss"]["name"].start == 14


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "model.gguf"}, "takes a Model"),
        ({"item_type": strictcall.Regex("a")}, "Python type or a JSON Schema"),
        ({"documents": {"a": "b"}}, "documents must be"),
        ({"temprature": 0}, "Did you mean 'temperature'"),
        ({"sources": ["a"]}, "takes no sources"),
        ({"piece_tokens": 0}, "piece_tokens must be"),
        ({"piece_tokens": 9000}, "lower piece_tokens"),
        ({"overlap_tokens": 100}, "over half"),
    ],
)
def test_what_would_fail_every_piece_is_refused_at_once(model, changes, message):
    with pytest.raises(InvalidRequestError, match=message):
        extract(**{"model": model, "item_type": Debt, "documents": [], **changes})


def test_the_progress_bar_counts_documents(model, capsys):
    run(model, [ledger(4), "Ann owes 1."], progress=True)
    assert "2.0/2 documents" in capsys.readouterr().err


@pytest.mark.parametrize("layout", ["prose", "wrapped", "crlf", "paragraphs"])
def test_pieces_overlap_fit_and_begin_and_end_with_sentences(layout):
    text, _ = planted(5, 3000)
    if layout in ("wrapped", "crlf"):
        text = re.sub(r"(.{30,40}) ", r"\1\n", text.replace("\n\n", " "))
    text = {"crlf": text.replace("\n", "\r\n"), "paragraphs": text.replace(". ", ".\n\n")}.get(
        layout, text
    )
    pieces = list(Splitter(lambda it: len(it.split()), 60, 20).pieces(0, text))
    assert (pieces[0].start, pieces[-1].end) == (0, len(text.rstrip()))
    assert all(a.start < b.start < a.end for a, b in itertools.pairwise(pieces))
    for piece in pieces:
        assert piece.text == text[piece.start : piece.end]
        assert len(piece.text.split()) <= 60
        assert piece.text[0].isupper() and piece.text.endswith(".")


def test_the_command_writes_json_lines_and_names_what_failed(model, tiny_path, tmp_path, capsys):
    schema, good, bad = (tmp_path / name for name in ("schema.json", "good.txt", "bad.pdf"))
    schema.write_text(json.dumps(CitedDebt.model_json_schema()), encoding="utf-8-sig")
    good.write_text("Well.\nZoë owes 4.", encoding="utf-16")
    bad.write_bytes(b"%PDF-1.7\n\xe2\xe3\xcf\xd3")
    files = map(str, (bad, good, tmp_path / "none.txt"))
    assert main(["extract", tiny_path, "--schema", str(schema), *files]) == 1
    printed = capsys.readouterr()
    assert json.loads(printed.out) == {
        "file": str(good),
        "source": 1,
        "value": {"sentence": "Zoë owes 4.", "amount": 4},
        "quotes": [
            {"path": "/sentence", "text": "Zoë owes 4.", "source": 1, "start": 6, "end": 17}
        ],
    }
    assert "bad.pdf" in printed.err and "none.txt" in printed.err


def test_granite_finds_planted_facts(granite):
    # The default seed gives both customers one first name, and a model this small mixes them up.
    text, facts = planted(2, 500, seed=1)
    assert [it.value for it in extract(granite, CrateOrder, text)] == facts
