import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import strictcall
from strictcall.engine.pool import EnginePool
from strictcall.options.loading import Settings
from tests.support.shop import user


def test_loading_one_model_does_not_block_another(tiny_path, tmp_path):
    slow = Path(shutil.copy(tiny_path, tmp_path / "slow.gguf"))
    began, may_end = threading.Event(), threading.Event()

    class Slow(EnginePool):
        def new_engine(self, path, *arguments):
            if path == slow:
                began.set()
                assert may_end.wait(30)
            return super().new_engine(path, *arguments)

    pool = Slow()
    with ThreadPoolExecutor(2) as threads:
        loads = [threads.submit(pool.acquire, slow, Settings()) for _ in range(2)]
        assert began.wait(30)
        pool.release(pool.acquire(Path(tiny_path), Settings()))
        assert not any(load.done() for load in loads)
        may_end.set()
        assert loads[0].result() is loads[1].result()
    pool.close()


def test_the_callers_of_a_dead_worker_get_an_error(tiny_path, monkeypatch):
    def die(spans):
        raise SystemExit

    monkeypatch.setattr(threading, "excepthook", lambda _: None)
    with strictcall.Model(tiny_path, n_ctx=777) as model:
        monkeypatch.setattr(model._runtime._engine._worker._context, "decode", die)
        with pytest.raises(strictcall.ModelClosedError, match="worker thread has died"):
            model.create_chat_completion(user("Go"), timeout=30)
        with pytest.raises(strictcall.ModelClosedError):
            model.create_chat_completion(user("Go"), timeout=30)
