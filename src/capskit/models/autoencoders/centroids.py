"""Clusters of features, fitted after training."""

import warnings

import torch
from torch import Tensor, nn


class Centroids(nn.Module):
    centres: Tensor
    variance: Tensor  # the mean squared distance to the nearest centre; 0 until fitted

    def __init__(self, clusters: int, features: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(clusters, features))
        self.register_buffer("variance", torch.tensor(0.0))

    def fit(self, features: Tensor) -> None:
        """K-means on `(count, features)`; there must be an example for each cluster."""
        from sklearn.cluster import KMeans
        from sklearn.exceptions import ConvergenceWarning
        from threadpoolctl import threadpool_limits

        # Threads would add in any order, and the run could not be repeated bit for bit.
        with threadpool_limits(1), warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # `clusters_used` tells of that
            found = KMeans(len(self.centres), n_init=20, random_state=0).fit(features.cpu().numpy())
        self.centres.copy_(torch.from_numpy(found.cluster_centers_))
        self.variance.fill_(max(found.inertia_ / len(features), 1e-4))

    def forward(self, features: Tensor) -> Tensor:
        """`(batch, cluster)`: soft memberships, of which the nearest centre's is the highest."""
        squares = (features[:, None] - self.centres).square().sum(2)
        return (-squares / self.variance.clamp_min(1e-4)).softmax(1)
