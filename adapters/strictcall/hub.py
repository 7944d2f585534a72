"""Downloads from huggingface.co, which shows progress and caches atomically."""

import fnmatch
import re
from pathlib import Path
from typing import Any

from strictcall.errors import ModelLoadError, ModelNotFoundError

_SHARD = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


def download(repo_id: str, filename: str, **options: Any) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repo_id, filename, **options))
    except Exception as error:  # The client raises its own errors and those of its HTTP stack.
        raise _failure(f"{filename} from {repo_id}", error) from error


def download_model(repo_id: str, pattern: str, **options: Any) -> Path:
    """Fetches the one GGUF that matches `pattern`, with all its parts if it is split."""
    name = _only_match(repo_id, pattern, options) if set(pattern) & set("*?[") else pattern
    names = [name]
    if shard := _SHARD.search(name):
        parts = range(1, int(shard[1]) + 1)
        names = [f"{name[: shard.start()]}-{part:05}-of-{shard[1]}.gguf" for part in parts]
    paths = [download(repo_id, name, **options) for name in names]
    return paths[0]


def _only_match(repo_id: str, pattern: str, options: dict[str, Any]) -> str:
    import huggingface_hub

    try:
        files = huggingface_hub.list_repo_files(repo_id, revision=options.get("revision"))
    except Exception as error:
        raise _failure(f"the file list of {repo_id}", error) from error
    models = {_SHARD.sub("", name): name for name in fnmatch.filter(files, pattern)}
    if len(models) != 1:
        choices = list(models.values()) or fnmatch.filter(files, "*.gguf")
        raise ModelNotFoundError(
            f"{pattern!r} must match one model in {repo_id}, and matches {len(models)}. "
            f"GGUF files to choose from: {', '.join(choices) or 'none'}."
        )
    return models.popitem()[1]


def _failure(what: str, error: Exception) -> ModelLoadError:
    kind = ModelNotFoundError if "NotFound" in type(error).__name__ else ModelLoadError
    return kind(f"Could not download {what}: {error}")
