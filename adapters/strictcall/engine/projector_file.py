"""The file of a model's projector, under its load settings."""

from pathlib import Path

from strictcall.errors import ModelNotFoundError
from strictcall.models import projectors
from strictcall.models.located import OfferedProjector
from strictcall.options.loading import Settings


def projector_for(model: Path, settings: Settings) -> Path | None:
    """The one that the settings name, or else the one that lies with the model."""
    if settings.mmproj_path is False or settings.vocab_only:
        return None
    if settings.mmproj_path is None:
        return projectors.near(model.absolute())
    path = Path(settings.mmproj_path).expanduser().absolute()
    if not path.is_file():
        raise ModelNotFoundError(f"mmproj_path names {path}, which is not a file.")
    return path


def with_offered(settings: Settings, offered: OfferedProjector | None) -> Settings:
    """So that a GPU keeps room for one that is on disk."""
    if offered is None or offered.on_disk is None:
        return settings
    return settings.model_copy(update={"mmproj_path": offered.on_disk})
