"""How far routing moves a model's couplings from uniform."""

from typing import Any

import torch
from torch import Tensor, nn

from capskit.nn.routed import RoutedLayer

_BATCH = 8  # couplings take the reference path, which stores the votes


@torch.no_grad()
def coupling_entropy(model: nn.Module, images: Tensor) -> dict[str, float]:
    """By routed layer: the entropy of its last couplings, as a share of that of uniform ones.

    1 means that routing changed nothing, and 0 that every child chose one parent.
    """
    layers = {each: name for name, each in model.named_modules() if isinstance(each, RoutedLayer)}
    totals = {name: torch.zeros(2) for name in layers.values()}

    def measure(layer: Any, inputs: tuple[Any, ...]) -> None:
        _, couplings = layer.forward(*inputs, couplings=True)  # the first are uniform
        totals[layers[layer]] += torch.special.entr(couplings[[0, -1]]).flatten(1).sum(1).cpu()

    hooks = [layer.register_forward_pre_hook(measure) for layer in layers]
    try:
        for batch in images.split(_BATCH):
            model(batch)
    finally:
        for hook in hooks:
            hook.remove()
    return {name: float(last / uniform) for name, (uniform, last) in totals.items()}
