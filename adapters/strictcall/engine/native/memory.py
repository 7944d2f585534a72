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
from strictcall.engine.native.context import generation_params, open_context
from strictcall.engine.native.library import bindings, diverted_log
from strictcall.engine.native.tensors import bytes_per_element
from strictcall.engine.native.weights import EXPERTS, Weights
from strictcall.engine.placement.fitting import Layer, MemoryEstimate
from strictcall.engine.projector_file import projector_for
from strictcall.errors import ModelLoadError
from strictcall.options.loading import Settings

_MIB = 2**20
_PROJECTOR_COMPUTE = 512 * _MIB
# The log has two decimals, so growth is measured over large steps.
_MORE_CELLS = 16384
_MORE_SEQUENCES = 16

_BLOCK = re.compile(r"(?:enc\.|dec\.)?blk\.(\d+)\.")
_INPUT = re.compile(r"(?:per_layer_)?token_embd\.|position_embd\.|token_types\.")
_UNUSED = re.compile(r"unused tensor (\S+)")
_CACHED_LAYER = re.compile(r"(llama_\w+)[:,] layer +(\d+): dev = ")
_CACHE = re.compile(r"(llama_(?:kv_cache|memory|dsv4)\w*): (?:.*, )?size = *([\d.]+) MiB")
_COMPUTE = re.compile(r"(\S+) compute buffer size = *([\d.]+) MiB")


class UnknownSizeError(ModelLoadError):
    """Fitting needs a size that llama.cpp does not give."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"llama-cpp-python {bindings().__version__} does not tell {what}, so strictcall cannot "
            "work out what fits on a GPU. Pass n_gpu_layers: -1 is all, and 0 is none."
        )


class Report(NamedTuple):
    """What llama.cpp logged of a context: bytes of cache by layer, and of working memory."""

    caches: Counter[int]
    compute: int

    @property
    def total(self) -> int:
        return self.caches.total() + self.compute


def estimate_memory(path: Path, settings: Settings) -> MemoryEstimate:
    # On the main thread, llama.cpp's log callback would swallow Ctrl-C.
    with ThreadPoolExecutor(1, "strictcall-estimator") as pool:
        return pool.submit(_estimate, path, settings).result()


def _estimate(path: Path, settings: Settings) -> MemoryEstimate:
    can_ask = _can_ask()
    changes = {"lora_path": None, "numa": False, "n_cpu_moe": None, "vocab_only": not can_ask}
    with diverted_log() as lines:
        weights = Weights.load(path, settings.model_copy(update=changes), -1, can_ask)
        try:
            report, cell, sequence = (
                _ask(weights, settings) if can_ask else _guess(weights, settings)
            )
            # Such as those of an MTP head.
            unused = {found[1] for line in lines if (found := _UNUSED.search(line))}
            layers, inputs = _layers(weights, report.caches, unused)
        finally:
            weights.close()
    return MemoryEstimate(layers, report.compute, _extras(path, settings), inputs, cell, sequence)


def read_report(lines: list[str], blocks: int, *, has_cache: bool) -> Report:
    caches: Counter[int] = Counter()
    # For each kind of cache, the layers whose size is still to come.
    layers: dict[str, list[int]] = {}
    compute: dict[str, int] = {}
    for line in lines:
        if found := _CACHED_LAYER.match(line):
            layers.setdefault(found[1], []).append(int(found[2]))
        elif found := _CACHE.match(line):
            owners = layers.pop(found[1], None) or range(blocks)
            caches.update(dict.fromkeys(owners, math.ceil(float(found[2]) * _MIB / len(owners))))
        elif found := _COMPUTE.search(line):
            compute[found[1]] = math.ceil(float(found[2]) * _MIB)
    if layers or (has_cache and not caches):
        raise UnknownSizeError("the size of the cache")
    if not compute:
        raise UnknownSizeError("the size of its working memory")
    on_gpus = [size for name, size in compute.items() if not re.search("CPU|Host", name)]
    return Report(caches, max(on_gpus or compute.values()))


def _can_ask() -> bool:
    return hasattr(bindings().llama_model_params, "no_alloc")


def _ask(weights: Weights, settings: Settings) -> tuple[Report, int, int]:
    """The context's needs, and what a cell and a sequence add."""

    def report(params: Any) -> Report:
        with diverted_log() as lines:
            context = open_context(weights, settings, params)
            has_cache = bool(bindings().llama_get_memory(context))
            bindings().llama_free(context)
        return read_report(lines, weights.number("block_count"), has_cache=has_cache)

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
    params = generation_params(weights, settings)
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
            caches[int(found[1])] += math.ceil(count * head * params.n_ctx)
        elif found := re.fullmatch(r"blk\.(\d+)\.ssm_conv1d\.weight", name):
            state = weights.number("ssm.inner_size") * weights.number("ssm.state_size")
            caches[int(found[1])] += 4 * (state + tensor.elements) * params.n_seq_max
    # For each token of a pass, a float for each logit, or for each head's score of each cell.
    logits = weights.tensors["token_embd.weight"].elements // weights.number("embedding_length")
    scores = 0 if settings.flash_attn else heads * params.n_ctx
    return Report(caches, 4 * params.n_ubatch * max(logits, scores)), 0, 0


def _layers(weights: Weights, caches: Counter[int], unused: set[str]) -> tuple[list[Layer], int]:
    """The layers, and the bytes of the input tables."""
    output = weights.number("block_count")
    sizes: Counter[int] = Counter()
    experts: Counter[int] = Counter()
    inputs = 0
    for name, tensor in weights.tensors.items():
        if name in unused:
            continue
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
