from pathlib import Path

from strictcall.cli import main
from strictcall.models import names


def test_what_is_pulled_is_listed_under_a_name_that_opens_it(hub, ollama_pull, go_offline, capsys):
    parts = [f"big-Q8_0-0000{part}-of-00002.gguf" for part in (1, 2)]
    hub.add("acme/big-GGUF", *parts, "mmproj-F16.gguf", data=b"x" * 1500)
    hub.add("acme/odd", "weights.gguf", data=b"x" * 10)
    ollama_pull("ollama.example/library/tiny/1b", model=b"x" * 200)
    assert main(["pull", "acme/big-GGUF", "acme/odd"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert [Path(path).name for path in printed] == [parts[0], "weights.gguf"]

    go_offline()
    assert main(["list"]) == 0
    listing, hints = capsys.readouterr()
    rows = [row.split(maxsplit=2) for row in listing.splitlines()[1:]]
    assert [row[:2] for row in rows] == [
        ["acme/big-GGUF:Q8_0", "3.00kB"],
        ["acme/odd:weights.gguf", "10.0B"],
        ["ollama:tiny:1b", "200B"],
    ]
    assert [str(names.resolve(name).path) for name, _, _ in rows] == [row[2] for row in rows]
    assert "granite: chat and tools" in hints


def test_a_failed_pull_is_one_line(hub, capsys):
    assert main(["pull", "acme/missing:Q8_0"]) == 1
    assert capsys.readouterr().err.startswith("strictcall: Could not download")


def test_every_command_that_loads_takes_a_name(hub, weights, capsys):
    hub.add("acme/tiny", "tiny-Q8_0.gguf", data=weights)
    for command in ("inspect", "doctor"):
        assert main([command, "acme/tiny:Q8_0"]) == 0
        assert "tiny-Q8_0.gguf" in capsys.readouterr().out
