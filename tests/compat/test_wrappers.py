"""What the LangChain and LlamaIndex classes promise alike."""

import copy
import pickle
import subprocess
import sys
import warnings

import llama_cpp
import numpy as np
import pytest
from llama_index.core import Document, VectorStoreIndex

import strictcall
from langchain_strictcall import ChatLlamaCpp, LlamaCpp, LlamaCppEmbeddings
from llama_index.embeddings.strictcall import LlamaCPPEmbedding
from llama_index.llms.strictcall import LlamaCPP
from strictcall import errors
from tests.compat.calling import text
from tests.support.generic import call
from tests.support.minilm import reference_vectors, write_minilm
from tests.support.shop import Order

WRITERS = [ChatLlamaCpp, LlamaCpp, LlamaCPP]
ALL = [*WRITERS, LlamaCppEmbeddings, LlamaCPPEmbedding]
YES = strictcall.Regex("yes")

pytestmark = pytest.mark.filterwarnings("ignore:.*names no pooling", "ignore::DeprecationWarning")


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    return write_minilm(tmp_path_factory.mktemp("minilm") / "minilm.gguf")


def engine(wrapper):
    return wrapper._client.load()._runtime._engine


def cosine(a, b):
    return np.dot(a, b) / np.linalg.norm(a) / np.linalg.norm(b)


def test_both_frameworks_share_one_engine(tiny, tiny_path):
    first, *others = (kind(model_path=tiny_path, grammar=YES) for kind in WRITERS)
    assert {engine(wrapper) for wrapper in (first, *others)} == {tiny._runtime._engine}
    first.close()
    assert list(map(text, others)) == ["yes", "yes"]


@pytest.mark.parametrize("kind", WRITERS)
def test_a_loaded_model_is_used_and_left_open(tiny, tiny_path, kind):
    llama = llama_cpp.Llama(tiny_path, n_ctx=256, verbose=False)
    for arguments in ({"client": llama}, {"model_path": llama}, {"client": tiny}):
        llm = kind(**arguments, grammar=YES)
        assert (text(llm), llm.model_path) == ("yes", tiny_path)
        llm.close()
    assert llama("Go", max_tokens=1)["usage"]["prompt_tokens"] == len(tiny.tokenize("Go")) + 1
    with pytest.raises(strictcall.InvalidRequestError, match="n_ctx"):
        kind(client=tiny, n_ctx=128)


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize(("wrong", "right"), [("n_gpu_layer", "n_gpu_layers"), ("nctx", "n_ctx")])
def test_a_misspelt_argument_is_an_error(tiny_path, kind, wrong, right):
    for arguments in ({wrong: 1}, {"model_kwargs": {wrong: 1}}):
        with pytest.raises(strictcall.InvalidRequestError, match=f"Did you mean '{right}'"):
            kind(model_path=tiny_path, **arguments)


@pytest.mark.parametrize("kind", WRITERS)
def test_arguments_that_would_constrain_are_refused(tiny_path, kind):
    for name, value in {"logits_processor": [print], "suffix": "}", "temperature": -1}.items():
        with pytest.raises(strictcall.InvalidRequestError, match=name):
            kind(model_path=tiny_path, **{name: value})


@pytest.mark.parametrize("name", ["ChatLlamaCpp", "LlamaCpp", "LlamaCppEmbeddings"])
def test_every_argument_of_the_community_class_is_taken(tiny_path, monkeypatch, name):
    from langchain_community import chat_models, embeddings, llms

    module, ours = {
        "ChatLlamaCpp": (chat_models, ChatLlamaCpp),
        "LlamaCpp": (llms, LlamaCpp),
        "LlamaCppEmbeddings": (embeddings, LlamaCppEmbeddings),
    }[name]
    fields = getattr(module, name).model_fields
    given = {key: it.default for key, it in fields.items() if isinstance(it.default, int | float)}
    given |= {"model_path": tiny_path, "verbose": False}
    monkeypatch.setattr(errors, "_warned", set())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        made, _ = ours(**given), ours(**given)
    assert {key: getattr(made, key) for key in given} == given
    assert all(hasattr(made, key) for key in fields)
    warned = [
        str(it.message).split()[0] for it in caught if it.category is strictcall.ArgumentWarning
    ]
    assert {"f16_kv", "n_parts"} <= set(warned)
    assert len(warned) == len(set(warned))


def test_llamaindex_arguments_keep_their_order_and_round_trip(tiny_path):
    llm = LlamaCPP(None, tiny_path, 0.5, 7, 1024, None, {"top_k": 3}, {"n_gpu_layers": 0}, False)
    for made in (llm, LlamaCPP.from_json(llm.to_json())):
        assert (made.temperature, made.max_new_tokens, made.context_window) == (0.5, 7, 1024)
        assert (made.generate_kwargs, made.metadata.num_output) == ({"top_k": 3}, 7)
        assert (engine(made).context_size, engine(made).settings.n_gpu_layers) == (1024, 0)


