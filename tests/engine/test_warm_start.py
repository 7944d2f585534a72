import os
import random
import shutil
import subprocess
import sys
import warnings

import numpy as np
import pytest

from strictcall import Generator, InvalidRequestError, Model
from strictcall.engine.cache.store import CacheStore
from tests.support.engine import Submitted
from tests.support.fake_context import FakeContext
from tests.support.fake_engine import Request, run_together, running
from tests.support.tiny import ARCHITECTURES, write_tiny_model

PREFIX = random.Random(0).choices(range(3, 259), k=400)
SETTINGS = {"n_threads": 1, "n_ctx": 1024}


def ask(path, folder, question, **settings):
    with Model(path, cache_dir=folder, **SETTINGS, **settings) as model:
        return Submitted(model, [*PREFIX, *[question] * 20], 4).wait()


def ask_a_fake(folder, prompt, *, most=2**20, fingerprint=b"1" * 32, **fields):
    with running(FakeContext(sequences=2), CacheStore(folder, most, fingerprint)) as worker:
        return run_together(worker, [Request(prompt, 3, **fields)])[0]


def cached(request):
    return request.last.progress.cached_tokens


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_new_engine_starts_from_the_disk_with_the_same_logits(tmp_path, kind):
    path, folder = write_tiny_model(tmp_path / "model.gguf", kind), tmp_path / "a [new]" / "földer"
    first, second, third, again = (ask(path, folder, question) for question in (5, 6, 7, 5))
    assert first.progress.cached_tokens == 0
    # Where state cannot be cut, the second prompt shows where prompts part.
    if kind != "window":
        assert second.progress.cached_tokens == (400 if kind == "plain" else 0)
    assert (third.progress.cached_tokens, again.progress.cached_tokens) == (400, 412)
    for warm, cold in [(again, first), (third, ask(path, None, 7))]:
        np.testing.assert_allclose(warm.scores[0], cold.scores[0], atol=0.02)


def test_two_processes_share_a_folder(tiny_path, tmp_path):
    code = """if True:
        import sys, strictcall
        model = strictcall.Model(sys.argv[1], cache_dir=sys.argv[2], n_threads=1)
        strictcall.Generator(model, bool)("Read this. " * 60 + sys.argv[3])
    """
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", code, tiny_path, tmp_path]
    processes = [subprocess.Popen([*command, question]) for question in ("Yes?", "Yes?")]
    assert [process.wait(120) for process in processes] == [0, 0]
    with Model(tiny_path, cache_dir=tmp_path) as model:
        assert Generator(model, bool).result("Read this. " * 60 + "No?").usage.cached_tokens > 600


@pytest.mark.parametrize("change", ["weights", "setting"])
def test_other_weights_or_settings_do_not_use_a_file(tmp_path, change):
    path = write_tiny_model(tmp_path / "model.gguf")
    ask(path, tmp_path, 5)
    settings = {"rope_freq_base": 5000} if change == "setting" else {}
    if change == "weights":
        status = os.stat(path)
        write_tiny_model(tmp_path / "model.gguf", seed=1)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.warns(RuntimeWarning, match="other weights or settings"):
        assert ask(path, tmp_path, 5, **settings).progress.cached_tokens == 0
    assert ask(path, tmp_path, 5, **settings).progress.cached_tokens > 400


def flip(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "cut short"),
        (lambda data: data[:30], "cut short"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"x", "damaged"),
        (lambda data: b"GGUF" * 99, "no cache file"),
        (flip(8), "version 0"),
        (flip(20), "other weights"),
        (flip(47), "damaged"),
        (flip(100), "damaged"),
        (flip(-5), "damaged"),
    ],
)
def test_a_bad_file_is_passed_over_and_replaced(tmp_path, damage, reason):
    cold = ask_a_fake(tmp_path, PREFIX)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    with pytest.warns(RuntimeWarning, match=f"{file.name} is passed over.*{reason}"):
        request = ask_a_fake(tmp_path, PREFIX)
    assert (cached(request), request.text) == (0, cold.text)
    warm = ask_a_fake(tmp_path, PREFIX)
    assert (cached(warm), warm.text) == (392, cold.text)


