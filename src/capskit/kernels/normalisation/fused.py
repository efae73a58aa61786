"""Batch norm and ReLU as one kernel, which keeps only its input for the backward pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from capskit.kernels import dispatch, native
from capskit.kernels.normalisation import reference


def applies(norm: nn.BatchNorm2d, features: Tensor) -> bool:
    """Out of training, the kernel has no backward pass."""
    return (
        features.ndim == 4
        and features.shape[1] == norm.num_features
        and features.is_contiguous(memory_format=torch.channels_last)
        and norm.affine
        and norm.bias is not None
        and all(each is not None and each.is_contiguous() for each in _running(norm))
        and norm.track_running_stats
        and norm.momentum is not None
        and (features.numel() > norm.num_features if norm.training else not torch.is_grad_enabled())
        and dispatch.use_eager_kernel(features, norm.weight)
    )


def normalise(norm: nn.BatchNorm2d, features: Tensor, rectified: bool) -> Tensor:
    """`norm(features)`, perhaps with a ReLU. In training it also updates the running statistics."""
    statistics = _running(norm)
    if not norm.training:
        return _normalised(features, (*statistics, norm.weight, norm.bias), norm.eps, rectified)
    assert norm.momentum is not None
    assert norm.num_batches_tracked is not None
    each = features.shape[1:2]
    native.require_shapes(mean=(statistics[0], each), variance=(statistics[1], each))
    mean, variance = features.new_empty(each), features.new_empty(each)
    running = float(norm.momentum), *statistics
    native.call("channel_moments", _sizes(features, rectified), features, mean, variance, *running)
    norm.num_batches_tracked.add_(1)
    return _Normalise.apply(features, mean, variance, norm.weight, norm.bias, norm.eps, rectified)


def _running(norm: nn.BatchNorm2d) -> tuple[Any, Any]:
    return norm.running_mean, norm.running_var


def _sizes(features: Tensor, rectified: bool) -> tuple[int, ...]:
    return features.numel() // features.shape[1], features.shape[1], rectified


def _per_channel(channels: int, mean: Any, variance: Any, weight: Any, bias: Any) -> list[Tensor]:
    """The tensors of a batch norm, each `(channels,)`, as a kernel reads them."""
    each = (channels,)
    native.require_shapes(
        mean=(mean, each), variance=(variance, each), weight=(weight, each), bias=(bias, each)
    )
    return [values.contiguous() for values in (mean, variance, weight, bias)]


def _normalised(features: Tensor, norm: Sequence[Tensor], eps: float, rectified: bool) -> Tensor:
    out = native.empty_channels_last(features, features.shape)
    dense = _per_channel(features.shape[1], *norm)
    native.call("normalise", _sizes(features, rectified), features, *dense, float(eps), out)
    return out


class _Normalise(torch.autograd.Function):
    """Takes the features, their own mean and variance, a weight, a bias, eps and `rectified`."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*arguments[:5])
        ctx.options = float(arguments[5]), arguments[6]
        return _normalised(arguments[0], arguments[1:5], *ctx.options)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (features, *norm), (eps, rectified) = ctx.saved_tensors, ctx.options
        if dispatch.needs_reference_backward(upstream):
            inputs = features, *norm[2:]
            of_features, *of_parameters, _, _ = dispatch.reference_gradients(
                reference.normalise, inputs, ctx.options, upstream
            )
        else:
            of_features = native.empty_channels_last(features, features.shape)
            of_parameters = [features.new_empty(features.shape[1]) for _ in range(2)]
            inputs = native.channels_last(features), *(each.contiguous() for each in norm)
            gradients = native.channels_last(upstream), of_features, *of_parameters
            native.call(
                "normalise_gradients", _sizes(features, rectified), *inputs, eps, *gradients
            )
        return of_features, None, None, *of_parameters, None, None
