import pytest
import torch
from samples import assert_all_near, value_and_gradients

from capskit.kernels.margin import fused, reference


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (64, 10)])
def test_values_and_gradients(shape, instruction_set, kernel_calls):
    lengths, flags = torch.rand(shape[::-1]).T.requires_grad_(), torch.rand(shape)
    ours, expected = (
        value_and_gradients(
            lambda it=it: it.margin_loss(lengths, flags, 0.8, 0.2, 2), {"x": lengths}
        )
        for it in (fused, reference)
    )
    assert_all_near(ours, expected)
    assert kernel_calls == ["margin_loss"]
    assert fused.margin_loss(lengths * torch.nan, flags, 0.8, 0.2, 2).isnan()
