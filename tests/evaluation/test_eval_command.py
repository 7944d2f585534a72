import json

import pytest

from strictcall.cli import main

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.fixture
def command(tmp_path, monkeypatch, script, starter_path):
    """Its model is right about Oslo only where it is shown an example."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    (tmp_path / "cases.csv").write_text("input;city\nTo Rome;Rome\nTo Oslo;Oslo\n")
    script.say(lambda it: json.dumps({"city": "Oslo" if is_taught(it) else "Rome"}))
    return ["eval", "--schema", "schema.json", "--cases", "cases.csv", str(starter_path)]


def is_taught(prompt):
    return -1 < prompt.find("To Rome") < prompt.find("To Oslo")


def test_one_table_with_and_without_examples(command, capsys, tmp_path):
    more = ["--examples", "cases.csv", "--min-accuracy", "1", "--save", "out.json"]
    assert main([*command, *more]) == 0
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [it.removeprefix(command[-1]).split()[:2] for it in rows] == [
        ["0", "50.0%"],
        ["2", "100.0%"],
    ]
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert [it["report"]["accuracy"] for it in runs] == [0.5, 1]


def test_too_low_an_accuracy_fails(command, capsys):
    assert main([*command, "--min-accuracy", "0.9", "--details"]) == 1
    out, error = capsys.readouterr()
    assert '"To Oslo"' in out
    assert "below 0.9" in error


def test_a_missing_model_keeps_the_results_before_it(command, capsys):
    assert main([*command, "missing.gguf"]) == 1
    out, error = capsys.readouterr()
    assert "50.0%" in out
    assert "missing.gguf" in error


def test_the_cases_are_not_overwritten(command, capsys):
    assert main([*command, "--save", "cases.csv"]) == 1
    assert "would overwrite" in capsys.readouterr().err