@pytest.mark.parametrize("kind", ALL)
def test_wrappers_pickle_as_their_settings(tiny_path, kind):
    wrapper = kind(model_path=tiny_path, n_ctx=512, **({"grammar": YES} if kind in WRITERS else {}))
    data = pickle.dumps(wrapper)
    assert len(data) < 5000
    for made in (pickle.loads(data), copy.deepcopy(wrapper)):
        assert made._client._model is None
        assert engine(made) is engine(wrapper)
        assert kind not in WRITERS or text(made) == "yes"


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output_pickles(script, tiny_path, method):
    order = Order(quantity=1, product="lamp", city="Porto")
    script.say(
        ('{"quantity": 1, "product": "lamp", "city": "Porto"}', call("Order", **dict(order)))
    )
    model = ChatLlamaCpp(model_path=tiny_path).with_structured_output(Order, method=method)
    assert pickle.loads(pickle.dumps(model)).invoke("Go") == order


@pytest.mark.parametrize(
    ("module", "missing", "extra"),
    [
        ("langchain_strictcall", "langchain_core", "langchain"),
        ("llama_index.llms.strictcall", "llama_index.core", "llamaindex"),
        ("llama_index.embeddings.strictcall", "llama_index.core", "llamaindex"),
        ("llama_index.postprocessor.strictcall", "llama_index.core", "llamaindex"),
        ("llama_index.selectors.strictcall", "llama_index.core", "llamaindex"),
    ],
)
def test_a_missing_extra_names_its_install_command(module, missing, extra):
    code = f"import sys; sys.modules[{missing!r}] = None; import {module}"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f"pip install 'strictcall[{extra}]'" in result.stderr


@pytest.mark.parametrize(
    ("modules", "other"),
    [
        ("langchain_strictcall", "llama_index"),
        ("llama_index.llms.strictcall, llama_index.embeddings.strictcall", "langchain_core"),
    ],
)
def test_each_extra_imports_without_the_other(modules, other):
    code = f"import sys; sys.modules[{other!r}] = None; import {modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_embeddings_match_the_reference_and_the_class_they_replace(minilm):
    from langchain_community.embeddings import LlamaCppEmbeddings as Community

    reference = reference_vectors()
    texts = list(reference)
    ours, indexing = LlamaCppEmbeddings(model_path=minilm), LlamaCPPEmbedding(minilm)
    old = Community(model_path=minilm, verbose=False, n_threads=1)
    expected = np.array([old.embed_query(text) for text in texts])
    for vectors in (
        ours.embed_documents(texts * 10)[-len(texts) :],
        await ours.aembed_documents(texts),
        list(map(ours.embed_query, texts)),
        indexing.get_text_embedding_batch(texts),
        await indexing.aget_text_embedding_batch(texts),
        [await indexing.aget_query_embedding(it) for it in texts],
    ):
        assert min(map(cosine, vectors, reference.values())) > 0.999
        assert np.allclose(vectors, expected, atol=0.01)
    assert ours.embed_documents([]) == []
    assert engine(ours) is engine(indexing)


def test_embeddings_from_an_existing_llama(minilm):
    llama = llama_cpp.Llama(minilm, embedding=True, n_threads=1, verbose=False)
    vector = LlamaCppEmbeddings(client=llama).embed_query("lamp")
    assert np.allclose(vector, llama.embed("lamp"), atol=0.01)


def test_an_index_retrieves_by_meaning(minilm):
    texts = ["Refunds take five days.", "The shop opens at nine.", "Kettles have a warranty."]
    documents = [Document(text=text) for text in texts]
    index = VectorStoreIndex.from_documents(documents, embed_model=LlamaCPPEmbedding(minilm))
    assert index.as_retriever().retrieve("When do I get my money back?")[0].text == texts[0]


def test_a_long_text_is_cut_with_a_warning_or_refused(minilm):
    embeddings = LlamaCppEmbeddings(model_path=minilm, n_ctx=32, truncate=True)
    with pytest.warns(UserWarning, match="first 32 tokens"):
        cut = embeddings.embed_query("lamp " * 100)
    assert cut == embeddings.embed_query("lamp " * 30)
    with pytest.raises(strictcall.ContextOverflowError, match="at most 32 tokens"):
        LlamaCppEmbeddings(model_path=minilm, n_ctx=32, truncate=False).embed_query("lamp " * 100)
    with pytest.raises(strictcall.InvalidRequestError, match="temperature"):
        LlamaCppEmbeddings(model_path=minilm, temperature=0)


def test_an_unpooled_model_gives_one_vector_and_says_to_rebuild(tiny_path):
    with pytest.warns(UserWarning, match="rebuild"):
        embeddings = LlamaCppEmbeddings(model_path=tiny_path)
    vectors = embeddings.embed_documents(["lamp", "kettle"])
    assert np.shape(vectors) == (2, 64)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        confirmed = LlamaCppEmbeddings(model_path=tiny_path, pooling_type=1)
    assert np.allclose(confirmed.embed_query("lamp"), vectors[0], atol=0.01)
    with strictcall.Model(tiny_path) as chat_model:
        given = LlamaCppEmbeddings(client=chat_model).embed_query("lamp")
    assert np.allclose(given, vectors[0], atol=0.01)
