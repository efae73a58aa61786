"""Every wiring and routing under PyTorch's own tools."""

import copy

import pytest
import torch
from samples import assert_near

from capskit.nn import CapsuleConv2d, CapsuleLinear
from capskit.routing import (
    AttentionRouting,
    DynamicRouting,
    EMRouting,
    InterestRouting,
    KMeansRouting,
    SelfRouting,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")

LAYERS = {
    "shared": lambda: CapsuleLinear(None, 16, 3, 4, routing=DynamicRouting(2, reduce="mean")),
    "window": lambda: CapsuleConv2d(2, 16, 3, 4, 2, padding=1, routing=DynamicRouting(2)),
    "em window": lambda: CapsuleConv2d(2, 16, 3, 16, 2, routing=EMRouting(2), transform="matrix"),
    "em grid": lambda: CapsuleLinear(
        None, 16, 3, 4, types=2, coordinates=True, routing=EMRouting(2, batch_norm=True)
    ),
    "k-means": lambda: CapsuleLinear(12, 16, 3, 4, routing=KMeansRouting(2, "cosine")),
    "interest": lambda: CapsuleLinear(
        None, 16, 3, 4, routing=InterestRouting(2), transform="single"
    ),
    "self": lambda: CapsuleLinear(12, 16, 3, 4, routing=SelfRouting()),
    "attention": lambda: CapsuleLinear(12, 16, 3, 4, routing=AttentionRouting()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_work_under_compile_export_func_deepcopy_and_double_backward(name):
    layer, (x, tangent) = LAYERS[name]().eval(), torch.randn(2, 4, 2, 3, 2, 16) / 2
    wide = copy.deepcopy(layer).double()

    def total(poses, network=layer):
        return network(poses).pose.sin().sum()

    def gradient(poses, network=layer):
        return torch.autograd.grad(total(poses, network), poses, create_graph=True)[0]

    expected, first = wide(x.double()).pose, gradient(x.double().requires_grad_(), wide)
    torch.compiler.reset()
    assert_near(torch.compile(layer, fullgraph=True, backend="aot_eager")(x).pose, expected, 1e-4)
    assert_near(torch.export.export(layer, (x,)).module()(x).pose, expected, 1e-4)
    assert_near(torch.func.vmap(layer)(x.unflatten(0, (2, 2))).pose.flatten(0, 1), expected, 1e-4)
    assert_near(torch.func.grad(total)(x), first, 1e-4)
    assert_near(torch.func.jvp(total, (x,), (tangent,))[1], (first * tangent).sum(), 1e-3)
    ahead, behind = (
        gradient((x.double() + step * tangent).requires_grad_(), wide)
        for step in (2**-20, -(2**-20))
    )
    [second] = torch.autograd.grad(gradient(x.requires_grad_()), x, tangent)
    assert_near(second, (ahead - behind) * 2**19, 1e-3)
