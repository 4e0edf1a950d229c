"""Draws detections on a photo. Importing this needs Pillow."""

import colorsys
import math
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont, ImageOps

from .files import replacing

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # Steps of this size around the hue circle keep nearby classes apart.


def read_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it, turned by its EXIF orientation."""
    with path.open("rb") as stream:
        try:
            return ImageOps.exif_transpose(Image.open(stream)).convert("RGB")
        except Image.UnidentifiedImageError:
            raise ValueError(f"{path} is not a picture that Pillow can read") from None
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path}: {error}") from None


def draw(photo: Image.Image, detections: list[dict[str, Any]], path: Path) -> None:
    """Draw on `photo` and save it. Captions go over all boxes, and better detections over worse ones."""
    if Image.registered_extensions().get(path.suffix.lower()) not in Image.SAVE:
        raise ValueError(f"cannot write {path}: the name must end in a picture format, such as .jpg or .png")
    pen = ImageDraw.Draw(photo)
    line = max(2, round(max(photo.size) / 250))
    font = ImageFont.load_default(size=7 * line + 2)
    visible = [found for found in reversed(detections) if all(map(math.isfinite, found["box"]))]
    for found in visible:
        pen.rectangle(_corners(found), outline=_colour(found), width=line)
    for found in visible:
        caption = f"{found.get('label', found['class'])} {found['score']:.3f}"
        _, _, width, height = (extent + 2 * line for extent in pen.textbbox((0, 0), caption, font))
        left, top, _, _ = _corners(found)
        left = max(0, min(left, photo.width - width))
        top = top - height if top >= height else top
        pen.rectangle((left, top, left + width, top + height), fill=_colour(found))
        pen.text((left + line, top), caption, fill="black", font=font)
    with replacing(path) as draft:
        photo.save(draft, quality=90)


def _corners(found: dict[str, Any]) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = found["box"]
    return min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)


def _colour(found: dict[str, Any]) -> tuple[int, ...]:
    hue = (0.5 + found["class"] * _GOLDEN_RATIO) % 1
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.6, 1))
