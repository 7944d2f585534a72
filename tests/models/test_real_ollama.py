"""A store that Ollama itself has written. It needs `ollama` on the PATH, such as conda-forge's."""

import shutil
import socket
import subprocess
import time

import httpx
import pytest

from strictcall import Model
from strictcall.models import names

OLLAMA = shutil.which("ollama")
pytestmark = pytest.mark.skipif(not OLLAMA, reason="needs ollama")
MODELFILE = '''FROM {path}
PARAMETER temperature 0
PARAMETER repeat_penalty 1
PARAMETER num_ctx 512
PARAMETER num_predict 24
PARAMETER stop "."
SYSTEM """You are Marta, who lives in Porto."""
MESSAGE user Hello
MESSAGE assistant Olá!
'''


@pytest.fixture
def ollama(tmp_path, monkeypatch, starter_path):
    """The address of a server on loopback that has created `marta` from the starter."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    store = str(tmp_path / "store")
    monkeypatch.setenv("OLLAMA_MODELS", store)
    environment = {"HOME": str(tmp_path), "OLLAMA_HOST": url, "OLLAMA_MODELS": store}
    environment["OLLAMA_NO_CLOUD"] = "1"
    modelfile = tmp_path / "Modelfile"
    modelfile.write_text(MODELFILE.format(path=starter_path), encoding="utf-8")
    with subprocess.Popen([OLLAMA, "serve"], env=environment) as server:
        try:
            for _ in range(100):
                if not subprocess.call([OLLAMA, "list"], env=environment):
                    break
                time.sleep(0.1)
            subprocess.check_call([OLLAMA, "create", "marta", "-f", modelfile], env=environment)
            yield url
        finally:
            server.terminate()


def test_a_name_answers_as_it_does_in_ollama(ollama):
    assert "ollama:marta:latest" in [found.name for found in names.downloaded()]
    question = {"role": "user", "content": "What is your name, and where do you live?"}
    body = {"model": "marta", "messages": [question], "stream": False, "keep_alive": 0}
    body["options"] = {"num_thread": 1}
    theirs = httpx.post(f"{ollama}/api/chat", json=body, timeout=120, trust_env=False).json()
    with Model("ollama:marta") as model:
        ours = model.create_chat_completion([question])
        assert model.n_ctx() == 512
    assert ours["usage"]["prompt_tokens"] == theirs["prompt_eval_count"]
    assert ours["choices"][0]["message"]["content"] == theirs["message"]["content"]
