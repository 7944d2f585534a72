"""Ollama converts some models in its own way, and patches llama.cpp to load them."""

import re
from pathlib import Path

from strictcall.engine.native.header import read_header
from strictcall.engine.native.library import reason
from strictcall.engine.native.tensors import read_tensors
from strictcall.errors import ModelLoadError
from strictcall.models.located import Located
from strictcall.options.loading import Settings, parse_settings

_BLOB = re.compile(r"sha256-[0-9a-f]{64}")
# llama.cpp has other names for these, or has never had them.
_OWN_ARCHITECTURES = "deepseekocr glm4moelite glmocr gptoss mllama nemotron_h_omni olmo3 qwen25vl"
_LLAMA_3_END_OF_TURN = 128009
NEEDS_PATCHES = "is Ollama's own conversion, which needs Ollama's patches to llama.cpp"


class ConversionError(ModelLoadError):
    """Another conversion of the same model may load."""


def is_blob(path: Path) -> bool:
    return bool(_BLOB.fullmatch(path.name))


def refusal(path: Path, errors: list[str]) -> ConversionError | None:
    """For a file that llama.cpp has refused. None unless it is a blob, and whole."""
    if not is_blob(path):
        return None
    try:
        with read_header(path) as header:
            architecture = header.text("general.architecture")
        end = max((each.offset + each.size for each in read_tensors(path).values()), default=0)
    except ModelLoadError:
        return None
    if end > path.stat().st_size:
        return None
    is_unknown = any("unknown model arch" in line or "unknown pre-tok" in line for line in errors)
    may_be_new = is_unknown and architecture not in _OWN_ARCHITECTURES.split()
    either = "needs a newer llama-cpp-python, or " if may_be_new else ""
    return ConversionError(f"{path} {either}{NEEDS_PATCHES} ({reason(errors)}).")


def settings_for(found: Located) -> Settings:
    """The caller's load settings over the Modelfile's, with what Ollama adjusts as it loads."""
    settings = parse_settings({**found.own_settings, **found.settings})
    if not is_blob(found.path):
        return settings
    try:
        with read_header(found.path) as header:
            architecture = header.text("general.architecture")
            trained = header.count(f"{architecture}.context_length")
            is_llama_3 = header.token(_LLAMA_3_END_OF_TURN) == "<|eot_id|>"
            splits_words = header.text("tokenizer.ggml.pre") not in ("", "default")
    except ModelLoadError:  # Loading it gives the better message.
        return settings
    changes: dict[str, object] = {}
    if trained and settings.n_ctx and "n_ctx" not in found.settings:
        changes["n_ctx"] = min(settings.n_ctx, trained)
    if architecture == "llama" and is_llama_3 and not splits_words:
        # Without it the file loads, but text is cut into other tokens than the model knows.
        changes["kv_overrides"] = {"tokenizer.ggml.pre": "llama-bpe"} | (
            settings.kv_overrides or {}
        )
    return settings.model_copy(update=changes)
