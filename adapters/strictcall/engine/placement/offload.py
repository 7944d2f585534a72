"""Decides what goes to the GPUs, and what to try when that does not load."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from strictcall.engine.native import devices
from strictcall.engine.native.devices import Device
from strictcall.engine.native.library import OutOfMemoryError
from strictcall.engine.native.memory import UnknownSizeError, estimate_memory
from strictcall.engine.placement import builds, fitting, hardware
from strictcall.engine.placement.fitting import Headroom, MemoryEstimate, OffloadOptions, Placement
from strictcall.errors import warn, warn_once
from strictcall.options.loading import Settings

logger = logging.getLogger("strictcall.engine")

# With no layers alone, llama.cpp would still take working memory on the first device.
_NO_DEVICE = {"split_mode": devices.SINGLE_DEVICE, "main_gpu": -1}


class Attempt(NamedTuple):
    """One way to load."""

    layers: int
    settings: Settings
    # With it, the context may grow.
    headroom: Headroom | None = None

    def __str__(self) -> str:
        if not self.layers:
            return "the CPU alone" if self.settings.main_gpu == -1 else "no layers"
        layers = f"{self.layers if self.layers > 0 else 'all'} layers"
        if self.headroom:
            return f"{layers} with a context made larger to use the memory"
        experts = self.settings.n_cpu_moe
        return layers + (f" without the experts of {experts}" if experts else "")


def attempts(path: Path, settings: Settings) -> Iterator[Attempt]:
    """Ways to load, to try in turn until one has the memory."""
    wanted = settings.n_gpu_layers
    on_cpu = Attempt(0, settings.model_copy(update=_NO_DEVICE))
    if settings.vocab_only:
        yield Attempt(0, settings)
    elif not devices.gpus():
        if wanted != 0:
            _warn_of_no_gpu(explicit=wanted is not None)
        yield Attempt(0, settings)
    elif wanted == 0 or not (gpus := _usable(settings)):
        yield from (Attempt(0, settings), on_cpu)
    elif wanted is not None:
        try:
            free, needs = _free(gpus), estimate_memory(path, settings)
            room = _headroom(needs, free, _placement(needs, free, settings), settings)
        except UnknownSizeError:
            logger.warning("The sizes in memory are unknown, so the context keeps its least size.")
            room = None
        yield Attempt(wanted, settings, room)
        if room:
            yield Attempt(wanted, settings)
    else:
        yield from _fitted(path, settings, gpus)
        yield on_cpu


def explain(path: Path, settings: Settings) -> list[str]:
    """What would go where if the model were loaded now, and why. It allocates nothing."""
    needs = estimate_memory(path, settings)
    sizes = {
        "weights": needs.inputs + sum(layer.weights for layer in needs.layers),
        "the cache": sum(layer.cache for layer in needs.layers),
        "working memory": needs.compute,
        "a projector or adapter": needs.extras,
    }
    parts = [f"{_size(size)} for {what}" for what, size in sizes.items() if size]
    lines = [f"It needs {', '.join(parts)}."]
    if not devices.gpus():
        return [*lines, "All of it runs on the CPU, since llama.cpp sees no GPU."]
    if settings.n_gpu_layers == 0 or not (gpus := _usable(settings)):
        return [*lines, "All of it stays on the CPU, as the settings ask."]
    free = _free(gpus)
    placement = _placement(needs, free, settings)
    lines += [
        f"{gpu.name}: {count} layers, {_size(taken)} of {_size(gpu.free_bytes)} free."
        for gpu, count, taken in zip(gpus, placement.counts, placement.taken, strict=True)
    ]
    return [*lines, _verdict(needs, free, placement, settings)]


def _fitted(path: Path, settings: Settings, gpus: Sequence[Device]) -> Iterator[Attempt]:
    try:
        needs = estimate_memory(path, settings)
    except OutOfMemoryError as error:
        warn(f"The GPU is too full to be used, so the CPU runs the model. {error}", RuntimeWarning)
        return
    free = _free(gpus)
    placement = _placement(needs, free, settings)
    whole = placement.layers == len(needs.layers) and not placement.cpu_experts
    logger.log(
        logging.INFO if whole else logging.WARNING, "%s", _verdict(needs, free, placement, settings)
    )
    changes: dict[str, Any] = {"n_cpu_moe": placement.cpu_experts or settings.n_cpu_moe}
    if len(gpus) > 1 and not settings.tensor_split:
        changes["tensor_split"] = placement.counts
    if not placement.op_offload and settings.op_offload is None:
        changes["op_offload"] = False
    placed, layers = settings.model_copy(update=changes), placement.layers
    room = _headroom(needs, free, placement, settings)
    if layers:
        yield Attempt(layers, placed, room)
    if room:
        yield Attempt(layers, placed)
    blocks = len(needs.layers) - 1
    has_experts = any(layer.experts for layer in needs.layers)
    if layers and has_experts and settings.n_cpu_moe is None and placement.cpu_experts < blocks:
        placed = placed.model_copy(update={"n_cpu_moe": blocks})
        yield Attempt(layers, placed)
    while layers := layers * 2 // 3:
        yield Attempt(layers, placed)


def _usable(settings: Settings) -> list[Device]:
    return devices.gpus_in_use(settings.split_mode, settings.main_gpu)


def _free(gpus: Sequence[Device]) -> list[int]:
    for gpu in gpus:
        if not (gpu.free_bytes or gpu.total_bytes):
            raise UnknownSizeError(f"how much memory {gpu.name} has")
    return [gpu.free_bytes for gpu in gpus]


def _placement(needs: MemoryEstimate, free: Sequence[int], settings: Settings) -> Placement:
    options = OffloadOptions(
        split=settings.tensor_split if len(free) > 1 else None,
        cpu_experts=settings.n_cpu_moe,
        cache_on_gpu=settings.offload_kqv is not False,
        op_offload=settings.op_offload is not False,
    )
    wanted = settings.n_gpu_layers
    if wanted is None:
        return fitting.fit(needs, free, options)
    layers = len(needs.layers) if wanted < 0 else min(wanted, len(needs.layers))
    # Left to itself, llama.cpp splits by free memory.
    options = options._replace(split=options.split or free)
    return next(fitting.arrangements(needs, free, options, layers, settings.n_cpu_moe or 0))


def _headroom(
    needs: MemoryEstimate, free: Sequence[int], placement: Placement, settings: Settings
) -> Headroom | None:
    # A cache that stays on the CPU is not bounded by the GPUs' memory.
    return None if settings.offload_kqv is False else fitting.headroom(needs, free, placement)


def _verdict(
    needs: MemoryEstimate, free: Sequence[int], placement: Placement, settings: Settings
) -> str:
    count, margin = len(needs.layers), f"with {_size(fitting.MARGIN)} left free on each device"
    experts = sum(bool(layer.experts) for layer in needs.layers[: placement.cpu_experts])
    what = f"{placement.layers} of {count} layers"
    if experts:
        what += f", without the experts of {experts} (those stay on the CPU),"
    if settings.n_gpu_layers is not None:
        outcome = "fit" if fitting.fits(placement, free) else "do not fit"
        return f"n_gpu_layers asks for {what} on the GPU. They {outcome} {margin}."
    verdict = f"{what} fit in GPU memory, {margin}."
    if placement.layers < count or (experts and settings.n_cpu_moe is None):
        verdict += " A smaller n_ctx, quantisation or cache type (type_k, type_v) would fit more."
    return verdict


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{math.ceil(count / 2**20)} MiB"


def _warn_of_no_gpu(*, explicit: bool) -> None:
    gpu = hardware.gpu_platform()
    if gpu:
        warn_once(
            f"This machine has a {gpu} GPU that llama-cpp-python cannot use, so models run on the "
            f"CPU. Pass n_gpu_layers=0 to accept that, or run: {builds.install_command(gpu)}",
            RuntimeWarning,
        )
    elif explicit:
        warn_once("n_gpu_layers has no effect: no GPU was found. See `strictcall doctor`.")
