"""A picture with its objects, their axes and their counts drawn on it."""

import collections
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from capskit.core.errors import printable
from capskit.core.palette import PALETTE
from capskit.data.objects.windows import region

_SHORTEST, _LONGEST = 640, 4096  # of a drawing's longer side
_SCREEN = 1024  # a longer drawing is seen shrunk, and so gets thicker lines and larger letters
_LETTERS = 14  # the height of text
_LONGEST_LABEL = 24


def drawn(
    picture: Tensor,
    objects: Sequence[Mapping[str, Any]],
    classes: Sequence[str],
    value_range: Sequence[float],
) -> Image.Image:
    """`objects` are as `detect` gives them. An axis points to what was up in training."""
    height, width = picture.shape[1:]
    zoom = min(max(1, math.ceil(_SHORTEST / max(height, width))), _LONGEST / max(height, width))
    image = _visible(region(picture, (0, 0), (width, height), zoom)[0], value_range)
    weight = math.ceil(max(image.size) / _SCREEN)
    pen, font = ImageDraw.Draw(image), _font(weight * _LETTERS)
    colours = {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(classes)}
    for found in reversed(objects):  # the best on top
        colour, x, y = colours[found["label"]], zoom * found["x"], zoom * found["y"]
        corners = [(zoom * across, zoom * down) for across, down in found["corners"]]
        pen.line([*corners, corners[0]], colour, 2 * weight)
        for part in found.get("parts", ()):
            tint = PALETTE[part["group"] % len(PALETTE)]
            pen.circle((zoom * part["x"], zoom * part["y"]), 2 * weight, tint)
        pen.circle((x, y), 3 * weight, colour)
        if found["angle"] is not None:
            angle, length = math.radians(found["angle"]), math.dist(*corners[1:3]) / 2
            tip = x - length * math.sin(angle), y - length * math.cos(angle)
            pen.line([(x, y), tip], colour, 3 * weight)
            pen.regular_polygon((*tip, 8 * weight), 3, found["angle"], colour)
        left, top = min(corners, key=lambda corner: (round(corner[1]), corner[0]))
        corner = max(0, left), max(0, top - weight * (_LETTERS + 2))
        label = _short(found["label"])
        pen.text(corner, label, colour, font, stroke_width=2 * weight, stroke_fill="black")
    counts = collections.Counter(found["label"] for found in objects)
    legend = [
        (f"{_short(name)}: {counts[name]}", colours[name]) for name in classes if counts[name]
    ]
    return _with_legend(image, legend or [("No objects", "white")], font)


def _visible(values: Tensor, value_range: Sequence[float]) -> Image.Image:
    """In the range that the model sees. Of other channels than grey or colour, the mean."""
    low, high = value_range
    values = values if len(values) == 3 else values.mean(0).expand(3, -1, -1)
    pixels = (255 * (values - low) / (high - low)).round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def _font(height: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has few letters beyond English."""
    import matplotlib

    path = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans-Bold.ttf")
    return ImageFont.truetype(path, height)


def _short(label: str) -> str:
    label = printable(label)
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _with_legend(
    image: Image.Image, entries: list[tuple[str, str]], font: ImageFont.FreeTypeFont
) -> Image.Image:
    """The entries go below the image, on as many lines as they need."""
    line = round(1.6 * font.size)
    places, x, y = [], 8.0, image.height + 4
    for text, _ in entries:
        if x > 8 and x + font.getlength(text) > image.width:
            x, y = 8.0, y + line
        places.append((x, y))
        x += font.getlength(text) + line
    whole = Image.new("RGB", (image.width, y + line), "#1b2230")
    whole.paste(image)
    for place, (text, colour) in zip(places, entries, strict=True):
        ImageDraw.Draw(whole).text(place, text, colour, font)
    return whole
