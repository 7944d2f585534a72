"""The back ends and devices that this build of llama.cpp has. llama-cpp-python binds neither."""

import ctypes
import functools
from typing import Any, NamedTuple

from strictcall.engine.native.library import bindings
from strictcall.errors import InvalidRequestError

_KINDS = {0: "CPU", 1: "GPU", 2: "integrated GPU"}
# The `split_mode` in which `main_gpu` alone is used.
SINGLE_DEVICE = 0


class Device(NamedTuple):
    name: str
    description: str
    kind: str
    free_bytes: int
    total_bytes: int
    backend: str = ""
    # Such as its PCI address, which is the same in every back end that sees the card.
    card: str | None = None
    handle: int | None = None


class _Properties(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("description", ctypes.c_char_p),
        ("memory", ctypes.c_size_t * 2),
        ("type", ctypes.c_int),
        ("device_id", ctypes.c_char_p),
        # Its capabilities, to which releases add.
        ("rest", ctypes.c_byte * 256),
    )


@functools.cache
def ggml_function(name: str, result: Any, *arguments: Any) -> Any:
    llama = bindings()
    # Through libllama: a wheel's libggml.so is a second copy, with a list of devices of its own.
    # Windows finds a symbol only in the library that defines it.
    for library_name in ("llama", "ggml", "ggml-base"):
        library = llama._ctypes_extensions.load_shared_library(  # noqa: SLF001
            library_name,
            llama.llama_cpp._base_path,  # noqa: SLF001
        )
        if hasattr(library, name):
            break
    return ctypes.CFUNCTYPE(result, *arguments)((name, library))


def backends() -> list[str]:
    return [_text("ggml_backend_reg_name", handle) for handle in _handles("reg")]


def devices() -> list[Device]:
    size = ctypes.POINTER(ctypes.c_size_t)
    memory = ggml_function("ggml_backend_dev_memory", None, ctypes.c_void_p, size, size)
    kind = ggml_function("ggml_backend_dev_type", ctypes.c_int, ctypes.c_void_p)
    registry = ggml_function("ggml_backend_dev_backend_reg", ctypes.c_void_p, ctypes.c_void_p)
    found = []
    for handle in _handles("dev"):
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        memory(handle, free, total)
        name, description = (_text(f"ggml_backend_dev_{it}", handle) for it in Device._fields[:2])
        label = _KINDS.get(kind(handle), "accelerator")
        if label == "integrated GPU" and not total.value:
            # Before that kind was added, its number meant a library such as BLAS.
            label = "accelerator"
        backend = _text("ggml_backend_reg_name", registry(handle))
        sizes = free.value, total.value
        found.append(Device(name, description, label, *sizes, backend, _card(handle), handle))
    return found


def gpus() -> list[Device]:
    """The devices to offload to, as llama.cpp chooses and numbers them.

    Remote ones come first. A card that several back ends see counts once, and integrated GPUs
    count only where the machine has no other.
    """
    remote: list[Device] = []
    cards: dict[str, Device] = {}
    integrated: list[Device] = []
    for device in devices():
        if device.backend == "RPC":
            remote.append(device)
        elif device.kind == "GPU":
            cards.setdefault(device.card or device.name, device)
        elif device.kind == "integrated GPU":
            integrated.append(device)
    integrated = [device for device in integrated if device.backend == integrated[0].backend]
    return remote + (list(cards.values()) or integrated)


def gpus_in_use(split_mode: int | None, main_gpu: int | None) -> list[Device]:
    """Those of `gpus` that a model with these settings may take."""
    found, main = gpus(), main_gpu or 0
    if split_mode != SINGLE_DEVICE or not found:
        return found
    if main >= len(found):
        raise InvalidRequestError(f"main_gpu is {main}, but the GPUs are 0 to {len(found) - 1}.")
    return [found[main]] if main >= 0 else []


def _card(handle: int) -> str | None:
    # The field came with the same release as `no_alloc`. Before that, its bytes are no address.
    if not hasattr(bindings().llama_model_params, "no_alloc"):
        return None
    properties = _Properties()
    read = ggml_function("ggml_backend_dev_get_props", None, ctypes.c_void_p, ctypes.c_void_p)
    read(handle, ctypes.byref(properties))
    return properties.device_id.decode(errors="replace") if properties.device_id else None


def _handles(kind: str) -> list[int]:
    get = ggml_function(f"ggml_backend_{kind}_get", ctypes.c_void_p, ctypes.c_size_t)
    return list(map(get, range(ggml_function(f"ggml_backend_{kind}_count", ctypes.c_size_t)())))


def _text(function: str, handle: int) -> str:
    text: bytes = ggml_function(function, ctypes.c_char_p, ctypes.c_void_p)(handle)
    return text.decode(errors="replace")
