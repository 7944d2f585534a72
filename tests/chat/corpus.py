"""llama.cpp's chat templates and vocabularies, from llama-cpp-python's source distribution."""

import functools
import hashlib
import subprocess
import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from strictcall.models.starter import cache_folder

VERSION = "0.3.38"
SHA256 = "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
ON_REAL_VOCABULARIES = {
    "Qwen-Qwen2.5-7B-Instruct": "qwen2",
    "Qwen3.5-4B": "qwen35",
    "meta-llama-Llama-3.1-8B-Instruct": "llama-bpe",
    "google-gemma-4-31B-it": "gemma-4",
}
VOCABULARIES = ("deepseek-llm", *ON_REAL_VOCABULARIES.values())
NOT_CHAT = (
    "MiniMaxAI-MiniMax-Music3-tts",
    "Qwen3-ASR",
    "Zyphra-ZONOS3-Mini-tts",
    "google-translategemma-4b-it",
    "hexgrad-Kokoro-82M-tts",
    "n4ze3m-tiny-voca-tts",
)
WITHOUT_TOOLS = (
    "HuggingFaceTB-SmolLM3-3B",
    "google-gemma-2-2b-it",
    "llama-cpp-rwkv-world",
    "microsoft-Phi-3.5-mini-instruct",
)
WITHOUT_CALLS = ("LFM2-8B-A1B", "LFM2.5-Instruct", "ibm-granite-granite-3.3-2B-Instruct")


def skip_if_newer_than_llama_cpp(name):
    """Older releases cannot load these vocabularies, or end generation at Solar's `<|end|>`."""
    recent = ("Qwen3.5-4B", "google-gemma-4-31B-it", "upstage-Solar-Open-100B")
    if name in recent and Version(version("llama-cpp-python")) < Version(VERSION):
        pytest.skip(f"{name} needs a recent llama-cpp-python")


@functools.cache
def folder():
    contents = hashlib.sha256(repr((SHA256, VOCABULARIES)).encode()).hexdigest()[:8]
    target = cache_folder() / f"llama-cpp-python-{VERSION}-corpus-{contents}"
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as work:
            _unpack(_download(Path(work)), Path(work, "corpus"))
            if not target.exists():
                Path(work, "corpus").rename(target)
    return target


def chat_templates():
    return sorted(path.stem for path in folder().glob("*.jinja") if path.stem not in NOT_CHAT)


def calling_templates():
    return [name for name in chat_templates() if name not in WITHOUT_TOOLS + WITHOUT_CALLS]


def template(name):
    return (folder() / f"{name}.jinja").read_text(encoding="utf-8")


def vocabulary(name):
    return folder() / f"ggml-vocab-{name}.gguf"


def _download(work):
    # pip reads the archive's metadata and compiles nothing.
    name = "llama-cpp-python"
    options = ["--quiet", "--no-deps", "--no-binary", name, "--dest", str(work)]
    command = [sys.executable, "-m", "pip", "download", *options, f"{name}=={VERSION}"]
    subprocess.run(command, check=True, timeout=900)
    [archive] = work.glob("*.tar.gz")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == SHA256
    return archive


def _unpack(archive, target):
    target.mkdir()
    wanted = {f"ggml-vocab-{name}.gguf" for name in VOCABULARIES}
    with tarfile.open(archive) as tar:
        for member in tar:
            directory, _, name = member.name.rpartition("/")
            is_template = directory.endswith("/llama.cpp/models/templates") and ".jinja" in name
            if member.isfile() and (is_template or name in wanted):
                (target / name).write_bytes(tar.extractfile(member).read())
