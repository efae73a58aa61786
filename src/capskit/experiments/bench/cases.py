"""What `bench` measures: one forward and backward pass, in float32."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd import grad

from capskit.core import settings
from capskit.core.task import Batch
from capskit.kernels.convolution import plan
from capskit.kernels.rendering.reference import Background
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.layers.affine import to_pose
from capskit.models.registry import create_model
from capskit.nn import (
    CapsuleConv1d,
    CapsuleConv2d,
    CapsuleConv3d,
    CapsuleConvTranspose2d,
    CapsuleLinear,
    PrimaryCapsules,
)
from capskit.nn.capsule_conv import CapsuleConv
from capskit.routing import EMRouting


@dataclass(frozen=True)
class Pass:
    loss: Callable[[], Tensor]
    backward: Callable[[Tensor], object]
    infer: Callable[[], object]
    multiplications: float = 0  # those that a kernel does in a pass, if one runs

    def __call__(self) -> None:
        self.backward(self.loss())


def _layer_pass(layer: nn.Module, inputs: Tensor, multiplications: float) -> Pass:
    backward = partial(grad, inputs=[inputs.requires_grad_(), *layer.parameters()])
    infer = partial(layer, inputs)
    return Pass(lambda: infer().activation.sum(), backward, infer, multiplications)


def _routing(batch: int, children: int = 1, parents: int = 1) -> Pass:
    """The class layer of `capsnet`, with so many times its children and its parents."""
    layer = CapsuleLinear(1152 * children, 8, 10 * parents, 16)
    # Each weight serves five formings of the votes and two gradients; each vote 16 dots and sums.
    count = batch * layer.weight.numel() * (7 + 16 / 8)
    return _layer_pass(layer, torch.randn(batch, 1152 * children, 8).mul_(0.2), count)


def _em(batch: int, children: int = 1, parents: int = 1) -> Pass:
    """The first routed layer of `matrix-small`, likewise."""
    types = 8 * children, 16, 16 * parents, 16
    layer = CapsuleConv2d(*types, 3, 2, routing=EMRouting(batch_norm=False), transform="matrix")
    # For each entry of a vote, the three steps take 22 forward and 44 backward.
    count = batch * 6 * 6 * layer.weight.numel() * (22 + 44)
    return _layer_pass(layer, torch.randn(batch, 14, 14, types[0], 16), count)


def _window(kind: type[CapsuleConv], grid: tuple[int, ...], batch: int) -> Pass:
    """16 types of 8 to as many, by dynamic routing. The transposed layer doubles its grid."""
    layer = kind(16, 8, 16, 8, *((4, 2) if kind.transposed else (3, 1)), padding="same")
    links = int((layer.window(grid).sources(torch.device("cpu")) > 0).sum())
    # Each of three steps forms its votes twice and has two gradients; a vote's entry takes 9 more.
    count = batch * links * 16 * 16 * 8 * 3 * (4 * 8 + 9)
    return _layer_pass(layer, torch.randn(batch, *grid, 16, 8).mul_(0.2), count)


def _primary(batch: int) -> Pass:
    """The primary layer of `capsnet`."""
    features = torch.rand(batch, 20, 20, 256).permute(0, 3, 1, 2)
    tiled = features.is_cpu and plan.choose_tiles(batch, (256, 256), (6, 6), (9, 9), (2, 2))
    count = 3 * batch * (256 * plan.plane_count(9, 2, 6)) ** 2 if tiled else 0
    return _layer_pass(PrimaryCapsules(256, 32, 8, kernel_size=9, stride=2), features, count)


def _renderer(batch: int) -> Pass:
    """The paper's 40 parts on 40x40, at about the half size at which they start."""
    templates, pose = torch.rand(40, 2, 11, 11), to_pose(0.1 * torch.randn(batch, 40, 6))
    scene = rendering.scene_of(templates, pose, torch.rand(batch, 40), torch.rand(batch, 40, 1))
    background, images = Background(torch.rand(1), torch.rand(())), torch.rand(batch, 1, 40, 40)
    backward = partial(grad, inputs=[each.requires_grad_() for each in (*scene, *background)])
    infer = partial(rendering.log_likelihood, scene, background, images, 1.0, "everywhere")
    covered = 40 * 40 * float((pose[..., 0] * pose[..., 4] - pose[..., 1] * pose[..., 3]).sum())
    # Sampling a pixel takes 8, twice over, and its gradients 20. Exponentials are not counted.
    return Pass(lambda: infer().sum(), backward, infer, 36 * covered)


def _scae_step(batch: int) -> Pass:
    """A whole step of the paper's recipe, with its optimiser."""
    model = create_model("scae", input_shape=(1, 28, 28), preset="paper")
    [stage] = model.stages(settings.override(model.recipe, model.presets["paper"]))
    optimiser, images = stage.optimiser(), Batch(torch.rand(batch, 1, 28, 28), torch.zeros(batch))

    def step(loss: Tensor) -> None:
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return Pass(lambda: stage.loss(images), step, lambda: model.eval().encode(images.x))


def _model(name: str, batch: int) -> Pass:
    model = create_model(name, input_shape=(1, 28, 28), num_classes=10)
    images, labels = torch.rand(batch, 1, 28, 28), torch.randint(10, (batch,))
    backward = partial(grad, inputs=[*model.parameters()])
    return Pass(lambda: model(images, labels).loss, backward, lambda: model.eval().encode(images))


class Case(NamedTuple):
    build: Callable[..., Pass]  # from a batch size
    batch: int = 128  # on the CPU, where the references of EM routing need gigabytes
    grows: bool = False  # whether `build` also takes factors on the children and the parents


CASES = {
    "routing": Case(_routing, grows=True),
    "em": Case(_em, 32, grows=True),
    "conv1d": Case(partial(_window, CapsuleConv1d, (128,)), 32),
    "conv3d": Case(partial(_window, CapsuleConv3d, (6, 6, 6)), 4),
    "transposed": Case(partial(_window, CapsuleConvTranspose2d, (6, 6)), 8),
    "primary": Case(_primary),
    "renderer": Case(_renderer),
    "capsnet": Case(partial(_model, "capsnet")),
    "compact": Case(partial(_model, "compact")),
    "matrix-small": Case(partial(_model, "matrix-small"), 32),
    "matrix": Case(partial(_model, "matrix"), 8),
    "scae": Case(_scae_step),
}
