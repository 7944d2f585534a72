"""Records a release's public surface and its pickles, for `test_released.py` to hold us to.

With that release installed: python -m tests.released.record COMMIT
"""

import argparse
import contextlib
import importlib
import inspect
import json
import pickle
import sys
import tempfile
from pathlib import Path
from typing import get_args

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings, LlamaCppRerank
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from llama_index.postprocessor.strictcall import LlamaCPPRerank
from strictcall import cli
from strictcall.server import create_app
from tests.released import values
from tests.support.shop import Order, count_stock
from tests.support.tiny import write_tiny_model

FOLDER = Path(__file__).parent
# Relative, so that a pickle names no folder.
MODEL = "tiny.gguf"
RERANKER = "reranker.gguf"
MODULES = (
    "strictcall",
    "strictcall.ray",
    "strictcall.server",
    "langchain_strictcall",
    "llama_index.embeddings.strictcall",
    "llama_index.llms.strictcall",
    "llama_index.llms.strictcall.llama_utils",
    "llama_index.postprocessor.strictcall",
    "llama_index.selectors.strictcall",
)


def surface():
    """Each public name, with what a program may rely on."""
    found = {}
    for module in map(importlib.import_module, MODULES):
        own = [name for name, it in vars(module).items() if _is_ours(it) or name.isupper()]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                found |= _described(f"{module.__name__}.{name}", getattr(module, name))
    for name, command in cli._COMMANDS.items():
        command.configure(parser := argparse.ArgumentParser())
        flags = [flag for action in parser._actions for flag in action.option_strings]
        found[f"strictcall {name}"] = {"names": flags}
    with strictcall.Model(MODEL) as model:
        found["routes"] = {"names": [route.path for route in create_app(model).routes]}
    return found


def _is_ours(value):
    return "strictcall" in (getattr(getattr(value, "fget", value), "__module__", None) or "")


def _described(name, value):
    if inspect.isroutine(value):
        parameters = inspect.signature(value).parameters.values()
        named = [it for it in parameters if it.kind not in (it.VAR_KEYWORD, it.VAR_POSITIONAL)]
        tables = (get_args(it.annotation) for it in parameters if it.kind is it.VAR_KEYWORD)
        keywords = [
            key for kinds in tables for it in kinds for key in getattr(it, "__annotations__", ())
        ]
        entry = {
            "positional": [it.name for it in named if it.kind is not it.KEYWORD_ONLY],
            "names": [it.name for it in named] + keywords,
            "required": [it.name for it in named if it.default is it.empty],
            "any_keyword": any(it.kind is it.VAR_KEYWORD for it in parameters),
        }
        return {name: entry}
    if not isinstance(value, type):
        return {name: {}}
    bases = [base.__name__ for base in value.__mro__] if issubclass(value, Exception) else []
    fields = [*getattr(value, "model_fields", ()), *getattr(value, "__dataclass_fields__", ())]
    found = {name: {"names": [*bases, *fields]}}
    for member in dir(value):
        is_public = not member.startswith("_") or member in ("__init__", "__call__")
        if is_public and _is_ours(held := getattr(value, member, None)):
            found |= _described(f"{name}.{member}", held)
    return found


def stored():
    """One of each thing that users are told they may pickle."""
    yes = strictcall.Regex("yes")
    model = strictcall.Model(MODEL, n_ctx=4096, seed=7)
    chat = ChatLlamaCpp(model_path=MODEL, n_ctx=4096, temperature=0)
    return {
        "output_types": output_types(),
        "model": model,
        "model_with_dialect": strictcall.Model(MODEL, dialect=model.dialect),
        "generator": strictcall.Generator(model, yes),
        "chat": ChatLlamaCpp(model_path=MODEL, grammar=yes, max_tokens=9),
        "chat_with_tools": chat.bind_tools([count_stock], tool_choice="any"),
        "structured": chat.with_structured_output(Order),
        "structured_call": chat.with_structured_output(Order, method="function_calling"),
        "llm": LlamaCpp(model_path=MODEL, grammar=yes),
        "embeddings": LlamaCppEmbeddings(model_path=MODEL, pooling_type=1),
        "index_llm": LlamaCPP(model_path=MODEL, grammar=yes),
        "index_embedding": LlamaCPPEmbedding(MODEL, pooling_type=1),
        "embeddings_that_cut": LlamaCppEmbeddings(model_path=MODEL, pooling_type=1, truncate=True),
        "rerank": LlamaCppRerank(model_path=RERANKER, top_n=1),
        "index_rerank": LlamaCPPRerank(RERANKER, top_n=1),
        "structured_with_raw": chat.with_structured_output(Order, include_raw=True),
        "with_options": [
            strictcall.Model(MODEL, on_conflict="warn"),
            ChatLlamaCpp(model_path=MODEL, on_conflict="warn", keep_alive="5m", format="json"),
            LlamaCPP(model_path=MODEL, on_conflict="warn", max_tools=3),
        ],
    }


def output_types():
    return [
        strictcall.JsonSchema({"type": "integer"}, closed=False),
        strictcall.Regex("[0-9]+"),
        strictcall.Choice(["a", 1]),
        strictcall.Grammar('root ::= "a"', "gbnf"),
        strictcall.Segments(["n=", strictcall.Hole("n", int), strictcall.Hole("why", stop=".")]),
    ]


def write_json(path, entries):
    lines = (f"{json.dumps(name)}: {json.dumps(it)}" for name, it in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    target = FOLDER.resolve() / sys.argv[1]
    target.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_tiny_model(Path(MODEL))
        Path(RERANKER).symlink_to(strictcall.starter_model("reranker"))
        write_json(target / "surface.json", surface())
        for name, value in stored().items():
            (target / f"{name}.pickle").write_bytes(pickle.dumps(value))
        made = values.made(MODEL)
        (target / "values.pickle").write_bytes(pickle.dumps(made))
        write_json(target / "values.json", {name: values.contents(it) for name, it in made.items()})
