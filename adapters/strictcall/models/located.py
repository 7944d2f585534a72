"""What a model's name leads to."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Role = Literal["system", "user", "assistant"]


@dataclass(frozen=True)
class OfferedProjector:
    """A projector that comes with a name. Nobody asked for it, so it waits for the first image."""

    key: str
    """Stands for its content, whether or not that is on disk."""
    fetch: Callable[[], Path | None] = field(compare=False)
    """Downloads it if need be. None means that the model turns out to have none."""
    on_disk: Path | None = field(default=None, compare=False)
    is_certain: bool = True
    """False until the hub has been asked whether there is one."""


@dataclass(frozen=True)
class Located:
    name: str
    """What replies call the model."""
    path: Path
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The caller's load settings."""
    projector: OfferedProjector | None = None
    own_settings: Mapping[str, Any] = field(default_factory=dict)
    """The load settings that come with the model. The caller's win."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The request options that come with the model."""
    messages: tuple[tuple[Role, str], ...] = ()
    """The role and the text of each message that goes before a conversation."""
    no_template: str | None = None
    """What to say if the GGUF has no chat template, where the name explains that."""
