"""`strictcall doctor MODEL --check`."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

from strictcall import Model
from strictcall.cli import main
from strictcall.cli.check import logits, requests, template
from strictcall.engine.native.context import NativeContext
from strictcall.engine.native.library import bindings
from strictcall.model import runtime_of
from tests.chat import corpus
from tests.support.tiny import ARCHITECTURES, CHATML, write_tiny_model, write_tiny_reranker

STEPS = ["Template", "Call", "Typed", "Batch", "Speed", "Cached", "Drafted"]
GEMMA = CHATML.replace("<|im_start|>", "<start_of_turn>").replace("<|im_end|>", "<end_of_turn>")
ZEPHYR = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)
PLAIN = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
has_checkpoints = pytest.mark.skipif(
    not hasattr(bindings(), "llama_state_seq_get_data_ext"), reason="needs checkpoints"
)


@pytest.fixture
def check(capsys):
    """Gives the exit status, and the report's entries by their labels."""

    def run(path, *options):
        status = main(["doctor", str(path), "--check", *options])
        report = capsys.readouterr().out.partition("\n\n")[2]
        entries = re.sub(r"\n +", " ", report).splitlines()
        return status, dict(re.split(r": +", entry, maxsplit=1) for entry in entries)

    return run


@pytest.fixture
def without_requests(monkeypatch):
    """For the tests of other steps, as these take the longest."""
    for name in ("call", "typed_result", "batch"):
        monkeypatch.setattr(requests, name, lambda _: requests.Outcome("ok", ""))


def statuses(report):
    return [report[step].partition(":")[0] for step in STEPS]


def test_a_real_model_passes(granite, check):
    status, report = check(granite.model_path)
    assert status == 0
    assert set(statuses(report)) <= {"ok", "weak"}
    assert report["Call"] == 'ok: send({"quantity": 12, "city": "Lisbon"})'
    assert report["File"].startswith("granite, Q8_0, ")
    assert report["Verdict"].startswith("No fault was found.")


@has_checkpoints
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_sound_cache_is_no_fault(tmp_path, check, without_requests, kind):
    status, report = check(write_tiny_model(tmp_path / "tiny.gguf", kind))
    assert (status, statuses(report)) == (0, ["ok"] * len(STEPS))


def test_a_weak_model_is_no_fault(tiny_path, check):
    status, report = check(tiny_path)
    assert (status, statuses(report)) == (0, ["ok", *["weak"] * 3, *["ok"] * 3])
    assert "answers were poor" in report["Verdict"]


@pytest.mark.parametrize(
    ("own", "given", "said"),
    [
        (GEMMA, None, "FAULT: it writes <end_of_turn> <start_of_turn>, for which the model has no"),
        (CHATML, GEMMA, "FAULT: it writes <end_of_turn>"),
        (CHATML, ZEPHYR, "FAULT: it writes <|user|>"),
        (CHATML, PLAIN, "FAULT: it leaves out <|im_end|> <|im_start|>"),
        (CHATML.partition("{% if add")[0], None, "FAULT: it does not open the assistant's turn"),
        (CHATML.replace("message.content", "message.text"), None, "FAULT: TemplateError"),
        (None, None, "FAULT: TemplateError: This GGUF has no chat template"),
        # Some models were trained on these, and a right template may replace a wrong one.
        (ZEPHYR, None, "ok"),
        (PLAIN, None, "ok"),
        (GEMMA, CHATML, "ok"),
        (None, CHATML, "ok"),
    ],
    ids=range(11),
)
def test_a_wrong_template_is_a_fault(tmp_path, check, without_requests, own, given, said):
    path = write_tiny_model(tmp_path / "tiny.gguf", template=own)
    status, report = check(path, *(["--set", f"chat_template={given}"] if given else []))
    assert report["Template"].startswith(said)
    assert (status, report["Verdict"]) == (
        (0, "No fault was found.") if said == "ok" else (1, "FAULT in Template.")
    )


def test_a_real_model_under_anothers_template_is_a_fault(granite_path):
    with Model(granite_path, chat_template="chatml", vocab_only=True) as model:
        assert template.check(model, None).status == "fault"


@pytest.mark.filterwarnings("ignore:Tools will be called")
def test_no_real_template_is_a_fault_where_its_markers_are_tokens(tmp_path):
    found = {}
    # Inkling opens its own turn, and gpt-oss and GLM end theirs in unusual ways.
    for name in corpus.chat_templates():
        if not re.search("Inkling|gpt-oss|GLM|Mistral|gemma", name):
            continue
        source = corpus.template(name)
        markers = set(template._MARKER.findall(source)) - {"<|im_start|>", "<|im_end|>"}
        path = write_tiny_model(tmp_path / f"{name}.gguf", template=source, control=sorted(markers))
        with Model(path, vocab_only=True) as model:
            found[name] = template.check(model, None).status
    assert set(found.values()) == {"ok"}, found


