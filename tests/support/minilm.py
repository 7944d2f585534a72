"""Converts sentence-transformers/all-MiniLM-L6-v2 to a GGUF."""

import json
from pathlib import Path

import gguf

from strictcall.models.hub import download
from strictcall.models.starter import read_safetensors

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"


def reference_vectors():
    """Texts and their mean-pooled vectors, from ONNX Runtime on Xenova/all-MiniLM-L6-v2."""
    return json.loads(Path(__file__).with_name("minilm_vectors.json").read_bytes())


def write_minilm(path):
    config, tokenizer = (
        json.loads(download(REPOSITORY, name).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    writer.add_token_type_count(config["type_vocab_size"])
    _add_vocabulary(writer, tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in read_safetensors(download(REPOSITORY, "model.safetensors")).items():
        if not name.startswith("pooler"):
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


def _add_vocabulary(writer, tokenizer):
    ids = tokenizer["model"]["vocab"]
    words = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"]}

    def spelling(word):
        # llama.cpp marks the start of a word, where WordPiece marks its continuation.
        return word if word in control else word[2:] if word.startswith("##") else "▁" + word

    writer.add_tokenizer_model("bert")
    writer.add_token_list(list(map(spelling, words)))
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if word in control else "NORMAL"] for word in words]
    )
    writer.add_bos_token_id(ids["[CLS]"])
    writer.add_sep_token_id(ids["[SEP]"])
    writer.add_unk_token_id(ids["[UNK]"])
    writer.add_pad_token_id(ids["[PAD]"])
