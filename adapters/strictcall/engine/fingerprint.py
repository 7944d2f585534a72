"""Names all that a model's replies, and its cached state, depend on in the engine."""

import hashlib
import json
from typing import Any

from strictcall.engine.native.context import context_size
from strictcall.engine.native.library import bindings
from strictcall.engine.native.weights import Weights
from strictcall.options.loading import Settings

# These change nothing but rounding. Any other setting, a new one too, is taken to change more.
_WITHOUT_BEARING = (
    "n_gpu_layers n_cpu_moe split_mode main_gpu tensor_split use_mmap use_mlock numa n_seq_max "
    "n_threads n_threads_batch offload_kqv op_offload no_perf embedding vocab_only draft cache_dir "
    "cache_dir_bytes"
)
# These count by what they lead to, and not as they were spelt.
_INDIRECT = "lora_path lora_scale kv_overrides mmproj_path n_ctx"
# The size of a pass bounds an image's tokens.
_OF_IMAGES = "image_max_tokens n_batch n_ubatch"
_OF_THE_CACHE_LAYOUT = "flash_attn swa_full"


def digest_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def reply_facts(weights: Weights, settings: Settings, projector: str | None) -> dict[str, Any]:
    """The engine's part of a model's identity. `projector` stands for that file's content."""
    facts = _facts(weights, settings, _OF_THE_CACHE_LAYOUT, "" if projector else _OF_IMAGES)
    return facts | {"n_ctx": context_size(weights, settings), "projector": projector}


def fingerprint(weights: Weights, settings: Settings, cells: int) -> bytes:
    """For `cache_dir`, which holds the state of text alone, in llama.cpp's own format."""
    # Some models turn to other RoPE factors in a context past their original one.
    is_long = cells > (weights.number("rope.scaling.original_context_length") or cells)
    facts = _facts(weights, settings, _OF_IMAGES, "pooling_type")
    return bytes.fromhex(digest_of([bindings().__version__, is_long, facts]))


def _facts(weights: Weights, settings: Settings, *left_out: str) -> dict[str, Any]:
    names = set(" ".join([_WITHOUT_BEARING, _INDIRECT, *left_out]).split())
    return settings.model_dump(mode="json", exclude=names, exclude_defaults=True) | {
        "weights": [part.digest for part in weights.parts],
        "adapter": weights.adapter and [weights.adapter.digest, settings.lora_scale],
        "overrides": weights.overrides,
    }
