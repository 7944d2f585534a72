"""LangChain's standard suites, on the starter model."""

import pytest
from langchain_tests.integration_tests import ChatModelIntegrationTests
from langchain_tests.unit_tests import ChatModelUnitTests

import strictcall
from langchain_strictcall import ChatLlamaCpp

pytestmark = [pytest.mark.usefixtures("starter"), pytest.mark.benchmark(max_time=0.01)]


class Ours:
    chat_model_class = ChatLlamaCpp
    supports_json_mode = True
    supports_anthropic_inputs = True
    supports_model_override = False

    @property
    def chat_model_params(self):
        return {"model_path": strictcall.starter_model(), "temperature": 0}


# The suite passes the arguments of a remote client.
@pytest.mark.filterwarnings("ignore:.* has no effect:strictcall.ArgumentWarning")
class TestUnit(Ours, ChatModelUnitTests):
    pass


class TestIntegration(Ours, ChatModelIntegrationTests):
    @property
    def chat_model_params(self):
        # Made to call a tool for "Hello!", this small model wants a key that the tool lacks.
        return super().chat_model_params | {"max_tokens": 100, "on_conflict": "allow"}

    @property
    def supported_usage_metadata_details(self):
        return {"invoke": ["cache_read_input"], "stream": ["cache_read_input"]}

    def invoke_with_cache_read_input(self, *, stream=False):
        model = ChatLlamaCpp(**self.chat_model_params | {"max_tokens": 1})
        model.invoke("Hello")
        return list(model.stream("Hello"))[-1] if stream else model.invoke("Hello")
