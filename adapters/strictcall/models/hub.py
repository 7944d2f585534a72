"""Downloads from huggingface.co, which shows progress and caches atomically."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from strictcall.errors import ModelLoadError, ModelNotFoundError

_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
_MODELS = "models--"


class UnreachableError(ModelLoadError):
    """The hub did not answer, so only what is on disk can be used."""


class NotOnDiskError(ModelNotFoundError):
    """The hub did not give a file, and the commit that was last seen does not have it here."""


def download(repo_id: str, filename: str, **options: Any) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repo_id, filename, **options))
    except Exception as error:  # The client raises its own errors and those of its HTTP stack.
        raise _failure(filename, repo_id, error) from error


def download_parts(repo_id: str, filename: str, **options: Any) -> Path:
    """Fetches a file, with all its parts if it is a split GGUF, and returns the first."""
    paths = [download(repo_id, part, **options) for part in parts(filename)]
    return paths[0]


def parts(filename: str) -> list[str]:
    if not (part := _PART.search(filename)):
        return [filename]
    numbers = range(1, int(part[1]) + 1)
    return [_PART.sub(f"-{number:05}-of-{part[1]}", filename) for number in numbers] or [filename]


def parts_beside(path: Path) -> list[Path]:
    """The files of a model on disk: one, or the parts of a split GGUF."""
    return [part for part in map(path.with_name, parts(path.name)) if part.exists()] or [path]


def whole_name(filename: str) -> str:
    """Without the number of a split GGUF's part."""
    return _PART.sub("", filename)


def whole_files(files: Collection[str]) -> list[str]:
    """Names a split GGUF by its first part, and leaves it out if a part is missing."""
    present = set(files)
    firsts = (name for name in sorted(present) if parts(name)[0] == name)
    return [name for name in firsts if present.issuperset(parts(name))]


def remote_files(repo_id: str, **options: Any) -> list[str]:
    import huggingface_hub

    try:
        return huggingface_hub.list_repo_files(
            repo_id, revision=options.get("revision"), token=options.get("token")
        )
    except Exception as error:
        raise _failure("the file list", repo_id, error) from error


def cached_snapshots(
    cache_dir: str | os.PathLike[str] | None = None, revision: str | None = None
) -> list[tuple[str, Path]]:
    """Each repository's name and folder. With no `revision`, `main` comes before older commits."""
    # huggingface_hub's own scan leaves out a whole repository for one stale ref or dangling link.
    return [
        (repo.name.removeprefix(_MODELS).replace("--", "/"), snapshot)
        for repo in _repositories(cache_dir)
        for snapshot in _snapshots(repo, revision or "main")
    ]


def snapshot_of(path: Path) -> Path | None:
    """The folder of the commit, for a file in the hub's cache."""
    for folder in path.parents:
        if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith(_MODELS):
            return folder
    return None


def _repositories(cache_dir: str | os.PathLike[str] | None) -> list[Path]:
    from huggingface_hub import constants

    return sorted(Path(cache_dir or constants.HF_HUB_CACHE).expanduser().glob(f"{_MODELS}*"))


def _snapshots(repo: Path, revision: str) -> list[Path]:
    refs = repo / "refs"
    commits = {name: (refs / name).read_text(errors="replace").strip() for name in files_in(refs)}
    folders = [folder for folder in repo.glob("snapshots/*") if folder.is_dir()]
    found = [folder for folder in folders if folder.name == commits.get(revision, revision)]
    if revision == "main":
        # A download moves it to the newest commit, and leaves earlier files under one with no name.
        unnamed = [folder for folder in folders if folder.name not in commits.values()]
        found += sorted(unnamed, key=_first_download, reverse=True)
    return found


def _first_download(snapshot: Path) -> float:
    return min((path.lstat().st_mtime for path in snapshot.rglob("*")), default=0)


def local_folders(repo_id: str, **options: Any) -> list[Path]:
    """Where earlier downloads with these options put the repository's files."""
    if options.get("local_dir"):
        return [Path(options["local_dir"]).expanduser()]
    name = _MODELS + repo_id.replace("/", "--").lower()
    repos = [repo for repo in _repositories(options.get("cache_dir")) if repo.name.lower() == name]
    revision = options.get("revision") or "main"
    return [snapshot for repo in repos for snapshot in _snapshots(repo, revision)]


def files_in(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def download_model(repo_id: str, pattern: str, **options: Any) -> Path:
    """Fetches the one file that matches `pattern`. Offline, it is sought among those on disk."""
    try:
        if set(pattern) & set("*?["):
            filename = _only_match(repo_id, remote_files(repo_id, **options), pattern)
            return download_parts(repo_id, filename, **options)
        return download_parts(repo_id, pattern, **options)
    except (UnreachableError, NotOnDiskError):
        for folder in local_folders(repo_id, **options):
            if _matches(files := files_in(folder), pattern):
                return folder / _only_match(repo_id, files, pattern)
        raise


def _matches(files: Collection[str], pattern: str) -> list[str]:
    found = [name for name in whole_files(files) if fnmatch.filter(parts(name), pattern)]
    return one_form_each(found)


def one_form_each(files: Iterable[str]) -> list[str]:
    """Some repositories hold a model both split and whole. This keeps the whole one."""
    return list({whole_name(name): name for name in sorted(files)}.values())


def _only_match(repo_id: str, files: Collection[str], pattern: str) -> str:
    found = _matches(files, pattern)
    if len(found) != 1:
        choices = found or _matches(files, "*.gguf")
        raise ModelNotFoundError(
            f"{pattern!r} must match one file in {repo_id}, and matches {len(found)}. "
            f"Files to choose from: {', '.join(choices) or 'none'}."
        )
    return found[0]


def _failure(what: str, repo_id: str, error: Exception) -> ModelLoadError:
    from huggingface_hub import errors

    start = f"Could not download {what} from {repo_id}"
    log_in = "set HF_TOKEN or run `hf auth login`"
    if isinstance(error, errors.GatedRepoError):
        return ModelLoadError(
            f"{start}: it is gated. Accept its terms at https://huggingface.co/{repo_id}, "
            f"then {log_in}."
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return ModelNotFoundError(
            f"{start}: no such repository, or a private one. Check the spelling, or {log_in}."
        )
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        # Its own text blames the connection, even for a token that lacks a permission.
        return NotOnDiskError(f"{start}, and it is not on disk: {error.__cause__}")
    if isinstance(error, errors.LocalEntryNotFoundError):
        return NotOnDiskError(f"{start}: {error}")
    if "NotFound" in type(error).__name__:
        return ModelNotFoundError(f"{start}: {error}")
    status = getattr(getattr(error, "response", None), "status_code", None)
    refused = isinstance(error, ValueError) or (status and status < 500 and status != 429)
    return (ModelLoadError if refused else UnreachableError)(f"{start}: {error}")
