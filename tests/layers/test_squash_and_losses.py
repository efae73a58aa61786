import math

import pytest
import torch
from torch.testing import assert_close

from capskit import CapskitError
from capskit.core.squash import length
from capskit.nn import margin_loss, reconstruction_loss, squash

AT_FIVE = {"standard": 25 / 26, "half": 25 / 25.5, "unit": 1, "exponential": 1 - math.exp(-5)}


@pytest.mark.parametrize("kind", AT_FIVE)
def test_squash_keeps_the_direction_and_maps_the_length(kind):
    assert_close(squash(torch.tensor([3.0, 4]), kind), AT_FIVE[kind] * torch.tensor([0.6, 0.8]))


def test_each_capsule_is_squashed_by_its_own_length():
    poses = torch.randn(2, 7, 4, dtype=torch.float64)
    n = poses.norm(dim=-1)
    assert_close(squash(poses).norm(dim=-1), n**2 / (1 + n**2))
    changed = poses.clone()
    changed[1, 3] *= 2
    assert (squash(changed) != squash(poses)).any(-1).nonzero().tolist() == [[1, 3]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("kind", AT_FIVE)
def test_a_zero_capsule_has_finite_derivatives(kind, dtype):
    poses = torch.zeros(2, 3, 4, dtype=dtype, requires_grad=True)
    squashed = squash(poses, kind)
    loss = margin_loss(length(squashed), torch.tensor([0, 1])) + squashed.sum()
    (first,) = torch.autograd.grad(loss, poses, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), poses)
    assert not squashed.any()
    assert first.isfinite().all()
    assert second.isfinite().all()


def test_long_capsules_do_not_overflow_half_precision():
    pose = torch.tensor([3000.0, 4000], dtype=torch.float16)
    assert length(pose) == 5000
    assert_close(squash(pose), torch.tensor([0.6, 0.8], dtype=torch.float16))


@pytest.mark.parametrize(
    ("lengths", "target", "expected"),
    [
        ([[0.8, 0.3, 0.05]], [0], 0.03),
        ([[0.5, 0.3]], [0], 0.18),
        ([[0.1, 0.9, 0.1]], [1], 0),
        ([[0.5, 0.3], [0.1, 0.9]], [0, 1], 0.09),
        ([[0.8, 0.3, 0.5]], [[1, 0, 1]], 0.19),
        ([[0.8, 0.3, 0.5]], [[True, False, True]], 0.19),
    ],
)
def test_margin_loss_by_hand(lengths, target, expected):
    assert margin_loss(torch.tensor(lengths), torch.tensor(target)) == pytest.approx(
        expected, abs=1e-7
    )


@pytest.mark.parametrize(
    ("target", "message"),
    [([3], "from 0 to 2"), ([-1], "from 0 to 2"), ([0, 1], r"target \(2,\)"), ([0.5], "float32")],
)
def test_bad_targets(target, message):
    with pytest.raises(CapskitError, match=message):
        margin_loss(torch.rand(1, 3), torch.tensor(target))


def test_reconstruction_error_is_summed_over_the_image():
    images = torch.rand(3, 1, 28, 28)
    assert reconstruction_loss(images + 0.1, images) == pytest.approx(0.00392, rel=1e-4)
    with pytest.raises(CapskitError, match=r"got \(3, 784\)"):
        reconstruction_loss(images.flatten(1), images)
