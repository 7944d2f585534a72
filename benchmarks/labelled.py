"""Cuts Banking77, SNIPS and SROIE's receipts into tasks: a schema, examples and held-out cases."""

import datetime
import gzip
import json
import random
import re
from typing import NamedTuple

from dateutil import parser
from pydantic import BaseModel

from benchmarks import snips

EXAMPLES_OF_A_LABEL = 5
# Longer receipts cost more, and are left out.
LONGEST_RECEIPT = 550


class Task(NamedTuple):
    schema: dict
    examples: list
    cases: list


class Receipt(BaseModel):
    company: str
    date: datetime.date
    address: str
    total: float


def intents(data, labels, cases, seed=0):
    """The intents take turns, so any start of the cases is even."""
    messages = _lines(data / "banking77.jsonl.gz")
    drawn = random.Random(seed).sample(sorted({it["answer"] for it in messages}), labels)

    def pairs(split):
        own = [it for it in messages if it["split"] == split]
        groups = [[it for it in own if it["answer"] == label] for label in drawn]
        turns = zip(*groups, strict=True)
        return [(it["text"], {"intent": it["answer"]}) for turn in turns for it in turn]

    # Sorted, since the order of the cases must not show in the schema.
    choices = {"intent": {"enum": sorted(drawn)}}
    schema = {"type": "object", "properties": choices, "required": ["intent"]}
    return Task(schema, pairs("train")[: EXAMPLES_OF_A_LABEL * labels], pairs("test")[:cases])


def slots(data, examples, cases):
    """A task for each of the seven schemas. `cases` is their sum."""
    known, asked = (snips.load(data / "snips.jsonl.gz", it) for it in ("tuning", "held-out"))
    tasks = []
    for intent in sorted({case["intent"] for case in asked[:cases]}):
        shown = [it for it in known if it["intent"] == intent][:examples]
        own = [it for it in asked[:cases] if it["intent"] == intent]
        pairs = ([(it["text"], it["answer"]) for it in part] for part in (shown, own))
        tasks.append(Task(snips.schema(own[0]), *pairs))
    return tasks


def receipts(data, examples, cases):
    """Each is from another shop, so that no example gives an answer away."""
    short = [it for it in _lines(data / "receipts.jsonl.gz") if len(it["text"]) <= LONGEST_RECEIPT]
    shops = list({it["answer"]["company"][:6]: it for it in short}.values())
    random.Random(0).shuffle(shops)
    pairs = [(it["text"], _typed(it["answer"])) for it in shops]
    return Task(Receipt.model_json_schema(), pairs[:examples], pairs[examples:][:cases])


def _typed(answer):
    day = parser.parse(
        answer["date"], dayfirst=not re.match(r"20\d\d(?:-|[01]\d{3}$)", answer["date"])
    ).date()
    total = float(re.sub(r"[^\d.-]", "", answer["total"]))
    return answer | {"date": day.isoformat(), "total": total}


def _lines(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return list(map(json.loads, lines))
