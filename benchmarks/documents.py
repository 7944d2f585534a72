"""Scores one record for each document, and writes the tables of docs/extract.md.

    python -m benchmarks.documents invoices DATA
    python -m benchmarks.documents contracts DATA [--law 30] [--others 15] [--parties 2]
    python -m benchmarks.documents scaling
    python -m benchmarks.documents picture

DATA is a folder with files/, receipts.jsonl.gz and contracts.jsonl.gz. Each record is kept in
--results as it comes, so a run goes on where the last one stopped: delete that file after a change
to the product. The first 30 contracts and receipts are for tuning, and are left out.
"""

import argparse
import bisect
import contextlib
import datetime
import gzip
import json
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import pytest
from dateutil.parser import parse as parse_date
from pydantic import BaseModel, Field, create_model
from text_to_num import alpha2digit

import strictcall
from benchmarks.intervals import share
from benchmarks.invoices import INVOICES, TWO_TOTALS, invoice_pdf, placed
from benchmarks.report import DOCS, publish, table
from strictcall.cli import main as command
from tests.support.sample_files import pdf
from tests.support.scripted import Script, _ScriptedEngine

PAGE = DOCS / "extract.md"
TUNED_ON, INVENTED_TUNED_ON = 30, 6
# With the question and the reply, about all that n_ctx=2048 holds.
BEGINNING_TOKENS = 1400
_IN_FLIGHT = 40
_COMPANY_FORMS = {
    "inc",
    "llc",
    "ltd",
    "limited",
    "lp",
    "corp",
    "corporation",
    "co",
    "company",
    "and",
}


class Invoice(BaseModel):
    number: str
    date: datetime.date | None
    total: Decimal


class Receipt(BaseModel):
    date: datetime.date | None
    total: Decimal


class Agreement(BaseModel):
    governing_law: str | None = Field(
        description="The state or country whose laws govern the agreement"
    )
    effective_date: datetime.date | None = Field(
        description="The date on which the agreement takes effect"
    )
    term: str | None = Field(
        description="How many years or months the agreement lasts until it terminates or expires"
    )
    parties: list[str] = Field(
        description="The companies or people between whom the agreement is made"
    )


class Records:
    """What the model gave for each case, on disk."""

    def __init__(self, arguments, **settings):
        self._path, self._name = arguments.results, arguments.model
        self.model = strictcall.Model(arguments.model, n_threads=arguments.threads, **settings)
        lines = self._path.read_text("utf-8").splitlines() if self._path.exists() else []
        self._kept = {it["key"]: it for it in map(json.loads, lines)}

    def of(self, case, kind, document, **options):
        key = f"{self._name} {case} {','.join(kind.model_fields)}"
        if key not in self._kept:
            (result,) = strictcall.extract(
                self.model, kind, [document], per="document", return_exceptions=True, **options
            )
            self._kept[key] = {"key": key, **_as_data(result)}
            with self._path.open("a", encoding="utf-8") as file:
                print(json.dumps(self._kept[key]), file=file)
        return self._kept[key]


def _as_data(result):
    if isinstance(result, Exception):
        return {"value": {}, "pages": {}, "disagree": [], "error": str(result)}
    return {
        "value": result.value.model_dump(mode="json"),
        "pages": {path[1:]: it.page for path, it in result.fields.items()},
        "confidences": {path[1:]: it.confidence for path, it in result.fields.items()},
        "disagree": [it.as_dict() for it in result.conflicts if it.keyword == "disagreement"],
        "tokens": result.usage.prompt_tokens,
    }


def _cases(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))[TUNED_ON:]


