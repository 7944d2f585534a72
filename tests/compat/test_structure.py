"""The integrations stay thin, documented, and in step with the core's options."""

import ast
import inspect
from pathlib import Path

import pytest

import langchain_strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from llama_index.postprocessor.strictcall import LlamaCPPRerank
from llama_index.selectors.strictcall import LlamaCPPSelector
from strictcall.compat import arguments
from strictcall.options.loading import WITHOUT_EFFECT, Settings
from strictcall.options.request import Options

SOURCES = sorted((Path(__file__).parents[2] / "integrations").rglob("*.py"))
CLASSES = [
    *(getattr(langchain_strictcall, name) for name in langchain_strictcall.__all__),
    *(LlamaCPP, LlamaCPPEmbedding, LlamaCPPRerank, LlamaCPPSelector),
]
CORE = {*Options.model_fields, *Settings.model_fields, *arguments._MODEL_KEYWORDS}


def test_integrations_reach_the_model_only_through_the_runtime():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in SOURCES)
    nodes = (node for tree in trees for node in ast.walk(tree))
    used = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    inner = ("strictcall.engine", "strictcall.decode", "strictcall.grammar")
    assert used and not [module for module in used if module.startswith(inner)]


@pytest.mark.parametrize("kind", CLASSES)
def test_every_public_method_has_a_docstring(kind):
    ours = (base for base in kind.__mro__ if "strictcall" in base.__module__)
    members = {name: getattr(kind, name, None) for base in ours for name in vars(base)}
    bare = [
        name
        for name, member in members.items()
        if not name.startswith("_") and name != "model_post_init"
        if (inspect.isroutine(member) or isinstance(member, property)) and not member.__doc__
    ]
    assert kind.__doc__ and bare == []


@pytest.mark.parametrize("kind", [ChatLlamaCpp, LlamaCpp, LlamaCPP])
def test_every_option_of_the_core_is_taken_under_its_own_name(kind):
    values, settings = kind._sorted(dict.fromkeys(CORE))
    assert values.keys() | settings.keys() == CORE


def test_every_field_is_an_option_of_the_core_or_is_accounted_for():
    fields = langchain_strictcall._base.Generating.model_fields.keys()
    own = {"model_path", "given_client", "model_kwargs", "streaming", "keep_alive"}
    translated = {*arguments._CONSTRAINTS, *arguments.RESTATED}
    explained = {*WITHOUT_EFFECT, *arguments._WARNED, *arguments._REFUSED}
    assert fields - CORE - translated - explained == own
    assert set(arguments.RENAMED.values()) <= CORE | translated | explained
    assert CORE.isdisjoint(arguments._FOREIGN - {"timeout"})
