"""Finds the models that Ollama has downloaded. Nothing in its folders is changed."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from strictcall.errors import ModelLoadError, ModelNotFoundError
from strictcall.models import modelfile
from strictcall.models.located import Located, OfferedProjector

PREFIX = "ollama:"
_SERVICE_FOLDERS = ("/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models")
# Since 0.40 the second only serves a downgrade, and may hold an older model under the same tag.
_LAYOUTS = ("manifests-v2", "manifests")
_Digest = Annotated[str, Field(pattern=r"^sha256[:-][0-9a-f]{64}$")]
# A model's files, by the last word of their media type.
_Blobs = dict[str, list[Path]]


class _Layer(BaseModel):
    media_type: str = Field(alias="mediaType")
    digest: _Digest


class _Child(BaseModel):
    digest: _Digest
    runner: str = ""


class _Manifest(BaseModel):
    layers: list[_Layer] | None = None
    # A manifest list has one for each runner, of which only some are downloaded.
    manifests: list[_Child] | None = None


def locate(name: str) -> Located:
    """`name` is spelt as for `ollama run`: [[host/]namespace/]model[:tag]."""
    *place, last = name.lower().split("/")
    model, _, tag = last.partition(":")
    wanted = [*(place or ["library"]), model, tag or "latest"]
    if len(wanted) == 4 and _is_default_host(wanted[0]):
        del wanted[0]
    found = [
        manifest
        for manifest in _manifests()
        if [part.lower() for part in manifest.parts[-len(wanted) :]] == wanted
    ]
    if found:
        return _open(min(found, key=lambda manifest: not _is_default_host(manifest.parts[-4])))
    known = ", ".join(each.name for each in downloaded()) or "none"
    raise ModelNotFoundError(
        f"Ollama has not downloaded {name!r}: run `ollama pull {name}`. Its models: {known}. "
        f"They were sought in {', '.join(map(str, _folders()))}; OLLAMA_MODELS names another place."
    )


def downloaded() -> Iterator[Located]:
    for manifest in _manifests():
        try:
            yield Located(_name(manifest), _blobs(manifest)["model"][0])
        except ModelLoadError:  # Such as a cloud model, which has no weights here.
            continue


def _open(manifest: Path) -> Located:
    name = _name(manifest)
    blobs = {kind: files[0] for kind, files in _blobs(manifest).items()}
    settings, defaults = modelfile.parameters(name, blobs.get("params"))
    if "adapter" in blobs:
        settings["lora_path"] = blobs["adapter"]
    return Located(
        name,
        blobs["model"],
        projector=_offer(name, blobs["projector"]) if "projector" in blobs else None,
        own_settings=settings,
        defaults=defaults,
        messages=modelfile.messages(name, blobs.get("system"), blobs.get("messages")),
        no_template=(
            f"The GGUF of {name} has no chat template. Ollama keeps one apart, as a Go template or "
            "in its own code, which only Ollama can run. Pass the model's Jinja template as "
            f"chat_template=. {where_else(name)}"
        ),
    )


def where_else(name: str) -> str:
    model = name.removeprefix(PREFIX).rpartition("/")[2].partition(":")[0]
    return (
        f"For a GGUF that works as it is, search huggingface.co for {model} GGUF, and open it as "
        "owner/repo:Q4_K_M."
    )


def _offer(name: str, blob: Path) -> OfferedProjector:
    def fetch() -> Path:
        if not os.path.isfile(blob):
            raise ModelNotFoundError(f"The projector of {name}, {blob}, is missing. Pull it again.")
        return blob

    return OfferedProjector(blob.name, fetch, blob if os.path.isfile(blob) else None)


def _blobs(manifest: Path) -> _Blobs:
    name, folder = _name(manifest), manifest.parents[4] / "blobs"
    top = _read(manifest)
    children = sorted(top.manifests or [], key=lambda child: child.runner != "llamacpp")
    files = [_blob(folder, child.digest) for child in children]
    forms = [_by_kind(folder, form) for form in [*map(_read, filter(os.path.isfile, files)), top]]
    with_gguf = [blobs for blobs in forms if "model" in blobs]
    for blobs in with_gguf:
        if all(map(os.path.isfile, blobs["model"])):
            return _checked(name, blobs)
    if any("tensor" in blobs for blobs in forms):
        raise ModelLoadError(
            f"The weights of {name} are not GGUF but safetensors, for Ollama's MLX runner. "
            f"{where_else(name)}"
        )
    if with_gguf or files:
        missing = with_gguf[0]["model"][0] if with_gguf else files[0]
        raise ModelNotFoundError(f"The weights of {name}, {missing}, are missing. Pull it again.")
    raise ModelLoadError(f"{name} has no GGUF on this machine. Is it a cloud model?")


def _checked(name: str, blobs: _Blobs) -> _Blobs:
    for kind in ("model", "adapter"):
        if (count := len(blobs.get(kind, ()))) > 1:
            raise ModelLoadError(
                f"{name} has {count} {kind} files, which only Ollama can put together. "
                f"{where_else(name)}"
            )
    return blobs


def _read(manifest: Path) -> _Manifest:
    try:
        return _Manifest.model_validate_json(manifest.read_bytes())
    except (OSError, ValidationError) as error:
        raise ModelLoadError(f"Ollama's manifest {manifest} cannot be read: {error}") from None


def _by_kind(folder: Path, manifest: _Manifest) -> _Blobs:
    blobs: _Blobs = {}
    for layer in manifest.layers or []:
        kind = layer.media_type.rpartition(".")[2]
        blobs.setdefault(kind, []).append(_blob(folder, layer.digest))
    return blobs


def _blob(folder: Path, digest: str) -> Path:
    return folder / digest.replace(":", "-")


def _name(manifest: Path) -> str:
    host, namespace, model, tag = manifest.parts[-4:]
    place = "" if namespace == "library" else f"{namespace}/"
    return f"{PREFIX}{place if _is_default_host(host) else f'{host}/{namespace}/'}{model}:{tag}"


def _is_default_host(host: str) -> bool:
    """The two layouts spell it differently."""
    return host.split(".")[-2:-1] == ["ollama"]


def _manifests() -> Iterator[Path]:
    """One for each name."""
    seen = set()
    # Unlike Path's methods, those of os.path take a folder that we may not enter for a missing one.
    for folder in filter(os.path.isdir, (top / each for top in _folders() for each in _LAYOUTS)):
        for manifest in filter(os.path.isfile, sorted(folder.glob("*/*/*/*"))):
            if (name := _name(manifest).lower()) not in seen:
                seen.add(name)
                yield manifest


def _folders() -> list[Path]:
    if chosen := os.environ.get("OLLAMA_MODELS"):
        return [Path(chosen).expanduser()]
    return [Path.home() / ".ollama" / "models", *map(Path, _SERVICE_FOLDERS)]
