"""The definition of one step of dynamic routing (Sabour et al. 2017, procedure 1)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.squash import length, squash


def couplings(logits: Tensor, leak: bool) -> Tensor:
    """Softmax of `(..., parent)` logits; with `leak`, against one more that is fixed at 0."""
    return F.pad(logits, (0, 1)).softmax(-1)[..., :-1] if leak else logits.softmax(-1)


def step(
    poses: Tensor, weight: Tensor, query: Tensor | None, leak: bool, through_couplings: bool
) -> Tensor:
    """Each parent's sum of votes, weighted by the couplings of the logits `vote . query`.

    poses `(batch, child, in_dim)`; weight `(child, parent, out_dim, in_dim)`; query and the
    result `(batch, parent, out_dim)`. With no query the logits are zero. Accumulated logits need
    no state of their own: they are the logits of the sum of the earlier outputs.
    """
    votes = torch.einsum("bid,ijed->bije", poses, weight)
    if query is None:
        logits = torch.zeros_like(votes[..., 0])
    else:
        logits = torch.einsum("bije,bje->bij", votes, query)
    shares = couplings(logits if through_couplings else logits.detach(), leak)
    return torch.einsum("bij,bije->bje", shares, votes)


def route(poses: Tensor, weight: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """The parents `(batch, parent, out_dim)` of the paper's routing, and their lengths."""
    query = poses.new_zeros(len(poses), *weight.shape[1:3])
    for _ in range(iterations):
        parents = squash(step(poses, weight, query, leak=False, through_couplings=True))
        query = query + parents
    return parents, length(parents)
