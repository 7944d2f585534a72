"""Converts BERT models: embedders, and rerankers with their scoring head."""

from pathlib import Path
from typing import Any

import gguf

from strictcall.models.starter import writing
from strictcall.models.starter.checkpoint import Checkpoint

# llama.cpp's converter drops the pooler, without which a reranker's scores mean nothing.
_SCORING_HEAD = {"pooler.dense": "cls", "classifier": "cls.output"}


def write_bert(path: Path, checkpoint: Checkpoint, quantisation: str) -> None:
    config = checkpoint.config
    ranks = "BertForSequenceClassification" in config["architectures"]
    writer = writing.start(path, "bert", checkpoint.name, quantisation)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType["RANK" if ranks else "MEAN"])
    writer.add_token_type_count(config["type_vocab_size"])
    _add_tokenizer(writer, checkpoint.json("tokenizer.json"))

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in checkpoint.tensors():
        name = name.removeprefix("bert.")
        module, _, part = name.rpartition(".")
        if module not in _SCORING_HEAD:
            kind = "F32" if module.startswith("embeddings") else quantisation
            writing.add_tensor(writer, writing.native_name(names, name), tensor, kind)
        elif ranks:
            writing.add_tensor(writer, f"{_SCORING_HEAD[module]}.{part}", tensor, "F32")
    writing.finish(writer)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: dict[str, Any]) -> None:
    ids = tokenizer["model"]["vocab"]
    words: list[str] = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}

    def spelling(word: str) -> str:
        # llama.cpp marks the start of a word, where WordPiece marks its continuation.
        return word if word in control else word[2:] if word.startswith("##") else "▁" + word

    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(spelling, words)))
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if word in control else "NORMAL"] for word in words]
    )
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_eos_token_id(ids["[SEP]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])
    # These two give a pair the form [CLS] query [SEP] document [SEP].
    writer.add_add_eos_token(True)
    writer.add_add_sep_token(False)
