"""Each format gives its text, or an error that names the file and the cause."""

import base64
import datetime
import io
import zipfile
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from reportlab.pdfgen.canvas import Canvas

import strictcall
from strictcall import InvalidRequestError, read_document
from strictcall.documents.inline import read_file_part
from tests.support.sample_files import SCAN, pdf, picture, saved


def pages_of(document, *words):
    return [document.page_at(document.text.index(word)) for word in words]


def word_file():
    file = docx.Document()
    file.sections[0].header.paragraphs[0].text = "Acme"
    file.sections[0].footer.paragraphs[0].text = "Registered in Porto"
    paragraph = file.add_paragraph("R&D <b> costs ")._p
    paragraph.append(
        parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>5</w:delText></w:r></w:del>")
    )
    paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>7</w:t></w:r></w:ins>"))
    for cell, text in zip(file.add_table(1, 3).rows[0].cells, ["Kettle", "", "9"], strict=True):
        cell.text = text
    return saved(file)


def workbook():
    file = openpyxl.Workbook()
    file.active.append(["Kettle", None, 0.1 + 0.2, datetime.date(2024, 3, 1), 0.21, "=1+1"])
    file.active["E1"].number_format = "0%"
    file.create_sheet("Costs").append(["Rent", 900])
    return saved(file)


def slides():
    file = pptx.Presentation()
    first, second = (file.slides.add_slide(file.slide_layouts[5]) for _ in range(2))
    first.shapes.title.text, second.shapes.title.text = "Plan", "Sales"
    first.notes_slide.notes_text_frame.text = "Be brief"
    table = first.shapes.add_table(1, 2, 0, 3_000_000, 900_000, 900_000).table
    table.cell(0, 0).text, table.cell(0, 1).text = "Kettle", "9"
    data = CategoryChartData()
    data.categories = ["May", "June"]
    data.add_series("Lamps", [3, 4.5])
    second.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 3_000_000, 900_000, 900_000, data)
    return saved(file)


def mail():
    message = EmailMessage()
    message["Subject"] = "Grüße"
    message.set_content("Schöne Grüße", cte="base64", charset="iso-8859-1")
    for name, data in {"a.pdf": pdf("Cover", "Total 9"), "b.pdf": pdf("x", encrypt="y")}.items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message.as_bytes()


def archive(name):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as packed:
        packed.writestr(name, "x")
    return file.getvalue()


def test_a_pdf_has_pages_and_a_blank_one_is_no_error():
    document = read_document(pdf("Café", "", "Total 9"))
    assert document.text.split() == ["Café", "Total", "9"]
    assert pages_of(document, "Café", "Total") == [1, 3]
    with pytest.raises(InvalidRequestError, match="no offset"):
        document.page_at(99)


def test_a_table_that_is_drawn_by_columns_is_read_by_rows():
    cells = [(72, 700, "Kettle"), (72, 680, "Lamp"), (300, 700, "24.90"), (300, 680, "7.00")]
    assert read_document(pdf(cells)).text == "Kettle\t24.90\nLamp\t7.00"


def test_columns_of_prose_do_not_interleave():
    lines = [
        (x, 700 - 14 * row, f"words of the {side} column that fill line {row}")
        for x, side in [(50, "left"), (320, "right")]
        for row in range(4)
    ]
    assert read_document(pdf(lines)).text.splitlines() == [line[2] for line in lines]


def test_what_was_typed_into_a_form_is_read():
    file = io.BytesIO()
    canvas = Canvas(file)
    canvas.drawString(72, 700, "Name:")
    canvas.acroForm.textfield(value="Mira Holt", x=150, y=695, height=18)
    canvas.save()
    assert read_document(file.getvalue()).text.split() == ["Name:", "Mira", "Holt"]


def test_a_scan_is_named_or_left_out_on_request():
    mixed = pdf("Cover", SCAN, "End")
    with pytest.raises(InvalidRequestError, match=r"a\.pdf .* no text on page 2\..*skip"):
        read_document(mixed, name="a.pdf")
    assert pages_of(read_document(mixed, scans="skip"), "Cover", "End") == [1, 3]
    with pytest.raises(InvalidRequestError, match=r"page 1\..*can see\.$"):
        read_document(pdf(SCAN), scans="skip")


def test_docx():
    expected = "Acme\nR&D <b> costs 7\nKettle\t\t9\nRegistered in Porto"
    assert read_document(word_file()).text == expected


def test_xlsx():
    document = read_document(workbook())
    row = "Kettle\t\t0.3\t2024-03-01\t21%\t[a formula with no saved value]"
    assert document.text == f"Sheet: Sheet\n{row}\nSheet: Costs\nRent\t900"
    assert pages_of(document, "Kettle", "Rent") == [1, 2]


