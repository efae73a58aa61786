"""The start of the autoencoder's objects, which uses no labels."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from capskit.models.autoencoders.neighbour_graph import group_by_parts, modularity


def three_kinds(count):
    """The poses and presences of four parts, and each image's kind. An absent pose is noise."""
    kinds = torch.arange(count) % 3
    pose = torch.randn(3, 4, 6)[kinds] + 0.2 * torch.randn(count, 4, 6)
    presence = torch.ones(count, 4)
    presence[:, 0], pose[:, 0] = 0, 100 * torch.randn(count, 6)
    return pose, presence, kinds


@pytest.mark.parametrize("share", [1.0, 0.5])
def test_images_with_like_parts_are_grouped_together(share):
    pose, presence, kinds = three_kinds(900)
    groups = group_by_parts(pose, presence, 3, share)
    assert len(set(zip(groups.tolist(), kinds.tolist(), strict=True))) == len(groups.unique()) == 3
    assert torch.equal(groups, group_by_parts(pose, presence, 3, share))


@pytest.mark.parametrize("count", [1, 13, 14, 60])
def test_few_or_identical_images_still_get_groups(count):
    groups = group_by_parts(torch.zeros(count, 4, 6), torch.ones(count, 4), 3, 1.0)
    assert groups.shape == (count,)
    assert set(groups.tolist()) <= {0, 1, 2}


def test_the_modularity_of_two_triangles():
    graph = csr_array(np.kron(np.eye(2), 1 - np.eye(3)))
    assert modularity(graph, np.array([0, 0, 0, 1, 1, 1])) == pytest.approx(0.5)
    assert modularity(graph, np.zeros(6, int)) == pytest.approx(0)
