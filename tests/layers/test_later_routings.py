"""The routings that came after EM, against their papers' formulas in plain loops."""

import math

import pytest
import torch
from sklearn.datasets import load_digits
from torch.testing import assert_close

import capskit
from capskit import Capsules
from capskit.nn import CapsuleConv2d, CapsuleLinear, squash
from capskit.routing import (
    AttentionRouting,
    InterestRouting,
    InvertedAttentionRouting,
    SelfRouting,
    SinkhornRouting,
    VariationalRouting,
)


def randomised(layer):
    for parameter in layer.double().parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return layer


@pytest.mark.parametrize(("sharpness", "leak"), [(1, False), (8, True)])
def test_self_routing_by_its_definition(sharpness, leak):
    layer = randomised(CapsuleLinear(7, 4, 3, 5, routing=SelfRouting(sharpness, leak)))
    poses, active = torch.randn(7, 4).double(), torch.rand(7).double()
    out, router = layer(Capsules(poses[None], active[None])), layer.router
    odds = [(sharpness * (router.weight[i] @ poses[i] + router.bias[i])).exp() for i in range(7)]
    choices = [each / (each.sum() + leak) for each in odds]
    total = sum(choices[i].sum() * active[i] for i in range(7))
    for j in range(3):
        mass = sum(choices[i][j] * active[i] for i in range(7))
        votes = sum(choices[i][j] * active[i] * layer.weight[i, j] @ poses[i] for i in range(7))
        assert_close(out.activation[0, j], mass / total)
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


def one_example(routing):
    """The layer, its output, the votes `(child, parent, dim)` and the children's activations."""
    layer = randomised(CapsuleLinear(7, 4, 3, 5, routing=routing)).eval()
    poses, active = torch.randn(7, 4).double(), torch.rand(7).double()
    votes = torch.einsum("ijed,id->ije", layer.weight, poses)
    return layer, layer(Capsules(poses[None], active[None])), votes, active


def test_inverted_attention_by_its_definition():
    layer, out, votes, _ = one_example(InvertedAttentionRouting(3))
    router, parents = layer.router, torch.zeros(3, 5).double()
    for _ in range(3):
        couplings = ((votes * parents).sum(2) / 5**0.5).softmax(1)
        sums = (couplings[..., None] * votes).sum(0)
        parents = torch.nn.functional.layer_norm(sums, (5,), router.scale, router.shift)
    assert_close(out.pose[0], parents)
    assert_close(out.activation[0], router.presence(parents)[:, 0].sigmoid())


@pytest.mark.parametrize(("entries", "divisor"), [("sum", 1), ("mean", 5)])
def test_variational_bayes_by_its_definition(entries, divisor):
    layer, out, votes, active = one_example(VariationalRouting(entries=entries))
    couplings = torch.full((7, 3), 1 / 3).double()
    for _ in range(3):
        weights, logits, means, entropies = couplings * active[:, None], [], [], []
        for j in range(3):
            mass, own = weights[:, j].sum(), votes[:, j]
            average, kappa, nu = weights[:, j] @ own / mass, 1 + mass, 6 + mass
            mean = mass * average / kappa
            scatter = 1 + weights[:, j] @ (own - average).square() + mass / kappa * average.square()
            log_share = (1 + mass).digamma() - (3 + weights.sum()).digamma()
            log_det = sum(((nu - k) / 2).digamma() + math.log(2) for k in range(5))
            log_det = log_det - scatter.log().sum()
            distances = 5 / kappa + nu * ((own - mean).square() / scatter).sum(1)
            logits.append(log_share + (log_det - distances) / 2 / divisor)
            means.append(mean)
            entropies.append(log_share.exp() * (2.5 * math.log(math.tau * math.e) - log_det / 2))
        couplings = torch.stack(logits, 1).softmax(1)
    assert_close(out.pose, layer.router.pose_norm(torch.stack(means)[None]))
    assert_close(out.activation, layer.router.logit_norm(-torch.stack(entropies)[None]).sigmoid())


def test_sinkhorn_routing_is_the_optimal_transport_of_its_definition():
    _, out, votes, active = one_example(SinkhornRouting(sweeps=100, temperature=0.7))
    first = torch.einsum("i,ije->je", active, votes) / active.sum()
    costs = (votes - first).square().sum(2)
    usual = (active @ costs / active.sum()).mean() + 5 * 1e-6
    plan = (-costs / (0.7 * usual)).exp()
    for _ in range(100):
        plan = plan * active.sum() / 3 / plan.sum(0)
        plan = plan * active[:, None] / plan.sum(1, keepdim=True)
    assert_close(plan.sum(0), (active.sum() / 3).expand(3))
    assert_close(out.pose[0], squash(torch.einsum("ij,ije->je", plan, votes)))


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


@pytest.mark.parametrize(
    "routing", ["self", "attention", "inverted-attention", "sinkhorn", "variational"]
)
def test_they_learn_real_digits_and_are_saved(routing, command):
    assert command("train", "digits", "--routing", routing, "--epochs", 4, "--out", "run")[0] == 0
    assert capskit.evaluate("run", "digits")["accuracy"] > 0.85
    assert routing.replace("-", "") in type(capskit.load("run").config.routing).__name__.lower()


@pytest.mark.parametrize(
    "name", ["AttentionRouting", "DynamicRouting", "InterestRouting", "UniformRouting"]
)
def test_each_layer_has_its_own_copy_of_a_squash_module(name):
    routing = getattr(capskit.routing, name)(squash=torch.nn.PReLU())
    layers = torch.nn.ModuleList(CapsuleLinear(4, 4, 3, 4, routing=routing) for _ in range(2))
    assert sum(isinstance(each, torch.nn.PReLU) for each in layers.modules()) == 2


def test_variational_routing_exports_without_digamma():
    layer, poses = (
        CapsuleLinear(7, 4, 3, 5, routing=VariationalRouting()).eval(),
        torch.randn(2, 7, 4),
    )
    exported = torch.export.export(layer, (poses,))
    assert not [node for node in exported.graph.nodes if "digamma" in str(node.target)]
    assert_close(exported.module()(poses).activation, layer(poses).activation)


@pytest.mark.parametrize("name", ["em", "interest", "kmeans", "self", "variational"])
def test_each_routing_learns_under_its_defaults(name):
    digits = load_digits()
    images, labels = digits.images[:700].astype("float32") / 16, digits.target[:700]
    data, test = (images[:500], labels[:500]), (images[500:], labels[500:])
    settings = {"routing": name, "decoder": False, "channels": "16,16", "strides": "1,1"}
    assert capskit.train(data, test=test, epochs=8, set=settings, out="run")["accuracy"] > 0.8


def test_interests_do_not_start_saturated_under_many_children():
    layer = CapsuleLinear(1152, 8, 10, 16, routing=InterestRouting())
    assert layer(squash(torch.randn(8, 1152, 8))).activation.max() < 0.9
