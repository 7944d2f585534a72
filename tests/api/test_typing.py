"""What a user's type checker sees."""

import os
import subprocess
import sys

from tests.support.examples import ROOT

# Strict mode reports an ignore that is not needed, so each of those lines must be an error.
USERS_FILE = """
from typing import Any, assert_type

from pydantic import BaseModel

import strictcall
from strictcall import Generator, Result


class Order(BaseModel):
    quantity: int
    evidence: strictcall.Quote


async def use(model: strictcall.Model, remote: strictcall.RemoteModel) -> None:
    generate = Generator(model, Order)
    assert_type(generate("Go", temperature=0, on_conflict="tell", sources=["a"]), Order)
    assert_type(generate([{"role": "user", "content": "Go"}]).evidence.start, int)
    assert_type(await generate.acall("Go"), Order)
    assert_type(generate.batch(["a"], progress=True), list[Order])
    assert_type(await generate.abatch(["a"]), list[Order])
    assert_type(generate.batch(["a"], return_exceptions=True), list[Order | Exception])
    assert_type(generate.result("Go"), Result[Order])
    assert_type((await generate.aresult("Go")).fields["/quantity"].confidence, float)
    assert_type(next(generate.stream("Go")), str)
    assert_type(Generator(remote, list[int])("Go"), list[int])
    assert_type(Generator(model)("Go"), str)
    assert_type(Generator(model, strictcall.Regex("a"))("Go"), str)
    assert_type(Generator(model, {"type": "integer"})("Go"), Any)
    assert_type(next(strictcall.extract(model, Order, ["a"], piece_tokens=64)), Result[Order])
    assert_type(model.create_chat_completion([], max_tools=3), dict[str, Any])

    generate("Go", temprature=0)  # type: ignore[call-arg]
    generate("Go", on_length="cut")  # type: ignore[arg-type]
    generate.batch(["a"], max_tokens="9")  # type: ignore[call-overload]
    generate("Go").quantiy  # type: ignore[attr-defined]
    strictcall.extract(model, Order, ["a"], piece_token=64)  # type: ignore[call-overload]
"""


def test_strict_mypy_knows_each_value_and_refuses_a_misspelt_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MYPYPATH", str(ROOT / "adapters"))
    (tmp_path / "app.py").write_text(USERS_FILE)
    flags = ["--strict", "--follow-imports=silent", f"--cache-dir={os.devnull}"]
    # In this process, mypy would leave the recursion limit raised for later tests.
    command = [sys.executable, "-m", "mypy", *flags, "app.py"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
