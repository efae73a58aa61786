"""From images to class capsules, as a few calls of kernels.

Calling the layers in turn gives the same answers, but on small images much of its time is Python's.
"""

from typing import Any

from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.kernels import dispatch
from capskit.kernels.dynamic_routing import whole
from capskit.kernels.squash.fused import squash_and_measure
from capskit.nn import CapsuleLinear, PrimaryCapsules
from capskit.nn.convolution import ConvStack, run_fused, starts_with
from capskit.routing.dynamic import DynamicRouter

_PARTS = {
    "stem": ConvStack,
    "primary": PrimaryCapsules,
    "hidden": nn.Sequential,
    "class_capsules": CapsuleLinear,
}


def class_capsules(model: nn.Module, images: Tensor) -> Capsules | None:
    """For prepared images `(batch, channels, H, W)`. None if a layer is unusual, or has a hook."""
    parts: list[Any] = [model._modules.get(name) for name in _PARTS]
    if images.ndim != 4 or not starts_with(parts, *_PARTS.values()):
        return None
    stem, primary, hidden, routed = parts
    router, weight = routed.router, routed.weight
    if not (
        dispatch.use_whole_routing(images, weight)
        and starts_with([router], DynamicRouter)
        and router.is_the_papers
        and primary.squash == "standard"
        and not len(hidden)
        and routed.shape.children
        and weight.shape == (*routed.pairs, routed.shape.out_dim, routed.shape.in_dim)
    ):
        return None
    features = run_fused([*stem, primary.conv, primary.norm], images).permute(0, 2, 3, 1)
    children = features.reshape(images.shape[0], -1, features.shape[3] // primary.types)
    squashed = Capsules(*squash_and_measure(children))
    parents = Capsules(*whole.route(squashed.pose, weight, router.options.iterations))
    routed._warn_of_vanishing(squashed, parents)
    return parents
