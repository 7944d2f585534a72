import pytest

from llama_index.llms.strictcall import LlamaCPP


@pytest.fixture
def llm(starter):
    """The real starter model."""
    return LlamaCPP(model_path=starter.model_path, temperature=0, max_new_tokens=100)


@pytest.fixture
def clever(script, tiny_path):
    """It writes what `script.say` queued, as far as the grammar lets it."""
    return LlamaCPP(model_path=tiny_path, temperature=0)
