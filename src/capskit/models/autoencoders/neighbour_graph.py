"""Groups in a graph that links each example to its nearest neighbours, found with no labels.

Spectral clustering (Ng, Jordan and Weiss 2002) often merges two classes and splits another. So it
only cuts the graph into small pieces, which are then joined into the groups of highest modularity
(Newman and Girvan 2004).
"""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Groups = NDArray[np.int64]

_NEIGHBOURS, _ROWS_AT_ONCE = 10, 512
_FEWEST_PER_GROUP, _LARGEST_GRAPH = 100, 60_000  # the search for neighbours is quadratic
_SPARE_EIGENVECTORS, _PIECES_PER_GROUP, _STARTS = 20, 5, 12
_MOST_SPARE_PIECES = 200  # joining takes their number times the square of all pieces
_ROUNDS, _DIFFUSION_STEPS = 10, 8


def find_groups(descriptions: Tensor, count: int, share: float) -> Tensor:
    """One of `count` groups for each of `(example, feature)`, which are all equally long.

    The graph holds a random `share` of the examples, and the others join their neighbours in it.
    """
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    if len(descriptions) <= count + _NEIGHBOURS:
        return torch.arange(len(descriptions)) % count
    members, others = _members_and_others(len(descriptions), count, share)
    graph = _neighbour_graph(descriptions[members])
    # Threads would add in any order, and the run could not be repeated bit for bit.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of k-means, on identical examples
        joined = [_joined(graph, each, count) for each in _spectral_pieces(graph, count)]
    candidates = [_diffused(graph, each, count) for each in joined]
    groups = torch.empty(len(descriptions), dtype=torch.long)
    groups[members] = torch.from_numpy(max(candidates, key=lambda each: modularity(graph, each)))
    groups[others] = by_vote(descriptions[members], groups[members], descriptions[others])
    return groups


def improve_groups(descriptions: Tensor, groups: Tensor, count: int, share: float) -> Tensor:
    """Moves the borders of `groups` to where the graph is thin. They keep their numbers."""
    if len(descriptions) <= count + _NEIGHBOURS:
        return groups
    members, _ = _members_and_others(len(descriptions), count, share)
    improved = _diffused(_neighbour_graph(descriptions[members]), groups[members].numpy(), count)
    return groups.index_put((members,), torch.from_numpy(improved))


def by_vote(known: Tensor, groups: Tensor, others: Tensor) -> Tensor:
    """For each of `others`, the commonest of the `groups` of its neighbours among the `known`."""
    return groups[_nearest(known, others, min(_NEIGHBOURS, len(known)))].mode(1).values


def modularity(graph: "csr_array", groups: Groups) -> float:
    """The share of edges that lie within a group, less that share in a graph wired at random."""
    return float(np.trace(_excess_edges(graph, groups)))


def _excess_edges(graph: "csr_array", groups: Groups) -> NDArray[np.float64]:
    """`(group, group)`: the share of edges between two, less that in a graph wired at random."""
    (rows, columns), count = graph.nonzero(), groups.max() + 1
    pairs = np.bincount(groups[rows] * count + groups[columns], minlength=count**2)
    shares = pairs.reshape(count, count) / len(rows)
    return shares - np.outer(shares.sum(1), shares.sum(0))


def _members_and_others(examples: int, count: int, share: float) -> tuple[Tensor, Tensor]:
    size = min(max(round(share * examples), _FEWEST_PER_GROUP * count), _LARGEST_GRAPH)
    order = torch.randperm(examples, generator=torch.Generator().manual_seed(0))
    return order[:size], order[size:]


def _nearest(known: Tensor, asked: Tensor, count: int) -> Tensor:
    return torch.cat([(rows @ known.T).topk(count).indices for rows in asked.split(_ROWS_AT_ONCE)])


def _neighbour_graph(descriptions: Tensor) -> "csr_array":
    from scipy.sparse import csr_array

    size = len(descriptions)
    columns = _nearest(descriptions, descriptions, 1 + _NEIGHBOURS)[:, 1:].flatten().numpy()
    rows = np.arange(size).repeat(_NEIGHBOURS)
    directed = csr_array((np.ones(len(rows), np.float32), (rows, columns)), (size, size))
    return directed.maximum(directed.T)


def _spectral_pieces(graph: "csr_array", count: int) -> list[Groups]:
    """K-means on the leading eigenvectors, from several starts."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import eigsh
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    size, scale = graph.shape[0], diags_array(graph.sum(1) ** -0.5)
    wanted = min(count + _SPARE_EIGENVECTORS, size - 2)
    start = np.random.default_rng(0).random(size, np.float32)
    vectors = normalize(eigsh(scale @ graph @ scale, wanted, which="LA", v0=start, tol=1e-4)[1])
    pieces = min(_PIECES_PER_GROUP * count, count + _MOST_SPARE_PIECES, size)
    return [
        KMeans(pieces, n_init=1, random_state=seed).fit_predict(vectors).astype(np.int64)
        for seed in range(_STARTS)
    ]


def _joined(graph: "csr_array", pieces: Groups, count: int) -> Groups:
    """Joins the best pair of groups until `count` are left, and then moves single pieces."""
    excess = _excess_edges(graph, pieces)
    np.fill_diagonal(excess, 0)
    between, owners = excess.copy(), np.arange(len(excess))
    np.fill_diagonal(between, -np.inf)
    for _ in range(len(excess) - count):
        kept, gone = np.unravel_index(between.argmax(), between.shape)
        between[kept] = between[:, kept] = between[kept] + between[gone]
        between[gone] = between[:, gone] = -np.inf
        owners[owners == gone] = kept
    owners = np.unique(owners, return_inverse=True)[1]
    ties = excess @ np.eye(count)[owners]
    while True:
        gains = ties - np.take_along_axis(ties, owners[:, None], 1)
        gains[np.bincount(owners)[owners] == 1] = 0  # no group may be emptied
        if gains.max() < 1e-12:
            return owners[pieces]
        piece, group = np.unravel_index(gains.argmax(), gains.shape)
        ties[:, owners[piece]] -= excess[piece]
        ties[:, group] += excess[piece]
        owners[piece] = group


def _diffused(graph: "csr_array", groups: Groups, count: int) -> Groups:
    """Lets every group spread along the edges, and gives each example to the densest."""
    walk = graph.multiply(1 / graph.sum(1)[:, None]).tocsr()
    for _ in range(_ROUNDS):
        density = np.eye(count, dtype=np.float32)[groups]
        for _ in range(_DIFFUSION_STEPS):
            density = walk @ density
        groups = (density / density.sum(0).clip(1e-12)).argmax(1)
    return groups
