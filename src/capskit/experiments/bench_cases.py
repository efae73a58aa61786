"""What `bench` measures: one forward and backward pass, in float32."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from capskit.core import settings
from capskit.core.task import Batch
from capskit.kernels.rendering.reference import Background
from capskit.models.registry import create_model
from capskit.nn import CapsuleLinear, PrimaryCapsules
from capskit.nn.autoencoders import rendering
from capskit.nn.autoencoders.affine import to_pose


class Pass(NamedTuple):
    loss: Callable[[], Tensor]
    backward: Callable[[Tensor], object]

    def __call__(self) -> None:
        self.backward(self.loss())


def _gradients(wanted: list[Tensor]) -> Callable[[Tensor], object]:
    return lambda loss: torch.autograd.grad(loss, wanted)


def _layer_pass(layer: nn.Module, inputs: Tensor) -> Pass:
    wanted = [inputs.requires_grad_(), *layer.parameters()]
    return Pass(lambda: layer(inputs).activation.sum(), _gradients(wanted))


def _routing(batch: int) -> Pass:
    return _layer_pass(CapsuleLinear(1152, 8, 10, 16), torch.randn(batch, 1152, 8).mul_(0.2))


def _primary(batch: int) -> Pass:
    features = torch.rand(batch, 20, 20, 256).permute(0, 3, 1, 2)
    return _layer_pass(PrimaryCapsules(256, 32, 8, kernel_size=9, stride=2), features)


def _renderer(batch: int) -> Pass:
    """The paper's 40 parts on 40x40, at about the half size at which they start."""
    templates, raw = torch.rand(40, 2, 11, 11), 0.1 * torch.randn(batch, 40, 6)
    scene = rendering.scene_of(
        templates, to_pose(raw), torch.rand(batch, 40), torch.rand(batch, 40, 1)
    )
    background, images = Background(torch.rand(1), torch.rand(())), torch.rand(batch, 1, 40, 40)
    wanted = [each.requires_grad_() for each in (*scene, *background)]
    given = scene, background, images, 1.0
    return Pass(lambda: rendering.log_likelihood(*given, "everywhere").sum(), _gradients(wanted))


def _scae_step(batch: int) -> Pass:
    """A whole step of the paper's recipe, with its optimiser."""
    model = create_model("scae", input_shape=(1, 28, 28), preset="paper")
    [stage] = model.stages(settings.override(model.recipe, model.presets["paper"]))
    optimiser, images = stage.optimiser(), Batch(torch.rand(batch, 1, 28, 28), torch.zeros(batch))

    def step(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return Pass(lambda: stage.loss(images), step)


def _model(name: str, batch: int) -> Pass:
    model = create_model(name, input_shape=(1, 28, 28), num_classes=10)
    images, labels = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))
    return Pass(lambda: model(images, target=labels).loss, _gradients([*model.parameters()]))


# By name: what builds the pass for a batch size. The first two are layers of `capsnet`.
CASES: dict[str, Callable[[int], Pass]] = {
    "routing": _routing,
    "primary": _primary,
    "capsnet": partial(_model, "capsnet"),
    "compact": partial(_model, "compact"),
    "matrix-small": partial(_model, "matrix-small"),
    "matrix": partial(_model, "matrix"),
    "renderer": _renderer,
    "scae": _scae_step,
}
