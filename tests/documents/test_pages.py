"""Files in `sources=`, in messages and in `extract`, and the pages of their quotes."""

import json
import pickle

import httpx
import pytest
from langchain_core.documents import Document
from pydantic import BaseModel

import strictcall
from strictcall import InvalidRequestError, Quote
from strictcall.cli import main
from strictcall.wire.history import read_content
from tests.support.http import serving
from tests.support.sample_files import SCAN, file_part, pdf
from tests.support.shop import user

PAGES = ("The yard was swept.", "Mira Holt ordered 40 crates.")
QUOTED = {"type": "string", "format": "quote"}
NAME = {"type": "object", "properties": {"name": QUOTED}, "required": ["name"]}


class CrateOrder(BaseModel):
    """A customer's order of crates."""

    customer: Quote
    quantity: int


@pytest.fixture
def path(tmp_path):
    (tmp_path / "orders.pdf").write_bytes(pdf(*PAGES))
    return tmp_path / "orders.pdf"


def test_granite_quotes_a_pdf_with_its_page(granite, path):
    ask = strictcall.Generator(granite, CrateOrder)
    quote = ask("Who ordered crates?", sources=[path], temperature=0).customer
    assert "Mira Holt" in quote and quote.page == 2
    assert strictcall.read_document(path).text[quote.start : quote.end] == quote
    assert pickle.loads(pickle.dumps(quote)).page == 2


def test_granite_extracts_from_a_pdf_with_pages(granite, path, tmp_path):
    for _ in range(2):
        (result,) = strictcall.extract(granite, CrateOrder, path, tmp_path / "checkpoint")
        assert (result.value.customer, result.value.quantity) == ("Mira Holt", 40)
        assert result.value.customer.page == 2


def test_the_same_text_has_the_page_of_its_own_source(script, scripted):
    script.say('{"customer": "Mira Holt", "quantity": 40}')
    ask = strictcall.Generator(scripted, CrateOrder)
    sources = [Document(PAGES[1], metadata={"page": 6}), PAGES[1]]
    sources.append(strictcall.read_document(pdf(PAGES[1])))
    assert [ask("Who?", sources=it).customer.page for it in sources] == [7, None, 1]


def test_a_later_piece_has_its_page(script, scripted):
    item = '{"customer": "Mira Holt", "quantity": 40}'
    script.say(lambda prompt: f"[{item}]" if "Mira Holt ordered 40" in prompt else "[]")
    document = strictcall.read_document(pdf(*[PAGES[0]] * 5, PAGES[1], PAGES[0]))
    (result,) = strictcall.extract(scripted, CrateOrder, document, piece_tokens=20)
    quote = result.value.customer
    assert (document.text[quote.start : quote.end], quote.page) == ("Mira Holt", 6)


def test_the_command_names_a_scan_or_skips_it(script, starter_path, path, tmp_path, capsys):
    script.say('[{"name": "Mira Holt"}]')
    path.write_bytes(pdf(SCAN, PAGES[1]))
    schema = tmp_path / "schema.json"
    schema.write_text(json.dumps(NAME))
    command = ["extract", str(starter_path), "--schema", str(schema), str(path)]
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "orders.pdf has a picture and no text on page 1" in printed.err and not printed.out
    assert not main([*command, "--skip-scans"])
    assert json.loads(capsys.readouterr().out)["quotes"][0]["page"] == 2


def test_a_scan_is_an_image_which_a_text_model_refuses(scripted, path):
    path.write_bytes(pdf("Cover", SCAN))
    content = [file_part(path.read_bytes())]
    text, (image,) = read_content(content, "user")
    assert "Cover" in text and image.url.startswith("data:image/")
    with pytest.raises(InvalidRequestError, match=r"a\.pdf .* no text on page 2"):
        scripted.create_chat_completion(messages=user(content))
    with pytest.raises(InvalidRequestError, match=r"orders\.pdf .* no text on page 2"):
        strictcall.Generator(scripted, CrateOrder)("Who?", sources=[path])


def test_http_takes_bytes_and_never_a_name(script, scripted, path):
    script.say('{"name": "Mira Holt"}')
    output = {"type": "json_schema", "json_schema": {"name": "Name", "schema": NAME}}
    named = [
        {"type": "file", "file": {key: name}}
        for key in ("filename", "file_data", "file_url", "file_id", "path", "uri")
        for name in (str(path), path.as_uri())
    ]
    with serving(scripted) as url, httpx.Client(base_url=url) as http:

        def post(content, **fields):
            body = {"messages": user(content), "max_tokens": 20, **fields}
            return http.post("/chat/completions", json=body)

        for part in named:
            for response in (post([part]), post("Who?", sources=[part])):
                assert response.status_code in (200, 400) and "Mira Holt ord" not in response.text
        assert post("Who?", sources=[str(path)]).status_code == 200
        assert not any("crates" in prompt for prompt in script.prompts)
        part = file_part(path.read_bytes())
        for content, fields in [([part], {}), ("Who?", {"sources": [part]})]:
            response = post(content, response_format=output, **fields)
            assert response.json()["choices"][0]["quotes"][0]["page"] == 2
