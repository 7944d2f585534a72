"""The frameworks' classes take a model's name wherever they take a path."""

import pickle

import pytest

from langchain_strictcall import ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP


@pytest.mark.filterwarnings("ignore:.*names no pooling")
@pytest.mark.parametrize(
    "kind", [ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings, LlamaCPP, LlamaCPPEmbedding]
)
def test_a_name_and_from_pretrained_give_the_same_file(hub, weights, kind):
    hub.add("owner/repo", "tiny-Q8_0.gguf", "tiny-Q4_0.gguf", data=weights)
    named = pickle.loads(pickle.dumps(kind(model="owner/repo:Q8_0", n_ctx=512)))
    fetched = kind.from_pretrained("owner/repo", "*Q8_0.gguf", n_ctx=512)
    assert named.model == "owner/repo:Q8_0"
    assert named._client.runtime._engine is fetched._client.runtime._engine
    assert hub.fetched == ["tiny-Q8_0.gguf"]
