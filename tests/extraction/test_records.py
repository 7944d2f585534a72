import csv
import datetime
import io
import json
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field

import strictcall
from strictcall import extract
from strictcall.cli import main
from strictcall.documents.document import joined, page

FILLER = "The yard was swept and the gate was shut. "


class Invoice(BaseModel):
    number: strictcall.Quote
    date: datetime.date | None
    total: Decimal


class Fee(BaseModel):
    name: str
    amount: int


class Contract(BaseModel):
    law: strictcall.Quote = Field(description="The state whose law governs")
    penalty: int | None
    fees: list[Fee]
    signers: list[str]


def records(model, kind, documents, *more, **options):
    return list(extract(model, kind, documents, *more, per="document", **options))


def spelled(text, field):
    return text[field.start : field.end], field.page


def contract(prompt):
    text, _, asked = prompt.rpartition("Text:\n")[2].partition("Extract ")
    if asked.startswith("every Fee"):
        fees = re.findall(r"(\w+) costs (\d+)\.", text)
        return json.dumps([{"name": name, "amount": int(amount)} for name, amount in fees])
    if asked.startswith("every signers"):
        return json.dumps(re.findall(r"(\w+) signs\.", text))
    if asked.startswith("the law"):
        return json.dumps({"law": "Ohio" if "Ohio" in text else None})
    return '{"penalty": null}' if asked else "Yes"


@pytest.fixture
def small(script, starter_path):
    with strictcall.Model(starter_path, n_ctx=1024) as model:
        yield model


def test_each_document_gives_a_record_with_its_places(small, script, tmp_path):
    script.say('{"number": "A-17", "date": "2024-03-05", "total": 1200.50}')
    pages = [page(1, "Invoice A-17 of 5. März 2024\nNet 1.200,50"), page(2, "Total 1.200,50")]
    document = joined(pages)
    example = ("Invoice B-2, total 9", {"number": "B-2", "date": None, "total": 9})
    options = {"locale": "de-DE", "examples": [example], "return_exceptions": True}
    arguments = (small, Invoice, [" ", document], tmp_path / "kept")
    error, result = records(*arguments, **options)
    assert (error.index, result.source) == (0, 1)
    assert result.value.total == Decimal("1200.50")
    assert (result.value.number.source, result.value.number.page) == (1, 1)
    assert spelled(document.text, result.fields["/total"]) == ("1.200,50", 2)
    assert spelled(document.text, result.fields["/date"]) == ("5. März 2024", 1)
    assert "Invoice B-2" in script.prompts[0]
    asked = len(script.prompts)
    assert records(*arguments, **options)[1] == result
    assert len(script.prompts) == asked
    with pytest.raises(strictcall.InvalidRequestError, match="no text"):
        next(extract(small, Invoice, ["", document], per="document"))


def test_an_unstated_field_is_null_or_an_error(small, script):
    script.say('{"number": "A-17", "date": "2020-01-01", "total": 40}')
    documents = ["Invoice A-17, total 40", "Invoice A-17"]
    result, error = records(small, Invoice, documents, return_exceptions=True)
    assert result.value.date is None
    assert [(it.path, it.wanted) for it in result.conflicts] == [("/date", "2020-01-01")]
    assert "does not state 'total'" in str(error)


def test_a_long_document_is_read_field_by_field(small, script):
    script.say(contract)
    first = "Ann signs. " + "".join(f"Oil costs {n}. {FILLER * 9}" for n in (5, 5, 7, 8, 9))
    last = f"{FILLER * 25}The law of Ohio governs. {FILLER * 25}Bob signs. Ann signs."
    document = joined([page(1, first), page(2, last)])
    example = {"law": "Utah", "penalty": 3, "fees": [], "signers": ["Eve"]}
    (result,) = records(small, Contract, document, examples=[("Eve signs in Utah. 3", example)])
    value = result.value
    assert (value.law, value.law.page, value.penalty) == ("Ohio", 2, None)
    assert [fee.amount for fee in value.fees] == [5, 5, 7, 8, 9]
    assert value.signers == ["Ann", "Bob"]
    assert spelled(document.text, result.fields["/signers/1"]) == ("Bob", 2)
    starts = [result.fields[f"/fees/{at}/name"].start for at in range(5)]
    assert starts == [it.start() for it in re.finditer("Oil", document.text)]


def test_what_cannot_be_done_is_refused(small):
    class Nested(BaseModel):
        contract: Contract

    with pytest.raises(strictcall.ContextOverflowError, match="'contract' has a list inside"):
        records(small, Nested, FILLER * 120)
    with pytest.raises(strictcall.InvalidRequestError, match="per must be"):
        extract(small, Fee, "", per="page")


def test_a_folder_becomes_a_table(script, starter_path, tmp_path, capsys):
    script.say('{"name": "=SUM(A1)", "amount": -5}')
    (tmp_path / "fee.json").write_text(json.dumps(Fee.model_json_schema()))
    for name, text in {"a.txt": "=SUM(A1) costs -5.", "b.txt": " ", ".hidden": "x"}.items():
        (tmp_path / name).write_text(text)
    command = ["extract", str(starter_path), str(tmp_path), "--schema", str(tmp_path / "fee.json")]
    assert main([*command, "--per", "document", "--format", "csv"]) == 1
    out, err = capsys.readouterr()
    done, failed = csv.DictReader(io.StringIO(out.removeprefix("\ufeff")))
    assert (done["name"], done["amount"], done["(error)"]) == ("'=SUM(A1)", "-5", "")
    assert failed["(file)"].endswith("b.txt")
    assert failed["(error)"]
    assert err.endswith("1 done, 1 failed.\n")
    assert main([*command, "--per", "document"]) == 1
    done, failed = map(json.loads, capsys.readouterr().out.splitlines())
    assert (done["value"]["name"], done["fields"]["/name"]["end"]) == ("=SUM(A1)", 8)
    assert failed["error"]


def test_granite_reads_an_invoice(granite):
    text = "Invoice number: A-17\nDate: March 5, 2024\nTotal: $1,200.50"
    (result,) = records(granite, Invoice, text)
    assert result.value == Invoice(number="A-17", date="2024-03-05", total="1200.50")
    assert spelled(text, result.fields["/total"]) == ("1,200.50", None)
