"""Whole routing iterations, on a fused kernel where one applies and else on `Votes`.

This is the only file besides `votes.py` that reads the private parts of `Votes`.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.kernels import dispatch
from capskit.kernels.clustering import em
from capskit.kernels.clustering import fused as clustering
from capskit.kernels.clustering.reference import EmOptions, Inputs, Options, Score, inverse_length
from capskit.kernels.dynamic_routing import fused as dynamic_routing
from capskit.kernels.dynamic_routing import whole
from capskit.kernels.gaussians import fused as gaussians
from capskit.kernels.gaussians.reference import Gaussians, of_moments
from capskit.routing.votes import Votes

Step = Callable[[int, Tensor | None], Tensor]


def dynamic_steps(
    votes: Votes, iterations: int, leak: bool, through_couplings: bool, cosine: bool = False
) -> Step:
    """`step(iteration, query)` is `pool(normalise(dot(query)))`, `(batch, parent, out_dim)`.

    With `cosine`, each dot product is divided by the length of its vote.
    """

    def plain(iteration: int, query: Tensor | None) -> Tensor:
        if query is None and votes._couplings is None and _is_all_pairs(votes):
            # The same as below. OpenCV cannot read a graph that takes the softmax of a constant.
            return votes.dense().sum(1) / (votes._weight.shape[2] + leak)
        logits = None if query is None else votes.dot(query)
        if cosine and logits is not None:
            logits = logits * inverse_length(votes.dense().square().sum(3))
        couplings = votes.normalise(logits, leak)
        return votes.pool(couplings if through_couplings else couplings.detach())

    def fused(iteration: int, query: Tensor | None) -> Tensor:
        score: Score = "none" if query is None else "cosine" if cosine else "dot"
        options = Options(votes._window, votes._matrix, score, leak, through_couplings)
        sums = _cluster(votes, votes._presence(), None, None, query, options)
        return sums[..., 1 : 1 + sums.shape[2] // 2]

    if (votes._shared and not cosine) or not _fusable(votes):
        return plain
    poses, weight = votes._children.pose, votes._weight
    if _is_all_pairs(votes) and not cosine and dynamic_routing.applies(poses, weight):
        if not dynamic_routing.pays(poses):
            return plain
        pairs = votes.poses, weight.squeeze(0)
        return dynamic_routing.FusedSteps(*pairs, iterations, leak, through_couplings)
    return fused


def whole_dynamic_routing(votes: Votes, iterations: int) -> Capsules | None:
    """The parents under the paper's routing, where the kernels do all of it; or else None."""
    if votes._couplings is not None or not _is_all_pairs(votes):
        return None
    poses, weight = votes.poses, votes._weight.flatten(0, 1)
    if not dispatch.use_whole_routing(poses, weight):
        return None
    return Capsules(*whole.route(poses, weight, iterations))


def whole_em_routing(
    votes: Votes, weigh_children: bool, betas: tuple[Tensor, Tensor], options: EmOptions
) -> Tensor | None:
    """`clustering.reference.em`, where the kernel does all of it; or else None."""
    poses, weight = votes._children.pose, votes._weight
    if votes._couplings is not None or not dispatch.use_whole_routing(poses, weight, *betas):
        return None
    weights = votes._children.activation if weigh_children else votes._presence()
    wiring = Options(votes._window, votes._matrix, "distance")
    return em.route(poses, weights, weight, torch.stack(betas, 1), votes._offsets, wiring, options)


def gaussian_step(
    votes: Votes, clusters: tuple[Tensor, Tensor, Tensor] | None, weigh_children: bool, floor: float
) -> Gaussians:
    """Fitted under the logits `bias - distance(mean, precision) / 2`, or under zeros."""
    bias, mean, precision = clusters or (None, None, None)
    if not _fusable(votes):
        logits = None
        if bias is not None and mean is not None:
            logits = bias[:, None] - 0.5 * votes.distance(mean, precision)
        couplings = votes.normalise(logits)
        couplings = couplings * votes.activation[..., None] if weigh_children else couplings
        return of_moments(*votes.moments(couplings), floor)
    options = Options(votes._window, votes._matrix, "distance" if clusters else "none")
    weights = votes._children.activation if weigh_children else votes._presence()
    # The sums are about a point among the votes, so that the variance does not cancel.
    mean = _heaviest_vote(votes, weights) if mean is None else mean
    return gaussians.fit(_cluster(votes, weights, bias, mean, precision, options), mean, floor)


def real_rows(votes: Votes) -> Tensor | None:
    """Bool `(batch,)`: the parent positions that see a real child. None if no child is masked."""
    return None if votes._children.mask is None else votes.count() > 0


def _is_all_pairs(votes: Votes) -> bool:
    """Whether every child has a linear map of its own to every parent."""
    return votes._plain and math.prod(votes._window.grid) == 1


def _fusable(votes: Votes) -> bool:
    inputs = votes._children.pose, votes._weight, votes._offsets, votes._matrix
    return votes._couplings is None and clustering.applies(*inputs)


def _heaviest_vote(votes: Votes, weights: Tensor) -> Tensor:
    """`(batch, parent, out_dim)`, without a gradient: the votes of each window's top child."""
    (_, positions, types), window = weights.shape, votes._window
    sources = None if window.is_whole else clustering.sources_of(window, weights)
    slot = window.unfold(weights.detach(), sources).argmax(1)
    numbers = torch.arange(weights.numel(), device=weights.device)
    child = window.unfold(numbers.view_as(weights), sources).gather(1, slot[:, None])
    pose, weight = votes._children.pose.detach().flatten(0, 2)[child], votes._weight.detach()
    slot = slot % weight.shape[:2].numel()
    if votes._matrix:  # with the parents side by side, one product serves them all
        wide = weight.transpose(2, 3).flatten(3).flatten(0, 1).index_select(0, slot)
        vote = (pose.view(-1, 4, 4) @ wide).unflatten(2, (-1, 4)).transpose(1, 2).flatten(2)
    else:
        vote = torch.einsum("bjed,bd->bje", weight.flatten(0, 1)[slot], pose[:, 0])
    return vote if votes._offsets is None else vote + votes._offsets[child // types % positions]


def _cluster(
    votes: Votes,
    weights: Tensor,
    bias: Tensor | None,
    centre: Tensor | None,
    scale: Tensor | None,
    options: Options,
) -> Tensor:
    """`clustering.reference.step` on the kernel, with None for zeros."""
    poses, weight = votes._children.pose, votes._weight
    if bias is None or centre is None or scale is None:
        rows = poses.shape[0] * math.prod(votes._window.parent_grid)
        dim = 16 if votes._matrix else weight.shape[3]
        zeros = poses.new_zeros(dim).expand(rows, weight.shape[2], dim)
        bias = zeros[..., 0] if bias is None else bias
        centre, scale = (zeros if each is None else each for each in (centre, scale))
    parents = torch.cat([bias[..., None], centre, scale], 2)
    return clustering.step(Inputs(poses, weights, weight, parents, votes._offsets), options)
