import itertools

import pytest
import torch
from samples import assert_all_near, value_and_gradients

from capskit.kernels.squash import fused, reference


def both_results(squash, pose):
    squashed, lengths = squash(pose)
    return torch.cat([squashed, lengths[..., None]], -1)


SHAPES = [(1, 1), (3, 5, 7), (700, 3, 8), (2, 37)]
# A long capsule of one entry is left out: its gradient is what remains after two terms cancel.
CASES = [*itertools.product(SHAPES, [1e-3, 1, 4]), *itertools.product(SHAPES[1:], [30])]


@pytest.mark.parametrize(("shape", "scale"), CASES, ids=str)
def test_values_and_gradients(shape, scale, instruction_set, kernel_calls):
    pose = (scale * torch.randn(shape[::-1])).transpose(0, -1).requires_grad_()
    inputs = {"pose": pose}
    ours = value_and_gradients(lambda: both_results(fused.squash_and_measure, pose), inputs)
    expected = value_and_gradients(
        lambda: both_results(reference.squash_and_measure, pose.double()), inputs
    )
    assert_all_near(ours, expected, 2e-5)
    assert kernel_calls == ["squash", "squash_gradient"]


def test_zero_stays_zero_and_what_is_not_a_number_stays_so(instruction_set):
    pose = torch.tensor([[0, 0], [1, torch.nan]], requires_grad=True)
    results = both_results(fused.squash_and_measure, pose)
    results.sum().backward()
    assert torch.cat([results[0], pose.grad[0]]).abs().max() < 1e-11
    assert results[1].isnan().all()
