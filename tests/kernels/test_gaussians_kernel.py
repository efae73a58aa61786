import pytest
import torch
from samples import assert_all_near, value_and_gradients

from capskit.kernels.gaussians import fused, reference


def make_inputs(dim, weight):
    """The sums of five votes of about that weight each, for three rows of two parents."""
    deviation, weights = torch.randn(5, 3, 2, dim), weight * torch.rand(5, 3, 2, 1)
    sums = (weights * torch.cat([torch.ones_like(weights), deviation, deviation**2], 3)).sum(0)
    return {"sums": sums.requires_grad_(), "centre": torch.randn(3, 2, dim, requires_grad=True)}


def joined(gaussians):
    return torch.cat([each.flatten() for each in gaussians])


@pytest.mark.parametrize("weight", [1, 1e-8, 0], ids=["ordinary", "nearly empty", "empty"])
@pytest.mark.parametrize("dim", [1, 7, 16, 35])
def test_values_and_gradients_at_any_size(dim, weight, instruction_set, kernel_calls):
    inputs = make_inputs(dim, weight)
    ours = value_and_gradients(lambda: joined(fused.fit(*inputs.values(), 0.1)), inputs)
    wide = [each.double() for each in inputs.values()]
    expected = value_and_gradients(lambda: joined(reference.fit(*wide, 0.1)), inputs)
    assert_all_near(ours, expected, 2e-5)
    assert kernel_calls == ["gaussians_fit", "gaussians_gradients"]


def test_the_logarithm_holds_at_every_scale_and_passes_on_what_is_not_finite(instruction_set):
    variance = torch.cat([torch.logspace(-11, 37, 999), torch.tensor([torch.inf, torch.nan])])
    sums = torch.stack([torch.ones_like(variance), torch.zeros_like(variance), variance], 1)
    log_sigma = fused.fit(sums[None], torch.zeros(1, 1001, 1), 1e-12).log_sigma[0]
    expected = 0.5 * (variance[:-2] + 1e-12).log()
    torch.testing.assert_close(log_sigma[:-2], expected, rtol=3e-7, atol=1e-7)
    assert not log_sigma[-2:].isfinite().any()


def test_a_variance_that_rounds_below_zero_is_the_floor_and_has_no_gradient(instruction_set):
    sums = torch.tensor([[[1.0, 2.0, 3.9]]], requires_grad=True)
    gaussians = fused.fit(sums, torch.zeros(1, 1, 1), 0.25)
    assert gaussians.precision.item() == 4
    assert not torch.autograd.grad(gaussians.log_sigma.sum(), sums)[0].any()
