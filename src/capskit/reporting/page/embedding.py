"""Pictures and numbers, as text within a page."""

import base64
import io
from typing import Any

import matplotlib
import torch
from markupsafe import Markup
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

_LARGEST_LOSSLESS = 64 * 64


def _address(content: bytes, kind: str) -> Markup:
    return Markup(f"data:image/{kind};base64,{base64.b64encode(content).decode()}")


def picture(values: Tensor) -> Markup:
    """`(1 or 3, H, W)`, from 0 to 1."""
    pixels = (255 * values.nan_to_num()).round().byte().permute(1, 2, 0).squeeze(2)
    kind, content = "png" if values[0].numel() <= _LARGEST_LOSSLESS else "jpeg", io.BytesIO()
    Image.fromarray(pixels.numpy()).save(content, kind, quality=88)
    return _address(content.getvalue(), kind)


def chart(figure: Figure) -> Markup:
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "capskit", "svg.fonttype": "path"}):
        figure.savefig(content, format="svg", transparent=True, metadata={"Date": None})
    return _address(content.getvalue(), "svg+xml")


def numbers(values: Tensor, digits: int = 5) -> Any:
    """Nested lists, short in JSON."""
    return values.double().nan_to_num(0, 1e30, -1e30).round(decimals=digits).tolist()


def matrix(values: Tensor, bits: int) -> dict[str, Any]:
    """`(rows, columns)` as whole numbers of 8 or 16 bits, with a scale for each row."""
    scales = values.abs().amax(1).clamp_min(1e-20) / (2 ** (bits - 1) - 1)
    whole = (values / scales[:, None]).round().to(torch.int16).numpy().astype(f"<i{bits // 8}")
    return {"bits": bits, "values": _packed(whole), "scales": floats(scales)}


def floats(values: Tensor) -> str:
    return _packed(values.numpy().astype("<f4"))


def _packed(array: Any) -> str:
    return base64.b64encode(array.tobytes()).decode()
