"""The real engine, through LangChain, on a context that only takes a GPU's time.

python -m benchmarks.simulated
"""

import argparse
import time
from unittest import mock

import numpy as np

import strictcall
from benchmarks import report, workloads
from langchain_strictcall import ChatLlamaCpp
from strictcall.engine import engine, start
from strictcall.engine.native.context import generation_params
from strictcall.engine.native.weights import read_vocabulary
from strictcall.engine.placement.fitting import Headroom

# Milliseconds by tokens on an H200, for Llama 3 8B's shape at Q8_0 with one row of logits.
_SIZES = [1, 2, 8, 16, 32, 64, 128, 256, 512]
_SAME_SHAPE = [4.3, 4.3, 4.4, 5.0, 9.2, 11.8, 16.7, 26.4, 41.9]
_NEW_SHAPE = [5.3, 5.3, 5.4, 6.0, 11.0, 13.5, 18.4, 28.2, 43.9]
# Assumed: a row of 400 KB crosses the bus at 20 GB/s.
_ROW_MS = 0.02
_REPLY = (
    '{"customer_name": "Dara Novak", "product_name": "garden chairs", "quantity": 412, '
    '"delivery_city": "Lisbon", "delivery_day": "Thursday", "is_urgent": true}'
)
_LOOK_BACK = 6


class SimulatedContext:
    """Its model continues the longest ending of the output that occurs in one fixed reply."""

    trims, needs_checkpoints, spare = True, False, None
    busy_seconds, passes = 0.0, 0

    def __init__(self, weights, settings, width):
        params, vocabulary = generation_params(weights, settings), read_vocabulary(weights)
        self.size, self.sequences, self.batch_size = params.n_ctx, params.n_seq_max, params.n_batch
        self.outputs = min(self.batch_size, max(64, 2 * self.sequences))
        self._tokens = [[] for _ in range(self.sequences)]
        noise = np.random.default_rng(0).normal(size=width).astype(np.float32)
        self._buffer, self._peaks = np.tile(noise, (self.outputs, 1)), []
        reply = [*vocabulary.encode([_REPLY], continuation=True), min(vocabulary.ends)]
        self._next = {
            tuple(reply[max(0, at - back) : at]): token
            for back in range(1, _LOOK_BACK + 1)
            for at, token in enumerate(reply)
        }
        self._otherwise = vocabulary.encode(['",'], continuation=True)[0]
        self._shape, self._ready = None, 0.0

    def decode(self, spans):
        started, peaks = time.perf_counter(), []
        for span in spans:
            tokens = self._tokens[span.sequence]
            tokens += span.tokens
            peaks += [self._predict(tokens[max(0, end - _LOOK_BACK) : end]) for end in span.rows]
        self._buffer[range(len(self._peaks)), self._peaks] = 0
        self._buffer[range(len(peaks)), peaks], self._peaks = 30, peaks
        size = sum(len(span.tokens) for span in spans)
        shape = size, len(peaks), len(spans)
        table, self._shape = _SAME_SHAPE if shape == self._shape else _NEW_SHAPE, shape
        ms = np.interp(size, _SIZES, table) * max(1, size / _SIZES[-1]) + _ROW_MS * len(peaks)
        self._ready = started + ms / 1000
        SimulatedContext.busy_seconds += ms / 1000
        SimulatedContext.passes += 1
        # As llama_decode does, it lets other threads run.
        time.sleep(0)
        return True

    def logits(self):
        time.sleep(max(0, self._ready - time.perf_counter()))
        return self._buffer[: len(self._peaks)]

    def clear(self, sequence):
        self._tokens[sequence] = []

    def copy(self, source, target):
        self._tokens[target] = list(self._tokens[source])

    def can_trim(self, sequence, length):
        return True

    def trim(self, sequence, length):
        del self._tokens[sequence][length:]
        return True

    def close(self):
        self._buffer = None

    def _predict(self, recent):
        for start_at in range(len(recent)):
            if (token := self._next.get(tuple(recent[start_at:]))) is not None:
                return token
        return self._otherwise


def on_a_simulated_gpu(weights, *arguments):
    weights.offloaded, weights.headroom = True, Headroom(120 * 2**30, 2**17, 0)
    return start.start_worker(weights, *arguments)


def measure(draft):
    path = strictcall.starter_model("granite")
    llm = ChatLlamaCpp(
        model_path=path,
        temperature=0,
        max_tokens=256,
        draft=draft,
        n_gpu_layers=0,
    )
    extract, used = llm.with_structured_output(workloads.Order), 0
    for at_once, count in [(1, 6), (64, 64), (1, 16), (8, 48), (64, 192), (256, 256)]:
        prompts, is_warm = workloads.orders(count, used, fixed=True), used >= 70
        SimulatedContext.busy_seconds, SimulatedContext.passes, used = 0.0, 0, used + count
        started = time.perf_counter()
        if at_once == 1:
            orders = list(map(extract.invoke, prompts))
        else:
            orders = extract.batch(prompts, {"max_concurrency": at_once})
        wall, busy = time.perf_counter() - started, SimulatedContext.busy_seconds
        assert orders == [workloads.Order.model_validate_json(_REPLY)] * count
        if is_warm:
            figures = [wall * 1000, (wall - busy) * 1000, SimulatedContext.passes]
            each = [f"{figure / count:.1f}" for figure in figures]
            yield [f"`{draft!r}`", str(at_once), *each, f"{busy / wall:.0%}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--table", help="the table of docs/performance.md to rewrite")
    name = parser.parse_args().table
    if name:
        report.place_of(name)
    with (
        mock.patch.object(engine, "NativeContext", SimulatedContext),
        mock.patch.object(engine, "start_worker", on_a_simulated_gpu),
    ):
        rows = [*measure("auto"), *measure(False)]
    header = ["`draft`", "At once", "ms per object", "ms with no pass", "Passes", "Time in a pass"]
    report.publish(name, report.table(header, rows))


if __name__ == "__main__":
    main()
