"""Groups of images with similar parts, found with no labels. The objects of `scae` start from them.

The method is spectral clustering (Ng, Jordan and Weiss 2002) of a nearest-neighbour graph. About
half of its random starts merge two classes and split another, so it runs several times, and the
modularity of the graph (Newman and Girvan 2004) chooses among the results.
"""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COMPONENTS, _NEIGHBOURS = 50, 10
_FEWEST_PER_GROUP, _LARGEST_GRAPH = 100, 60_000  # the search for neighbours is quadratic
_SPARE_EIGENVECTORS, _STARTS = 4, 3
_ROUNDS, _DIFFUSION_STEPS = 15, 8


def group_by_parts(pose: Tensor, presence: Tensor, count: int, share: float) -> Tensor:
    """One of `count` groups for each image, from `(image, part, 6)` and `(image, part)`.

    The graph holds a random `share` of the images, and the others join their neighbours in it.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neighbors import KNeighborsClassifier
    from threadpoolctl import threadpool_limits

    if len(pose) <= count + max(_NEIGHBOURS, _SPARE_EIGENVECTORS):
        return torch.arange(len(pose)) % count
    descriptions = _descriptions(pose, presence)
    size = min(max(round(share * len(pose)), _FEWEST_PER_GROUP * count), _LARGEST_GRAPH)
    members, others = np.split(np.random.default_rng(0).permutation(len(pose)), [size])
    graph = _neighbour_graph(descriptions[members])
    walk = graph.multiply(1 / graph.sum(1)[:, None]).tocsr()
    # Threads would add in any order, and the run could not be repeated bit for bit.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # of k-means, on identical images
        candidates = [_diffused(walk, each, count) for each in _spectral_groups(graph, count)]
    groups = np.empty(len(pose), np.int64)
    groups[members] = max(candidates, key=lambda each: modularity(graph, each))
    if len(others):
        voters = KNeighborsClassifier().fit(descriptions[members], groups[members])
        groups[others] = voters.predict(descriptions[others])
    return torch.from_numpy(groups)


def modularity(graph: "csr_array", groups: NDArray[np.integer]) -> float:
    """The share of edges that lie within a group, less that share in a graph wired at random."""
    rows, columns = graph.nonzero()
    degree_shares = np.bincount(groups[rows]) / len(rows)
    return float(np.mean(groups[rows] == groups[columns]) - np.square(degree_shares).sum())


def _descriptions(pose: Tensor, presence: Tensor) -> NDArray[np.float32]:
    """Unit vectors `(image, component)`, in which an absent part's pose counts for nothing."""
    standard = (pose - pose.mean(0)) / pose.std(0).clamp_min(1e-6)
    features = (standard * presence[..., None]).flatten(1).double()
    features = features - features.mean(0)
    axes = torch.linalg.eigh(features.T @ features).eigenvectors[:, -_COMPONENTS:]
    return torch.nn.functional.normalize(features @ axes, dim=1).float().numpy()


def _neighbour_graph(descriptions: NDArray[np.float32]) -> "csr_array":
    from scipy.sparse import csr_array
    from sklearn.neighbors import kneighbors_graph

    directed = csr_array(kneighbors_graph(descriptions, _NEIGHBOURS))
    return directed.maximum(directed.T).astype(np.float32)


def _spectral_groups(graph: "csr_array", count: int) -> list[NDArray[np.integer]]:
    """K-means on the leading eigenvectors, for several numbers of them and several starts."""
    from scipy.sparse import diags_array
    from scipy.sparse.linalg import eigsh
    from sklearn.cluster import KMeans
    from sklearn.preprocessing import normalize

    scale = diags_array(graph.sum(1) ** -0.5)
    start = np.random.default_rng(0).random(graph.shape[0], np.float32)
    normalised = scale @ graph @ scale
    _, vectors = eigsh(normalised, count + _SPARE_EIGENVECTORS, which="LA", v0=start, tol=1e-4)
    return [
        KMeans(count, n_init=1, random_state=seed).fit_predict(normalize(vectors[:, spare:]))
        for spare in range(_SPARE_EIGENVECTORS + 1)
        for seed in range(_STARTS)
    ]


def _diffused(walk: "csr_array", groups: NDArray[np.integer], count: int) -> NDArray[np.integer]:
    """Lets every group spread along the edges, and gives each image to the one that is densest.

    `walk` is the graph with each row divided by its sum.
    """
    for _ in range(_ROUNDS):
        density = np.eye(count, dtype=np.float32)[groups]
        for _ in range(_DIFFUSION_STEPS):
            density = walk @ density
        groups = (density / density.sum(0).clip(1e-12)).argmax(1)
    return groups
