"""Sizes a context for the device that holds the weights, and starts a worker on it."""

from collections.abc import Callable
from typing import Any

from strictcall.engine.cache.store import CacheStore
from strictcall.engine.context import Context
from strictcall.engine.fingerprint import fingerprint
from strictcall.engine.native.context import (
    MOST_SEQUENCES,
    context_size,
    generation_params,
    sequence_count,
)
from strictcall.engine.native.devices import devices
from strictcall.engine.native.library import bindings
from strictcall.engine.native.weights import Weights
from strictcall.engine.placement.fitting import Headroom
from strictcall.engine.placement.hardware import available_cpus, available_memory
from strictcall.engine.scheduler import SchedulerConfig
from strictcall.engine.speculative.costs import CostModel
from strictcall.engine.worker import Worker
from strictcall.errors import warn_without_effect
from strictcall.options.loading import Settings
from strictcall.vocabulary import Vocabulary

_CPU_CHUNK = 128
_CPU_CROWD = 10
_CPU_SEQUENCES = 64
_CPU_RECURRENT_SEQUENCES = 8
_SCANNERS = 4
_MOST_CELLS = 65536
# With fewer cells for each, more sequences would only wait for room.
_CELLS_PER_SEQUENCE = 128
_LARGE_PASS = 2048
# The share of the GPUs' free memory that a context may grow into. Other models may follow.
_SHARE = 0.4
# The share of the host's free memory that checkpoints may take.
_CHECKPOINT_SHARE = 0.25


def start_worker(
    weights: Weights,
    settings: Settings,
    vocabulary: Vocabulary,
    new_context: Callable[[Settings], Context],
) -> Worker:
    sized = settings
    if weights.headroom:
        sized = grown(weights, settings, weights.headroom, len(vocabulary.pieces))
    elif _sequences_are_free(weights, settings):
        most = min(_CPU_SEQUENCES, context_size(weights, settings) // _CELLS_PER_SEQUENCE)
        least = sequence_count(weights, settings)
        sized = settings.model_copy(update={"n_seq_max": max(least, most)})
    elif weights.recurrent and not weights.offloaded and settings.n_seq_max is None:
        sized = settings.model_copy(update={"n_seq_max": _CPU_RECURRENT_SEQUENCES})
    cells = context_size(weights, sized)
    store = None
    if settings.cache_dir:
        identity = fingerprint(weights, settings, cells)
        store = CacheStore(settings.cache_dir, settings.cache_dir_bytes, identity)
    costs = _cost_model(weights, len(vocabulary.pieces))
    checkpoint_bytes = _checkpoint_bytes(weights)
    context = new_context(sized)
    try:
        if settings.draft is True and not context.trims and context.spare is None:
            warn_without_effect("draft=True", "this model cannot take a wrong guess back")
    except BaseException:
        context.close()
        raise
    config = SchedulerConfig(_CPU_CHUNK, settings.draft, _CPU_CROWD)
    if weights.offloaded:
        threads = max(1, min(_SCANNERS, available_cpus() // 2))
        config = SchedulerConfig(context.batch_size, settings.draft, overlaps=True, threads=threads)
    # Cells that were added for other requests do not make one request longer than it was trained.
    longest = cells if settings.n_ctx is not None else min(cells, weights.trained_context or cells)
    config = config._replace(costs=costs, checkpoint_bytes=checkpoint_bytes)
    return Worker(context, vocabulary, config, store, longest)


def _cost_model(weights: Weights, vocabulary_size: int) -> CostModel:
    table = vocabulary_size * weights.number("embedding_length")
    with weights.pointer() as model:
        total: int = bindings().llama_model_n_params(model)
    # The table of inputs may serve as the output layer too. This errs on the side of dear rows.
    layers = max(1, total - table * (2 if total > 2 * table else 1))
    return CostModel(layers, table / layers, on_gpu=weights.offloaded)


def _checkpoint_bytes(weights: Weights) -> int:
    # llama.cpp gives the CPU's whole memory as free.
    whole = next(it.total_bytes for it in devices() if it.kind == "CPU")
    free = available_memory() or whole // 2
    if not weights.headroom:
        # Mapped weights count as available.
        with weights.pointer() as model:
            free -= bindings().llama_model_size(model)
    return int(_CHECKPOINT_SHARE * max(0, free))


def _sequences_are_free(weights: Weights, settings: Settings) -> bool:
    """On a CPU, where they have no state of their own, and idle ones are not attended to."""
    costly = weights.offloaded or weights.recurrent or weights.window
    return not costly and settings.n_seq_max is None and settings.flash_attn is not False


def grown(weights: Weights, settings: Settings, room: Headroom, vocabulary_size: int) -> Settings:
    """Doubles the sizes that the user left open, for as long as the memory allows."""
    base = generation_params(weights, settings)
    cells, sequences, tokens = base.n_ctx, sequence_count(weights, settings), base.n_ubatch

    def fits(cells: int, sequences: int, tokens: int) -> bool:
        # Two rows of logits for each sequence; a mask and about 100 activations for each token.
        sequence = max(room.sequence_bytes, 8 * vocabulary_size)
        token = 4 * cells + 400 * weights.number("embedding_length")
        needed = (
            (cells - base.n_ctx) * room.cell_bytes
            + (sequences + weights.recurrent - base.n_seq_max) * sequence
            + (tokens - base.n_ubatch) * token
        )
        return bool(needed <= _SHARE * room.free_bytes)

    # Past its original context, such a model takes other RoPE factors for every request.
    original = weights.number("rope.scaling.original_context_length")
    most_cells = min(_MOST_CELLS, original) if cells <= original else _MOST_CELLS
    while True:
        before = cells, sequences
        most = min(MOST_SEQUENCES, cells // _CELLS_PER_SEQUENCE, tokens)
        if settings.n_seq_max is None and 2 * sequences <= most:
            sequences *= 2 if fits(cells, 2 * sequences, tokens) else 1
        if settings.n_ctx is None and 2 * cells <= most_cells:
            cells *= 2 if fits(2 * cells, sequences, tokens) else 1
        if (cells, sequences) == before:
            break
    sizes: dict[str, Any] = {"n_ctx": cells, "n_seq_max": settings.n_seq_max or sequences}
    is_open = settings.n_batch is None and settings.n_ubatch is None
    if is_open and settings.flash_attn is not False and fits(cells, sequences, _LARGE_PASS):
        sizes |= {"n_batch": _LARGE_PASS, "n_ubatch": _LARGE_PASS}
    return settings.model_copy(update=sizes)
