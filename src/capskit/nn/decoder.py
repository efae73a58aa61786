"""The decoder that redraws an image from its class capsule."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import length
from capskit.kernels import dispatch
from capskit.kernels.decoding import fused as decoding
from capskit.nn.convolution import starts_with
from capskit.nn.losses import multi_hot


class ReconstructionDecoder(nn.Module):
    """Dense layers from `classes` capsules of `dim`, all but the chosen zeroed, to an image."""

    def __init__(
        self,
        classes: int,
        dim: int,
        output_shape: Sequence[int],
        hidden: Sequence[int] = (512, 1024),
    ) -> None:
        super().__init__()
        self.input_shape, self.output_shape = (classes, dim), tuple(output_shape)
        require_counts(classes=classes, dim=dim, output_shape=self.output_shape, hidden=(*hidden,))
        layers: list[nn.Module] = []
        widths = classes * dim, *hidden, math.prod(output_shape)
        for fan_in, fan_out in itertools.pairwise(widths):
            layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1], nn.Sigmoid())

    def forward(self, capsules: Tensor | Capsules, target: Tensor | None = None) -> Tensor:
        """Poses `(batch, classes, dim)` to images `(batch, *output_shape)` in [0, 1].

        Keeps the capsules of `target`, which is class indices `(batch,)` or flags
        `(batch, classes)`. With no target it keeps the most active, or longest, capsule.
        """
        pose = capsules.pose if isinstance(capsules, Capsules) else capsules
        if pose.shape[1:] != self.input_shape:
            raise CapskitError(
                f"ReconstructionDecoder expected poses (batch, {self.input_shape[0]}, "
                f"{self.input_shape[1]}), but got {tuple(pose.shape)}."
            )
        if target is None:
            activation = capsules.activation if isinstance(capsules, Capsules) else length(pose)
            if layers := self._for_the_kernel(pose, activation):
                return decoding.decode(pose, activation, layers, (1, *self.output_shape))
            target = activation.argmax(1)
        kept = pose * multi_hot(target, pose[..., 0])[..., None]
        return self.layers(kept.flatten(1)).unflatten(1, self.output_shape)

    def _for_the_kernel(self, pose: Tensor, activation: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The weights and biases, in inference on one example through unchanged layers."""
        if torch.is_grad_enabled() or not dispatch.use_eager_kernel(pose) or pose.shape[0] != 1:
            return []
        layers: list[Any] = list(self.layers)
        kinds = *([nn.Linear, nn.ReLU] * (len(layers) // 2))[:-1], nn.Sigmoid
        if len(layers) % 2 or not starts_with([self.layers, *layers], nn.Sequential, *kinds):
            return []
        learned = [(each.weight, each.bias) for each in layers[::2]]
        return learned if dispatch.use_eager_kernel(activation, *itertools.chain(*learned)) else []
