"""Every Python block of the README and the docs runs. Ray's page runs with Ray's tests."""

import re

import pytest

from tests.support.examples import ROOT, blocks, python_blocks, run_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
WITH_CODE = [page for page in PAGES if python_blocks(page) and page.name != "ray.md"]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_python_block_is_spelled_so_that_it_is_skipped(page):
    languages = {language for language, _ in blocks(page)}
    assert {language for language in languages if language.lower().startswith("py")} <= {"python"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
