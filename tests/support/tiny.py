"""Writes GGUFs of a few layers with random weights: the worst possible models, and very quick."""

import gguf
import numpy as np

ARCHITECTURES = {"plain": "llama", "window": "gemma3", "hybrid": "lfm2", "recurrent": "mamba"}
# For the tests of one feature each.
_OTHERS = {"experts": "llama", "mrope": "qwen2vl"}
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Its model may think first, and calls tools in tags.
AGENT_TEMPLATE = (
    "{% if tools %}<|im_start|>system\n{{ tools|tojson }}<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function|tojson }}</tool_call>{% endfor %}"
    "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
WIDTH = 64


def write_tiny_model(
    path,
    kind="plain",
    *,
    template=CHATML,
    control=(),
    added=(),
    seed=0,
    metadata=None,
    without=None,
    tensors=(),
):
    """The vocabulary is bytes, ChatML's markers, and the `control` and `added` spellings.

    To break it, `without` leaves out a key, and `tensors` adds some that the model does not have.
    """
    writer = gguf.GGUFWriter(path, (ARCHITECTURES | _OTHERS)[kind])
    writer.add_context_length(8192)
    writer.add_embedding_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    if template:
        writer.add_chat_template(template)
    size = _add_vocabulary(writer, control, added)
    shapes = {"token_embd.weight": (size, WIDTH)}
    if kind != "hybrid":  # Older llama.cpp knows LFM2 only with tied embeddings.
        shapes["output.weight"] = (size, WIDTH)
    shapes |= _mamba(writer) if kind == "recurrent" else _transformer(writer, kind)
    _set(writer, metadata or {})
    writer.kv_data[0].pop(without, None)
    return _write(writer, shapes | dict.fromkeys(tensors, (WIDTH,)), seed)


def write_tiny_projector(path, kind="tiles", width=WIDTH, without=None):
    """It cuts an image into "tiles", has it read "whole" in one pass, or gives it a "grid"."""
    inner, patch, side = 32, 4, 32
    names = {"tiles": "idefics3", "whole": "gemma3", "grid": "qwen2vl_merger"}
    writer = gguf.GGUFWriter(path, "clip")
    _set(writer, {"clip.has_vision_encoder": True, "clip.projector_type": names[kind]})
    sizes = {"image_size": side, "patch_size": patch, "embedding_length": inner, "block_count": 1}
    sizes |= {"feed_forward_length": 2 * inner, "projection_dim": width, "attention.head_count": 2}
    sizes |= {"attention.layer_norm_epsilon": 1e-6}
    if kind != "grid":
        sizes |= {"projector.scale_factor": 2, "preproc_image_size": 2 * side}
    _set(writer, {f"clip.vision.{key}": value for key, value in sizes.items()})
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    layer = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_out"], (inner, inner))
    layer |= {"ln1": (inner,), "ln2": (inner,)}
    layer |= {"ffn_up": (2 * inner, inner), "ffn_down": (inner, 2 * inner)}
    biased = {f"v.blk.0.{name}": shape for name, shape in layer.items()}
    shapes = {"v.patch_embd.weight": (inner, 3, patch, patch)}
    if kind == "grid":
        shapes["v.patch_embd.weight.1"] = (inner, 3, patch, patch)
        biased |= {"mm.0": (4 * inner, 4 * inner), "mm.2": (width, 4 * inner)}
    else:
        shapes["v.position_embd.weight"] = ((side // patch) ** 2, inner)
    if kind == "tiles":
        shapes["mm.model.fc.weight"] = (width, 4 * inner)
    if kind == "whole":
        shapes |= {
            "mm.input_projection.weight": (inner, width),
            "mm.soft_emb_norm.weight": (inner,),
        }
    for name, shape in biased.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    writer.kv_data[0].pop(without, None)
    return _write(writer, shapes, seed=2)


def write_patch_projector(path):
    """Gemma 4's: up to 1,120 tokens for an image, which are read in one pass."""
    inner, patch = 32, 16
    writer = gguf.GGUFWriter(path, "clip")
    _set(writer, {"clip.has_vision_encoder": True, "clip.projector_type": "gemma4uv"})
    sizes = {"image_size": 224, "patch_size": patch, "embedding_length": inner, "block_count": 0}
    sizes |= {"feed_forward_length": 0, "projection_dim": WIDTH, "attention.head_count": 2}
    sizes |= {"attention.layer_norm_epsilon": 1e-6}
    _set(writer, {f"clip.vision.{key}": value for key, value in sizes.items()})
    for key in ("image_mean", "image_std"):
        writer.add_array(f"clip.vision.{key}", [0.5] * 3)
    levels = 3 * (3 * patch) ** 2
    shapes = {"v.patch_embd.weight": (inner, levels), "v.patch_embd.bias": (inner,)}
    shapes |= {"v.position_embd.weight": (2, 1120, inner)}
    shapes |= {"mm.input_projection.weight": (WIDTH, inner)}
    for number, size in enumerate((levels, inner, inner), 1):
        shapes |= {f"v.patch_norm.{number}.{part}": (size,) for part in ("weight", "bias")}
    return _write(writer, shapes, seed=2)


def write_tiny_reranker(path, metadata=None):
    """A causal model with a scoring head, as Qwen3's rerankers are."""
    writer = gguf.GGUFWriter(path, "qwen3")
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_array("qwen3.classifier.output_labels", ["yes", "no"])
    shapes = {"token_embd.weight": (_add_vocabulary(writer, (), ()), WIDTH)}
    shapes |= _transformer(writer, "reranker") | {"cls.output.weight": (2, WIDTH)}
    _set(writer, metadata or {})
    return _write(writer, shapes, seed=3)


def write_tiny_adapter(path):
    """A LoRA adapter for the plain model."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    name = "blk.0.attn_v.weight.lora"
    return _write(writer, {f"{name}_a": (8, WIDTH), f"{name}_b": (WIDTH, 8)}, seed=1)


def _set(writer, metadata):
    adders = {bool: "bool", int: "uint32", float: "float32", str: "string"}
    for key, value in metadata.items():
        writer.kv_data[0].pop(key, None)
        getattr(writer, f"add_{adders[type(value)]}")(key, value)


def _write(writer, shapes, seed):
    random = np.random.default_rng(seed)
    for name, shape in shapes.items():
        tensor = random.normal(0, 0.15, shape)
        if "norm" in name:
            tensor = np.ones(shape)
        elif name.endswith("ssm_a"):
            tensor = -np.abs(tensor)
        writer.add_tensor(name, tensor.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(writer.path)


def _add_vocabulary(writer, control, added):
    kinds = gguf.TokenType
    tokens = {"<unk>": kinds.UNKNOWN, "<s>": kinds.CONTROL, "</s>": kinds.CONTROL}
    tokens |= {f"<0x{byte:02X}>": kinds.BYTE for byte in range(256)}
    tokens |= {"▁": kinds.NORMAL}
    tokens |= dict.fromkeys(["<|im_start|>", "<|im_end|>", *control], kinds.CONTROL)
    tokens |= dict.fromkeys(added, kinds.USER_DEFINED)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(tokens))
    writer.add_token_types(list(tokens.values()))
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_unk_token_id(0)
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_space_prefix(False)
    return len(tokens)


def _transformer(writer, kind):
    writer.add_feed_forward_length(2 * WIDTH)
    writer.add_head_count(2)
    writer.add_head_count_kv([0, 2] if kind == "hybrid" else 2)
    vector, square = (WIDTH,), (WIDTH, WIDTH)
    common = {"attn_norm": vector, "ffn_norm": vector, "ffn_down": (WIDTH, 2 * WIDTH)}
    common |= dict.fromkeys(["ffn_gate", "ffn_up"], (2 * WIDTH, WIDTH))
    attention = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], square)
    if kind == "experts":
        writer.add_expert_count(8)
        writer.add_expert_used_count(2)
        for name in ("ffn_gate", "ffn_up", "ffn_down"):
            common[f"{name}_exps"] = (8, *common.pop(name))
        common["ffn_gate_inp"] = (8, WIDTH)
    elif kind == "mrope":
        writer.add_rope_dimension_sections([4, 6, 6, 0])
    elif kind != "plain":
        attention |= dict.fromkeys(["attn_q_norm", "attn_k_norm"], (WIDTH // 2,))
    # Gemma 3's sixth layer is its first global one, and older llama.cpp crashes without any.
    layers = [attention] * (6 if kind == "window" else 2)
    writer.add_block_count(len(layers))
    if kind == "window":
        writer.add_sliding_window(16)
        writer.add_key_length(WIDTH // 2)
        writer.add_value_length(WIDTH // 2)
        common |= {"post_attention_norm": vector, "post_ffw_norm": vector}
    if kind == "hybrid":
        writer.add_uint32("lfm2.shortconv.l_cache", 3)
        layers[0] = {
            "shortconv.conv": (WIDTH, 3),
            "shortconv.in_proj": (3 * WIDTH, WIDTH),
            "shortconv.out_proj": square,
        }
    final_norm = "token_embd_norm" if kind == "hybrid" else "output_norm"
    return {f"{final_norm}.weight": vector} | {
        f"blk.{number}.{name}.weight": shape
        for number, layer in enumerate(layers)
        for name, shape in (common | layer).items()
    }


def _mamba(writer):
    inner, state, rank, kernel = 2 * WIDTH, 16, 4, 4
    writer.add_block_count(2)
    writer.add_feed_forward_length(0)
    writer.add_head_count(0)
    writer.add_ssm_conv_kernel(kernel)
    writer.add_ssm_inner_size(inner)
    writer.add_ssm_state_size(state)
    writer.add_ssm_time_step_rank(rank)
    layer = {
        "attn_norm.weight": (WIDTH,),
        "ssm_in.weight": (2 * inner, WIDTH),
        "ssm_conv1d.weight": (inner, kernel),
        "ssm_conv1d.bias": (inner,),
        "ssm_x.weight": (rank + 2 * state, inner),
        "ssm_dt.weight": (inner, rank),
        "ssm_dt.bias": (inner,),
        "ssm_a": (inner, state),
        "ssm_d": (inner,),
        "ssm_out.weight": (WIDTH, inner),
    }
    return {"output_norm.weight": (WIDTH,)} | {
        f"blk.{number}.{name}": shape for number in range(2) for name, shape in layer.items()
    }
