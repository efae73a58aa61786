"""Inference on one image by a capsule classifier, as a few calls of kernels.

Calling the layers in turn gives the same answers, but spends more time in Python than in them.
"""

from typing import Any

import torch
from torch import Tensor, nn

from capskit.kernels import dispatch
from capskit.kernels.convolution import blocks
from capskit.kernels.decoding.fused import decode
from capskit.kernels.dynamic_routing import whole
from capskit.kernels.squash import fused as squash
from capskit.models.base import Output
from capskit.nn import CapsuleLinear, PrimaryCapsules, ReconstructionDecoder
from capskit.nn.convolution import ConvStack, leading_blocks, starts_with
from capskit.routing.dynamic import DynamicRouter

_PARTS = {
    "stem": ConvStack,
    "primary": PrimaryCapsules,
    "hidden": nn.Sequential,
    "class_capsules": CapsuleLinear,
    "decoder": ReconstructionDecoder,
}


def applies(images: Tensor) -> bool:
    return (
        not torch.is_grad_enabled()
        and dispatch.use_eager_kernel(images)
        and images.shape[0] == 1
        and not nn.modules.module._has_any_global_hook()
    )


def answer(model: nn.Module, images: Tensor) -> Output | None:
    """For prepared images `(1, channels, H, W)`. None if any layer is unusual, or has a hook."""
    parts: list[Any] = [model._modules.get(name) for name in _PARTS]
    if not starts_with(parts, *_PARTS.values()):
        return None
    stem, primary, hidden, routed, decoder = parts
    router, weight, drawing = routed.router, routed.weight, decoder.layers
    layers, dense = [*stem, primary.conv, primary.norm], list(drawing)
    kinds = [nn.Linear, nn.ReLU] * (len(dense) // 2)
    if not (
        starts_with(
            [router, drawing, *dense], DynamicRouter, nn.Sequential, *kinds[:-1], nn.Sigmoid
        )
        and router.is_the_papers
        and primary.squash == "standard"
        and routed.shape.children
        and weight.shape[2:] == (routed.shape.out_dim, routed.shape.in_dim)
        and len(dense) == len(kinds)
        and not len(hidden)
    ):
        return None
    learned = [(each.weight, each.bias) for each in dense[::2]]
    tensors = [weight, *(each for pair in learned for each in pair)]
    if not dispatch.use_eager_kernel(*tensors):
        return None
    features, count = blocks.run_first(leading_blocks(layers), images)
    if 3 * count - 1 != len(layers) or features.shape[1] != primary.types * weight.shape[3]:
        return None
    children, _ = squash.forward(features.permute(0, 2, 3, 1).view(1, -1, weight.shape[3]))
    pose, lengths = whole.route(children, weight, router.options.iterations)
    drawn = decode(pose, lengths, learned, (1, *decoder.output_shape))
    return Output(lengths.clamp(max=1), pose, drawn)
