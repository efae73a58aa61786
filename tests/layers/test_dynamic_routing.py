"""The routing's definition: plain loops, values worked out by hand, and properties."""

import dataclasses
import json
import math

import numpy as np
import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients
from torch.testing import assert_close

import capskit
from capskit import CapskitError, Capsules
from capskit.kernels.dynamic_routing import reference
from capskit.nn import CapsuleLinear, margin_loss, squash
from capskit.routing import DynamicRouting, UniformRouting

LENGTHS = {
    "standard": lambda n: n**2 / (1 + n**2),
    "half": lambda n: n**2 / (0.5 + n**2),
    "unit": lambda n: n / math.sqrt(n**2 + 1e-7),
    "exponential": lambda n: 1 - math.exp(-n),
}


def random_routing(seed):
    rng = np.random.default_rng(seed)
    choices = {
        "iterations": [1, 2, 3, 4],
        "logits": ["accumulate", "replace"],
        "leak": [False, True],
        "squash": list(LENGTHS),
        "agreement": ["squashed", "unit", "cosine"],
        "reduce": ["sum", "mean"],
        "bias": [False, True],
        "temperature": [1, 0.4],
        "vote_scale": [1, 0.5],
    }
    return DynamicRouting(**{key: each[rng.integers(len(each))] for key, each in choices.items()})


def make_layer(routing=None, children=7):
    """All sizes differ, so that no two axes can be confused."""
    layer = CapsuleLinear(children, 4, 3, 5, routing=routing)
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return layer


def route_in_loops(poses, weight, bias, options):
    """One example, as the paper's procedure 1 reads."""

    def squashed(vector, kind):
        return vector / np.linalg.norm(vector) * LENGTHS[kind](np.linalg.norm(vector))

    children, parents = range(len(poses)), range(weight.shape[1])
    scale = 1 if options.vote_scale == "auto" else options.vote_scale
    votes = [[scale * weight[i, j] @ poses[i] for j in parents] for i in children]
    logits = np.zeros(weight.shape[:2])
    for _ in range(options.iterations):
        weights = np.exp(logits / options.temperature)
        couplings = [row / (row.sum() + options.leak) for row in weights]
        outputs = []
        for j in parents:
            total = sum(couplings[i][j] * votes[i][j] for i in children)
            total = total / (len(poses) if options.reduce == "mean" else 1) + bias[j]
            outputs.append(squashed(total, options.squash))
            against = outputs[j] if options.agreement == "squashed" else squashed(total, "unit")
            for i in children:
                earlier = logits[i, j] if options.logits == "accumulate" else 0
                size = np.linalg.norm(votes[i][j]) if options.agreement == "cosine" else 1
                logits[i, j] = earlier + votes[i][j] @ against / size
    return np.array(outputs)


def test_a_step_of_adam_does_not_saturate_parents_under_the_temperature():
    layer = CapsuleLinear(1152, 8, 10, 16, routing=DynamicRouting(temperature="auto"))
    poses, optimiser = squash(torch.randn(8, 1152, 8)), torch.optim.Adam(layer.parameters(), 0.006)
    before = layer(poses).activation
    margin_loss(before, torch.arange(8)).backward()
    optimiser.step()
    assert before.mean() > 0.01
    assert layer(squash(torch.randn(8, 1152, 8))).activation.mean() < 0.5


