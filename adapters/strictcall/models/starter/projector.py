"""Converts the half of SmolVLM that turns an image into the language model's input."""

from pathlib import Path

import gguf

from strictcall.models.starter import writing
from strictcall.models.starter.checkpoint import Checkpoint

# Every image is scaled to this and cut into tiles: 5 at most, where the publisher's 2048 makes 17.
_LONGEST_EDGE = 1024


def write_projector(path: Path, checkpoint: Checkpoint, quantisation: str) -> None:
    config = checkpoint.config["vision_config"]
    images = checkpoint.json("preprocessor_config.json")
    writer = writing.start(path, "clip", checkpoint.name, quantisation)
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(checkpoint.config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(checkpoint.config["scale_factor"])
    writer.add_vision_image_size(config["image_size"])
    writer.add_vision_patch_size(config["patch_size"])
    writer.add_vision_embedding_length(config["hidden_size"])
    writer.add_vision_feed_forward_length(config["intermediate_size"])
    writer.add_vision_block_count(config["num_hidden_layers"])
    writer.add_vision_head_count(config["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(config["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(images["image_mean"])
    writer.add_vision_image_std(images["image_std"])
    writer.add_uint32("clip.vision.preproc_image_size", _LONGEST_EDGE)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config["num_hidden_layers"])
    for name, tensor in checkpoint.tensors(("model.vision_model.", "model.connector.")):
        kind = "F32" if ".embeddings." in name else quantisation
        writing.add_tensor(writer, writing.native_name(names, name), tensor, kind)
    writing.finish(writer)
