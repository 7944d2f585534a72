"""Passages that disagree, and totals that leave out the tax."""

import json
import pickle
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall.documents.document import joined, page

FILLER = "The yard was swept and the gate was shut. "
OHIO = "This agreement is governed by the laws of the State of Ohio. "
TEXAS = "Texas law governs this agreement. "
TABLE = "HT\tTVA 20 %\tTTC\nSomme\t410.00\t82.00\t492.00"


class Contract(BaseModel):
    governing_law: str = Field(description="The state whose laws govern the agreement")


class Bill(BaseModel):
    total: Decimal


def record(model, kind, document, **options):
    return next(strictcall.extract(model, kind, [document], per="document", **options))


def first_state(prompt):
    return json.dumps({"governing_law": re.search("Ohio|Texas", prompt)[0]})


def first_number(prompt):
    return f'{{"total": {re.search(r"[0-9]+", prompt.rpartition("Text:")[2])[0]}}}'


@pytest.fixture
def small(script, starter_path):
    with strictcall.Model(starter_path, n_ctx=1024) as model:
        yield model


@pytest.mark.parametrize("length", [1, 60], ids=["whole", "long"])
def test_passages_that_disagree_are_reported(small, script, tmp_path, length):
    script.say(first_state)
    document = joined([page(1, OHIO + FILLER * length), page(2, FILLER * length + TEXAS)])
    result = record(small, Contract, document, checkpoint=tmp_path / "kept")
    (conflict,) = result.conflicts
    assert (conflict.keyword, conflict.written, conflict.page) == ("disagreement", "Ohio", 2)
    assert document.text[conflict.start : conflict.end] == conflict.wanted == "Texas"
    asked = len(script.prompts)
    assert record(small, Contract, document, checkpoint=tmp_path / "kept") == result
    assert len(script.prompts) == asked
    assert pickle.loads(pickle.dumps(result)) == result


def test_on_conflict_holds_for_a_disagreement(small, script):
    script.say(first_state)
    with pytest.raises(strictcall.ConflictError, match="one gives 'Ohio', and one at offset 61"):
        record(small, Contract, OHIO + TEXAS, on_conflict="raise")
    with pytest.warns(strictcall.ConflictWarning, match="disagree about /governing_law"):
        record(small, Contract, OHIO + TEXAS, on_conflict="warn")


@pytest.mark.parametrize(
    ("other", "reply"),
    [
        ("Ohio law governs this agreement.", "Texas"),
        ("A Texas state law bans this agreement.", "Texas"),
        ("Governing Law and Venue\n", "Governing Law and Venue"),
        ("The law that governs is named above.", "Texas"),
    ],
)
def test_what_is_no_disagreement(small, script, other, reply):
    script.say(*(json.dumps({"governing_law": it}) for it in ("Ohio", reply)))
    assert not record(small, Contract, OHIO + other).conflicts


@pytest.mark.parametrize(
    ("line", "wanted"),
    [("Total\t120", [120]), ("Total\t100.00", []), ("Total items\t2", []), ("Subtotal\t90", [])],
)
def test_a_line_disagrees_if_it_has_the_same_label(small, script, line, wanted):
    script.say(first_number)
    assert [it.wanted for it in record(small, Bill, f"Total\t100\n{line}").conflicts] == wanted


@pytest.mark.parametrize(
    ("first", "text", "total"),
    [
        ("410.00", TABLE, "492.00"),
        ("82.00", TABLE, "492.00"),
        ("410.00", TABLE.replace("TVA", "Tip"), "410.00"),
        ("410.00", TABLE.replace("20", "19"), "410.00"),
    ],
)
def test_a_total_that_is_part_of_a_taxed_sum_is_asked_for_again(
    small, script, monkeypatch, first, text, total
):
    # Scripted logits are always sure.
    monkeypatch.setattr("strictcall.extraction.second_look._SURE", 2)
    script.say(f'{{"total": {first}}}', '{"total": 492.00}')
    result = record(small, Bill, text)
    assert result.value.total == Decimal(total)
    assert result.fields["/total"].start == text.index(total)
    assert (result.fields["/total"].confidence < 0.5) == (total != first)


def test_a_total_of_which_the_model_is_sure_stands(small, script):
    script.say('{"total": 410.00}', '{"total": 492.00}')
    assert record(small, Bill, TABLE).value.total == Decimal("410.00")


def test_granite_sees_a_disagreement(granite):
    text = f"{OHIO}{FILLER}Notwithstanding the foregoing, Texas law governs this Agreement."
    (conflict,) = record(granite, Contract, text).conflicts
    assert {*re.findall("Ohio|Texas", conflict.wanted + conflict.written)} == {"Ohio", "Texas"}
