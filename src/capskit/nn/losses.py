"""The losses of Sabour et al. 2017 and Hinton et al. 2018."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.squash import widen
from capskit.kernels.margin import fused as margin_kernel


def multi_hot(target: Tensor, like: Tensor) -> Tensor:
    """Class indices `(batch,)`, or flags `(batch, classes)`, as flags shaped and typed `like`."""
    target = torch.as_tensor(target)
    if like.ndim == 2 and target.shape == like.shape:
        return target.to(like.dtype)
    if like.ndim != 2 or target.shape != like.shape[:1] or target.is_floating_point():
        raise CapskitError(
            "Expected scores (batch, classes) with a target of whole class indices (batch,) or of "
            f"flags (batch, classes), but got scores {tuple(like.shape)} and a {target.dtype} "
            f"target {tuple(target.shape)}."
        )
    try:
        return torch.zeros_like(like).scatter(1, target.long()[:, None], 1)
    except RuntimeError as error:  # checking beforehand would make a GPU wait at every step
        raise CapskitError(
            f"Class indices must be from 0 to {like.shape[1] - 1}, on the device of the scores: "
            f"{error}"
        ) from error


def margin_loss(
    lengths: Tensor,
    target: Tensor,
    *,
    present: float = 0.9,
    absent: float = 0.1,
    absent_weight: float = 0.5,
) -> Tensor:
    """Squared hinges on `lengths` `(batch, classes)`, summed over classes, averaged over the batch.

    A class that is there should be at least `present` long, any other at most `absent`. `target`
    is class indices `(batch,)` or, for several labels, flags `(batch, classes)`.

    Lengths `(batch, *grid, classes)` have a target at each position, `(batch, *grid)` or as flags,
    and the loss is the mean over positions too. To leave some out, index both with a mask. With one
    class, the target says where it is present.
    """
    lengths, target = widen(lengths), torch.as_tensor(target)
    if lengths.ndim > 2:
        if target.shape not in (lengths.shape, lengths.shape[:-1]):
            raise CapskitError(
                f"Lengths (batch, *grid, classes) have their classes last, and need a target "
                f"(batch, *grid), but got {tuple(lengths.shape)} and {tuple(target.shape)}."
            )
        target = target.reshape(lengths.shape) if lengths.shape[-1] == 1 else target
        lengths, target = lengths.flatten(0, -2), target.flatten(0, lengths.ndim - 2)
    return margin_kernel.margin_loss(
        lengths, multi_hot(target, lengths), present, absent, absent_weight
    )


def reconstruction_loss(
    reconstruction: Tensor, images: Tensor, *, weight: float = 0.0005
) -> Tensor:
    """`weight` times the squared error of `(batch, ...)`, summed per image, averaged over them."""
    if reconstruction.shape != images.shape:
        raise CapskitError(
            f"Expected a reconstruction shaped like the images, {tuple(images.shape)}, "
            f"but got {tuple(reconstruction.shape)}."
        )
    drawn = widen(reconstruction)
    total = F.mse_loss(drawn, images.to(drawn.dtype), reduction="sum")
    return total * (weight / max(1, images.shape[0]))


def spread_loss(activations: Tensor, target: Tensor, *, margin: float | Tensor = 0.9) -> Tensor:
    """Squared hinges that want each true class `margin` above each other; averaged over the batch.

    `activations` is `(batch, classes)`, and `target` as for `margin_loss`.
    """
    activations = widen(activations)
    flags = multi_hot(target, activations)
    shortfall = (margin - (activations[:, :, None] - activations[:, None])).relu().square()
    return (flags[:, :, None] * (1 - flags[:, None]) * shortfall).sum((1, 2)).mean()