def invoices(arguments):
    records, real, invented, receipts = Records(arguments), [], [], []
    for path in sorted((arguments.data / "files").glob("*.json")):
        (answer,) = json.loads(path.read_text("utf-8"), parse_float=str)
        wanted = {"number": answer["invoice_number"], "date": answer["date"]}
        record = records.of(path.stem, Invoice, path.with_suffix(".pdf"))
        real.append((record, wanted | {"total": answer["amount"]}))
    for name, answer in INVOICES.items():
        record = records.of(name, Invoice, strictcall.read_document(invoice_pdf(name)))
        invented.append((record, dict(zip(Invoice.model_fields, answer, strict=False))))
    for case in _cases(arguments.data / "receipts.jsonl.gz")[: arguments.receipts]:
        date, total = case["answer"]["date"], re.sub(r"[^\d.]", "", case["answer"]["total"])
        day = parse_date(date, dayfirst=not date[:4].isdigit()).date().isoformat()
        record = records.of(case["id"], Receipt, case["text"], locale="en-MY")
        receipts.append((record, {"date": day, "total": total}))
    rows = [
        ["invoice2data's PDFs (tuned on)", *_invoice_cells(real)],
        ["Invented PDFs (tuned on)", *_invoice_cells(invented[:INVENTED_TUNED_ON])],
        ["Other invented PDFs", *_invoice_cells(invented[INVENTED_TUNED_ON:])],
        ['SROIE receipts, as text, with `locale="en-MY"`', *_invoice_cells(receipts)[:-1], "-"],
    ]
    header = ["Documents", "Number", "Date", "Total", "Right values with a page"]
    publish("invoices", table(header, rows), PAGE)


def _invoice_cells(pairs):
    cells, paged = [], []
    for name in Invoice.model_fields:
        read = Decimal if name == "total" else str
        asked = [(record, wanted[name]) for record, wanted in pairs if name in wanted]
        right = [it for it, wanted in asked if read(it["value"].get(name, 0)) == read(wanted)]
        paged += [bool(it["pages"][name]) for it in right]
        cells.append(f"{len(right)} of {len(asked)}" if asked else "-")
    return [*cells, f"{sum(paged)} of {len(paged)}"]


def contracts(arguments):
    records, cases = Records(arguments, n_ctx=2048), _cases(arguments.data / "contracts.jsonl.gz")

    def looked_up(name, case):
        """A long document's fields are read one by one, so each can have its own sample."""
        field = Agreement.model_fields[name]
        kind = create_model("Agreement", **{name: (field.annotation, field)})
        return records.of(case["id"], kind, case["text"])

    def beginning(case):
        text, tokenize = case["text"], records.model.tokenize
        end = bisect.bisect(
            range(len(text)), BEGINNING_TOKENS, key=lambda at: len(tokenize(text[:at]))
        )
        return records.of(f"beginning of {case['id']}", Agreement, text[:end])

    def cell(name, score, pairs):
        return score([(it["value"].get(name), case["answer"]) for it, case in pairs])

    some = cases[: arguments.others]
    samples = {"governing_law": cases[: arguments.law], "effective_date": some, "term": some}
    # A list is gathered from the whole text, which takes twenty times as long.
    samples["parties"] = sorted(some, key=lambda it: len(it["text"]))[: arguments.parties]
    rows = []
    for name, sample in samples.items():
        found = [(looked_up(name, case), case) for case in sample]
        begun = [(beginning(case), case) for case in sample if case in some]
        for title, score in _SCORES[name].items() if sample else ():
            rows.append([title, cell(name, score, found), cell(name, score, begun)])
    header = ["Field", '`per="document"`', "Only the beginning"]
    publish("contracts", table(header, rows), PAGE)


def _words(text):
    return re.findall(r"[^\W_]+", text.casefold().replace(".", ""))


def _is_law(value, answer, most_words=math.inf):
    if not (value and answer["jurisdiction"]):
        return value == answer["jurisdiction"]
    return (
        set(_words(answer["jurisdiction"])) <= set(_words(value))
        and len(_words(value)) <= most_words
    )


def _months(term):
    if term is None:
        return None
    digits = alpha2digit(term.casefold(), "en", threshold=0)
    found = re.search(r"(\d+)\w*\W+(year|month|anniversary)", digits)
    return int(found[1]) * (1 if found[2] == "month" else 12) if found else term


def _parties(pairs):
    def names(listed):
        return {frozenset(_words(it)) - _COMPANY_FORMS for it in listed or ()}

    sets = [(names(value), names(answer["party"])) for value, answer in pairs]
    right = sum(len(given & wanted) for given, wanted in sets)
    given, wanted = (sum(len(pair[side]) for pair in sets) for side in (0, 1))
    return f"{right} of {wanted} names in {len(pairs)} contracts, and {given - right} others"


def _share(is_right):
    return lambda pairs: share([is_right(*pair) for pair in pairs])


_SCORES = {
    "governing_law": {
        "Governing law": _share(_is_law),
        "Governing law, in at most ten words": _share(lambda it, answer: _is_law(it, answer, 10)),
    },
    "effective_date": {"Date": _share(lambda it, answer: it == answer["effective_date"])},
    "term": {"Term": _share(lambda it, answer: _months(it) == _months(answer["term"]))},
    "parties": {"Parties": _parties},
}


