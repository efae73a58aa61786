"""Self-routing and self-attention, against their papers' formulas in plain loops."""

import pytest
import torch
from torch.testing import assert_close

import capskit
from capskit import Capsules
from capskit.nn import CapsuleConv2d, CapsuleLinear
from capskit.routing import AttentionRouting, SelfRouting


def randomised(layer):
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


def test_self_routing_by_its_definition():
    layer = randomised(CapsuleLinear(7, 4, 3, 5, routing=SelfRouting()))
    poses, active = torch.randn(7, 4).double(), torch.rand(7).double()
    out, router = layer(Capsules(poses[None], active[None])), layer.router
    choices = [(router.weight[i] @ poses[i] + router.bias[i]).softmax(0) for i in range(7)]
    for j in range(3):
        mass = sum(choices[i][j] * active[i] for i in range(7))
        votes = sum(choices[i][j] * active[i] * layer.weight[i, j] @ poses[i] for i in range(7))
        assert_close(out.activation[0, j], mass / active.sum())
        assert_close(out.pose[0, j], votes / mass)


def test_self_attention_by_its_definition():
    layer, poses = (
        randomised(CapsuleLinear(7, 4, 3, 5, routing=AttentionRouting())),
        torch.randn(7, 4).double(),
    )
    votes = torch.einsum("ijed,id->ije", layer.weight, poses)
    attention = torch.einsum("ije,kje->ikj", votes, votes) / 5**0.5
    couplings = attention.sum(1).softmax(1) + layer.router.prior
    sums = (couplings[..., None] * votes).sum(0)
    lengths = sums.norm(dim=1, keepdim=True)
    assert_close(layer(poses[None]).pose[0], (1 - (-lengths).exp()) * sums / lengths)


@pytest.mark.parametrize("routing", [SelfRouting(), AttentionRouting()], ids=str)
def test_padding_has_no_say(routing):
    layer = randomised(CapsuleLinear(None, 4, 3, 5, routing=routing, types=2, coordinates=True))
    poses, mask = torch.randn(2, 6, 2, 4).double(), torch.rand(2, 6, 2) < 0.6
    assert_close(layer(poses.where(mask[..., None], torch.nan), mask).pose, layer(poses, mask).pose)
    shared, mask = randomised(CapsuleLinear(None, 4, 3, 5, routing=routing)), torch.arange(6) < 4
    assert_close(shared(poses[:, :, 0], mask.expand(2, -1)).pose, shared(poses[:, :4, 0]).pose)
    windows = randomised(CapsuleConv2d(2, 4, 3, 5, 3, 2, 1, routing=routing))
    grid = torch.randn(2, 4, 5, 2, 4).double()
    assert_close(windows(grid).pose[1:], windows(grid[1:]).pose)
    assert windows(grid, torch.zeros(2, 4, 5, 2, dtype=torch.bool)).pose.isfinite().all()


@pytest.mark.parametrize("routing", ["self", "attention"])
def test_they_learn_real_digits_and_are_saved(routing, command):
    assert command("train", "digits", "--routing", routing, "--epochs", 4, "--out", "run")[0] == 0
    assert capskit.evaluate("run", "digits")["accuracy"] > 0.85
    assert routing in type(capskit.load("run").config.routing).__name__.lower()


@pytest.mark.parametrize(
    "name", ["AttentionRouting", "DynamicRouting", "InterestRouting", "UniformRouting"]
)
def test_each_layer_has_its_own_copy_of_a_squash_module(name):
    routing = getattr(capskit.routing, name)(squash=torch.nn.PReLU())
    layers = torch.nn.ModuleList(CapsuleLinear(4, 4, 3, 4, routing=routing) for _ in range(2))
    assert sum(isinstance(each, torch.nn.PReLU) for each in layers.modules()) == 2
