"""The binding of a forward pass, and the sizes of a context."""

import gguf
import llama_cpp
import numpy as np
import pytest

from strictcall import Generator, Model
from strictcall.engine.placement.fitting import Headroom
from strictcall.engine.start import grown
from strictcall.options.loading import Settings
from tests.support import tiny as tiny_models
from tests.support.engine import Submitted

GIB = 2**30
X = 3 + ord("x")


@pytest.mark.skipif(not hasattr(llama_cpp, "llama_process"), reason="it has llama_decode alone")
def test_llama_process_gives_the_results_of_llama_decode(tiny_path, monkeypatch):
    def results():
        with Model(tiny_path, n_threads=1, draft=True, embedding=True) as model:
            return Submitted(model, [5, 6, 7] * 20, 30).wait().scores, model.embed(["a", "bc"])

    expected = results()
    monkeypatch.delattr(llama_cpp, "llama_decode")
    for got, wanted in zip(results(), expected, strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


@pytest.mark.skipif(
    not hasattr(llama_cpp, "llama_vocab_get_suppress_tokens"), reason="it suppresses no tokens"
)
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_token_that_the_gguf_suppresses_is_never_sampled(tmp_path, monkeypatch, temperature):
    def reply(name):
        with Model(tiny_models.write_tiny_model(tmp_path / name)) as model:
            options = {"logit_bias": {X: 100, X + 1: 50}, "temperature": temperature}
            return Generator(model)("Go", max_tokens=8, **options)

    assert reply("plain.gguf") == "x" * 8
    add_eos = gguf.GGUFWriter.add_eos_token_id

    def add_both(writer, token):
        add_eos(writer, token)
        writer.add_array("tokenizer.ggml.suppress_tokens", [X])

    monkeypatch.setattr(gguf.GGUFWriter, "add_eos_token_id", add_both)
    assert reply("suppressing.gguf") == "y" * 8


@pytest.mark.parametrize(
    ("given", "room", "sizes"),
    [
        ({}, Headroom(70 * GIB, 2**17, 0), (65536, 256, 2048)),
        ({}, Headroom(3 * GIB, 2**17, 0), (16384, 128, None)),
        ({}, Headroom(0, 2**17, 0), (8192, 16, None)),
        ({}, Headroom(10 * GIB, 0, 100 * 2**20), (65536, 32, 2048)),
        ({"n_ctx": 2048}, Headroom(70 * GIB, 2**17, 0), (2048, 16, 2048)),
        ({"n_seq_max": 3, "n_batch": 64}, Headroom(70 * GIB, 2**17, 0), (65536, 3, 64)),
    ],
)
def test_sizes_grow_into_a_gpu_s_free_memory_unless_they_are_given(tiny, given, room, sizes):
    settings = grown(tiny._runtime._engine.weights, Settings(**given), room, 128_000)
    assert (settings.n_ctx, settings.n_seq_max, settings.n_batch) == sizes
