"""The one identity of a model, which keys caches and checkpoints."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from strictcall import Model
from strictcall.chat.render.generic import GENERIC
from strictcall.engine import digests
from strictcall.engine.native.library import bindings
from strictcall.model import runtime_of
from tests.support.splitting import write_split
from tests.support.tiny import CHATML, write_tiny_adapter, write_tiny_model, write_tiny_projector


def identity(source, **settings):
    with Model(source, **settings) as model:
        return runtime_of(model).identity


def flip_a_bit(path):
    """In place, with the size and the time kept."""
    status, data = os.stat(path), bytearray(Path(path).read_bytes())
    data[-1000] ^= 1
    Path(path).write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def reads(monkeypatch, tmp_path):
    """The files that are read whole. A tiny one counts as large."""
    read, paths = digests._read, []
    monkeypatch.setenv("STRICTCALL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(digests.Stamp, "is_settled", lambda _: True)
    monkeypatch.setattr(digests, "_read", lambda stamp: paths.append(stamp.path) or read(stamp))
    return paths


def test_it_is_the_same_in_another_folder_and_process(tiny_path, tmp_path):
    copy = shutil.copy(tiny_path, tmp_path / "another name.gguf")
    code = "import strictcall as s, sys; print(s.Model(sys.argv[1], seed=1)._runtime.identity)"
    printed = subprocess.check_output([sys.executable, "-c", code, copy], text=True)
    assert printed.strip() == identity(tiny_path, seed=1)


def test_what_changes_no_reply_leaves_it_the_same(tiny_path, tmp_path):
    plain = identity(tiny_path)
    speed = {"n_threads": 1, "n_batch": 64, "n_seq_max": 2, "use_mmap": False, "draft": False}
    assert identity(tiny_path, cache_dir=tmp_path, flash_attn=False, **speed) == plain
    assert identity(tiny_path, n_ctx=8192, chat_template=CHATML, lora_scale=2) == plain


def test_each_thing_that_changes_a_reply_changes_it(tiny_path, tmp_path):
    adapter = write_tiny_adapter(tmp_path / "adapter.gguf")
    flip_a_bit(retrained := shutil.copy(adapter, tmp_path / "retrained.gguf"))
    projector = write_tiny_projector(tmp_path / "mmproj.gguf")
    changes = [
        {},
        {"lora_path": adapter},
        {"lora_path": retrained},
        {"lora_path": adapter, "lora_scale": 0.5},
        {"mmproj_path": projector},
        {"mmproj_path": projector, "image_max_tokens": 64},
        {"chat_template": f"Be brief. {CHATML}"},
        {"dialect": dataclasses.replace(GENERIC, call_open="Use: {name}(")},
        {"no_action": False},
        {"function_template": "{{ tools }}"},
        {"kv_overrides": {"tokenizer.ggml.add_bos_token": False}},
        {"n_ctx": 512},
        {"type_k": 8},
        {"rope_freq_base": 5000},
        {"seed": 1},
        {"on_conflict": "allow"},
        {"locale": "de-DE"},
        {"timezone": "Europe/Berlin"},
    ]
    assert len({identity(tiny_path, **change) for change in changes}) == len(changes)


def test_one_bit_of_any_part_changes_it(tiny_path, tmp_path, reads):
    parts, seen = write_split(tiny_path, tmp_path), set()
    for part in parts:
        seen.add(identity(parts[0]))
        flip_a_bit(part)
    assert len(seen | {identity(parts[0])}) == len(parts) + 1


def test_a_file_is_read_only_when_asked_and_only_once(tmp_path, reads):
    path = write_tiny_model(tmp_path / "tiny.gguf")
    Model(path).close()
    assert reads == []
    assert identity(path) == identity(path)
    assert len(reads) == 1


@pytest.mark.parametrize("damage", ["", "[]", json.dumps({"version": 0, "digest": "0"})])
def test_a_record_that_does_not_fit_is_rebuilt(tiny_path, tmp_path, reads, damage):
    before = identity(tiny_path)
    (record,) = (tmp_path / "cache").rglob("*.json")
    record.write_text(damage)
    assert identity(tiny_path) == identity(tiny_path) == before
    assert len(reads) == 2


def test_a_loaded_model_is_not_taken_for_the_file_that_replaced_it(tiny_path, tmp_path):
    adapter = write_tiny_adapter(tmp_path / "adapter.gguf")
    with Model(tiny_path, lora_path=adapter) as old:
        flip_a_bit(adapter)
        with Model(tiny_path, lora_path=adapter) as new:
            assert runtime_of(new)._engine is not runtime_of(old)._engine
            assert runtime_of(new).identity != runtime_of(old).identity


def test_an_adapter_or_a_template_customises_a_model(tiny_path, tmp_path):
    def is_customised(source, **settings):
        with Model(source, **settings) as model:
            return runtime_of(model).is_customised

    adapter = write_tiny_adapter(tmp_path / "adapter.gguf")
    assert not is_customised(tiny_path, seed=1)
    assert is_customised(tiny_path, lora_path=adapter)
    assert is_customised(tiny_path, chat_template="chatml")
    llama = bindings().Llama(tiny_path, lora_path=adapter, verbose=False)
    assert is_customised(llama)
    assert identity(llama, cache_dir=tmp_path) == identity(tiny_path, lora_path=adapter)
    llama.close()
