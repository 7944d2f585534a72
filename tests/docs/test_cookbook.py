"""Each recipe, run with no arguments, prints what its docstring says. Ray's is in tests/ray."""

import pytest

from tests.support.examples import ROOT, check_recipe

RECIPES = [path for path in sorted(ROOT.glob("cookbook/*.py")) if not path.stem.startswith("ray_")]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_recipe(recipe, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    check_recipe(recipe, monkeypatch, capsys)
