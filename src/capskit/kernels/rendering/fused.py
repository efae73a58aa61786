"""Rendering on the compiled kernel, which visits only the pixels under each template."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native, operators
from capskit.kernels.rendering import reference
from capskit.kernels.rendering.reference import Background, Mixing, Scene

_MODES = ("stack", "everywhere", "footprint")


def stack(scene: Scene, size: tuple[int, int]) -> Tensor:
    """`reference.stack`, on the kernel where it applies."""
    if not dispatch.use_kernel(*scene):
        return reference.stack(scene, size)
    return dispatch.call_operator(forward, *scene, None, None, [*size, _MODES.index("stack")])


def log_likelihood(
    scene: Scene, background: Background, target: Tensor, std: float, mixing: Mixing
) -> Tensor:
    """`reference.log_likelihood`, on the kernel where it applies."""
    if target.requires_grad or not dispatch.use_kernel(*scene, target):
        return reference.log_likelihood(scene, background, target, std, mixing)
    unit = 1 / (std * math.sqrt(2))  # in which a density is exp(-error²)
    behind = torch.cat([unit * background.mean, background.logit.exp()[None]])
    channels, code = target.shape[1], [*target.shape[2:], _MODES.index(mixing)]
    scene = scene._replace(colours=unit * scene.colours)
    mixed = dispatch.call_operator(forward, *scene, behind, unit * target, code)
    logs = mixed.log().sum((2, 3))
    constant = math.prod(target.shape[1:]) * reference.log_normaliser(std)
    return logs[:, :-1].sum(1) - channels * logs[:, -1] - constant


def _sums(*arguments: Any) -> Tensor:
    """`forward`, in PyTorch.

    With a target, that is `(batch, channel + 1, H, W)`: the weighted densities of all components,
    and then their weights. `background` has a mean for each channel, and then a weight.
    """
    templates, inverse, presence, colours, background, target, (height, width, mode) = arguments
    if target is None:
        return reference.stack(Scene(templates, inverse, presence, colours), (height, width))

    def terms(means: Tensor, weight: Tensor) -> Tensor:
        densities = (-(target[:, None] - means).square()).exp()
        return (weight * F.pad(densities, (0, 0, 0, 0, 0, 1), value=1)).sum(1)

    layers = reference.warp(templates, inverse, (height, width))
    alpha = layers[:, :, -1:] if _MODES[mode] == "footprint" else layers[:, :, -1:].exp()
    means = layers[:, :, :-1] * colours[..., None, None]
    parts = terms(means, presence[..., None, None, None] * alpha)
    return parts + terms(background[:-1, None, None], background[-1])


def _run(name: str, code: list[int], *tensors: Any) -> None:
    scene = Scene(*tensors[:4])
    sizes = [*scene.colours.shape, *scene.templates.shape[2:], *code]
    native.call(name, sizes, *(None if each is None else each.contiguous() for each in tensors))


def _empty_sums(templates: Tensor, inverse: Tensor, *rest: Any) -> Tensor:
    return templates.new_empty(inverse.shape[0], templates.shape[1], *rest[-1][:2])


@custom_op("capskit::render", mutates_args=(), device_types="cpu")
def forward(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    background: Tensor | None,
    target: Tensor | None,
    code: list[int],
) -> Tensor:
    (batch, parts, channels), mixed = colours.shape, _MODES[code[2]] != "stack"
    if not mixed == (target is not None) == (background is not None):
        raise ValueError("A mixture needs a target and a background, and a stack takes neither.")
    native.require_shapes(
        templates=(templates, (parts, channels + mixed, templates.shape[2], templates.shape[3])),
        poses=(inverse, (batch, parts, 2, 3)),
        presence=(presence, (batch, parts)),
        colours=(colours, colours.shape),
        background=(background, (channels + 1,)),
        target=(target, (batch, channels, *code[:2])),
    )
    out = _empty_sums(templates, inverse, code)
    _run("render", code, templates, inverse, presence, colours, background, target, out)
    return out


@custom_op("capskit::render_gradients", mutates_args=(), device_types="cpu")
def backward(inputs: list[Tensor | None], upstream: Tensor, code: list[int]) -> list[Tensor]:
    """The gradients of the scene and of any background, from the tensors that `forward` took."""
    of_scene = operators.empty_gradients(inputs[:4])
    of_background = upstream.new_empty(len(upstream), of_scene[3].shape[2] + 1)  # for each image
    _run("render_gradients", code, *inputs, upstream, *of_scene, of_background)
    return of_scene if inputs[4] is None else [*of_scene, of_background.sum(0)]


forward.register_fake(_empty_sums)
backward.register_fake(lambda inputs, *_: operators.empty_gradients(inputs[:5]))
operators.register_backward(forward, backward, _sums)
