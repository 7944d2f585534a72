"""Shares a model's layers among GPUs. This is arithmetic only, on a `MemoryEstimate`."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

# Kept free on each device. CUDA allocates scratch space in mid-pass, and aborts if it cannot.
MARGIN = 2**30


class Layer(NamedTuple):
    """Sizes in bytes. `weights` includes `experts`."""

    weights: int
    experts: int = 0
    cache: int = 0


class MemoryEstimate(NamedTuple):
    """The bytes that a model takes with its context."""

    # The output layer is the last.
    layers: Sequence[Layer]
    # Working memory for a pass, on each device that has layers.
    compute: int
    # The projector and the LoRA adapter, on the first device.
    extras: int = 0
    # Embedding tables, which stay on the CPU.
    inputs: int = 0
    # What one more cell of the cache, or one more sequence, adds. 0 where it is not known.
    cell_bytes: int = 0
    sequence_bytes: int = 0


class Headroom(NamedTuple):
    """What a larger context may take of the GPUs, and what it costs."""

    free_bytes: int
    cell_bytes: int
    sequence_bytes: int


class OffloadOptions(NamedTuple):
    """What the user has decided."""

    split: Sequence[float] | None = None
    cpu_experts: int | None = None
    cache_on_gpu: bool = True
    op_offload: bool = True


class Placement(NamedTuple):
    # For each device. They take the last layers, in order.
    counts: tuple[int, ...]
    taken: tuple[int, ...]
    # The first this many layers keep their experts on the CPU.
    cpu_experts: int = 0
    # Whether the first device has room to run the CPU's layers for long prompts.
    op_offload: bool = False

    @property
    def layers(self) -> int:
        return sum(self.counts)


def fit(needs: MemoryEstimate, free: Sequence[int], options: OffloadOptions) -> Placement:
    """The most that fits. Experts leave first, since each token reads few of them."""
    for layers, cpu_experts in _from_most_to_least(needs, options.cpu_experts):
        for placement in arrangements(needs, free, options, layers, cpu_experts):
            if fits(placement, free):
                return placement
    return Placement((0,) * len(free), (0,) * len(free))


def fits(placement: Placement, free: Sequence[int]) -> bool:
    pairs = zip(placement.taken, free, strict=True)
    return all(not taken or taken + MARGIN <= room for taken, room in pairs)


def arrangements(
    needs: MemoryEstimate,
    free: Sequence[int],
    options: OffloadOptions,
    layers: int,
    cpu_experts: int,
) -> Iterator[Placement]:
    """Ways to share out so many layers, the more even first. They may not fit."""
    first = len(needs.layers) - layers
    costs, on_cpu = [], [layer.weights for layer in needs.layers[:first]]
    for index, layer in enumerate(needs.layers[first:], first):
        left_behind = layer.experts if index < cpu_experts else 0
        costs.append(layer.weights - left_behind + (layer.cache if options.cache_on_gpu else 0))
        on_cpu.append(left_behind)
    # For a long prompt, llama.cpp copies the CPU's weights to the first device, a layer at a time.
    staging = max(on_cpu, default=0)
    op_offload = options.op_offload and needs.extras + needs.compute + staging + MARGIN <= free[0]
    fixed = [0] * len(free)
    fixed[0] = needs.extras + (staging if op_offload else 0)
    rooms = [max(0, it - MARGIN - needs.compute - own) for it, own in zip(free, fixed, strict=True)]
    splits = [_by_share(layers, options.split or (rooms if any(rooms) else free), len(free))]
    if not options.split:
        splits.append(_packed(costs, rooms))
    for counts in splits:
        ends = list(itertools.accumulate(counts, initial=0))
        held = [
            own + sum(costs[start:end])
            for own, (start, end) in zip(fixed, itertools.pairwise(ends), strict=True)
        ]
        taken = tuple(size + needs.compute if size else 0 for size in held)
        yield Placement(counts, taken, cpu_experts, op_offload)


def headroom(needs: MemoryEstimate, free: Sequence[int], placement: Placement) -> Headroom | None:
    """None unless the whole model is on GPUs. The device that would fill first sets it."""
    whole = placement.layers == len(needs.layers) and not placement.cpu_experts
    if not (whole and (needs.cell_bytes or needs.sequence_bytes) and fits(placement, free)):
        return None
    caches = iter([layer.cache for layer in needs.layers])
    shares = [sum(itertools.islice(caches, count)) for count in placement.counts]
    limits = (
        (room - taken - MARGIN) * sum(shares) // share
        for room, taken, share in zip(free, placement.taken, shares, strict=True)
        if share
    )
    return Headroom(min(limits, default=0), needs.cell_bytes, needs.sequence_bytes)


def _from_most_to_least(needs: MemoryEstimate, chosen: int | None) -> Iterator[tuple[int, int]]:
    count = len(needs.layers)
    with_experts = [index + 1 for index, layer in enumerate(needs.layers) if layer.experts]
    cpu_experts = [0, *with_experts] if chosen is None else [chosen]
    yield from ((count, leaving) for leaving in cpu_experts)
    yield from ((layers, cpu_experts[-1]) for layers in range(count - 1, 0, -1))


def _by_share(layers: int, shares: Sequence[float], devices: int) -> tuple[int, ...]:
    """As llama.cpp reads `tensor_split`."""
    shares = [*shares, *[0] * devices][:devices]
    bounds = list(itertools.accumulate(shares if any(shares) else [1] * devices))
    owners = [bisect.bisect_right(bounds, index * bounds[-1] / layers) for index in range(layers)]
    return tuple(owners.count(device) for device in range(devices))


def _packed(costs: Sequence[int], rooms: Sequence[int]) -> tuple[int, ...]:
    """Fills each device in turn. The last takes what is left."""
    counts, start = [], 0
    for room in rooms[:-1]:
        counts.append(bisect.bisect_right(list(itertools.accumulate(costs[start:])), room))
        start += counts[-1]
    return (*counts, len(costs) - start)
