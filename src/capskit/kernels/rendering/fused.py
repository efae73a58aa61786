"""Rendering on the compiled kernel, which visits only the pixels under each template."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native
from capskit.kernels.rendering import reference
from capskit.kernels.rendering.reference import Background, Mixing, Scene

_MODES = ("stack", "everywhere", "footprint")


def stack(scene: Scene, size: tuple[int, int]) -> Tensor:
    """`reference.stack`."""
    return forward(*scene, None, [*size, _MODES.index("stack")])


def log_likelihood(
    scene: Scene, background: Background, target: Tensor, std: float, mixing: Mixing
) -> Tensor:
    """`reference.log_likelihood`, for a target that needs no gradient."""
    unit = 1 / (std * math.sqrt(2))  # in which a density is exp(-error²)
    target, code = unit * target, [*target.shape[2:], _MODES.index(mixing)]
    sums = forward(*scene._replace(colours=unit * scene.colours), target, code)
    weighted, weight = sums.split([target.shape[1], 1], 1)
    if mixing == "everywhere":  # what parts give outside their templates is added once
        total = scene.presence.sum(1)[:, None, None, None]
        weighted = (weighted + total * (-target.square()).exp()).clamp_min(0)
        weight = (weight + total).clamp_min(0)
    behind = background.logit - (target - unit * background.mean[:, None, None]).square()
    mixture = (weighted + behind.exp()) / (weight + background.logit.exp())
    return (mixture.log() - reference.log_normaliser(std)).sum((1, 2, 3))


def sums(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    target: Tensor | None,
    code: list[int],
) -> Tensor:
    """What the kernel gives, in PyTorch.

    With a target, that is `(batch, channel + 1, H, W)`: the parts' weighted densities and then
    their weights, each less what it would be outside the part's template.
    """
    if target is None:
        return reference.stack(Scene(templates, inverse, presence, colours), (code[0], code[1]))
    layers = reference.warp(templates, inverse, (code[0], code[1]))

    def terms(planes: Tensor) -> Tensor:
        errors = target[:, None] - planes[:, :, :-1] * colours[..., None, None]
        weight = planes[:, :, -1:] if _MODES[code[2]] == "footprint" else planes[:, :, -1:].exp()
        return torch.cat([weight * (-errors.square()).exp(), weight], 2)

    return torch.einsum("bm,bmphw->bphw", presence, terms(layers) - terms(0 * layers))


def _run(name: str, code: list[int], *tensors: Tensor | None) -> None:
    templates, colours = tensors[0], tensors[3]
    assert templates is not None
    assert colours is not None
    sizes = [*colours.shape, *templates.shape[2:], *code]
    native.call(name, sizes, *(None if each is None else each.contiguous() for each in tensors))


def _empty_sums(templates: Tensor, inverse: Tensor, *rest: Any) -> Tensor:
    return templates.new_empty(inverse.shape[0], templates.shape[1], *rest[-1][:2])


def _empty_gradients(*inputs: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in inputs[:4]]


@custom_op("capskit::render", mutates_args=(), device_types="cpu")
def forward(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    target: Tensor | None,
    code: list[int],
) -> Tensor:
    (batch, parts, channels), mixed = colours.shape, _MODES[code[2]] != "stack"
    if mixed != (target is not None):
        raise ValueError("A mixture needs a target, and a stack takes none.")
    native.require_shapes(
        templates=(templates, (parts, channels + mixed, templates.shape[2], templates.shape[3])),
        poses=(inverse, (batch, parts, 2, 3)),
        presence=(presence, (batch, parts)),
        colours=(colours, colours.shape),
        target=(target, (batch, channels, *code[:2])),
    )
    out = _empty_sums(templates, inverse, code)
    _run("render", code, templates, inverse, presence, colours, target, out)
    return out


@custom_op("capskit::render_gradients", mutates_args=(), device_types="cpu")
def backward(
    templates: Tensor,
    inverse: Tensor,
    presence: Tensor,
    colours: Tensor,
    target: Tensor | None,
    upstream: Tensor,
    code: list[int],
) -> list[Tensor]:
    scene = templates, inverse, presence, colours
    gradients = _empty_gradients(*scene)
    _run("render_gradients", code, *scene, target, upstream, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.code = inputs[5]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    inputs = ctx.saved_tensors
    if dispatch.needs_reference_backward():
        return *dispatch.reference_gradients(sums, inputs, [ctx.code], upstream), None
    return *backward(*inputs, upstream, ctx.code), None, None


forward.register_fake(_empty_sums)
backward.register_fake(_empty_gradients)
forward.register_autograd(_differentiate, setup_context=_save)
