"""What `bench` measures: one forward and backward pass, in float32."""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from capskit.models.registry import create_model
from capskit.nn import CapsuleLinear, PrimaryCapsules

Pass = Callable[[], None]


def _layer_pass(layer: nn.Module, inputs: torch.Tensor) -> Pass:
    wanted = [inputs.requires_grad_(), *layer.parameters()]

    def run() -> None:
        torch.autograd.grad(layer(inputs).activation.sum(), wanted)

    return run


def _routing(batch: int) -> Pass:
    return _layer_pass(CapsuleLinear(1152, 8, 10, 16), torch.randn(batch, 1152, 8).mul_(0.2))


def _primary(batch: int) -> Pass:
    features = torch.rand(batch, 20, 20, 256).permute(0, 3, 1, 2)
    return _layer_pass(PrimaryCapsules(256, 32, 8, kernel_size=9, stride=2), features)


def _model(name: str, batch: int) -> Pass:
    model = create_model(name, input_shape=(1, 28, 28), num_classes=10)
    images, labels = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))

    def run() -> None:
        torch.autograd.grad(model(images, target=labels).loss, list(model.parameters()))

    return run


# By name: what builds the pass for a batch size. The layers are those of `capsnet` on MNIST.
CASES: dict[str, Callable[[int], Pass]] = {
    "routing": _routing,
    "primary": _primary,
    "capsnet": partial(_model, "capsnet"),
    "compact": partial(_model, "compact"),
}
