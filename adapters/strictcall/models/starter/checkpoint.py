"""Reads a model as its publisher saved it, without PyTorch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from strictcall.models.hub import download

Tensor = NDArray[np.float32]


class Checkpoint:
    def __init__(self, repository: str) -> None:
        self._repository = repository
        self.name = repository.partition("/")[2]
        self.config = self.json("config.json")

    def text(self, filename: str) -> str:
        return download(self._repository, filename).read_text(encoding="utf-8")

    def json(self, filename: str) -> Any:
        return json.loads(self.text(filename))

    def tensors(self, prefixes: tuple[str, ...] = ("",)) -> Iterator[tuple[str, Tensor]]:
        """One at a time, with a progress bar that obeys the same switches as the download's."""
        from huggingface_hub.utils.tqdm import are_progress_bars_disabled

        data, entries = _open(download(self._repository, "model.safetensors"))
        names = [name for name in entries if name.startswith(prefixes)]
        quiet = are_progress_bars_disabled()
        for name in tqdm(names, desc=f"Converting {self.name}", unit="tensor", disable=quiet):
            yield name, _tensor(data, entries[name])


def read_safetensors(path: Path) -> dict[str, Tensor]:
    """Reads the float tensors. The `safetensors` package cannot give bfloat16 to NumPy."""
    data, entries = _open(path)
    return {name: _tensor(data, entry) for name, entry in entries.items()}


def _open(path: Path) -> tuple[NDArray[np.uint8], dict[str, Any]]:
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    entries = json.loads(data[8:start].tobytes()).items()
    floats = {name: entry for name, entry in entries if entry.get("dtype") in ("BF16", "F32")}
    return np.asarray(data[start:]), floats


def _tensor(data: NDArray[np.uint8], entry: dict[str, Any]) -> Tensor:
    raw = data[slice(*entry["data_offsets"])]
    bits = np.left_shift(raw.view("<u2"), 16, dtype=np.uint32) if entry["dtype"] == "BF16" else raw
    tensor: Tensor = bits.view(np.float32).reshape(entry["shape"])
    return tensor
