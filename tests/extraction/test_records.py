import csv
import datetime
import io
import json
import re
from decimal import Decimal

import pytest
from PIL import Image
from pydantic import BaseModel, Field, create_model

import strictcall
from strictcall import extract
from strictcall.cli import main
from strictcall.documents.document import joined, page
from tests.support.sample_files import SCAN, pdf
from tests.support.tiny import write_tiny_model, write_tiny_projector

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
        return json.dumps([{"name": name} for name in re.findall(r"(\w+) signs\.", text)])
    if asked.startswith("the law"):
        return json.dumps({"law": "Ohio" if "Ohio" in text else None})
    return '{"penalty": null}' if asked else "Yes"


@pytest.fixture
def small(script, starter_path):
    with strictcall.Model(starter_path, n_ctx=1024) as model:
        yield model


def test_each_document_gives_a_record_with_its_places(small, script, tmp_path):
    script.say('{"invoice_number": "A-17", "date": "2024-03-05", "total": 1200.50}')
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
    script.say('{"invoice_number": "A-17", "date": "2020-01-01", "total": 40}')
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
    assert err.endswith("1 done (0 unsure), 1 failed.\n")
    assert main([*command, "--per", "document"]) == 1
    done, failed = map(json.loads, capsys.readouterr().out.splitlines())
    assert (done["value"]["name"], done["fields"]["/name"]["end"]) == ("=SUM(A1)", 8)
    assert failed["error"]


@pytest.mark.parametrize(
    ("kind", "value", "spelling"),
    [
        (datetime.date, "2012-01-06", "6th day of\nJanuary, 2012"),
        (datetime.date, "2014-08-03", "August 3 , 2014"),
        (datetime.date, "2018-12-25", "25-DEC-18"),
        (str, "two years", "two (2) years"),
        (str, "Nike Inc", "NIKE, Inc"),
    ],
)
def test_a_value_is_found_in_another_spelling(small, script, kind, value, spelling):
    script.say(json.dumps({"it": value}))
    text = f"Agreed: {spelling} for all."
    (result,) = records(small, create_model("Deal", it=(kind, ...)), text)
    assert spelled(text, result.fields["/it"]) == (spelling, None)


def test_a_vague_name_is_asked_for_with_its_record(small, script):
    script.say('{"invoice_number": "A-17", "date": null, "total": 4}')
    example = ("B-2, 9", {"number": "B-2", "date": None, "total": 9})
    (result,) = records(small, Invoice, "A-17, 4", examples=[example])
    assert '{"invoice_number": "B-2"' in script.prompts[0]
    assert (result.value.number, result.fields["/number"].end) == ("A-17", 4)


def test_a_date_is_looked_up_where_there_is_one(small, script):
    script.say(
        lambda prompt: json.dumps({"start_date": "2024-03-05" if "5 March" in prompt else None})
    )
    text = f"{FILLER * 50}Signed on 5 March 2024. {'The start date binds us all. ' * 90}"
    (result,) = records(small, create_model("Deal", start_date=(datetime.date, ...)), text)
    assert result.value.start_date == datetime.date(2024, 3, 5)


def test_amounts_are_shown_without_their_commas_and_quoted_with_them(small, script):
    script.say('{"line": "Due: $1284.60", "total": "1284.60"}')
    text = "Due: $1,284.60\nOil,2,284.60"
    kind = create_model("Bill", line=(strictcall.Quote, ...), total=(Decimal, ...))
    (result,) = records(small, kind, text)
    assert "Due: $1284.60\nOil,2,284.60" in script.prompts[0]
    assert (result.value.line, result.value.total) == ("Due: $1,284.60", Decimal("1284.60"))
    assert spelled(text, result.fields["/total"]) == ("1,284.60", None)


def test_a_record_that_is_a_list_has_its_places(small, script):
    script.say('["Oil", "Tea"]')
    (result,) = records(small, list[str], "Oil and Tea")
    assert result.fields["/1"].start == 8


def test_a_second_name_in_one_item_is_reported(small, script):
    twice = '[{"name": "Ann", "name": "Bob"}]'
    script.say(lambda prompt: twice if "Ann and Bob" in prompt else "[]")
    kind = create_model("Deal", signers=(list[str], ...))
    (result,) = records(small, kind, f"Ann and Bob sign. {FILLER * 80}")
    assert result.value.signers == ["Ann"]
    assert [(it.path, it.wanted) for it in result.conflicts] == [("/signers/0", "Bob")]


def test_a_description_is_no_answer(small, script):
    kind = create_model("Deal", law=(str | None, Field(description="The state whose law governs")))
    echo = '{"law": "The state whose law governs"}'
    script.say(lambda prompt: echo if "state whose" in prompt else '{"law": "Ohio"}')
    long, short = records(small, kind, [f"{FILLER * 99}Ohio law governs.", "The law governs."])
    assert (long.value.law, short.value.law) == ("Ohio", None)


def test_scans_go_to_a_model_that_sees(tmp_path, encoded):
    write_tiny_projector(tmp_path / "mmproj-tiny.gguf", "whole")
    marks = ["<fake_token_around_image>", "<global-img>"]
    path = write_tiny_model(tmp_path / "tiny.gguf", "window", control=marks, added=["\n\n"])
    files = [tmp_path / f"{colour}.png" for colour in ("red", "blue")]
    for file in files:
        Image.new("RGB", (64, 48), file.stem).save(file)
    kind, kept = create_model("Form", signed=(bool, ...)), tmp_path / "kept"
    with strictcall.Model(path) as model:
        for file, images in zip([*files, *files], [1, 2, 2, 2], strict=True):
            records(model, kind, file, kept, on_conflict="allow")
            assert len(encoded) == images


def test_a_scan_is_refused_to_a_model_that_does_not_see(small, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("Oil costs 5", SCAN))
    with pytest.raises(strictcall.InvalidRequestError, match="no text on page 2"):
        records(small, Fee, tmp_path / "a.pdf")


def test_granite_reads_an_invoice(granite):
    text = "Invoice number: A-17\nDate: March 5, 2024\nTotal: $1,200.50"
    (result,) = records(granite, Invoice, text)
    assert result.value == Invoice(number="A-17", date="2024-03-05", total="1200.50")
    assert spelled(text, result.fields["/total"]) == ("1,200.50", None)
