import math

import pytest
import torch
from torch.testing import assert_close

import capskit
from capskit import Capsules
from capskit.nn import GeometricRouting, GeometricVotes


def random_votes(children, types, side):
    """A fifth of the children are padding, and so is all of the last example."""
    layer = GeometricVotes(8, types, reach=3)
    poses = torch.rand(3, children, 4) * torch.tensor([side, side, math.tau, 0.3])
    present = torch.rand(3, children) * (torch.rand(3, children) > 0.2)
    return layer(
        Capsules(poses, present * torch.tensor([[1], [1], [0]])), torch.randn(3, children, 8)
    )


@pytest.mark.parametrize("iterations", [0, 1, 3])
@pytest.mark.parametrize("sizes", [(1, 1, 5), (40, 1, 20), (150, 3, 120)])
@torch.no_grad()
def test_the_kernel_finds_the_parents_of_the_reference(
    sizes, iterations, instruction_set, kernel_calls
):
    routing, votes = GeometricRouting(iterations, most=25), random_votes(*sizes)
    ours = routing(votes)
    coherence = routing.coherence(votes, ours)
    wide = type(votes)(*(each.double() if each.is_floating_point() else each for each in votes))
    expected = routing(wide)
    assert kernel_calls == ["pose_peaks", *["pose_route"] * (iterations > 0), "pose_coherence"]

    real = expected.activation > 0
    assert_close(ours.activation, expected.activation.float(), atol=2e-5, rtol=0)
    assert_close(ours.shares, expected.shares.float(), atol=1e-4, rtol=0)
    assert torch.equal(ours.type[real], expected.type[real])
    assert_close(ours.pose[real], expected.pose[real].float(), atol=1e-3, rtol=0)
    assert_close(ours.elongation[real], expected.elongation[real].float(), atol=1e-4, rtol=0)
    assert_close(
        coherence[real], routing.coherence(wide, expected)[real].float(), atol=1e-4, rtol=0
    )


def test_gradients_take_the_reference(kernel_calls):
    assert GeometricRouting()(random_votes(30, 2, 20)).activation.requires_grad
    assert not kernel_calls


@torch.no_grad()
def test_votes_that_are_not_finite_or_of_other_shapes_do_no_harm(instruction_set):
    votes = random_votes(90, 2, 40)
    expected = GeometricRouting()(votes).activation[1].max()
    votes.pose[0, ::3] = torch.nan
    assert GeometricRouting()(votes).activation[1].max() == expected
    with pytest.raises(capskit.CapskitError, match="variances"):
        GeometricRouting()(votes._replace(variance=votes.variance[:, :5]))
