"""What `predict` does to a picture file, in operations that an ONNX graph can hold."""

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, option
from capskit.data.preprocessing import Preprocessing


class FromBytes(nn.Module):
    """Bytes `(batch, height, width, channels)` of any size to the input of a model."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        if preprocessing.kind not in ("image", "scene") or preprocessing.schema.white > 255:
            raise CapskitError(
                f"{option('preprocess', True)} is for models of 8-bit images. For other inputs, "
                "follow the `preprocessing` in the file's metadata."
            )
        self.preprocessing = preprocessing
        self.channels = 3 if preprocessing.channels == 1 else preprocessing.channels

    def example_inputs(self, batch: int, side: int) -> dict[str, Tensor]:
        shape = batch, 3 * side + 2, 4 * side + 3, self.channels
        return {"image": torch.randint(256, shape, dtype=torch.uint8)}

    def forward(self, image: Tensor) -> Tensor:
        """As Pillow resizes: across and then down, with the result of each rounded to bytes."""
        pixels, (height, width) = image.permute(0, 3, 1, 2).float(), self.preprocessing.frame
        pixels = (pixels @ _triangle_filter(pixels[0, 0, 0], width).T + 0.5).floor()
        pixels = (_triangle_filter(pixels[0, 0, :, 0], height) @ pixels + 0.5).floor()
        return self.preprocessing.apply(pixels / 255)


def _triangle_filter(line: Tensor, outputs: int) -> Tensor:
    """`(outputs, len(line))`: bilinear weights, which widen to avoid aliasing where it shrinks."""
    ones = torch.ones_like(line)
    scale = ones.sum() / outputs
    distances = (ones.cumsum(0) - 0.5) - scale * (torch.arange(outputs)[:, None] + 0.5)
    weights = (1 - distances.abs() / scale.clamp_min(1)).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)
