"""Measures what a model will need, with a load that allocates nothing.

Only llama.cpp knows each architecture's cache, and it tells the sizes in its log alone.
"""

import math
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from strictcall.engine.native import pooling
from strictcall.engine.native.context import context_params, generation_params, open_context
from strictcall.engine.native.library import bindings, diverted_log
from strictcall.engine.native.tensors import bytes_per_element
from strictcall.engine.native.weights import EXPERTS, Weights
from strictcall.engine.placement.fitting import Layer, MemoryEstimate
from strictcall.engine.projector_file import projector_for
from strictcall.options.loading import Settings

_MIB = 2**20
_PROJECTOR_COMPUTE = 512 * _MIB
# The log has two decimals, so growth is measured over large steps.
_MORE_CELLS = 16384
_MORE_SEQUENCES = 16

_BLOCK = re.compile(r"(?:enc\.|dec\.)?blk\.(\d+)\.")
_INPUT = re.compile(r"(?:per_layer_)?token_embd\.|position_embd\.|token_types\.")
_CACHED_LAYER = re.compile(r"llama_\w+[:,] layer +(\d+): dev = ")
_CACHE = re.compile(r"llama_(?:kv_cache|memory|dsv4)\w*: (?:.*, )?size = *([\d.]+) MiB")
_COMPUTE = re.compile(r"(\S+) compute buffer size = *([\d.]+) MiB")


class Report(NamedTuple):
    """What llama.cpp logged of a context: bytes of cache by layer, and of working memory."""

    caches: Counter[int]
    compute: int

    @property
    def total(self) -> int:
        return self.caches.total() + self.compute


def estimate_memory(path: Path, settings: Settings) -> MemoryEstimate:
    # On the main thread, llama.cpp's log callback would swallow Ctrl-C.
    with ThreadPoolExecutor(1, "strictcall-estimate_memory") as pool:
        return pool.submit(_estimate, path, settings).result()


def _estimate(path: Path, settings: Settings) -> MemoryEstimate:
    can_ask = _can_ask()
    changes = {"lora_path": None, "numa": False, "n_cpu_moe": None, "vocab_only": not can_ask}
    with diverted_log():
        weights = Weights.load(path, settings.model_copy(update=changes), -1, can_ask)
        try:
            report, cell, sequence = (
                _ask(weights, settings) if can_ask else _guess(weights, settings)
            )
            layers, inputs = _layers(weights, report.caches)
        finally:
            weights.close()
    return MemoryEstimate(layers, report.compute, _extras(path, settings), inputs, cell, sequence)


def read_report(lines: list[str], blocks: int) -> Report:
    caches: Counter[int] = Counter()
    layers: list[int] = []
    compute: dict[str, int] = {}
    for line in lines:
        if found := _CACHED_LAYER.match(line):
            layers.append(int(found[1]))
        elif found := _CACHE.match(line):
            owners, layers = layers or list(range(blocks)), []
            caches.update(dict.fromkeys(owners, math.ceil(float(found[1]) * _MIB / len(owners))))
        elif found := _COMPUTE.search(line):
            compute[found[1]] = math.ceil(float(found[2]) * _MIB)
    on_gpus = [size for name, size in compute.items() if not re.search("CPU|Host", name)]
    return Report(caches, max(on_gpus or compute.values(), default=0))


def _can_ask() -> bool:
    return hasattr(bindings().llama_model_params, "no_alloc")


def _ask(weights: Weights, settings: Settings) -> tuple[Report, int, int]:
    """The context's needs, and what a cell and a sequence add."""

    def report(params: Any) -> Report:
        with diverted_log() as lines:
            bindings().llama_free(open_context(weights, settings, params))
        return read_report(lines, weights.number("block_count"))

    if not weights.generates or settings.embedding or pooling.named_pooling(weights, settings):
        return report(pooling.first_params(weights, settings)), 0, 0
    params = generation_params(weights, settings)
    base = report(params)
    larger = settings.model_copy(update={"n_ctx": params.n_ctx + _MORE_CELLS})
    longer = report(generation_params(weights, larger))
    larger = larger.model_copy(update={"n_seq_max": min(params.n_seq_max + _MORE_SEQUENCES, 256)})
    more = generation_params(weights, larger)
    added = max(more.n_seq_max - params.n_seq_max, 1)
    cell = math.ceil((longer.total - base.total) / _MORE_CELLS)
    return base, max(cell, 0), max(math.ceil((report(more).total - longer.total) / added), 0)


def _guess(weights: Weights, settings: Settings) -> tuple[Report, int, int]:
    """llama-cpp-python 0.3.16 has no such load. This gives each attention layer a full cache."""
    params = context_params(weights, settings)
    heads = weights.number("attention.head_count")
    width = weights.number("embedding_length") // max(heads, 1)
    key = weights.number("attention.key_length") or width
    value = weights.number("attention.value_length") or width
    head = key * bytes_per_element(params.type_k) + value * bytes_per_element(params.type_v)
    caches: Counter[int] = Counter()
    for name, tensor in weights.tensors.items():
        if found := re.fullmatch(r"blk\.(\d+)\.attn_(k|qkv|kv_a_mqa)\.weight", name):
            # Where the count differs by layer, it is an array, which the metadata leave out.
            own = tensor.elements // (weights.number("embedding_length") * key)
            count = own if found[2] == "k" else weights.number("attention.head_count_kv") or heads
            caches[int(found[1])] = math.ceil(count * head * params.n_ctx)
    return Report(caches, 0), 0, 0


def _layers(weights: Weights, caches: Counter[int]) -> tuple[list[Layer], int]:
    """The layers, and the bytes of the input tables."""
    output = weights.number("block_count")
    sizes: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    inputs = 0
    for name, tensor in weights.tensors.items():
        if _INPUT.match(name):
            inputs += tensor.size
            continue
        index = min(int(found[1]), output) if (found := _BLOCK.match(name)) else output
        sizes[index] += tensor.size
        experts[index] += tensor.size if re.search(EXPERTS, name) else 0
    table = weights.tensors.get("token_embd.weight")
    if table and weights.generates and "output.weight" not in weights.tensors:
        # A table that also serves as the output layer is loaded a second time.
        sizes[output] += table.size
    return [Layer(sizes[at], experts[at], caches[at]) for at in range(output + 1)], inputs


def _extras(path: Path, settings: Settings) -> int:
    projector, adapter = projector_for(path, settings), settings.lora_path
    return (projector.stat().st_size + _PROJECTOR_COMPUTE if projector else 0) + (
        adapter.stat().st_size if adapter and adapter.is_file() else 0
    )
