"""`strictcall extract --per document`: its count, its examples and its review page."""

import csv
import io
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from strictcall.cli import main
from tests.support.sample_files import pdf

MARKUP = "</div><script>document.title='run'</script><img src=x.png>"
FILLER = [(72, 760 - 14 * at, f"Line {at} of the terms.") for at in range(50)]
SCHEMA = {
    "type": "object",
    "properties": {"name": {"type": "string"}, "total": {"type": "number"}},
    "required": ["name", "total"],
}
FILES = {
    "a-sure.pdf": pdf(FILLER, FILLER, [(72, 700, "Name: Mira Holt"), (72, 680, "Total: 40")]),
    "b-<i>&.txt" if os.name == "posix" else "b-&.txt": f"Name: {MARKUP}\nTotal: 7".encode(),
    "c-unsure.txt": b"Name: Ines, or so\nTotal: 9",
    "d-conflict.txt": b"Name: Unit 12\nTotal: 12\nTotal: 15",
    "e-failed.pdf": b"%PDF-1.7 cut",
}


def answer(prompt):
    text = prompt.rpartition("Text:\n")[2]
    total = int(re.search(r"Total: (\d+)", text)[1])
    if not (name := re.search("Name: (.*)", text)):
        return json.dumps({"total": total})
    return json.dumps({"name": name[1].replace(", or so", " Okafor"), "total": total})


@pytest.fixture
def command(script, starter_path, tmp_path, monkeypatch):
    script.say(answer)
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, data in FILES.items():
        Path("in", name).write_bytes(data)
    Path("schema.json").write_text(json.dumps(SCHEMA))
    return ["extract", str(starter_path), "in", "--schema=schema.json", "--per=document"]


@pytest.fixture
def browser():
    path = shutil.which("chromium") or shutil.which("google-chrome")
    if not (path or os.environ.get("STRICTCALL_NEEDS_BROWSER")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path or "chromium", args=flags)


def test_the_run_counts_the_unsure_and_names_their_fields(command, capsys):
    assert main([*command, "--format=csv"]) == 1
    out, err = capsys.readouterr()
    assert err.endswith("4 done (2 unsure), 1 failed.\n")
    assert [it["(unsure)"] for it in csv.DictReader(io.StringIO(out))] == [
        "",
        "",
        "name",
        "total",
        "",
    ]
    assert main(command) == 1
    line = json.loads(capsys.readouterr().out.splitlines()[3])
    assert (line["unsure"], line["conflicts"][0]["start"]) == (["/total"], 31)


def test_a_resumed_run_writes_the_same_page_without_the_model(command, script):
    command += ["--checkpoint=in/kept", "--review=in/review.html"]
    main(command)
    first, asked = Path("in/review.html").read_text("utf-8"), len(script.prompts)
    Path("in/review.html").write_text(first[:100], "utf-8")
    main(command)
    assert (Path("in/review.html").read_text("utf-8"), len(script.prompts)) == (first, asked)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--review=in/c-unsure.txt"], "would overwrite"),
        (["--review=missing/out.html"], "in a folder"),
        (["--review=same", "--checkpoint=same"], "a file each"),
        (["--review=out.html", "--per=item"], "--review needs --per document"),
        (["--unsure-below=80"], "from 0 to 1"),
        (["--examples=schema.json"], "schema.json, line 1"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(command, script, capsys, more, cause):
    assert main([*command, *more]) == 1
    assert cause in capsys.readouterr().err
    assert not script.prompts


@pytest.mark.parametrize(
    ("per", "name", "pairs"),
    [
        ("document", "in/pairs.csv", "input,name,total\nBo owes 3,Bo,3\n"),
        ("item", "pairs.csv", "input,name,total\nBo owes 3,Bo,3\n"),
        ("item", "pairs.jsonl", '{"input": "Bo owes 3", "answer": [{"name": "Bo", "total": 3}]}'),
    ],
)
def test_examples_come_from_a_file(command, script, per, name, pairs):
    if per == "item":
        script.say("[]")
        command[2] = "in/c-unsure.txt"
    Path(name).write_text(pairs)
    main([*command, f"--per={per}", f"--examples={name}"])
    assert '{"name": "Bo", "total": 3}' in script.prompts[0]
    assert not any("input,name" in prompt for prompt in script.prompts)


def test_the_page_in_a_browser(command, browser):
    main([*command, "--review=review.html"])
    page, address = browser.new_page(), Path("review.html").resolve().as_uri()
    requests, complaints = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", complaints.append)
    page.goto(address)

    names = sorted(FILES)
    shown = [Path(it).name for it in page.locator("h2 bdi").all_text_contents()]
    assert shown[:3] == names[:1:-1] and sorted(shown) == names
    assert "damaged" in page.locator("#d4 .problem").text_content()
    assert page.locator("#d1 .text").text_content() == FILES[names[1]].decode()
    assert page.locator("#d1 mark").all_text_contents() == [MARKUP, "7"]
    assert not page.locator("img, i").count()
    assert page.title() == "Review: 4 done (2 unsure), 1 failed"

    def marked_after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return "".join(page.locator("mark.current").all_text_contents())

    assert marked_after("j", "j", "Tab") == "15"
    assert marked_after("Tab") == "Unit 12"
    assert marked_after("j", "j", "j", "k", "Tab", "Enter") == "Mira Holt"
    # The text has been scrolled to its third page.
    mark, text = (page.locator(it).bounding_box() for it in ("mark.current", "#d0 .text"))
    assert text["y"] < mark["y"] < text["y"] + text["height"]

    colour = "getComputedStyle(document.body).backgroundColor"
    light = page.evaluate(colour)
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(colour) != light
    assert (requests, complaints) == ([address], [])
    # Its policy would stop a script that got past the escaping.
    page.evaluate(
        "document.body.append(Object.assign(document.createElement('script'), {text: 'ran = 1'}))"
    )
    assert page.evaluate("typeof ran") == "undefined"
