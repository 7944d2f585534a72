"""Chooses a repository's files for `owner/repo:TAG`, much as llama.cpp's `-hf` does."""

import functools
import re
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from strictcall.errors import ModelNotFoundError
from strictcall.models import hub, listings, projectors
from strictcall.models.located import Located, OfferedProjector
from strictcall.models.projectors import quantisation

# llama.cpp's first two, then the rest by how well they trade size for answers.
_PREFERRED = "Q4_K_M Q8_0 Q4_K_S Q4_K_XL Q5_K_M Q6_K IQ4_XS Q4_0 MXFP4 F16 BF16".split()
_HEAD = "(?:mtp|eagle3|dflash|dspark)"
_SIDE_FILE = re.compile(
    rf"mmproj[^/]*$|(?:^|/)(?:{_HEAD}[-_./]|drafts?/)"
    # Weights that were made with an importance matrix name their quantisation too.
    r"|(?:^|/)(?![^/]*(?<![a-z\d])[IT]?Q\d)[^/]*imatrix[^/]*$",
    re.IGNORECASE,
)
# Within a name, it marks a draft head beside other models, and else a model that includes one.
_MAYBE_A_HEAD = re.compile(rf"(?<![a-z\d]){_HEAD}(?![a-z\d])[^/]*$", re.IGNORECASE)


def locate(repo_id: str, tag: str | None, *, refresh: bool = False, **options: Any) -> Located:
    """Uses the files on disk if they settle the choice, unless `refresh` asks for the newest.

    A tag that starts with a slash is a file's path in the repository.
    """
    found = None if refresh else _on_disk(repo_id, tag or _PREFERRED[0], options, offline=False)
    if found:
        return found
    try:
        files = hub.remote_files(repo_id, **options)
    except hub.UnreachableError:
        if not refresh and (found := _on_disk(repo_id, tag, options, offline=True)):
            return found
        raise
    model = _choose(repo_id, files, tag)
    path = hub.download_parts(repo_id, model, **options)
    folder = path.parents[len(PurePosixPath(model).parts) - 1]
    if not options.get("local_dir"):
        listings.remember(folder, files)
    return Located(repo_id, path, projector=_offer(repo_id, folder, model, files, options))


def downloaded() -> Iterator[Located]:
    """The whole models in the hub's cache, each under the shortest name that opens it."""
    seen = set()
    for repo_id, folder in hub.cached_snapshots():
        models = _models(hub.files_in(folder), listings.remembered(folder) or ())
        for model in models:
            name = f"{repo_id}:{_tag(models, model)}"
            if name not in seen:
                seen.add(name)
                yield Located(name, folder / model)


def _on_disk(
    repo_id: str, tag: str | None, options: dict[str, Any], *, offline: bool
) -> Located | None:
    places: dict[str, tuple[Path, list[str] | None]] = {}
    for folder in hub.local_folders(repo_id, **options):
        listing = None if options.get("local_dir") else listings.remembered(folder)
        files = hub.files_in(folder)
        models = _models(files, listing or ())
        if listing is None and not offline:
            # Only the hub knows what else the repository has.
            models = [name for name in models if not _MAYBE_A_HEAD.search(name)]
        for name in _named(files, tag) if _is_filename(tag) else models:
            places.setdefault(name, (folder, listing))
    found = list(places) if _is_filename(tag) else _candidates(sorted(places), tag)
    if len(found) != 1:
        return None
    folder, listing = places[found[0]]
    offered = _offer(repo_id, folder, found[0], listing, options)
    return Located(repo_id, folder / found[0], projector=offered)


def _offer(
    repo_id: str, folder: Path, model: str, listing: list[str] | None, options: dict[str, Any]
) -> OfferedProjector | None:
    """The projector of the model's own commit, since a later one may not fit it."""
    is_snapshot = not options.get("local_dir")
    if is_snapshot:
        options = options | {"revision": folder.name}
    commit, files = f"{repo_id.lower()}@{folder.name}", hub.files_in(folder)
    name = projectors.in_repository(listing or files, model)
    # Another precision of it will do.
    if (held := projectors.in_repository(files, model)) and projectors.is_same(held, name or held):
        return OfferedProjector(f"{commit}/{held}", lambda: folder / held, folder / held)
    if name:
        fetch = functools.partial(hub.download, repo_id, name, **options)
        return OfferedProjector(f"{commit}/{name}", fetch)
    if listing is not None:
        return None

    def ask_the_hub() -> Path | None:
        listed = hub.remote_files(repo_id, **options)
        if is_snapshot:
            listings.remember(folder, listed)
        offered = _offer(repo_id, folder, model, listed, options)
        return offered.fetch() if offered else None

    return OfferedProjector(commit, ask_the_hub, is_certain=False)


def _choose(repo_id: str, files: Collection[str], tag: str | None) -> str:
    models = _models(files)
    found = _named(files, tag) if _is_filename(tag) else _candidates(models, tag)
    if len(found) == 1:
        return found[0]
    if not (found or models):
        raise ModelNotFoundError(
            f"{repo_id} holds no GGUF model. Look for a conversion of it, "
            "whose name usually ends in -GGUF."
        )
    problem = "several models" if found else "no model"
    tags = ", ".join(_tag(models, model) for model in found or models)
    raise ModelNotFoundError(
        f"{repo_id} has {problem}{f' for {tag!r}' if tag else ''}. "
        f"Write {repo_id}:TAG with one of: {tags}."
    )


def _models(files: Collection[str], listing: Collection[str] = ()) -> list[str]:
    """`listing` is all that the repository has, where `files` are those on disk."""

    def is_weights(name: str) -> bool:
        return name.endswith(".gguf") and not _SIDE_FILE.search(name)

    found = list(filter(is_weights, hub.whole_files(files)))
    if not all(map(_MAYBE_A_HEAD.search, filter(is_weights, [*found, *listing]))):
        found = [name for name in found if not _MAYBE_A_HEAD.search(name)]
    return hub.one_form_each(found)


def _is_filename(tag: str | None) -> bool:
    return bool(tag and tag.lower().endswith(".gguf"))


def _named(files: Collection[str], tag: str | None) -> list[str]:
    """A file that is named in full is opened, whatever it is taken for."""
    spellings = {
        name: [f"/{each}".lower() for each in (hub.whole_name(name), *hub.parts(name))]
        for name in hub.whole_files(files)
    }
    path = f"/{str(tag).removeprefix('/')}".lower()
    found = [name for name, own in spellings.items() if path in own]
    if not (found or str(tag).startswith("/")):
        found = [name for name, own in spellings.items() if own[0].endswith(path)]
    return hub.one_form_each(found)


def _candidates(models: list[str], tag: str | None) -> list[str]:
    if tag is None:
        return next(filter(None, (_candidates(models, each) for each in _PREFERRED)), models)
    # As a whole word, so that F16 is not found in BF16, nor Q4_0 in Q4_0_8_8.
    word = re.compile(rf"(?<![a-z\d]){re.escape(tag)}(?![a-z\d_])", re.IGNORECASE)
    found = [name for name in models if quantisation(name) == tag.upper()] or [
        name for name in models if word.search(hub.whole_name(name))
    ]
    # An importance matrix may be named after the weights that it was measured on.
    return [name for name in found if "imatrix" not in name.lower()] or found


def _tag(models: list[str], model: str) -> str:
    short = quantisation(model)
    return short if short and _candidates(models, short) == [model] else model
