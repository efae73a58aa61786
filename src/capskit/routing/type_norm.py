"""Batch norm for each parent type, as the routings that fit Gaussians use it."""

from torch import Tensor, nn


class TypeNorm(nn.BatchNorm1d):
    """Batch norm of `(batch, parent, ...)` that also takes one example, and half precision."""

    running_mean: Tensor
    running_var: Tensor

    def forward(self, input: Tensor) -> Tensor:
        values = input.to(self.running_mean.dtype)
        if self.training and values.numel() > self.num_features:  # one value has no statistics
            return super().forward(values).to(input.dtype)
        # Written out, since PyTorch's batch norm wakes its threads however few the values are.
        scale = (self.running_var + self.eps).rsqrt()
        scale = scale * self.weight if self.affine else scale
        each = (-1, *[1] * (values.ndim - 2))
        values = (values - self.running_mean.view(each)) * scale.view(each)
        return (values + self.bias.view(each) if self.affine else values).to(input.dtype)


def on_rows(norm: nn.Module, values: Tensor, real: Tensor | None) -> Tensor:
    """Keeps parents that see only padding out of the batch's statistics."""
    return norm(values) if real is None else values.index_put((real,), norm(values[real]))
