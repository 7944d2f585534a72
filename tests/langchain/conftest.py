import pytest

from langchain_strictcall import ChatLlamaCpp


@pytest.fixture
def llm(starter):
    """The real starter model."""
    return ChatLlamaCpp(model_path=starter.model_path, temperature=0, max_tokens=100)


@pytest.fixture
def clever(script, tiny_path):
    """It writes what `script.say` queued, as far as the grammar lets it."""
    return ChatLlamaCpp(model_path=tiny_path, temperature=0)
