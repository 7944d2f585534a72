"""Finds the file of a model: a path, a starter, `owner/repo:TAG` or `ollama:NAME`."""

import dataclasses
import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from strictcall.errors import (
    InvalidRequestError,
    ModelLoadError,
    ModelNotFoundError,
    warn,
    warn_without_effect,
)
from strictcall.models import hub, ollama, projectors, repository
from strictcall.models.located import Located, OfferedProjector
from strictcall.models.starter import STARTERS, starter_model

__all__ = ["HELP", "Located", "download_pretrained", "downloaded", "resolve"]

HELP = "a GGUF file, a starter such as granite, owner/repo:Q4_K_M or ollama:NAME"

_HUB_NAME = re.compile(
    r"(?P<host>(?:https://)?(?:hf|huggingface)\.co/)?"
    r"(?P<repo>(?P<owner>[a-z\d][\w.-]*)/[\w.-]+)(?::(?P<tag>[\w./-]+))?",
    re.IGNORECASE | re.ASCII,
)
# As copied from a browser: the page or the download of a file, or a repository's page.
_HUB_LINK = re.compile(
    r"(?:https?://)?(?:www\.)?(?:hf|huggingface)\.co/(?P<repo>[\w.-]+/[\w.-]+)"
    r"(?:/(?:resolve|blob|tree)/(?P<revision>refs/pr/\d+|[^/?#]+)(?P<file>/[^?#]+\.gguf)?)?"
    r"/?(?:[?#].*)?",
    re.IGNORECASE | re.ASCII,
)
_FILE_ENDING = re.compile(rf"(?:\.[a-z]+\d?|\.|{projectors.QUANTISATION.pattern})$", re.IGNORECASE)
_HUB_OPTIONS = ("revision", "cache_dir", "local_dir", "token")


def resolve(
    source: str | os.PathLike[str],
    settings: Mapping[str, Any] | None = None,
    *,
    refresh: bool = False,
) -> Located:
    """Finds the model's file, and downloads it if need be.

    Args:
        source: A path object is always a path, and so is a string that names a file.
        settings: The caller's load settings.
        refresh: Asks the hub for the newest files, the projector too, even if some are on disk.
    """
    given = {name: value for name, value in (settings or {}).items() if value is not None}
    path = Path(os.path.expanduser(source))
    if not isinstance(source, str) or os.path.isfile(path):
        return Located(path.stem, path, given)
    if source in STARTERS:
        return Located(source, Path(starter_model(source)), given)
    if source.startswith(ollama.PREFIX):
        found = ollama.locate(source.removeprefix(ollama.PREFIX))
    elif (name := _HUB_NAME.fullmatch(source)) and not _could_be_a_path(name):
        found = repository.locate(name["repo"], _tag(name), refresh=refresh)
    elif link := _HUB_LINK.fullmatch(source):
        file, revision = (link[part] and unquote(link[part]) for part in ("file", "revision"))
        found = repository.locate(link["repo"], file, refresh=refresh, revision=revision)
    else:
        raise ModelNotFoundError(_not_found(source, path))
    projector = None if "mmproj_path" in given else found.projector
    if projector and refresh:
        projector.fetch()
    return dataclasses.replace(found, name=source, settings=given, projector=projector)


def download_pretrained(
    repo_id: str, filename: str | None, arguments: Mapping[str, Any]
) -> tuple[Path, dict[str, Any]]:
    """For every `from_pretrained`: the file, and the arguments that are left for the class."""
    rest = dict(arguments)
    options = {name: rest.pop(name, None) for name in _HUB_OPTIONS}
    if rest.pop("local_dir_use_symlinks", "auto") != "auto":
        warn_without_effect("local_dir_use_symlinks", "local_dir always gets the files themselves")
    additional = rest.pop("additional_files", None) or []
    name = _HUB_NAME.fullmatch(repo_id)
    repo_id, tag = (name["repo"], _tag(name)) if name else (repo_id, None)
    if tag and filename:
        raise InvalidRequestError(f"Give either the tag {tag!r} or a filename, not both.")
    for pattern in [additional] if isinstance(additional, str) else additional:
        hub.download_model(repo_id, pattern, **options)
    if filename:
        return hub.download_model(repo_id, filename, **options), rest
    found = repository.locate(repo_id, tag, **options)
    if found.projector and rest.get("mmproj_path") is None:
        rest |= _projector_setting(found.path, found.projector)
    return found.path, rest


def downloaded() -> Iterator[Located]:
    """Every model that opens by name without the network."""
    for name, starter in STARTERS.items():
        if starter.path().exists():
            yield Located(name, starter.path())
    yield from repository.downloaded()
    yield from ollama.downloaded()


def _projector_setting(model: Path, offered: OfferedProjector) -> dict[str, Path]:
    """The caller goes on with a path, which never leads to the hub, so it is fetched now."""
    try:
        file = offered.fetch()
    except ModelLoadError as error:
        if offered.is_certain:
            warn(f"The model opens without its projector, so it cannot see images. {error}")
        return {}
    # One that is named is loaded with the model; one that is found waits for an image.
    return {"mmproj_path": file} if file and not projectors.near(model.absolute()) else {}


def _tag(name: re.Match[str]) -> str | None:
    return None if name["tag"] == "latest" else name["tag"]


def _could_be_a_path(name: re.Match[str]) -> bool:
    """A mistyped path may be private, so a name that could be one stays off the network."""
    if name["host"]:
        return False
    if name["tag"]:
        return name["repo"].lower().endswith(".gguf")
    return os.path.lexists(name["owner"]) or bool(_FILE_ENDING.search(name["repo"]))


def _not_found(source: str, path: Path) -> str:
    if not source:
        return f"The model's name is empty. Give {HELP}."
    if "://" in source:
        return (
            "A link must lead to a repository or a GGUF file on huggingface.co. Write "
            "owner/repo:Q4_K_M, or download the file and give its path."
        )
    if os.path.isdir(path):
        return f"The model path {path} is a folder, not a GGUF file."
    message = f"The model path {path} does not exist."
    if source.lower().endswith(".gguf"):
        return message
    if _HUB_NAME.fullmatch(source):
        return f"{message} If it is a repository, write hf.co/{source}."
    if len(path.parts) > 1:
        return message
    if close := difflib.get_close_matches(source.lower(), STARTERS, 1, 0.8):
        message += f" Did you mean the starter {close[0]!r}?"
    return f"{message} Give {HELP}. For Ollama's model of this name, write ollama:{source}."
