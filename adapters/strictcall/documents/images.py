"""Images in messages: how they are given, and how they become pixels."""

import base64
import binascii
import io
import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from strictcall import cancellation
from strictcall.errors import InvalidRequestError, StrictCallError

if TYPE_CHECKING:
    import PIL.Image
    import PIL.ImageFile

# An A4 page at 600 dpi has 35 million.
MAX_PIXELS = 64_000_000
MAX_ASPECT_RATIO = 200
# No projector reads more, and llama.cpp holds several copies while it scales an image.
_READ_PIXELS = 4096**2
# Pillow knows more, but some of its readers run other programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")
# A file is decoded in about so many steps, between which the work can be cancelled.
_STEPS, _LEAST_STEP_BYTES = 256, 1024
# The levels that stand for white where the format names none, and the overshoot that is clipped.
_WHITES, _OVERSHOOT = (1, 255, 65535), 0.1
_TIFF_BITS, _TIFF_PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


@dataclass(frozen=True)
class Image:
    """An image of a message. It is not read until a model that can see is shown it."""

    url: str = field(repr=False)
    # Where it stands in the message's text.
    at: int = 0
    # If it stands for a page of a file, what a model that cannot see is refused with.
    refusal: str = field(default="", repr=False)


class Pixels(NamedTuple):
    width: int
    height: int
    rgb: bytes


