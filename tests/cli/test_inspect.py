import io
import json

import pytest

from strictcall.cli import main
from tests.chat import corpus


def test_inspect_shows_the_dialect_of_a_template_file(tiny_path, tmp_path, capsys):
    file = tmp_path / "mön template.jinja"
    file.write_bytes(corpus.template("Qwen3.5-4B").replace("\n", "\r\n").encode("utf-8-sig"))
    assert main(["inspect", tiny_path, "--chat-template", str(file)]) == 0
    shown = capsys.readouterr().out
    for text in ("tags", "inferred", "<think> ... </think>", "<parameter=city>\nLisbon\n"):
        assert text in shown


def test_inspect_says_why_the_dialect_is_generic_and_what_is_checked_after(
    tiny_path, tmp_path, capsys
):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps({"properties": {"tags": {"type": "array", "uniqueItems": True}}}))
    assert main(["inspect", tiny_path, "--schema", str(file)]) == 0
    shown = capsys.readouterr().out
    assert "shows no tool calls" in shown and "uniqueItems at #/properties/tags" in shown


@pytest.mark.parametrize("name", ["Qwen3-Coder", "Qwen-Qwen2.5-7B-Instruct"])
def test_inspect_names_the_lengths_that_unquoted_strings_are_not_held_to(
    tiny_path, tmp_path, capsys, name
):
    file, long = tmp_path / "schema.json", {"type": "string", "maxLength": 600}
    fields = {"code": {"$ref": "#/$defs/code"}, "note": {**long, "minLength": 2}, "free": long}
    file.write_text(
        json.dumps({"properties": fields, "$defs": {"code": {**long, "pattern": "^a"}}})
    )
    template = corpus.folder() / f"{name}.jinja"
    main(["inspect", tiny_path, "--schema", str(file), "--chat-template", str(template)])
    listed = [line.strip() for line in capsys.readouterr().out.splitlines() if " at #" in line]
    unquoted = ["maxLength at #/$defs/code", "minLength at #/properties/note"]
    assert listed == (unquoted if "Coder" in name else [])


def test_an_ascii_terminal_gets_escapes(tiny_path, tmp_path, monkeypatch):
    file = tmp_path / "schema.json"
    file.write_text(json.dumps({"properties": {"città": {"type": "array", "uniqueItems": True}}}))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["inspect", tiny_path, "--schema", str(file)]) == 0
    terminal.seek(0)
    assert r"uniqueItems at #/properties/citt\xe0" in terminal.read()


@pytest.mark.parametrize(
    ("option", "content", "error"),
    [
        ("--schema", "{", "is not JSON"),
        ("--schema", "[]", "must hold a JSON object"),
        ("--schema", None, "cannot be read"),
        ("--chat-template", "", "is empty"),
        ("--chat-template", "{% if", "is broken"),
    ],
)
def test_inspect_names_a_bad_file(tiny_path, tmp_path, capsys, option, content, error):
    if content is not None:
        (tmp_path / "file").write_text(content)
    assert main(["inspect", tiny_path, option, str(tmp_path / "file")]) == 1
    assert error in capsys.readouterr().err
