"""What objects learn from, when each image has been put in a group that one object is to own."""

import math

import torch.nn.functional as F
from torch import Tensor

from capskit.models.autoencoders.layers.claims import part_densities
from capskit.models.autoencoders.layers.object_decoder import Objects
from capskit.nn.losses import multi_hot

# Beside a log likelihood, which sums over six entries of every part.
_CHOICE_WEIGHT, _PRESENCE_WEIGHT = 500.0, 10.0
_SHARPNESS, _SMOOTHING = 0.02, 0.05
# An absent object's logit must be low enough to outweigh a vote that happens to fit a part.
_PRESENCE_SHARPNESS = 0.2


def guided_loss(
    objects: Objects, poses: Tensor, presence: Tensor, groups: Tensor, each_part: bool
) -> Tensor:
    """The objects that `groups` names must explain all parts between them, and beat the others.

    `groups` is indices `(batch,)` or flags `(batch, object)`, and `poses` are `(batch, part, 6)`.
    Where `each_part` chooses its own object, they win by their presence, and otherwise by the
    agreement of their votes.
    """
    wanted, densities = multi_hot(groups, objects.logit), part_densities(objects, poses)
    if each_part:
        densities, logits = densities + objects.log_presence, _PRESENCE_SHARPNESS * objects.logit
        surprise = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)
    else:
        logits = _SHARPNESS * (densities * presence[:, None]).sum(2)
        surprise = logits.new_zeros(len(logits))
    mixed = densities.masked_fill(wanted[..., None] == 0, -math.inf).logsumexp(1)
    shares = wanted / wanted.sum(1, keepdim=True)
    return (
        objects.penalty
        - (mixed * presence).sum(1).mean()
        + _CHOICE_WEIGHT * F.cross_entropy(logits, shares, label_smoothing=_SMOOTHING)
        + _PRESENCE_WEIGHT * surprise.mean()
    )
