"""Every row of a text comes once: equal ones too, and whatever else the model says."""

import json
import random
import re
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import BaseModel

import strictcall
from tests.support.debts import piece_in, run

STATEMENT = (
    "Card statement in EUR\nMetro 2.15\nMetro 2.15\nMetro 2.15\nBakery 4.35\nHotel 310.25\n"
    "Airline 899.95\nTaxi 41.75\nPharmacy 12.45\nBooks 18.25\nFuel 61.35\nCinema 14.55\nGym 39.95"
)
ROW = re.compile(r"([A-Z][a-z]+(?: [a-z]+)?)\W+(\d+[.,]\d\d)")


class Charge(BaseModel):
    merchant: str
    amount: float
    currency: str


def rows(text):
    return [(merchant, float(amount.replace(",", "."))) for merchant, amount in ROW.findall(text)]


def written(found, currency="EUR"):
    return json.dumps([{"merchant": a, "amount": b, "currency": currency} for a, b in found])


def charges(prompt):
    """Without the heading, it guesses the currency."""
    if "Answer Yes or No" in prompt:
        return "Yes"
    piece = piece_in(prompt)
    return written(rows(piece), "EUR" if "EUR" in piece else "USD")


def found(model, text, **options):
    return [(it.value.merchant, it.value.amount) for it in run(model, text, Charge, **options)]


@pytest.mark.parametrize(
    "text",
    [
        STATEMENT,
        "Card statement, amounts in EUR\nMetro ticket 2.15\nMetro ticket 2.15\nBakery 4.35",
        "Toll bridge 2.15\n" * 60,
    ],
    ids=["statement", "heading", "sixty"],
)
def test_equal_rows_all_come(model, script, text):
    script.say(charges)
    assert found(model, text) == rows(text)


@pytest.mark.parametrize("seed", range(8))
def test_rows_come_once_however_the_pieces_fall(model, script, seed):
    rng = random.Random(seed)
    gap = ["   ", ";", ": ", "\n"][seed % 4]
    end = "\n\n" if gap == "\n" else rng.choice(["\n", "\r\n", ". "])
    names, amounts = ["Metro", "Toll bridge"], ["2.50", "2,50", "12.50"]
    lines = (f"{rng.choice(names)}{gap}{rng.choice(amounts)}{end}" for _ in range(14))
    text = "In EUR.\n\n" + "".join(lines)
    script.say(charges)
    assert found(model, text, piece_tokens=90, overlap_tokens=40) == rows(text)


def test_the_rows_after_a_loop_are_read(model, script):
    def loops_at_metro(prompt):
        listed = rows(piece_in(prompt))
        return written(listed[:1] * 99 if "Metro" in piece_in(prompt) else listed)

    script.say(loops_at_metro)
    results = run(model, STATEMENT, Charge)
    assert [(it.value.merchant, it.value.amount) for it in results] == rows(STATEMENT)
    assert all(it.fields for it in results)
    assert "in EUR" in piece_in(script.prompts[-1])


def test_a_loop_that_gets_nowhere_is_an_error(model, script):
    script.say(lambda prompt: "Yes" if "Yes or No" in prompt else written([("Acme", 1.5)] * 999))
    with pytest.raises(strictcall.TruncatedError):
        run(model, "Bakery 4.35", Charge, max_tokens=300)


def says_no(reply):
    return lambda prompt: "No" if "Answer Yes or No" in prompt else reply


def test_a_no_drops_only_the_items_that_the_text_does_not_hold(model, script):
    held = [("Bakery", 4.35), ("Hotel", 1310.2)]
    script.say(says_no(written([*held, ("Acme", 1.5), ("Hotel", 7)])))
    assert found(model, "Bakery 4.35\nHOTEL 1.310,20") == held


def test_a_no_drops_an_item_whose_number_is_a_placeholder(model, script):
    script.say(says_no(written([("Hotel", 1)])))
    assert found(model, "The hotel takes EUR.") == []
    assert found(model, "The hotel takes one EUR.") == [("Hotel", 1)]


def test_a_no_drops_no_single_value_label_or_date(model, script):
    class Visit(BaseModel):
        place: str
        kind: Literal["food", "travel"]
        day: str | None

    script.say(says_no('["Bakery", "Acme"]'))
    assert [it.value for it in run(model, "Bakery 4.35", str)] == ["Bakery"]
    for day in ("null", '"2024-03-04"'):
        script.say(says_no(f'[{{"place": "Bakery", "kind": "food", "day": {day}}}]'))
        assert len(run(model, "Bakery, 04/03/2024", Visit)) == 1


def test_the_built_in_example_never_shows(model, script):
    script.say(
        lambda it: (
            written([("The choir" if "choir" in it else "Bakery", 4.35)])
            if "Text:" in it
            else "Yes"
        )
    )
    assert found(model, "Bakery 4.35 EUR") == [("Bakery", 4.35)]
    assert found(model, "The choir 4.35 EUR") == [("The choir", 4.35)]


def test_a_quote_stands_at_its_own_row_and_has_its_white_space(model, script):
    class Cited(BaseModel):
        merchant: strictcall.Quote
        amount: float

    script.say(
        '[{"merchant": "Toll bridge", "amount": 2}, {"merchant": "Toll bridge", "amount": 3}]'
    )
    results = run(model, "Toll bridge is shut.\nToll bridge 2\nToll\u00a0bridge 3", Cited)
    assert [(it.value.merchant, it.value.merchant.start) for it in results] == [
        ("Toll bridge", 21),
        ("Toll\u00a0bridge", 35),
    ]


def test_numbers_stay_exact_through_a_checkpoint(model, script, tmp_path):
    script.say("[12345678901234567890.10, 12345678901234567890.20]", "Yes")
    for _ in range(2):
        text = "12345678901234567890.10 and 12345678901234567890.20"
        results = run(model, text, Decimal, checkpoint=tmp_path / "saved")
        assert " and ".join(str(it.value) for it in results) == text


def test_granite_gives_every_row_of_a_statement(granite):
    results = strictcall.extract(granite, Charge, STATEMENT)
    assert [(it.value.merchant, it.value.amount) for it in results] == rows(STATEMENT)
