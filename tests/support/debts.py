"""Small texts for `extract`, and what a capable model would answer about them."""

import json
import re

from pydantic import BaseModel, Field

from strictcall import Quote, extract

FILLER = "Nothing else happened in the office on that day. "


class Debt(BaseModel):
    name: str
    amount: int = Field(le=100)


class CitedDebt(BaseModel):
    sentence: Quote
    amount: int


def piece_in(prompt):
    return prompt.rpartition("Text:\n")[2].partition("\n\nExtract every")[0]


def debts(prompt):
    """What a capable model would answer."""
    if "Answer Yes or No" in prompt:
        return "Yes" if " owes " in prompt else "No"
    found = list(re.finditer(r"(\w+) owes (\d+)\.", piece_in(prompt)))
    if "Fields: sentence" in prompt:
        items = [{"sentence": it[0], "amount": int(it[2])} for it in found]
    else:
        items = [{"name": it[1], "amount": int(it[2])} for it in found]
    return json.dumps(items, ensure_ascii=False)


def or_smaller(prompt):
    return debts(prompt), debts(prompt).replace("500", "50")


def run(model, documents, item_type=Debt, **options):
    return list(extract(model, item_type, documents, **{"piece_tokens": 200, **options}))


def ledger(count):
    return "".join(f"Zoë{number} owes {number}. {FILLER * (number % 3)}" for number in range(count))
