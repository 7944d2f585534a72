"""The API reference is made from these, and a user's editor shows them."""

import importlib
import inspect

import pytest

from tests.support.examples import ROOT

MODULES = ["strictcall", "strictcall.server", "strictcall.ray", "langchain_strictcall"]
MODULES += [
    ".".join(path.relative_to(ROOT / "integrations").parts)
    for path in sorted(ROOT.glob("integrations/llama_index/*/strictcall"))
]
OURS = ("strictcall", "langchain_strictcall", *MODULES)


def undocumented(name, public):
    if not (public.__doc__ or "").strip() or public.__doc__.startswith(f"{name}("):
        yield name
    own = [kind for kind in getattr(public, "__mro__", ()) if kind.__module__.startswith(OURS)]
    for member in sorted({member for kind in own for member in vars(kind)}):
        found = inspect.getattr_static(public, member)
        is_method = inspect.isroutine(found) or isinstance(found, property)
        # An override may leave the description to the framework's own method.
        described = any(getattr(vars(kind).get(member), "__doc__", 0) for kind in public.__mro__)
        if is_method and (member == "__call__" or member[0] != "_") and not described:
            yield f"{name}.{member}"


@pytest.mark.parametrize("name", MODULES)
def test_every_public_class_function_and_method_has_a_docstring(name):
    module = importlib.import_module(name)
    assert [gap for it in module.__all__ for gap in undocumented(it, getattr(module, it))] == []
