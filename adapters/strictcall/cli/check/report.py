"""The check's lines and its verdict, with nothing in them that is private."""

import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from strictcall.errors import (
    ConflictError,
    ContextOverflowError,
    InvalidResultError,
    StrictCallError,
    TruncatedError,
)

Status = Literal["ok", "weak", "skipped", "fault"]

_LABEL = 11
_WIDTH = 100


class Outcome(NamedTuple):
    status: Status
    detail: str


class Report:
    """Prints each line at once, so that after a crash the last one shows how far the check got."""

    def __init__(self, files: Iterable[object]) -> None:
        """The folders of `files` are kept out of it, as the home folder is."""
        paths = [file.expanduser() for file in files if isinstance(file, Path)]
        spellings = [form for path in paths for form in (path, path.absolute(), path.resolve())]
        folders = {Path.home(), *(path.parent for path in spellings)}
        # A relative one may be an ordinary word, unless a separator follows.
        patterns = [
            re.escape(str(folder)) + (r"(?![\w-])" if folder.is_absolute() else r"(?=[\\/])")
            for folder in folders
            if folder != folder.parent
        ]
        self._private = re.compile("|".join(sorted(patterns, key=len, reverse=True)) or "(?!)")
        self._statuses: dict[str, Status] = {}

    @property
    def faults(self) -> list[str]:
        return self._having("fault")

    def say(self, label: str, text: str) -> None:
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", self._private.sub("...", text))
        lines = textwrap.wrap(text, _WIDTH - _LABEL, break_long_words=False, break_on_hyphens=False)
        print(f"{label + ':':{_LABEL}}" + f"\n{'':{_LABEL}}".join(lines), flush=True)

    def add(self, label: str, outcome: Outcome) -> None:
        self._statuses[label] = status = outcome.status
        self.say(label, f"{status.upper() if status == 'fault' else status}: {outcome.detail}")

    def run(self, label: str, step: Callable[..., Outcome], *arguments: Any) -> None:
        try:
            outcome = step(*arguments)
        except ContextOverflowError:
            outcome = Outcome("skipped", "it needs a larger n_ctx")
        except (ConflictError, InvalidResultError, TruncatedError) as error:
            # To name what the model got wrong is the product working.
            outcome = Outcome("weak", f"{type(error).__name__}: {error}")
        except StrictCallError as error:
            outcome = Outcome("fault", f"{type(error).__name__}: {error}")
        self.add(label, outcome)

    def verdict(self) -> str:
        verdict = f"FAULT in {', '.join(self.faults)}." if self.faults else "No fault was found."
        if skipped := self._having("skipped"):
            verdict += f" Not checked: {', '.join(skipped)}."
        if self._having("weak") and not self.faults:
            verdict += (
                " Some answers were poor, as a small model's are. If this one should know better,"
                " check again with --n-gpu-layers 0, or with another file of it."
            )
        return verdict

    def _having(self, status: Status) -> list[str]:
        return [label for label, own in self._statuses.items() if own == status]
