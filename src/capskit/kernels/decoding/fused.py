"""A decoder on one example, in one call that wakes no thread."""

import math
import struct
from collections.abc import Sequence

from torch import Tensor

from capskit.kernels import native


def decode(
    pose: Tensor, lengths: Tensor, layers: Sequence[tuple[Tensor, Tensor]], shape: Sequence[int]
) -> Tensor:
    """`reference.decode`, in the given `shape`."""
    native.require_shapes(pose=(pose, (1, *pose.shape[1:])), lengths=(lengths, pose.shape[:2]))
    dense = [(weight.contiguous(), bias.contiguous()) for weight, bias in layers]
    packed, inputs = b"", pose.numel()
    for at, (weight, bias) in enumerate(dense, 1):
        outputs = weight.shape[0] if at < len(dense) else math.prod(shape)
        native.require_shapes(weight=(weight, (outputs, inputs)), bias=(bias, (outputs,)))
        packed += struct.pack("2q2P", inputs, outputs, weight.data_ptr(), bias.data_ptr())
        inputs = outputs
    out = pose.new_empty(shape)
    capsules = pose.shape[1], pose.contiguous(), lengths.contiguous()
    native.call("decode", packed, len(dense), *capsules, out)
    return out
