"""Installs a wheel or git URL in fresh environments outside the checkout, one extra at a time.

python .ci/check_wheel.py dist/strictcall-0.3.0-py3-none-any.whl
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

path, request = strictcall.starter_model("granite"), "Send 12 kettles to Lisbon"
"""
JOBS = {
    "": """
from strictcall.cli import main
assert main(["demo"]) == 0
missing("langchain_strictcall", "langchain")
missing("llama_index.llms.strictcall", "llamaindex")
missing("llama_index.postprocessor.strictcall", "llamaindex")
missing("llama_index.selectors.strictcall", "llamaindex")
""",
    "extract": """
found = strictcall.extract(strictcall.Model("granite"), Order, [request])
assert [result.value.quantity for result in found] == [12]
""",
    "documents": """
assert strictcall.read_document(b"<html><p>12 kettles", name="a.html").text == "12 kettles"
from strictcall.documents import pdf, sheets, slides, word
""",
    "images": """
import base64, io
from PIL import Image
Image.new("RGB", (64, 64), "red").save(file := io.BytesIO(), "PNG")
url = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "What colour?"}]
answer = strictcall.Generator(strictcall.Model("smolvlm"))
assert "red" in answer([{"role": "user", "content": parts}], temperature=0, max_tokens=16).lower()
""",
    "retrieval": """
def weather(city: str): "Give the weather."
def send(quantity: int): "Send kettles."
reply = strictcall.Model(path).create_chat_completion(
    [{"role": "user", "content": request}], tools=[weather, send], tool_choice="required",
    max_tools=1, temperature=0,
)
assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == "send"
""",
    "langchain": """
from langchain_strictcall import ChatLlamaCpp
llm = ChatLlamaCpp(model_path=path, temperature=0)
assert llm.with_structured_output(Order).invoke(request).quantity == 12
missing("llama_index.llms.strictcall", "llamaindex")
""",
    "llamaindex": """
from llama_index.core import PromptTemplate
from llama_index.llms.strictcall import LlamaCPP
from llama_index.postprocessor.strictcall import LlamaCPPRerank
kettles, weather = LlamaCPPRerank(model="reranker").rerank(request, ["Kettles ship.", "It rains."])
assert kettles > weather
from llama_index.selectors.strictcall import LlamaCPPSelector
assert LlamaCPPSelector(path).select(["weather", "shopping"], "Will it rain today?").ind == 0
llm = LlamaCPP(model_path=path, temperature=0)
assert llm.structured_predict(Order, PromptTemplate(request)).quantity == 12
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
