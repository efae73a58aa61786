"""What `predict` does to a picture file, in operations that an ONNX graph can hold."""

from collections.abc import Callable

import torch
from torch import Tensor

from capskit.inputs.base import GraphFront, Input


class FromBytes(GraphFront):
    """Bytes `(batch, height, width, channels)` of any size to the input of a model."""

    tolerance = 0.01  # a resized pixel may be rounded either way

    def __init__(self, fitted: Input, from_floats: Callable[[Tensor], Tensor]) -> None:
        super().__init__(fitted)
        self.from_floats, self.free_axes = from_floats, {0: "batch", 1: "height", 2: "width"}
        self.channels = 3 if fitted.shape[0] == 1 else fitted.shape[0]

    def example_inputs(self, batch: int, side: int) -> dict[str, Tensor]:
        shape = batch, 3 * side + 2, 4 * side + 3, self.channels
        return {"image": torch.randint(256, shape, dtype=torch.uint8)}

    def forward(self, image: Tensor) -> Tensor:
        """As Pillow resizes: across and then down, with the result of each rounded to bytes."""
        pixels, (height, width) = image.permute(0, 3, 1, 2).float(), self.input.frame
        pixels = (pixels @ _triangle_filter(pixels[0, 0, 0], width).T + 0.5).floor()
        pixels = (_triangle_filter(pixels[0, 0, :, 0], height) @ pixels + 0.5).floor()
        return self.from_floats(pixels / 255)


def _triangle_filter(line: Tensor, outputs: int) -> Tensor:
    """`(outputs, len(line))`: bilinear weights, which widen to avoid aliasing where it shrinks."""
    ones = torch.ones_like(line)
    scale = ones.sum() / outputs
    distances = (ones.cumsum(0) - 0.5) - scale * (torch.arange(outputs)[:, None] + 0.5)
    weights = (1 - distances.abs() / scale.clamp_min(1)).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)
