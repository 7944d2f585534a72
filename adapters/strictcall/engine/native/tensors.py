"""The tensors of a GGUF, from its header."""

import ctypes
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictcall.engine.native.devices import ggml_function
from strictcall.engine.native.header import read_header
from strictcall.models import hub


class Tensor(NamedTuple):
    path: Path
    offset: int
    size: int
    ggml_type: int

    @property
    def elements(self) -> int:
        return round(self.size / bytes_per_element(self.ggml_type))

    def rows(self, width: int, indices: list[int]) -> NDArray[np.float32]:
        """Some rows of a matrix, whatever its quantisation."""
        import gguf

        kind = gguf.GGMLQuantizationType(self.ggml_type)
        row_bytes = round(width * bytes_per_element(kind))
        stored = np.memmap(self.path, np.uint8, "r", self.offset, (self.size,))
        chosen = np.asarray(stored.reshape(-1, row_bytes)[indices])
        return np.asarray(gguf.dequantize(chosen, kind), dtype=np.float32)


def bytes_per_element(ggml_type: int) -> float:
    block = ggml_function("ggml_blck_size", ctypes.c_int64, ctypes.c_int)(ggml_type)
    return float(ggml_function("ggml_type_size", ctypes.c_size_t, ctypes.c_int)(ggml_type) / block)


def read_tensors(path: Path) -> dict[str, Tensor]:
    """By name, over all the parts of a split file."""
    return {name: tensor for part in hub.parts_beside(path) for name, tensor in _read(part).items()}


def _read(path: Path) -> dict[str, Tensor]:
    with read_header(path) as header:
        start = header.get("data_offset", ctypes.c_size_t)
        return {
            header.string("tensor_name", index): Tensor(
                path,
                start + header.get("tensor_offset", ctypes.c_size_t, index),
                header.get("tensor_size", ctypes.c_size_t, index),
                header.get("tensor_type", ctypes.c_int, index),
            )
            for index in range(header.get("n_tensors", ctypes.c_int64))
        }
