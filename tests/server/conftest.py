import httpx
import openai
import pytest

import strictcall
from tests.support.http import serving
from tests.support.tiny import AGENT_TEMPLATE


@pytest.fixture(scope="module")
def url(starter):
    with serving(starter, name="starter") as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def http(tiny_path):
    """A bare client of a server that runs the tiny model."""
    with (
        strictcall.Model(tiny_path, n_ctx=4096, embedding=True) as model,
        serving(model) as url,
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        yield client


@pytest.fixture
def agent_model(script, tiny_path):
    """It writes what `script.say` queued."""
    with strictcall.Model(tiny_path, chat_template=AGENT_TEMPLATE) as model:
        yield model


@pytest.fixture
def scripted_url(agent_model):
    with serving(agent_model) as url:
        yield url
