"""Finds a vision model's projector, which is published as a second file."""

import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from strictcall.models import hub

QUANTISATION = re.compile(
    r"(?<![a-z\d])(?:UD-)?(?:[IT]?Q\d(?:_[a-z\d]{1,3})*|B?FP?(?:16|32)|[MN][XV]FP4(?:_MOE)?)"
    r"(?![a-z\d])",
    re.IGNORECASE,
)
_PREFERRED = ["F16", "BF16", "Q8_0"]
_NOT_THE_NAME = ("mmproj", "ud", "i1")
_NAMELESS: list[list[str]] = [[], ["model"]]


def quantisation(filename: str) -> str:
    found: list[str] = QUANTISATION.findall(filename)
    return found[-1].upper() if found else ""


def near(model: Path) -> Path | None:
    """The one on disk that goes with a model's file."""
    if found := _beside(model):
        return found
    # A snapshot holds one repository, so there the names need not agree.
    if snapshot := hub.snapshot_of(model):
        name = in_repository(hub.files_in(snapshot), model.relative_to(snapshot).as_posix())
        return snapshot / name if name else None
    return None


def in_repository(files: Collection[str], model: str) -> str | None:
    """The nearest one in the model's folder or above it, with the most words in common."""
    folders = list(PurePosixPath(model).parents)

    def distance(name: str) -> tuple[int, int, int]:
        order = [*_PREFERRED, quantisation(name)]
        shared = set(_words(name)) & set(_words(model))
        return folders.index(PurePosixPath(name).parent), -len(shared), order.index(order[-1])

    found = [name for name in sorted(files) if PurePosixPath(name).parent in folders]
    return min(filter(_is_projector, found), key=distance, default=None)


def is_same(first: str, second: str) -> bool:
    """Whether two files differ only in their precision."""
    return _words(first) == _words(second)


def _beside(model: Path) -> Path | None:
    files = sorted(model.parent.glob("*.gguf"))
    projectors = [file for file in files if _is_projector(file.name) and file != model]
    name = _words(model.name)
    found = [file for file in projectors if _words(file.name) == name]
    # A bare mmproj-F16.gguf says nothing of its model, unless the folder holds no other.
    if not found and all(_words(file.name) == name for file in files if file not in projectors):
        found = [file for file in projectors if _words(file.name) in _NAMELESS]

    def preference(file: Path) -> tuple[bool, bool]:
        return model.stem not in file.name, not re.search(r"(?i)(?<!b)fp?16", file.name)

    return min(filter(Path.is_file, found), key=preference, default=None)


def _is_projector(filename: str) -> bool:
    return filename.endswith(".gguf") and "mmproj" in PurePosixPath(filename).name.lower()


def _words(filename: str) -> list[str]:
    """What is left of a file's name without its precision, part number and punctuation."""
    name = QUANTISATION.sub("", hub.whole_name(filename).removesuffix(".gguf")).lower()
    return [word for word in re.findall(r"[^\W_]+", name) if word not in _NOT_THE_NAME]