def lose_cells(monkeypatch):
    """Cutting a sequence back also loses some of its first cells."""
    trim = NativeContext.trim

    def lossy(context, sequence, length):
        context._remove(context._memory, sequence, 0, length // 2)
        return trim(context, sequence, length)

    monkeypatch.setattr(NativeContext, "trim", lossy)


def spoil_checkpoints(monkeypatch):
    save = NativeContext.save

    def spoilt(context, sequence):
        state = save(context, sequence)
        # Its numbers, between a head and a tail that llama.cpp would check.
        return state[:64] + np.full((len(state) - 96) // 4, 9, np.float32).tobytes() + state[-32:]

    monkeypatch.setattr(NativeContext, "save", spoilt)


@pytest.mark.parametrize(
    ("kind", "corrupt"),
    [("plain", lose_cells), pytest.param("hybrid", spoil_checkpoints, marks=has_checkpoints)],
)
def test_a_corrupt_cache_is_a_fault(tmp_path, check, without_requests, monkeypatch, kind, corrupt):
    corrupt(monkeypatch)
    status, report = check(write_tiny_model(tmp_path / "tiny.gguf", kind))
    assert (status, report["Cached"][:5]) == (1, "FAULT")
    assert report["Verdict"].startswith("FAULT in Cached")


def test_a_real_models_corrupt_cache_is_a_fault(granite_path, monkeypatch):
    lose_cells(monkeypatch)
    # Taking a draft back would lose the cells early, and the engine would then reuse nothing.
    with Model(granite_path, draft=False) as model:
        assert logits.cached(logits.Jobs(runtime_of(model).engine)).status == "fault"


def test_rows_of_a_draft_that_are_mixed_up_are_a_fault(
    tiny_path, check, without_requests, monkeypatch
):
    rows = NativeContext.logits
    monkeypatch.setattr(
        NativeContext, "logits", lambda own: it[::-1] if len(it := rows(own)) > 2 else it
    )
    status, report = check(tiny_path)
    assert (status, report["Verdict"]) == (1, "FAULT in Drafted.")


def test_logits_that_are_not_numbers_are_a_fault(tiny_path, check, monkeypatch):
    rows = NativeContext.logits
    monkeypatch.setattr(NativeContext, "logits", lambda own: rows(own) * np.nan)
    status, report = check(tiny_path)
    assert (status, statuses(report)) == (1, ["ok", *["FAULT"] * 6])


def test_a_step_that_could_not_run_is_named(tiny_path, check):
    status, report = check(tiny_path, "--n-ctx", "128")
    assert status == 0
    assert re.search("Not checked: Call, .*Drafted", report["Verdict"])


def test_the_report_names_no_folder_and_no_text_of_the_users(
    tmp_path, check, without_requests, monkeypatch
):
    folder = tmp_path / "acme merger"
    folder.mkdir()
    path = write_tiny_model(folder / "tiny.gguf")
    secret = ["--set", f"chat_template=hunter2{CHATML}", "--set", f"cache_dir={folder}/cache"]
    status, report = check(path, *secret, "--n-ctx", "4096")
    assert (status, report["Settings"]) == (
        0,
        "n_ctx=4096, chat_template=(given), cache_dir=(given)",
    )
    Path(path).write_bytes(b"GGUF")
    status, broken = check(path)
    assert status == 1
    assert broken["Loading"].startswith(f"FAULT: ...{os.sep}tiny.gguf is cut short")
    monkeypatch.chdir(tmp_path)
    assert check(Path(folder.name, "tiny.gguf")) == (status, broken)
    assert not re.search("acme|hunter2", str([report, broken]))


def test_what_cannot_be_checked_is_refused(tmp_path, tiny_path, capsys):
    reranker = write_tiny_reranker(tmp_path / "reranker.gguf")
    for arguments, said in [
        ([], "Name the model"),
        ([reranker], "for chat models"),
        ([tiny_path, "--set", "vocab_only=true"], "needs the weights"),
        ([tiny_path, "--set", "n_ctz=1"], "n_ctz"),
    ]:
        assert main(["doctor", "--check", *arguments]) == 1
        assert said in capsys.readouterr().err