def scaling(arguments):
    """Each size runs in a process of its own, so that it has its own peak of memory."""
    rows = []
    for files, pages in ((1, 30), (1, 300), (100, 1), (1000, 1)):
        own = [sys.executable, "-m", "benchmarks.documents", "folder", str(files), str(pages)]
        output = subprocess.run(own, check=True, stdout=subprocess.PIPE, text=True).stdout
        rows.append([f"{files:,}", str(pages), *output.splitlines()[-1].split()])
    header = ["PDFs", "Pages of each", "CPU seconds", "Peak memory (MB)"]
    publish("scaling", table(header, rows), PAGE)


def folder(arguments):
    """The whole command, with a checkpoint and a review page, on scripted logits. Linux only."""
    import resource

    filler = [(50, 760 - 16 * at, f"Clause {at}: the yard is swept weekly.") for at in range(30)]
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        Path(name, "in").mkdir()
        for number in range(arguments.files):
            last = [(50, 780, f"Order {number}. Total: 7"), *filler]
            pages = [filler] * (arguments.pages - 1) + [last]
            Path(name, "in", f"{number}.pdf").write_bytes(pdf(*pages))
        schema = create_model("Order", total=(int, ...)).model_json_schema()
        Path(name, "schema.json").write_text(json.dumps(schema))
        script = Script()
        script.install(patch)
        script.say('{"total": 7}')
        patch.setattr(_ScriptedEngine, "submit", _forgetting(_ScriptedEngine.submit))
        options = {"schema": "schema.json", "checkpoint": "kept", "review": "review.html"}
        words = [f"--{option}={Path(name, file)}" for option, file in options.items()]
        words = ["extract", str(strictcall.starter_model()), "--per=document", *words]
        began = time.process_time()
        if command([*words, str(Path(name, "in"))]):
            raise SystemExit("A file failed.")
        seconds = time.process_time() - began
    print(f"{seconds:.1f} {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f}")


def _forgetting(submit):
    """The test double keeps every prompt, which is not the product's memory."""

    def forget_and_submit(engine, job):
        del engine._seen[:-_IN_FLIGHT], engine._script.prompts[:-1]
        for prompt in list(engine._script._wanted)[:-_IN_FLIGHT]:
            del engine._script._wanted[prompt]
        submit(engine, job)

    return forget_and_submit


def picture(arguments):
    """docs/review.png: the README's command on invented invoices. It needs chromium."""
    from PIL import Image
    from playwright.sync_api import sync_playwright

    words = ["extract", arguments.model, "invoices", "--per=document", "--review=review.html"]
    words += [f"--schema={DOCS.parent / 'cookbook/invoice.json'}"]
    words += [f"--set=n_threads={arguments.threads}"] if arguments.threads else []
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        Path("invoices").mkdir()
        Path("invoices/alder.pdf").write_bytes(invoice_pdf("alder"))
        Path("invoices/harbour.pdf").write_bytes(pdf(*map(placed, TWO_TOTALS)))
        Path("invoices/locked.pdf").write_bytes(pdf("Invoice", encrypt="secret"))
        command(words)
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1120, "height": 600})
            page.goto(Path("review.html").resolve().as_uri())
            page.locator("a").first.focus()
            page.screenshot(path="page.png", full_page=True)
        Image.open("page.png").save(DOCS / "review.png", optimize=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    counts = {invoices: {"receipts": 6}, contracts: {"law": 30, "others": 15, "parties": 2}}
    for run in (invoices, contracts, scaling, folder, picture):
        own = commands.add_parser(run.__name__)
        own.set_defaults(run=run)
        if run is folder:
            own.add_argument("files", type=int)
            own.add_argument("pages", type=int)
        elif run is not scaling:
            own.add_argument("--model", default="granite")
            own.add_argument("--threads", type=int)
        if run in counts:
            own.add_argument("data", type=Path)
            own.add_argument("--results", type=Path, default=Path(".benchmarks/documents.jsonl"))
            for name, count in counts[run].items():
                own.add_argument(f"--{name}", type=int, default=count, help="how many cases")
    arguments = parser.parse_args()
    if "results" in arguments:
        arguments.results.parent.mkdir(exist_ok=True)
    arguments.run(arguments)


if __name__ == "__main__":
    main()
