import contextlib
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest

import strictcall
from strictcall import InvalidRequestError, extract
from tests.released import checkpoint as released
from tests.support.debts import CitedDebt, Debt, debts, ledger, or_smaller, piece_in, run
from tests.support.examples import ROOT
from tests.support.tiny import CHATML, write_tiny_adapter, write_tiny_model


def test_a_conflict_goes_with_its_item_and_warns_from_a_checkpoint_too(model, script, tmp_path):
    script.say(or_smaller)
    for _ in range(2):
        with pytest.warns(strictcall.ConflictWarning, match="wanted 500 at /amount"):
            first, second = run(
                model, "Ann owes 1. Bo owes 500.", checkpoint=tmp_path / "saved", on_conflict="warn"
            )
        assert (first.conflicts, second.conflicts[0].path) == ((), "/amount")


def test_a_checkpoint_serves_only_the_same_text_and_job(model, script, tmp_path):
    def asked(documents, *arguments, **options):
        before = len(script.prompts)
        results = run(model, documents, *arguments, checkpoint=tmp_path / "saved", **options)
        return len(script.prompts) - before, results

    _, first = asked(["Ann owes 1.", "Bo owes 2."])
    assert asked(["Ann owes 1.", "Bo owes 2."], timeout=50) == (0, first)
    count, results = asked(["Cy owes 3.", "Ann owes 1."])
    assert (count, [(it.source, it.value.name) for it in results]) == (1, [(0, "Cy"), (1, "Ann")])
    assert asked("Ann owes 1.", CitedDebt)[0] and asked("Ann owes 1.", instructions="All.")[0]


def test_a_file_that_is_no_checkpoint_is_refused_and_left_alone(model, tmp_path):
    notes, other, newer = (tmp_path / name for name in ("notes", "other", "newer"))
    notes.write_text("My only copy. " * 20)
    run(model, [], checkpoint=newer)
    for path, statement in ((other, "CREATE TABLE a (b)"), (newer, "PRAGMA user_version = 3")):
        database = sqlite3.connect(path)
        database.execute(statement)
        database.close()
    for path, cause in ((notes, "not a database"), (other, "another"), (newer, "format 3")):
        before = path.read_bytes()
        with pytest.raises(InvalidRequestError, match=f"{path.name} cannot be used.*{cause}"):
            extract(model, Debt, [], checkpoint=path)
        assert path.read_bytes() == before


KILLED = """
import os, signal, sys, pytest, strictcall
from tests.support.scripted import Script
from tests.support.debts import Debt, debts, ledger

script = Script()
script.install(pytest.MonkeyPatch())
script.say(debts)
model = strictcall.Model(sys.argv[1])
for result in strictcall.extract(model, Debt, ledger(60), sys.argv[2], piece_tokens=200):
    if result.value.amount == 5:
        os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
"""


def test_it_resumes_after_a_kill_with_nothing_lost_or_repeated(model, script, tiny_path, tmp_path):
    saved = tmp_path / "saved"
    killed = subprocess.run([sys.executable, "-c", KILLED, tiny_path, saved], cwd=ROOT)
    assert abs(killed.returncode) in (getattr(signal, "SIGKILL", 0), signal.SIGTERM)
    assert [it.value.amount for it in run(model, ledger(60), checkpoint=saved)] == list(range(60))
    asked = " ".join(map(piece_in, script.prompts))
    assert "Zoë59 " in asked
    assert "Zoë3 " not in asked


def asks(script, path, saved, document="Ann owes 1.", **settings):
    before = len(script.prompts)
    with strictcall.Model(path, **settings) as model:
        assert len(run(model, document, checkpoint=saved)) == 1
    return len(script.prompts) > before


def test_another_model_gets_no_old_answers(script, tmp_path):
    script.say(debts)
    paths = [tmp_path / folder / "model.gguf" for folder in ("v1", "v2")]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        write_tiny_model(path, seed=seed)
    saved, moved = tmp_path / "saved", shutil.copy(paths[0], tmp_path / "moved.gguf")
    assert asks(script, paths[0], saved)
    assert not asks(script, moved, saved)
    assert asks(script, paths[1], saved)
    for setting in ({"chat_template": f"Be brief.{CHATML}"}, {"locale": "de-DE"}, {"seed": 7}):
        assert asks(script, paths[0], saved, **setting)


