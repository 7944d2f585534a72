"""Runs each recipe on the starter model. The server's and Ray's run with those tests."""

import runpy
import sys
from pathlib import Path

import pytest

RECIPES = [
    path
    for path in sorted(Path(__file__).parents[1].glob("cookbook/*.py"))
    if "ray" not in path.stem and "server" not in path.stem
]
EXPECTED = {
    "extraction": "city='Lisbon'",
    "functions_agent": "Looking up",
    "pydantic_program": "songs=[Song(",
    "rag_langchain": "sources=['",
    "rag_llamaindex": "sources=['",
    "streaming": "'city': 'Lisbon'}",
    "tool_agent": "4173",
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_recipe(recipe, starter, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(recipe), starter.model_path])
    runpy.run_path(str(recipe), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.strip()
    assert EXPECTED.get(recipe.stem, "") in printed
