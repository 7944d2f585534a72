"""What every converter needs to write a GGUF."""

from pathlib import Path

import gguf

from strictcall.models.starter.checkpoint import Tensor


def start(path: Path, architecture: str, name: str, quantisation: str) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(name)
    prefix = "ALL" if quantisation == "F32" else "MOSTLY"
    writer.add_file_type(gguf.LlamaFileType[f"{prefix}_{quantisation}"])
    return writer


def add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Tensor, quantisation: str) -> None:
    """llama.cpp reads only matrices in a quantised form."""
    kind = gguf.GGMLQuantizationType[quantisation if tensor.ndim == 2 else "F32"]
    writer.add_tensor(name, gguf.quantize(tensor, kind), raw_dtype=kind)


def native_name(names: gguf.TensorNameMap, name: str) -> str:
    return str(names.get_name(name, try_suffixes=(".weight", ".bias")))


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
