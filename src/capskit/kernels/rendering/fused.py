"""Rendering on the compiled kernel, which visits only the pixels under each template."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native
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


def sums(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    background: Tensor | None,
    target: Tensor | None,
    code: list[int],
) -> Tensor:
    """What the kernel gives, in PyTorch.

    With a target, that is `(batch, channel + 1, H, W)`: the weighted densities of all components,
    and then their weights. `background` has a mean for each channel, and then a weight.
    """
    if background is None or target is None:
        return reference.stack(Scene(templates, inverse, presence, colours), (code[0], code[1]))

    def terms(means: Tensor, weight: Tensor) -> Tensor:
        densities = (-(target[:, None] - means).square()).exp()
        return (weight * F.pad(densities, (0, 0, 0, 0, 0, 1), value=1)).sum(1)

    layers = reference.warp(templates, inverse, (code[0], code[1]))
    alpha = layers[:, :, -1:] if _MODES[code[2]] == "footprint" else layers[:, :, -1:].exp()
    parts = terms(
        layers[:, :, :-1] * colours[..., None, None], presence[..., None, None, None] * alpha
    )
    return parts + terms(background[:-1, None, None], background[-1])


def _run(name: str, code: list[int], *tensors: Tensor | None) -> None:
    templates, colours = tensors[0], tensors[3]
    assert templates is not None
    assert colours is not None
    sizes = [*colours.shape, *templates.shape[2:], *code]
    native.call(name, sizes, *(None if each is None else each.contiguous() for each in tensors))


def _empty_sums(templates: Tensor, inverse: Tensor, *rest: Any) -> Tensor:
    return templates.new_empty(inverse.shape[0], templates.shape[1], *rest[-1][:2])


def _empty_gradients(*inputs: Any) -> list[Tensor]:
    batch, _, channels = inputs[3].shape
    of_scene = [each.new_empty(each.shape) for each in inputs[:4]]
    return [*of_scene, inputs[3].new_empty(batch, channels + 1)]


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
def backward(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    background: Tensor | None,
    target: Tensor | None,
    upstream: Tensor,
    code: list[int],
) -> list[Tensor]:
    scene = templates, inverse, presence, colours
    gradients = _empty_gradients(*scene)
    _run("render_gradients", code, *scene, background, target, upstream, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:6])
    ctx.code = inputs[6]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    inputs = ctx.saved_tensors
    if dispatch.needs_reference_backward():
        return *dispatch.reference_gradients(sums, inputs, [ctx.code], upstream), None
    *of_scene, of_background = backward(*inputs, upstream, ctx.code)
    return *of_scene, None if inputs[4] is None else of_background.sum(0), None, None


forward.register_fake(_empty_sums)
backward.register_fake(_empty_gradients)
forward.register_autograd(_differentiate, setup_context=_save)
