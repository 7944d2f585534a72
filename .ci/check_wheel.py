"""Installs a wheel or git URL in fresh environments outside the checkout, one extra at a time.

python .ci/check_wheel.py dist/strictcall-0.1.0-py3-none-any.whl
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PRELUDE = """
import importlib, strictcall
from pydantic import BaseModel

class Order(BaseModel):
    quantity: int

def missing(module, extra):
    try:
        importlib.import_module(module)
    except ImportError as error:
        assert f"strictcall[{extra}]" in str(error), error
    else:
        raise AssertionError(f"{module} imports without its extra")

path, request = strictcall.starter_model(), "Send 12 kettles to Lisbon"
"""
JOBS = {
    "": """
from strictcall.cli import main
assert main(["demo"]) == 0
missing("langchain_strictcall", "langchain")
missing("llama_index.llms.strictcall", "llamaindex")
""",
    "langchain": """
from langchain_strictcall import ChatLlamaCpp
assert ChatLlamaCpp(model_path=path).with_structured_output(Order).invoke(request).quantity == 12
missing("llama_index.llms.strictcall", "llamaindex")
""",
    "llamaindex": """
from llama_index.core import PromptTemplate
from llama_index.llms.strictcall import LlamaCPP
assert LlamaCPP(model_path=path).structured_predict(Order, PromptTemplate(request)).quantity == 12
missing("langchain_strictcall", "langchain")
""",
    "server": """
import json, socket, subprocess, sys, time, urllib.request
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]
server = subprocess.Popen([sys.executable, "-m", "strictcall", "serve", path, "--port", str(port)])
try:
    for _ in range(300):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                break
        time.sleep(0.2)
    fields = {"messages": [{"role": "user", "content": request}], "grammar": 'root ::= "ok"'}
    url = f"http://127.0.0.1:{port}/v1/chat/completions"
    headers = {"Content-Type": "application/json"}
    post = urllib.request.Request(url, json.dumps(fields).encode(), headers)
    assert json.load(urllib.request.urlopen(post))["choices"][0]["message"]["content"] == "ok"
finally:
    server.terminate()
    server.wait()
""",
}


def main(source):
    address = source if "://" in source else Path(source).resolve().as_uri()
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for extra, job in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            python = Path(folder, "Scripts" if os.name == "nt" else "bin", "python")
            for command in (
                [sys.executable, "-m", "venv", folder],
                [
                    python,
                    "-m",
                    "pip",
                    "install",
                    "-q",
                    "--no-compile",
                    f"strictcall[{extra}] @ {address}",
                ],
                [python, "-c", PRELUDE + job],
            ):
                subprocess.run(command, check=True, cwd=folder, env=clean)
        print(f"strictcall[{extra}] works alone", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
