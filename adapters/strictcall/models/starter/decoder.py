"""Converts the language models, which are all variants of Llama."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from strictcall.models.starter import writing
from strictcall.models.starter.checkpoint import Checkpoint, Tensor


def write_smollm(path: Path, checkpoint: Checkpoint, quantisation: str) -> None:
    config = checkpoint.config
    writer = writing.start(path, "llama", checkpoint.name, quantisation)
    _add_shape(writer, config)
    _add_tokenizer(writer, checkpoint.json("tokenizer.json"), "smollm")
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(checkpoint.json("tokenizer_config.json")["chat_template"])
    _add_tensors(writer, config, checkpoint.tensors(), quantisation)
    writing.finish(writer)


def write_smolvlm(path: Path, checkpoint: Checkpoint, quantisation: str) -> None:
    config = checkpoint.config["text_config"]
    writer = writing.start(path, "llama", checkpoint.name, quantisation)
    _add_shape(writer, config)
    _add_tokenizer(writer, checkpoint.json("tokenizer.json"), "smollm")
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(checkpoint.json("generation_config.json")["eos_token_id"])
    writer.add_chat_template(checkpoint.json("chat_template.json")["chat_template"])
    tensors = checkpoint.tensors(("model.text_model.", "lm_head."))
    renamed = ((name.replace("text_model.", ""), tensor) for name, tensor in tensors)
    _add_tensors(writer, config, renamed, quantisation)
    writing.finish(writer)


def write_granite(path: Path, checkpoint: Checkpoint, quantisation: str) -> None:
    config = checkpoint.config
    writer = writing.start(path, "granite", checkpoint.name, quantisation)
    _add_shape(writer, config)
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])
    _add_tokenizer(writer, checkpoint.json("tokenizer.json"), "dbrx")
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_chat_template(checkpoint.text("chat_template.jinja"))
    _add_tensors(writer, config, _with_llama_layers(checkpoint.tensors()), quantisation)
    writing.finish(writer)


def _with_llama_layers(tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    """Granite stores a layer's gate and up matrices as one."""
    for name, tensor in tensors:
        layer, _, part = name.partition("shared_mlp.")
        if part == "input_linear.weight":
            gate, up = np.split(tensor, 2)
            yield f"{layer}mlp.gate_proj.weight", gate
            yield f"{layer}mlp.up_proj.weight", up
        else:
            yield f"{layer}mlp.down_proj.weight" if part else name, tensor


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_tensors(
    writer: gguf.GGUFWriter,
    config: dict[str, Any],
    tensors: Iterable[tuple[str, Tensor]],
    quantisation: str,
) -> None:
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in tensors:
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates adjacent pairs of a head; Transformers pairs its two halves.
            tensor = (
                tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
            )
        writing.add_tensor(writer, writing.native_name(names, name), tensor, quantisation)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any], splitting: str) -> None:
    added = {token["content"]: token for token in tokenizer["added_tokens"]}
    ids = tokenizer["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitting)
    writer.add_token_list(tokens)
    writer.add_token_types([_token_type(added.get(text)) for text in tokens])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)


def _token_type(added: dict[str, Any] | None) -> gguf.TokenType:
    if added is None:
        return gguf.TokenType.NORMAL
    # As in llama.cpp's converter, since publishers forget to mark some of them.
    looks_special = added["content"].startswith("<|") and added["content"].endswith("|>")
    return gguf.TokenType["CONTROL" if added["special"] or looks_special else "USER_DEFINED"]
