"""The groups that the clustering models learn, which are found with no labels."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch.testing import assert_close

from capskit.models.autoencoders.gradient_histograms import gradient_histograms
from capskit.models.autoencoders.neighbour_graph import find_groups, improve_groups, modularity
from capskit.models.autoencoders.pseudo_labels import described
from capskit.objectives.clusters import matched, right_when_matched


def blobs(sizes):
    """Unit vectors, and the blob of each."""
    kinds = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    points = torch.randn(len(sizes), 24)[kinds] + 0.2 * torch.randn(len(kinds), 24)
    return F.normalize(points, dim=1), kinds


@pytest.mark.parametrize(
    ("sizes", "share"), [([300] * 3, 1.0), ([300] * 3, 0.5), ([40] * 15, 1.0), ([300, 100, 60], 1)]
)
def test_like_examples_are_grouped_together(sizes, share):
    points, kinds = blobs(sizes)
    groups = find_groups(points, len(sizes), share)
    assert matched(groups, kinds) == len(kinds)
    assert torch.equal(groups, find_groups(points, len(sizes), share))


def test_a_class_in_two_pieces_is_joined_before_two_classes_are():
    points, kinds = blobs([200, 200, 100, 100])
    assert matched(find_groups(points, 3, 1), kinds.clamp(max=2)) == len(kinds)


def test_improving_corrects_stray_members_and_keeps_the_numbers():
    points, kinds = blobs([100] * 3)
    groups = (kinds + 1) % 3
    stray = groups.index_fill(0, torch.arange(0, 300, 10), 0)
    assert torch.equal(improve_groups(points, stray, 3, 1), groups)


@pytest.mark.parametrize("count", [1, 13, 14, 60])
def test_few_or_blank_images_still_get_groups(count):
    histograms = gradient_histograms(torch.zeros(count, 3, 8, 8))
    descriptions = described(histograms, histograms)
    groups = improve_groups(descriptions, find_groups(descriptions, 3, 1.0), 3, 1.0)
    assert descriptions.isfinite().all()
    assert groups.shape == (count,)
    assert set(groups.tolist()) <= {0, 1, 2}


def test_the_modularity_of_two_triangles():
    graph = csr_array(np.kron(np.eye(2), 1 - np.eye(3)))
    assert modularity(graph, np.array([0, 0, 0, 1, 1, 1])) == pytest.approx(0.5)
    assert modularity(graph, np.zeros(6, int)) == pytest.approx(0)


def test_histograms_count_the_direction_in_which_an_image_brightens():
    ramp = torch.linspace(0, 1, 20).expand(1, 1, 20, 20)
    for direction, image in {0: ramp, 3: ramp.mT, 6: 1 - ramp, 9: 1 - ramp.mT}.items():
        strengths = gradient_histograms(image).view(12, 49).square().sum(1)
        assert strengths[direction] / strengths.sum() == pytest.approx(1, abs=1e-3)


def test_histograms_follow_a_figure_that_moves():
    figure = torch.rand(2, 3, 12, 12)
    here, there = (F.pad(figure, margins) for margins in ([3, 15, 4, 9], [14, 4, 8, 5]))
    assert_close(gradient_histograms(here), gradient_histograms(there), atol=0.01, rtol=0)


def test_matching_marks_each_example():
    groups, labels = torch.tensor([7, 7, 7, 2, 2, 5]), torch.tensor([1, 1, 4, 4, 4, 4])
    assert right_when_matched(groups, labels).tolist() == [True, True, False, True, True, False]
