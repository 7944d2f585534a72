"""A small model for demos and tests, converted to GGUF from its publisher's weights."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from strictcall.hub import download

_REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")


def starter_model() -> str:
    """The path of SmolLM2-135M-Instruct as a Q8_0 GGUF. The first call downloads 270 MB."""
    return str(converted("Q8_0"))


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("STRICTCALL_CACHE") or Path(home, "strictcall"))


def converted(quantisation: str) -> Path:
    target = cache_folder() / f"SmolLM2-135M-Instruct-{quantisation}.gguf"
    if not target.exists():
        sources = [download(_REPOSITORY, name) for name in _FILES]
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "unfinished")
            _write_gguf(draft, sources, quantisation)
            draft.replace(target)
    return target


def read_safetensors(path: Path) -> dict[str, NDArray[np.float32]]:
    """Reads the float tensors. The `safetensors` package cannot give bfloat16 to NumPy."""
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    tensors = {}
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if entry.get("dtype") in ("BF16", "F32"):
            raw = np.asarray(data[start:][slice(*entry["data_offsets"])])
            bits = raw.view("<u2").astype(np.uint32) << 16 if entry["dtype"] == "BF16" else raw
            tensors[name] = bits.view(np.float32).reshape(entry["shape"])
    return tensors


def _write_gguf(path: Path, sources: list[Path], quantisation: str) -> None:
    import gguf

    config, tokenizer, chat = (json.loads(source.read_bytes()) for source in sources[:3])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("SmolLM2-135M-Instruct")
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{quantisation}"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_tokenizer(writer, tokenizer)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_safetensors(sources[3]).items():
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates adjacent pairs of a head; Transformers pairs its two halves.
            tensor = (
                tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        kind = gguf.GGMLQuantizationType[quantisation if tensor.ndim == 2 else "F32"]
        native_name = str(names.get_name(name, try_suffixes=(".weight",)))
        writer.add_tensor(native_name, gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: Any, tokenizer: dict[str, Any]) -> None:
    import gguf

    ids = tokenizer["model"]["vocab"]
    control = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if token in control else "NORMAL"] for token in range(len(ids))]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