def test_another_adapter_gets_no_old_answers(tiny_path, tmp_path):
    adapter, saved = write_tiny_adapter(tmp_path / "adapter.gguf"), tmp_path / "saved"
    for scale in (None, 1, 4, 4):
        settings = {"lora_path": adapter, "lora_scale": scale} if scale else {}
        with strictcall.Model(tiny_path, **settings) as model:
            # The model is made to answer "[]" at once.
            bias = {model.tokenize("]")[0]: 100}
            assert run(model, "Ann owes 1.", checkpoint=saved, logit_bias=bias) == []
    with contextlib.closing(sqlite3.connect(saved)) as database:
        assert database.execute("SELECT count(*) FROM pieces").fetchone() == (3,)


def test_a_models_own_on_conflict_holds_for_a_checkpoint(script, tiny_path, tmp_path):
    script.say(or_smaller)
    assert asks(script, tiny_path, tmp_path / "saved", "Bo owes 500.", on_conflict="allow")
    with pytest.raises(strictcall.ConflictError):
        asks(script, tiny_path, tmp_path / "saved", "Bo owes 500.", on_conflict="raise")


@pytest.mark.parametrize(
    "change",
    [(b'"usage"', b'"usagx"'), (b'[{"text"', b'[ "text"'), (b"Ann", b"Anx"), (b"Ann", b"An\xff")],
)
def test_a_damaged_record_is_refused(model, tmp_path, change):
    saved = tmp_path / "saved"
    run(model, "Ann owes 1.", checkpoint=saved)
    saved.write_bytes(saved.read_bytes().replace(*change))
    with pytest.raises(InvalidRequestError, match="saved cannot be used as a checkpoint"):
        run(model, "Ann owes 1.", checkpoint=saved)


@pytest.fixture
def old(script, tmp_path):
    """A checkpoint of 71d2a87, and the model that it was written with."""
    script.say("[]")
    saved = tmp_path / "saved"
    shutil.copy(released.FOLDER / "71d2a87" / "extract.checkpoint", saved)
    return saved, released.write_model(tmp_path)


def test_a_released_checkpoint_is_migrated(script, old):
    saved, path = old
    with strictcall.Model(path) as model:
        for _ in range(2):
            for document, item_type, options, items in released.JOBS:
                results = run(model, document, item_type, checkpoint=saved, **options)
                assert [it.value for it in results] == items
    assert not script.prompts
    with contextlib.closing(sqlite3.connect(saved)) as database:
        assert database.execute("SELECT count(checksum), count(*) FROM pieces").fetchone() == (5, 6)


def test_a_released_checkpoint_cannot_vouch_for_a_template_or_a_bent_value(script, old):
    saved, path = old
    with strictcall.Model(path, chat_template=f"Be brief.{CHATML}") as model:
        assert run(model, released.JOBS[0][0], checkpoint=saved) == []
    script.say(or_smaller)
    with strictcall.Model(path) as model, pytest.raises(strictcall.ConflictError):
        run(model, "Cy owes 500.", checkpoint=saved)


def test_a_damaged_record_of_a_released_checkpoint_is_refused(old):
    saved, path = old
    saved.write_bytes(saved.read_bytes().replace(b'"usage"', b'"usagx"'))
    with strictcall.Model(path) as model, pytest.raises(InvalidRequestError, match="damaged"):
        run(model, released.JOBS[0][0], checkpoint=saved)


class Embedder:
    """Its repr holds its address."""

    def __init__(self, letter):
        self._letter = letter

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))

    def embed_query(self, text):
        return [1, text.count(self._letter)]


@pytest.mark.parametrize(("per", "reply"), [("item", "[]"), ("document", '{"name": "Ann"}')])
def test_a_ranker_is_known_by_what_it_chooses(scripted, script, tmp_path, per, reply):
    script.say(reply)
    schema = {"type": "object", "properties": {"name": {"type": "string"}}}
    pairs = [(f"Bo {'q' * at} {'z' * (at * 5 % 13)}", {"name": "Bo"}) for at in range(13)]
    asked = []
    for ranker in [Embedder("q"), Embedder("q"), Embedder("z")]:
        options = {"per": per, "examples": pairs, "example_ranker": ranker}
        list(strictcall.extract(scripted, schema, "Ann", tmp_path / "kept", **options))
        asked.append(len(script.prompts))
    assert asked == [1, 1, 2]
