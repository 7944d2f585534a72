"""Load settings, under the argument names of `llama_cpp.Llama`. Each is declared here alone."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict

from pydantic import Field, NonNegativeFloat

from strictcall.errors import warn_without_effect
from strictcall.options.parsing import Checked, Option, marked, model_of, parse_options

DEFAULT_CONTEXT = 8192

_COUNT = Option(gt=0, lt=2**31)
_THREADS = Option(ge=-1, le=512)


class LoadSettings(TypedDict, total=False):
    """How a model is loaded. Models with the same file and settings share one engine."""

    n_ctx: Annotated[int | None, Option(ge=0, le=2**24)]
    """The context in tokens: 8,192, or the trained length if shorter. 0 is the trained length."""
    n_seq_max: Annotated[int | None, Option(ge=1, le=256)]
    """Requests that run at once."""
    n_batch: Annotated[int | None, _COUNT]
    """The most tokens in one forward pass."""
    n_ubatch: Annotated[int | None, _COUNT]
    """The most tokens that llama.cpp computes at a time."""
    n_threads: Annotated[int | None, _THREADS]
    """Threads that generate. The default is the performance cores that the process may use."""
    n_threads_batch: Annotated[int | None, _THREADS]
    """Threads that read prompts, with the same default."""

    n_gpu_layers: Annotated[int | None, Option(ge=-1, lt=2**31)]
    """Layers on the GPU. The default is as many as fit; -1 is all, whether or not they fit."""
    n_cpu_moe: Annotated[int | None, Option(ge=0, lt=2**31)]
    """The first this many layers keep their experts on the CPU."""
    split_mode: Annotated[int | None, Option(ge=0, le=3)]
    """How llama.cpp divides the model between GPUs: 0 not at all, 1 by layer, 2 by row."""
    main_gpu: Annotated[int | None, Option(ge=-1, le=255)]
    """The GPU that holds an undivided model."""
    tensor_split: Annotated[
        Sequence[float] | None, Option(checked=tuple[NonNegativeFloat, ...] | None)
    ]
    """Each GPU's share of the model."""
    offload_kqv: Annotated[bool | None, Option()]
    """Whether the cache of offloaded layers is on the GPU too."""
    op_offload: Annotated[bool | None, Option()]
    """Whether the GPU may compute with weights that are in the CPU's memory."""

    flash_attn: Annotated[bool | None, Option()]
    """The default is on where llama.cpp supports it."""
    type_k: Annotated[int | None, Option()]
    """The ggml type of cached keys, such as 8 for Q8_0. The default is F16."""
    type_v: Annotated[int | None, Option()]
    """The same for cached values."""
    swa_full: Annotated[bool | None, Option()]
    """Whether sliding-window layers get a cache of the full size."""
    cache_dir: Annotated[str | os.PathLike[str] | None, Option(checked=Path | None)]
    """A folder that keeps evaluated prompts for the next process. Models are not stored there."""
    cache_dir_bytes: Annotated[int | None, Option(4 * 2**30, gt=0)]
    """The most that `cache_dir` may hold."""
    draft: Annotated[Literal["auto"] | bool | None, Option("auto")]
    """Whether to guess tokens ahead, and check several in one pass."""

    mmproj_path: Annotated[
        str | os.PathLike[str] | Literal[False] | None, Option(checked=Path | Literal[False] | None)
    ]
    """The projector that reads images. The default is the model's own, and False is none."""
    image_max_tokens: Annotated[int | None, _COUNT]
    """The most tokens for one image, where the projector lets that vary."""
    lora_path: Annotated[str | os.PathLike[str] | None, Option(checked=Path | None)]
    """A LoRA adapter, as a GGUF."""
    lora_scale: Annotated[float | None, Option(1.0)]
    """The adapter's strength. The default is 1."""
    embedding: Annotated[bool | None, Option(False)]
    """Load for embeddings, and make no context for generating until one is needed."""
    pooling_type: Annotated[int | None, Option(ge=-1, le=4)]
    """llama.cpp's pooling of embeddings. The default is the model's own."""
    attention_type: Annotated[int | None, Option(ge=-1, le=1)]
    """0 is causal and 1 is not. The default is the model's own."""
    vocab_only: Annotated[bool | None, Option(False)]
    """Load no weights, for tokenising only."""
    kv_overrides: Annotated[
        Mapping[str, bool | int | float | str] | None,
        Option(checked=dict[str, bool | int | float | str] | None),
    ]
    """Values in place of the GGUF's metadata."""
    use_mmap: Annotated[bool | None, Option()]
    """Whether to map the file rather than read it. The default is on where the devices allow."""
    use_mlock: Annotated[bool | None, Option(False)]
    """Whether to keep the weights from being swapped out."""
    numa: Annotated[
        bool | int | None, Option(False, checked=bool | Annotated[int, Field(ge=0, le=4)])
    ]
    """llama.cpp's NUMA strategy."""
    no_perf: Annotated[bool | None, Option()]
    """Whether llama.cpp keeps no timings of its own."""

    # As in llama.cpp. The defaults are the model's own.
    rope_scaling_type: Annotated[int | None, Option(ge=-1, le=3)]
    rope_freq_base: Annotated[float | None, Option()]
    rope_freq_scale: Annotated[float | None, Option()]
    yarn_ext_factor: Annotated[float | None, Option()]
    yarn_attn_factor: Annotated[float | None, Option()]
    yarn_beta_fast: Annotated[float | None, Option()]
    yarn_beta_slow: Annotated[float | None, Option()]
    yarn_orig_ctx: Annotated[int | None, Option(ge=0, lt=2**31)]

    # Arguments of `llama_cpp.Llama` that have no effect here, each with the reason in its warning.
    chat_format: Annotated[
        object, "the prompt comes from the GGUF's template, or from chat_template="
    ]
    chat_handler: Annotated[
        object, "the prompt comes from the GGUF's template, or from chat_template="
    ]
    draft_model: Annotated[object, "drafts come from the prompt; see draft="]
    f16_kv: Annotated[object, "the cache is F16 unless type_k and type_v say otherwise"]
    logits_all: Annotated[object, "logprobs are available on every request"]
    lora_base: Annotated[object, "llama.cpp applies lora_path to the loaded model"]
    n_parts: Annotated[object, "llama.cpp finds the parts of a split GGUF itself"]
    spm_infill: Annotated[object, "infilling is not supported"]
    tokenizer: Annotated[object, "the GGUF's own tokenizer is used"]


if TYPE_CHECKING:

    class Settings(Checked): ...

else:
    Settings = model_of(LoadSettings)


WITHOUT_EFFECT = {name: reason for name, _, reason in marked(LoadSettings, str)}


def parse_settings(arguments: Mapping[str, Any]) -> Settings:
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() & WITHOUT_EFFECT.keys():
        del given[name]
        warn_without_effect(name, WITHOUT_EFFECT[name])
    return parse_options(Settings, given)