def test_pptx():
    document = read_document(slides())
    assert document.text == "Plan\nKettle\t9\nNotes: Be brief\n\nSales\n\tMay\tJune\nLamps\t3\t4.5"
    assert pages_of(document, "Plan", "Lamps") == [1, 2]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_html(encoding):
    page = "<script>x()</script><p hidden>no</p><p>Café &amp;\n tea</p><table><tr><td>a<td>9 €"
    assert read_document(page.encode(encoding), name="a.html").text == "Café & tea\na\t9 €"


def test_html_keeps_columns_and_exponents():
    page = b"<table><tr><td colspan=2>Total<td>10<sup>2</sup></table>"
    assert read_document(page, name="a.html").text == "Total\t\t10^2"


def test_an_email_may_have_a_bom_and_an_empty_body():
    data = b"\xef\xbb\xbfSubject: Hi\r\nContent-Type: text/html\r\n\r\n<p></p>"
    assert read_document(data, name="a.eml").text == "Subject: Hi"


@pytest.mark.parametrize("encoding", ["base64 ", "BASE64 (as sent)"])
def test_an_email_is_decoded_however_its_encoding_is_spelled(encoding):
    data = f"Subject: Hi\nContent-Transfer-Encoding: {encoding}\n\nS2V0dGxl \n".encode()
    assert read_document(data, name="a.eml").text == "Subject: Hi\n\nKettle"


def test_an_email_is_decoded_and_its_attachments_are_read_or_named():
    document = read_document(mail())
    assert document.text.startswith("Subject: Grüße\n\nSchöne Grüße")
    assert "b.pdf was not read: it is encrypted" in document.text
    assert pages_of(document, "Schöne", "Total", "b.pdf") == [None, 2, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.csv", "a.md", "a.log"])
def test_text(tmp_path, name, encoding):
    (tmp_path / name).write_bytes("a;é\r\n1;2".encode(encoding))
    assert read_document(tmp_path / name).text == "a;é\n1;2"


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.pdf", lambda: pdf("x", encrypt="secret"), "is encrypted"),
        ("a.pdf", lambda: pdf("x")[:200], "is damaged"),
        ("a.pdf", lambda: b"", "is damaged"),
        ("a.pdf", lambda: pdf(""), "has no text"),
        ("a.docx", lambda: word_file()[:2000], "is damaged"),
        ("a.docx", lambda: archive("word/document.xml"), "is damaged"),
        ("a.xlsx", lambda: archive("xl/workbook.xml"), "is damaged"),
        ("a.pptx", lambda: archive("ppt/presentation.xml"), "is damaged"),
        ("a.xlsx", lambda: b"\xd0\xcf\x11\xe0" + "EncryptedPackage".encode("utf-16-le"), "is encr"),
        ("a.doc", lambda: b"\xd0\xcf\x11\xe0", "is in an older Office format"),
        ("a.zip", lambda: archive("a.txt"), "is in none of the formats"),
        ("a.bin", lambda: bytes(range(256)), "is in none of the formats"),
        ("a.html", lambda: b"<script>app()</script>", "has no text"),
        ("a.eml", lambda: b"Just words", "is damaged"),
        ("a.txt", lambda: b"caf\xe9", "is not UTF-8"),
        ("a.png", lambda: saved(picture(), "PNG"), "has a picture and no text"),
    ],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, name, make, cause):
    (tmp_path / name).write_bytes(make())
    with pytest.raises(InvalidRequestError, match=f"{name} {cause}"):
        read_document(tmp_path / name)


@pytest.mark.parametrize(
    ("limit", "make", "cause"),
    [
        ("reading.MAX_BYTES", lambda: b"ab", "limit of 1 bytes"),
        ("reading.MAX_UNPACKED_BYTES", workbook, "unpacks to"),
        ("document.MAX_PAGES", lambda: pdf("a", "b"), "has 2 pages"),
        ("document.MAX_PAGES", slides, "has 2 pages"),
        ("document.MAX_CHARACTERS", word_file, "over 1 characters"),
        ("reading.MAX_XML_BYTES", word_file, "bytes of XML"),
        ("sheets.MAX_CELLS", workbook, "over 1 cells"),
        ("mail.MAX_PARTS", mail, "over 1 parts"),
    ],
)
def test_a_file_past_a_limit_is_refused(monkeypatch, limit, make, cause):
    monkeypatch.setattr(f"strictcall.documents.{limit}", 1)
    with pytest.raises(InvalidRequestError, match=cause):
        read_document(make())


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidRequestError, match=r"none\.pdf cannot be read"):
        read_document(tmp_path / "none.pdf")


def test_a_request_may_hold_only_a_small_office_file():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", "<w:p/>" * 200_000)
    with pytest.raises(strictcall.InvalidRequestError, match="100,000 XML tags"):
        read_file_part({"type": "file", "base64": base64.b64encode(file.getvalue()).decode()})
