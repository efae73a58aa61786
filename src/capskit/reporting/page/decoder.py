"""A decoder's weights, few enough for a page.

With 16-bit weights, the page draws what Python draws to within one grey level. A decoder of over
4.5 MB gets 8-bit weights and then fewer pixels.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from capskit.inputs.tiles import shown_part
from capskit.nn import ReconstructionDecoder
from capskit.reporting.page.embedding import floats, matrix

MOST_BYTES = 4_500_000  # before base64, which adds a third
_STRIDES = (1, 2, 3, 4)


def portable(decoder: ReconstructionDecoder, classes: Sequence[int]) -> dict[str, Any] | None:
    """For the capsules of `classes`, in that order; None if it cannot be made to fit.

    A large decoder gets coarser weights, and then draws only every second pixel or fewer.
    """
    layers = [each for each in decoder.layers if isinstance(each, nn.Linear)]
    weights, biases = [each.weight.data for each in layers], [each.bias.data for each in layers]
    weights[0] = weights[0].unflatten(1, decoder.input_shape)[:, list(classes)].flatten(1)
    pixels = shown_part(torch.arange(math.prod(decoder.output_shape)).view(decoder.output_shape))
    hidden = sum(each.numel() for each in weights[:-1])
    for stride, bits in itertools.product(_STRIDES, (16, 8)):
        drawn = pixels[:, *[slice(None, None, stride)] * (pixels.ndim - 1)]
        if hidden + drawn.numel() * (weights[-1].shape[1] + 8) <= 8 * MOST_BYTES / bits:
            weights[-1], biases[-1] = weights[-1][drawn.flatten()], biases[-1][drawn.flatten()]
            return {
                "shape": list(drawn.shape),
                "exact": (stride, bits) == (1, 16),
                "layers": [
                    {"weight": matrix(weight, bits), "bias": floats(bias)}
                    for weight, bias in zip(weights, biases, strict=True)
                ],
            }
    return None