def test_a_warning_that_is_an_error_fails_that_request_alone(tmp_path):
    ask_a_fake(tmp_path, PREFIX)
    next(tmp_path.iterdir()).write_bytes(b"")
    store = CacheStore(tmp_path, 2**20, b"1" * 32)
    with warnings.catch_warnings(action="error"), running(FakeContext(), store) as worker:
        failed, other = run_together(worker, [Request(PREFIX, 3), Request([1], 3)])
    assert (type(failed.steps[-1]), len(other.text)) == (RuntimeWarning, 3)


def test_the_folder_is_bounded_and_keeps_what_was_used_last(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(10_000))
    (stale := tmp_path / "old.strictkv-part").touch()
    os.utime(stale, (0, 0))
    for number, token in enumerate([1, 2, 1, 3]):
        ask_a_fake(tmp_path, [token] * 400, most=5000)
        for file in tmp_path.glob("*.strictkv"):
            os.utime(file, (0, min(file.stat().st_mtime, number)))
    assert sum(file.stat().st_size for file in tmp_path.glob("*.strictkv*")) <= 5000
    assert ((tmp_path / "notes.txt").exists(), stale.exists()) == (True, False)
    found = [cached(ask_a_fake(tmp_path, [token] * 400, most=5000)) for token in (1, 3, 2)]
    assert found == [392, 392, 0]
    with pytest.warns(RuntimeWarning, match="larger than cache_dir_bytes=5000"):
        ask_a_fake(tmp_path, [4] * 2000, most=5000)


def test_what_killed_writers_leave_counts_towards_the_limit(tmp_path):
    for number in range(12):
        ask_a_fake(tmp_path, [number] * 400, most=6000)
        assert sum(file.stat().st_size for file in tmp_path.iterdir()) <= 6000
        # As if the process had been killed before its last step.
        (file,) = tmp_path.glob("*.strictkv")
        file.rename(file.with_suffix(".strictkv-part"))


def test_a_file_serves_only_the_scope_that_wrote_it(tmp_path):
    found = [cached(ask_a_fake(tmp_path, PREFIX, scope=it)) for it in ("a", "b", "", "a", "b", "")]
    assert found == [0, 0, 0, 392, 392, 392]
    with running(FakeContext(), CacheStore(tmp_path, 2**20, b"1" * 32)) as worker:
        loaded = [run_together(worker, [Request(PREFIX, 1, scope=it)])[0] for it in "ac"]
    assert list(map(cached, loaded)) == [392, 0]


def test_short_prompts_images_and_uncached_requests_leave_nothing(tmp_path):
    ask_a_fake(tmp_path, PREFIX[:200])
    ask_a_fake(tmp_path, [*PREFIX[:100], -(2**62), *PREFIX])
    ask_a_fake(tmp_path, PREFIX, persistent=False)
    assert not list(tmp_path.iterdir())
    with_image = [*PREFIX, *[-(2**62)] * 50, 5]
    assert [cached(ask_a_fake(tmp_path, with_image)) for _ in range(2)] == [0, 400]
    assert cached(ask_a_fake(tmp_path, PREFIX, persistent=False)) == 0


def test_a_batch_writes_its_shared_prefix_once(tmp_path):
    with running(FakeContext(), CacheStore(tmp_path, 2**20, b"1" * 32)) as worker:
        run_together(worker, [Request([*PREFIX, *[it] * 30], 2) for it in range(40)])
    assert len(list(tmp_path.iterdir())) == 1


def test_a_folder_that_cannot_be_used_is_named(tiny_path, tmp_path):
    with pytest.raises(InvalidRequestError, match=r"cache_dir=.*cannot be a folder"):
        Model(tiny_path, cache_dir=tiny_path)
    folder = tmp_path / "cache"
    store = CacheStore(folder, 2**20, b"1" * 32)
    shutil.rmtree(folder)
    folder.touch()
    with pytest.warns(RuntimeWarning, match="Nothing could be kept"):
        store.put(PREFIX, b"state", "")
        store.wait()
