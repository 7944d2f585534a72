"""Small models for demos and tests, converted to GGUF from their publishers' weights."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from strictcall.errors import ModelLoadError, ModelNotFoundError
from strictcall.models.starter.checkpoint import Checkpoint, read_safetensors

__all__ = ["STARTERS", "cache_folder", "converted", "read_safetensors", "starter_model"]


@dataclass(frozen=True)
class Starter:
    repository: str
    purpose: str
    download_megabytes: int
    quantisation: str = "Q8_0"
    reads_images: bool = False

    def path(self, quantisation: str | None = None) -> Path:
        model = self.repository.partition("/")[2]
        return cache_folder() / f"{model}-{quantisation or self.quantisation}.gguf"


STARTERS = {
    "smollm2": Starter("HuggingFaceTB/SmolLM2-135M-Instruct", "chat", 270),
    "smollm2-1.7b": Starter("HuggingFaceTB/SmolLM2-1.7B-Instruct", "chat and tools", 3420),
    "granite": Starter("ibm-granite/granite-4.0-350m", "chat and tools", 710),
    "smolvlm": Starter("HuggingFaceTB/SmolVLM-256M-Instruct", "images", 520, reads_images=True),
    "embedder": Starter("intfloat/e5-small-v2", "embeddings", 130, "F32"),
    "reranker": Starter("cross-encoder/ms-marco-MiniLM-L6-v2", "reranking", 90, "F32"),
}


def starter_model(name: str = "smollm2") -> str:
    """The path of a small GGUF. The first call downloads and converts it, with progress bars.

    Args:
        name: `"granite"` is trained for tools (a download of 710 MB). `"smollm2"` is the smallest
            chat model (270 MB), `"smollm2-1.7b"` the largest (3.4 GB), and `"smolvlm"` reads images
            (520 MB). `"embedder"` (130 MB) and `"reranker"` (90 MB) are for retrieval.
    """
    if name not in STARTERS:
        raise ModelNotFoundError(
            f"No starter model is named {name!r}. Choose from: {', '.join(STARTERS)}."
        )
    return str(converted(STARTERS[name].quantisation, name))


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("STRICTCALL_CACHE") or Path(home, "strictcall"))


def converted(quantisation: str, name: str = "smollm2") -> Path:
    starter = STARTERS[name]
    target = starter.path(quantisation)
    projector = target.with_name(f"mmproj-{target.name}")
    if starter.reads_images and not projector.exists():
        _write_whole(projector, lambda draft: _write_projector(draft, starter, quantisation))
    if not target.exists():
        _write_whole(target, lambda draft: _write_gguf(draft, starter, quantisation))
    return target


def _write_whole(target: Path, write: Callable[[Path], None]) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            draft = Path(folder, "unfinished")
            write(draft)
            draft.replace(target)
    except ModelLoadError:
        raise
    except OSError as error:
        raise ModelLoadError(
            f"Could not write {target}: {error}. STRICTCALL_CACHE names another folder."
        ) from error


def _write_gguf(path: Path, starter: Starter, quantisation: str) -> None:
    # The `gguf` package is slow to import, and needed only here.
    from strictcall.models.starter import decoder, encoder

    converters = {
        "bert": encoder.write_bert,
        "granitemoehybrid": decoder.write_granite,
        "idefics3": decoder.write_smolvlm,
        "llama": decoder.write_smollm,
    }
    checkpoint = Checkpoint(starter.repository)
    converters[checkpoint.config["model_type"]](path, checkpoint, quantisation)


def _write_projector(path: Path, starter: Starter, quantisation: str) -> None:
    from strictcall.models.starter.projector import write_projector

    write_projector(path, Checkpoint(starter.repository), quantisation)