@pytest.mark.parametrize("children", [7, None])
@pytest.mark.parametrize("routing", [DynamicRouting(), *map(random_routing, range(16))])
def test_against_plain_loops(routing, children):
    layer, poses = make_layer(routing, children).double(), torch.randn(2, 7, 4).double()
    weight = layer.weight.detach().expand(7, 3, 5, 4).numpy()
    bias = layer.router.bias.detach().numpy() if routing.bias else np.zeros((3, 5))
    expected = np.array([route_in_loops(each, weight, bias, routing) for each in poses.numpy()])
    out = layer(poses)
    assert_close(out.pose, torch.from_numpy(expected), rtol=0, atol=1e-12)
    assert_close(out.activation, out.pose.norm(dim=-1))


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"iterations": 1}, [[0.496904, 0.248452], [0, 0.5]]),
        ({"iterations": 2}, [[0.597601, 0.155750], [0, 0.716627]]),
        ({}, [[0.654743, 0.055153], [0, 0.829784]]),
        ({"logits": "replace"}, [[0.610869, 0.105804], [0, 0.779827]]),
        ({"logits": "replace", "agreement": "unit"}, [[0.654030, 0.063335], [0, 0.817314]]),
    ],
)
def test_values_worked_out_by_hand(options, expected, backend):
    layer = CapsuleLinear(3, 1, 2, 2, routing=DynamicRouting(**options))
    votes = torch.tensor([[[1.0, 0], [0, 1]], [[1, 0], [0, -1]], [[0, 1], [0, 2]]])
    layer.weight.data = votes[..., None]
    with capskit.backend(backend):
        assert_close(layer(torch.ones(1, 3, 1)).pose[0], torch.tensor(expected), rtol=0, atol=1e-6)


@pytest.mark.parametrize("leak", [False, True])
def test_the_step_beside_the_kernel_is_the_second_iteration(leak):
    layer, poses = make_layer(DynamicRouting(2, leak=leak)).double(), torch.randn(2, 7, 4).double()
    first = capskit.nn.squash(reference.step(poses, layer.weight, None, leak, True))
    second = capskit.nn.squash(reference.step(poses, layer.weight, first, leak, True))
    assert_close(second, layer(poses).pose)


