"""Things that end or hang the process under other wrappers. Each runs in a process of its own."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.tiny import write_tiny_model

PRELUDE = """
import os, signal, sys, threading, time
import pytest
import strictcall
from strictcall import Generator, Model
from strictcall.engine.context import Span
from strictcall.engine.native.context import NativeContext

path = sys.argv[1]
def endless(model):
    return {"logit_bias": dict.fromkeys(model._runtime._engine.vocabulary.ends, -1e9)}
def works(model):
    assert Generator(model, bool)("Yes or no? " * 5, on_conflict="allow") in (True, False)
def context(model):
    return NativeContext(model._runtime._engine.weights, model._runtime._engine.settings, 262)
"""


def run(code, path):
    """The code must end cleanly and print nothing."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), path]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_sizes_that_abort_llama_cpp(tiny_path):
    run(
        """
        from llama_cpp import llama_max_parallel_sequences
        for sizes in [
            dict(n_ctx=400, n_batch=4096),
            dict(n_batch=2, n_seq_max=64),
            dict(n_batch=1),
            dict(n_ubatch=1),
            dict(n_seq_max=llama_max_parallel_sequences(), n_batch=300),
        ]:
            with Model(path, **sizes) as model:
                assert len(Generator(model, bool).batch(["Yes or no?"] * 40)) == 40
        for wrong in [dict(n_seq_max=257), dict(n_batch=0), dict(n_ctx=2**31), dict(type_k=99)]:
            with pytest.raises(strictcall.InvalidRequestError):
                Model(path, **wrong)
        """,
        tiny_path,
    )


def test_non_causal_attention_with_a_prompt_longer_than_a_pass(tiny_path):
    run(
        """
        model = Model(path, attention_type=1, n_ubatch=32)
        assert Generator(model, bool)("Yes or no? " * 30) in (True, False)
        """,
        tiny_path,
    )


def test_a_recurrent_model_with_tiny_batches(tmp_path):
    run(
        """
        with pytest.raises(strictcall.InvalidRequestError, match="n_ubatch"):
            Model(path, n_ubatch=1)
        works(Model(path, n_ubatch=2))
        """,
        write_tiny_model(tmp_path / "hybrid.gguf", "hybrid"),
    )


def test_ids_rows_and_batches_out_of_range(tiny_path):
    run(
        """
        model = Model(path)
        native = context(model)
        native.decode([Span(0, 0, [5, 6], False)])
        assert native.logits().shape == (0, 262)
        for misuse in [
            lambda: native.decode([Span(1, 0, [5] * 70, True, range(69, 0, -1))]),
            lambda: native.clear(999),
            lambda: native.trim(-2, 0),
            lambda: native.copy(0, 16),
            lambda: native.decode([Span(1, 0, [5] * 513, True)]),
            lambda: native.decode([Span(1, 0, [99999], True)]),
            lambda: Generator(model)("Go", logit_bias={99999: 1}),
            lambda: Generator(model)("Go", allowed_token_ids=[-1]),
        ]:
            with pytest.raises(strictcall.StrictCallError):
                misuse()
        native.close()
        works(model)
        """,
        tiny_path,
    )


def test_exit_with_work_in_flight(starter_path):
    run(
        """
        model = Model(path)
        stream = Generator(model).stream("Go", **endless(model))
        next(stream)
        """,
        starter_path,
    )


def test_close_during_a_call(starter_path):
    run(
        """
        model = Model(path)
        stream = Generator(model).stream("Go", **endless(model))
        next(stream)
        threading.Thread(target=model.close).start()
        with pytest.raises(strictcall.ModelClosedError):
            list(stream)
        """,
        starter_path,
    )


def test_ctrl_c_ends_the_call_and_the_model_goes_on(starter_path):
    run(
        """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        model = Model(path)
        threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            Generator(model)("Go", **endless(model))
        works(model)
        """,
        starter_path,
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(tiny_path):
    run(
        """
        import atexit, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        model = Model(path)
        works(model)
        if not os.fork():
            for use in [lambda: works(model), lambda: Model(path, n_ctx=512)]:
                with pytest.raises(strictcall.ModelClosedError, match="forked"):
                    use()
            model.close()
            # Our exit handlers run. A GPU driver's own do not survive a fork.
            atexit._run_exitfuncs()
            os._exit(0)
        assert os.wait()[1] == 0
        works(model)
        """,
        tiny_path,
    )


def test_closing_a_borrowed_llama_is_an_error_and_no_crash(tiny_path):
    run(
        """
        import llama_cpp
        works(Model(path))  # From here on, llama.cpp's own warnings go to our logger.
        llama = llama_cpp.Llama(path, verbose=False, n_ctx=1024, rope_freq_base=5000)
        model = Model(llama)
        assert (model.n_ctx(), model._runtime._engine.settings.rope_freq_base) == (1024, 5000)
        works(model)
        llama.close()
        with pytest.raises(strictcall.ModelClosedError):
            works(model)
        model.close()
        assert Model(llama_cpp.Llama(path, verbose=False)).n_ctx() == 8192
        """,
        tiny_path,
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_close_gives_the_memory_back(starter_path):
    run(
        """
        def megabytes():
            with open("/proc/self/statm") as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
        closed = []
        for _ in range(5):
            with Model(path, n_gpu_layers=0) as model:
                works(model)
                loaded = megabytes()
            closed.append(megabytes())
        assert loaded - closed[-1] > 250, (loaded, closed)
        assert closed[-1] - closed[1] < 40, closed
        with pytest.raises(strictcall.ModelClosedError):
            works(model)
        """,
        starter_path,
    )


def test_import_loads_no_framework_and_no_native_library(tiny_path):
    run(
        """
        heavy = {"langchain_core", "llama_index", "llama_cpp", "huggingface_hub", "starlette"}
        assert not heavy & set(sys.modules)
        """,
        tiny_path,
    )