class _CancellableFile(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        cancellation.checkpoint()
        return super().read(size)


def image_part(image: "str | os.PathLike[str] | bytes | PIL.Image.Image") -> dict[str, Any]:
    """An image as a part of a message's content, in OpenAI's form.

    Args:
        image: The path of an image file, the bytes of one, or a Pillow image.

    Raises:
        InvalidRequestError: It cannot be read, is no image, or is too large.
    """
    return {"type": "image_url", "image_url": {"url": image_url(image)}}


def image_url(image: "str | os.PathLike[str] | bytes | PIL.Image.Image") -> str:
    if isinstance(image, bytes | bytearray | memoryview):
        data = bytes(image)
    elif isinstance(image, str | os.PathLike):
        data = _read_file(image)
    elif isinstance(image, _pillow().Image.Image):
        _check_size(image)
        buffer = io.BytesIO()
        _upright_rgb(image).save(buffer, "PNG")
        data = buffer.getvalue()
    else:
        raise InvalidRequestError(
            f"An image is a path, bytes or a Pillow image, not {type(image).__name__}."
        )
    with _open(data) as opened:
        # A phone's JPEG with a preview or a depth map is read as MPO.
        kind = str(opened.format).lower().replace("mpo", "jpeg")
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"


def read_pixels(url: str) -> Pixels:
    """The image of a data URL as a viewer shows it: upright, in RGB and on white."""
    with _open(_data_of(url)) as opened:
        image = _upright_rgb(opened)
    return Pixels(image.width, image.height, image.tobytes())


def resized(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    if size == pixels[:2]:
        return pixels
    pillow = _pillow()
    image = pillow.Image.frombytes("RGB", pixels[:2], pixels.rgb)
    return Pixels(*size, image.resize(size, pillow.Image.Resampling.BICUBIC).tobytes())


def _read_file(path: str | os.PathLike[str]) -> bytes:
    if "://" in str(path)[:16]:
        raise InvalidRequestError("strictcall fetches no URL. Download the image and pass it.")
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise InvalidRequestError(
            f"The image {str(path)!r:.200} cannot be read: {error.strerror}."
        ) from error


def _data_of(url: str) -> bytes:
    header, _, payload = url.partition(",")
    if not (header.lower().startswith("data:") and header.lower().endswith(";base64")):
        raise InvalidRequestError(
            f"An image must be a data URL (data:image/png;base64,...), not {url[:40]!r}: "
            "strictcall fetches no URL and opens no file that a message names. "
            "strictcall.image_part(path) makes one from a file."
        )
    try:
        # The `base64` command wraps its lines, and some clients leave out the padding.
        packed = "".join(payload.split())
        return base64.b64decode(packed + "=" * (-len(packed) % 4), b"-_", validate=True)
    except (binascii.Error, ValueError) as error:
        raise InvalidRequestError(f"An image's data URL is not base64: {error}.") from None


def _open(data: bytes) -> "PIL.Image.Image":
    """Reads the header only, so that an image past a limit costs nothing."""
    pillow = _pillow()
    if data.startswith(b"%PDF"):
        raise InvalidRequestError("A PDF is not an image. Pass it as a file.")
    try:
        image: PIL.ImageFile.ImageFile = pillow.Image.open(_CancellableFile(data), formats=_FORMATS)
        paged = image.format != "MPO" and getattr(image, "is_animated", False)
    except pillow.Image.DecompressionBombError:
        raise InvalidRequestError(_too_large("An image has too many pixels")) from None
    except StrictCallError:
        raise
    except Exception as error:  # Pillow's readers raise many kinds.
        raise InvalidRequestError(
            f"An image is damaged, or in none of the formats {', '.join(_FORMATS)}."
        ) from error
    _check_size(image)
    if paged:
        raise InvalidRequestError(
            f"A {image.format} image has several pages or frames. Pass each as an image of its "
            "own: map(strictcall.image_part, PIL.ImageSequence.Iterator(PIL.Image.open(path)))."
        )
    image.decodermaxblock = max(_LEAST_STEP_BYTES, len(data) // _STEPS)
    return image


def _check_size(image: "PIL.Image.Image") -> None:
    size = f"An image has {image.width} by {image.height} pixels"
    if not min(image.size):
        raise InvalidRequestError(f"{size}, so it is empty.")
    if image.width * image.height > MAX_PIXELS:
        raise InvalidRequestError(_too_large(size))
    if max(image.size) > MAX_ASPECT_RATIO * min(image.size):
        raise InvalidRequestError(
            f"{size}; one side may be at most {MAX_ASPECT_RATIO} times the other. Cut it up."
        )


def _too_large(fact: str) -> str:
    return f"{fact}; the limit is {MAX_PIXELS:,}. Scale it down."


def _upright_rgb(image: "PIL.Image.Image") -> "PIL.Image.Image":
    """Grey stays grey until the image is small, since RGB takes four times the memory."""
    try:
        for step in (_in_8_bits, _small_enough, _pillow().ImageOps.exif_transpose, _on_white):
            cancellation.checkpoint()
            image = step(image)
    except StrictCallError:
        raise
    except Exception as error:  # Pillow raises many kinds.
        raise InvalidRequestError(
            f"An image is damaged, cut short, closed or of an unusual mode: {error}"
        ) from error
    return image


def _in_8_bits(image: "PIL.Image.Image") -> "PIL.Image.Image":
    """As L or RGB, with an alpha band if anything is transparent."""
    image.load()
    cancellation.checkpoint()
    if image.mode.startswith(("I", "F")):
        return _scaled_levels(image)
    mode = "L" if image.mode in ("1", "L") else "RGB"
    mode = "RGBA" if image.has_transparency_data else mode
    return image if image.mode == mode else image.convert(mode)


def _scaled_levels(image: "PIL.Image.Image") -> "PIL.Image.Image":
    """Pillow would clip them to 255, which turns a 16-bit scan white."""
    levels, tags = np.asarray(image), getattr(image, "tag_v2", {})
    if image.mode.startswith("I;16"):
        white = 2 ** tags.get(_TIFF_BITS, (16,))[0] - 1
    else:
        white = _white_level(levels)
    grey = np.empty(levels.shape, np.uint8)
    for rows in np.array_split(np.arange(image.height), _STEPS):
        cancellation.checkpoint()
        band = levels[rows].astype(np.float64)
        is_clear = np.isnan(band) | (band == image.info.get("transparency", math.nan))
        band = (band / white).clip(0, 1)
        if tags.get(_TIFF_PHOTOMETRIC) == _WHITE_IS_ZERO:
            band = 1 - band
        grey[rows] = np.where(is_clear, 255, band * 255).round()
    scaled: PIL.Image.Image = _pillow().Image.fromarray(grey)
    scaled.info = {name: value for name, value in image.info.items() if name != "transparency"}
    return scaled


def _white_level(levels: Any) -> int:
    finite = np.isfinite(levels)
    least, most = levels.min(initial=0, where=finite), levels.max(initial=0, where=finite)
    for white in _WHITES:
        # An image that would be all but black has some other scale.
        is_plausible = white == 1 or most > white / 16
        if is_plausible and least / white >= -_OVERSHOOT and most / white <= 1 + _OVERSHOOT:
            return white
    raise InvalidRequestError(
        f"An image has levels from {least:g} to {most:g}, and does not say which is white. "
        "Scale them to 0-255 first."
    )


def _small_enough(image: "PIL.Image.Image") -> "PIL.Image.Image":
    scale = math.sqrt(_READ_PIXELS / (image.width * image.height))
    if scale >= 1:
        return image
    size = int(image.width * scale), int(image.height * scale)
    return image.resize(size, _pillow().Image.Resampling.BOX)


def _on_white(image: "PIL.Image.Image") -> "PIL.Image.Image":
    if image.mode != "RGBA":
        return image if image.mode == "RGB" else image.convert("RGB")
    paper: PIL.Image.Image = _pillow().Image.new("RGB", image.size, "white")
    paper.paste(image, mask=image)
    return paper


def _pillow() -> ModuleType:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError as error:
        raise InvalidRequestError(
            "Images need Pillow, which is in strictcall's `images` extra: pip install pillow"
        ) from error
    return PIL