@pytest.mark.parametrize("children", [7, None])
def test_gradcheck_to_second_order(children):
    layer = make_layer(DynamicRouting(leak=True), children).double()

    def route(poses, weight):
        return torch.func.functional_call(layer, {"weight": weight}, poses).pose

    inputs = torch.randn(2, 7, 4, dtype=torch.float64, requires_grad=True), layer.weight
    assert torch.autograd.gradcheck(route, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(route, inputs, fast_mode=True)


def test_each_child_shares_out_one_among_the_parents():
    layer, poses = make_layer(children=6), torch.randn(2, 6, 4)
    out, couplings = layer(poses, couplings=True)
    assert couplings.shape == (3, 2, 6, 3)
    assert_close(couplings.sum(-1), torch.ones(3, 2, 6))
    assert_close(couplings[0], torch.full((2, 6, 3), 1 / 3))
    assert couplings[-1].std() > 0.05
    assert_near(out.pose, layer(poses).pose)


def test_the_leak_takes_a_share():
    _, couplings = make_layer(DynamicRouting(leak=True))(torch.randn(2, 7, 4), couplings=True)
    assert_close(couplings[0], torch.full((2, 7, 3), 1 / 4))
    assert (couplings.sum(-1) < 1).all()


def test_uniform_routing_is_one_linear_map_and_a_squash():
    layer, poses = make_layer(UniformRouting()), torch.randn(2, 7, 4)
    expected = capskit.nn.squash(torch.einsum("bid,ijed->bje", poses, layer.weight) / 3)
    assert_near(layer(poses).pose, expected)


@pytest.mark.parametrize("children", [7, None])
def test_stopped_gradients_treat_the_last_couplings_as_constants(children):
    through = make_layer(children=children)
    stopped = make_layer(DynamicRouting(gradients="stopped"), children)
    stopped.weight = weight = through.weight
    poses = torch.randn(2, 7, 4, requires_grad=True)
    couplings = through(poses, couplings=True)[1][-1].detach()

    def by_hand():
        sums = torch.einsum("bij,bid,ijed->bje", couplings, poses, weight.expand(7, 3, 5, 4))
        return capskit.nn.squash(sums)

    inputs = {"poses": poses, "weight": weight}
    on, off = (value_and_gradients(lambda f=f: f(poses).pose, inputs) for f in (through, stopped))
    assert_all_near(off, value_and_gradients(by_hand, inputs))
    assert_near(on["output"], off["output"])  # the two take different kernels for the squash
    with capskit.backend("reference"):
        assert torch.equal(through(poses).pose, stopped(poses).pose)
    assert (on["weight"] - off["weight"]).abs().max() > 0.01
    assert on["weight"].all()
    assert off["weight"].all()


@pytest.mark.parametrize("children", [7, None])
@pytest.mark.parametrize("seed", range(6))
def test_an_example_is_independent_of_its_batch_and_of_earlier_calls(seed, children):
    layer, poses = make_layer(random_routing(seed), children), torch.randn(32, 7, 4)
    alone, together, order = layer(poses[:1]).pose, layer(poses).pose, torch.randperm(32)
    assert_near(together[:1], alone)
    assert_near(layer(poses[order]).pose, together[order])
    assert torch.equal(layer(poses[:1]).pose, alone)
    assert torch.pdist(alone[0]).min() > 1e-3  # the parents are not copies of each other


@pytest.mark.parametrize("junk", [3.0, math.nan, math.inf])
@pytest.mark.parametrize("seed", range(6))
def test_shared_children_may_be_padded_and_reordered(seed, junk):
    layer, steps = make_layer(random_routing(seed), None), torch.randn(2, 5, 4)
    order = torch.randperm(20)
    padded = torch.cat([steps, junk * torch.randn(2, 15, 4)], 1)[:, order].requires_grad_()
    mask = (order < 5).expand(2, 20)
    out, couplings = layer(padded, mask=mask, couplings=True)
    assert_near(out.pose, layer(steps).pose)
    assert not couplings[:, ~mask].any()
    out.pose.sum().backward()
    assert not padded.grad[~mask].any()
    assert layer.weight.grad.isfinite().all()


@pytest.mark.parametrize("children", [7, None])
@pytest.mark.parametrize("seed", range(6))
def test_a_fully_masked_example_is_finite(seed, children):
    layer = make_layer(random_routing(seed), children)
    poses = torch.full((2, 7, 4), torch.nan, requires_grad=True)
    out = layer(Capsules(poses, poses[..., 0], torch.zeros(2, 7, dtype=torch.bool)))
    out.activation.sum().backward()
    assert all(t.isfinite().all() for t in (out.pose, poses.grad, layer.weight.grad))


def test_shared_weights_without_votes_equal_repeated_weights_with_them():
    shared, paired, poses = make_layer(children=None), make_layer(), torch.randn(2, 7, 4)
    inputs = {"poses": poses.requires_grad_(), "weight": shared.weight}

    def repeated():
        weight = shared.weight.expand(7, 3, 5, 4)
        return torch.func.functional_call(paired, {"weight": weight}, poses).pose

    ours = value_and_gradients(lambda: shared(poses).pose, inputs)
    assert_all_near(ours, value_and_gradients(repeated, inputs))


def test_incoming_activations_are_ignored():
    layer, poses = make_layer(), torch.randn(2, 7, 4)
    assert torch.equal(layer(Capsules(poses, torch.rand(2, 7))).pose, layer(poses).pose)


def test_a_routing_is_json_and_layers_share_none_of_its_parameters():
    routing = DynamicRouting(bias=True, leak=True)
    assert DynamicRouting(**json.loads(json.dumps(dataclasses.asdict(routing)))) == routing
    routing = dataclasses.replace(routing, squash=torch.nn.LayerNorm(5))
    first, second = (set(make_layer(routing).parameters()) for _ in range(2))
    assert len(first) == 4
    assert not first & second


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"iterations": 0}, "iterations must be at least 1, got 0"),
        ({"iterations": 2.5}, "got 2.5"),
        ({"logits": "acumulate"}, "Did you mean 'accumulate'"),
        ({"gradients": False}, "stopped, through"),
        ({"leak": "maybe"}, "true or false"),
        ({"squash": "relu"}, "exponential, half, standard, unit"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(CapskitError, match=message):
        DynamicRouting(**options)
