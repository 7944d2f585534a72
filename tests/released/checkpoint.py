"""Records a release's `extract` checkpoint, which every later release must open.

With that release installed: python -m tests.released.checkpoint COMMIT
"""

import datetime
import json
import os
import sys
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from pydantic import BaseModel

import strictcall
from tests.support.debts import CitedDebt, Debt, run
from tests.support.scripted import Script
from tests.support.tiny import write_tiny_model

FOLDER = Path(__file__).parent


class Payment(BaseModel):
    """A payment."""

    amount: Decimal
    day: datetime.date
    booked: datetime.datetime | None = None


# A document, the type of its items, the options and the items.
JOBS = [
    ("Ann owes 1. Bo owes 2.", Debt, {}, [Debt(name="Ann", amount=1), Debt(name="Bo", amount=2)]),
    ("Nobody owes anything.", Debt, {}, []),
    (
        "Zoë owes 3.",
        CitedDebt,
        {"instructions": "All.", "seed": 3, "on_conflict": "raise"},
        [CitedDebt(sentence="Zoë owes 3.", amount=3)],
    ),
    ("Ann owes 4.", Debt.model_json_schema(), {"max_tokens": 99}, [{"name": "Ann", "amount": 4}]),
    ("2.50 paid on 2024-03-04.", Payment, {}, [Payment(amount="2.50", day="2024-03-04")]),
]


def write_model(folder):
    """The first format knows a model by its file's name and size, so both are fixed."""
    path = write_tiny_model(folder / "tiny.gguf")
    os.truncate(path, 2**22)
    return path


def main(commit):
    script, saved = Script(), FOLDER / commit / "extract.checkpoint"
    script.install(pytest.MonkeyPatch())
    saved.parent.mkdir(exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as folder,
        strictcall.Model(write_model(Path(folder))) as model,
    ):
        for document, item_type, options, items in JOBS:
            plain = [it if isinstance(it, dict) else it.model_dump(mode="json") for it in items]
            script.say(json.dumps(plain, ensure_ascii=False))
            results = run(model, document, item_type, checkpoint=saved, **options)
            assert [it.value for it in results] == items
        script.say(('[{"name": "Cy", "amount": 500}]', '[{"name": "Cy", "amount": 50}]'), "Yes")
        assert run(model, "Cy owes 500.", checkpoint=saved)[0].conflicts


if __name__ == "__main__":
    main(sys.argv[1])
