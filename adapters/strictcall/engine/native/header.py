"""A GGUF's header, read by ggml. The `gguf` package takes seconds to read one."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from strictcall.engine.native.devices import ggml_function
from strictcall.engine.native.library import native_errors, reason
from strictcall.errors import ModelLoadError

_UINT32, _STRING, _ARRAY = 4, 8, 9


class _InitParams(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("ctx", ctypes.c_void_p))


class Header:
    """A key that is missing, or of another type, reads as empty."""

    def __init__(self, pointer: int) -> None:
        self._pointer = pointer

    def get(self, what: str, result: Any, *index: int) -> Any:
        """Calls one of ggml's getters, which abort the process on a wrong index or type."""
        types = [ctypes.c_int64] * len(index)
        getter = ggml_function(f"gguf_get_{what}", result, ctypes.c_void_p, *types)
        return getter(self._pointer, *index)

    def text(self, key: str) -> str:
        index = self._find(key, _STRING)
        return "" if index is None else self.string("val_str", index)

    def count(self, key: str) -> int:
        index = self._find(key, _UINT32)
        return 0 if index is None else int(self.get("val_u32", ctypes.c_uint32, index))

    def token(self, number: int) -> str:
        index = self._find("tokenizer.ggml.tokens", _ARRAY)
        if index is None or self.get("arr_type", ctypes.c_int, index) != _STRING:
            return ""
        size = self.get("arr_n", ctypes.c_size_t, index)
        return self.string("arr_str", index, number) if number < size else ""

    def string(self, what: str, *index: int) -> str:
        return str(self.get(what, ctypes.c_char_p, *index).decode(errors="replace"))

    def _find(self, key: str, kind: int) -> int | None:
        find = ggml_function("gguf_find_key", ctypes.c_int64, ctypes.c_void_p, ctypes.c_char_p)
        index: int = find(self._pointer, key.encode())
        return index if index >= 0 and self.get("kv_type", ctypes.c_int, index) == kind else None


@contextlib.contextmanager
def read_header(path: Path) -> Iterator[Header]:
    init = ggml_function("gguf_init_from_file", ctypes.c_void_p, ctypes.c_char_p, _InitParams)
    with native_errors() as errors:
        pointer = init(os.fsencode(path), _InitParams(True, None))
    if not pointer:
        raise ModelLoadError(f"{path} cannot be read as a GGUF file ({reason(errors)}).")
    try:
        yield Header(pointer)
    finally:
        ggml_function("gguf_free", None, ctypes.c_void_p)(pointer)
