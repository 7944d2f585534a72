"""Loads the bindings of mtmd, llama.cpp's library for images."""

import functools
import importlib
import weakref
from typing import Any

from strictcall.engine.native.library import bindings, send_log_here
from strictcall.errors import GenerationError, ModelLoadError

_NEEDED = (
    "mtmd_decode_use_non_causal mtmd_encode_chunk mtmd_get_output_embd mtmd_helper_log_set "
    "mtmd_helper_decode_image_chunk mtmd_input_chunk_get_n_pos"
)
# About 900 by 900 pixels, as floats.
_TILE_BYTES = 10**7


class Chunks:
    """An image as mtmd cuts it up: tiles, and the text around them."""

    def __init__(self) -> None:
        self.pointer = mtmd_bindings().mtmd_input_chunks_init()
        weakref.finalize(self, mtmd_bindings().mtmd_input_chunks_free, self.pointer).atexit = False

    def __len__(self) -> int:
        return int(mtmd_bindings().mtmd_input_chunks_size(self.pointer))

    def __getitem__(self, index: int) -> Any:
        return mtmd_bindings().mtmd_input_chunks_get(self.pointer, index)


class ChunkCopy:
    """What decoding a tile needs of its chunk: the shape, and on later releases not the pixels."""

    def __init__(self, chunk: Any) -> None:
        mtmd = mtmd_bindings()
        without_pixels = getattr(mtmd, "mtmd_input_chunk_get_placeholder", None)
        self.pointer = (without_pixels or mtmd.mtmd_input_chunk_copy)(chunk)
        if not self.pointer:
            raise GenerationError("llama.cpp could not copy a tile of an image.")
        self.size = 0 if without_pixels else _TILE_BYTES
        weakref.finalize(self, mtmd.mtmd_input_chunk_free, self.pointer).atexit = False


def gives_positions() -> bool:
    """Earlier releases can only evaluate a tile whole."""
    return hasattr(mtmd_bindings(), "mtmd_helper_image_get_decoder_pos")


@functools.cache
def mtmd_bindings() -> Any:
    version = bindings().__version__
    try:
        module: Any = importlib.import_module("llama_cpp.mtmd_cpp")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise ModelLoadError(
            f"Images need llama-cpp-python's mtmd library, which did not load: {error}"
        ) from error
    if missing := [name for name in _NEEDED.split() if not hasattr(module, name)]:
        raise ModelLoadError(
            f"Images need a newer llama-cpp-python: {version} lacks {', '.join(missing)}."
        )
    send_log_here(module.mtmd_helper_log_set)
    return module
