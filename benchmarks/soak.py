"""2,000 mixed, rough requests from 32 threads and asyncio, on a random-weight model. Linux only."""

import gc
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

from benchmarks.memory import resident_megabytes
from strictcall import Model
from tests.support.soak import soak
from tests.support.tiny import write_tiny_model


def main():
    warnings.filterwarnings("ignore", ".*shortened")
    outcomes, start = Counter(), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        path = write_tiny_model(Path(folder, "tiny.gguf"))
        with Model(path, n_ctx=2048, n_threads=1) as model:
            for done in range(250, 2001, 250):
                outcomes += soak(model, range(done - 250, done))
                gc.collect()
                print(f"After {done} requests: {resident_megabytes():.0f} MB resident", flush=True)
    print(f"{time.perf_counter() - start:.0f} s: {dict(outcomes.most_common())}")


if __name__ == "__main__":
    main()
