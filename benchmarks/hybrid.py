"""Turns Granite into a hybrid that answers as before, for counting tokens and passes.

It gets Mamba-2 layers whose output is zero. llama.cpp keeps their state like any other's.
"""

import gguf
import numpy as np

import strictcall
from strictcall.models.starter import cache_folder, writing

_ARCHITECTURE = "granitehybrid"
_LAYERS, _STATE, _HEADS, _KERNEL = 2, 128, 32, 4


def hybrid_granite():
    path = cache_folder() / "benchmarks" / "granite-hybrid.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".partial")
        _write(gguf.GGUFReader(strictcall.starter_model("granite")), partial)
        partial.replace(path)
    return str(path)


def _write(reader, path):
    def number(name):
        return reader.fields[f"granite.{name}"].contents()

    writer = gguf.GGUFWriter(path, _ARCHITECTURE)
    own = (
        "GGUF.",
        "general.architecture",
        "granite.block_count",
        "granite.attention.head_count_kv",
    )
    for key, field in reader.fields.items():
        if not key.startswith(own):
            name = key.replace("granite.", f"{_ARCHITECTURE}.")
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1])
    blocks, width = number("block_count"), number("embedding_length")
    writer.add_block_count(blocks + _LAYERS)
    writer.add_head_count_kv([number("attention.head_count_kv")] * blocks + [0] * _LAYERS)
    writer.add_ssm_conv_kernel(_KERNEL)
    writer.add_ssm_inner_size(2 * width)
    writer.add_ssm_state_size(_STATE)
    writer.add_ssm_time_step_rank(_HEADS)
    writer.add_ssm_group_count(1)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for block in range(blocks, blocks + _LAYERS):
        for name, shape in _layer(width, number("feed_forward_length")).items():
            is_matrix = name.startswith(("ssm_in", "ssm_out", "ffn_"))
            zeros = np.zeros(shape, np.float32)
            writing.add_tensor(writer, f"blk.{block}.{name}", zeros, "Q8_0" if is_matrix else "F32")
    writing.finish(writer)


def _layer(width, feed_forward):
    inner = 2 * width
    return {
        "attn_norm.weight": (width,),
        "ssm_in.weight": (2 * inner + 2 * _STATE + _HEADS, width),
        "ssm_conv1d.weight": (inner + 2 * _STATE, _KERNEL),
        "ssm_conv1d.bias": (inner + 2 * _STATE,),
        "ssm_dt.bias": (_HEADS,),
        "ssm_a": (_HEADS, 1),
        "ssm_d": (_HEADS, 1),
        "ssm_norm.weight": (1, inner),
        "ssm_out.weight": (width, inner),
        "ffn_norm.weight": (width,),
        "ffn_gate.weight": (feed_forward, width),
        "ffn_up.weight": (feed_forward, width),
        "ffn_down.weight": (width, feed_forward),
    }
