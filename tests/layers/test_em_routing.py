"""EM and k-means routing against hand values, plain loops and scikit-learn."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from torch.testing import assert_close

from capskit import Capsules
from capskit.nn import CapsuleConv2d, CapsuleLinear
from capskit.routing import EMRouting, KMeansRouting

EXACT = dataclasses.replace(EMRouting.as_printed(), inverse_temperature=1, annealing="constant")
EXACT = dataclasses.replace(EXACT, variance_floor=1e-12)


def with_votes(votes, routing):
    """A layer that turns poses of 1 into `(child, parent, dim)` votes."""
    layer = CapsuleLinear(len(votes), 1, *votes.shape[1:], routing=routing).to(votes.dtype)
    layer.weight.data = votes[..., None]
    return layer


def route(layer, activation, **options):
    activation = torch.as_tensor(activation, dtype=layer.weight.dtype)[None]
    return layer(Capsules(torch.ones_like(activation)[..., None], activation), **options)


@pytest.mark.parametrize(
    ("iterations", "mean", "activation"),
    [(1, [0.88, 2], [0.36403, 0.53481]), (2, [0.22371, 1.99102], [0.57566, 0.56923])],
)
def test_values_worked_out_by_hand(iterations, mean, activation, either_backend):
    votes = torch.tensor([[0, 1], [0.2, 3], [4, 2]])[..., None]
    layer = with_votes(votes, dataclasses.replace(EXACT, iterations=iterations))
    out = route(layer, [1, 1, 0.5])
    assert out.pose.flatten().tolist() == pytest.approx(mean, abs=1e-5)
    assert out.activation.flatten().tolist() == pytest.approx(activation, abs=1e-5)
    if iterations == 2:
        shares = route(layer, [1, 1, 0.5], couplings=True)[1][1, 0, :, 0]
        assert shares.tolist() == pytest.approx([0.38316, 0.39837, 0.05040], abs=1e-5)


def em_in_loops(poses, active, layer):
    """The printed algorithm on one grid of matrices, with an edge per child and parent."""
    weight, beta_a, beta_u = (p.detach().numpy() for p in layer.parameters())
    (kh, kw), (sh, sw), (ph, pw) = layer.kernel_size, layer.stride, layer.padding
    height, width, types = active.shape
    grid = (height + 2 * ph - kh) // sh + 1, (width + 2 * pw - kw) // sw + 1, len(beta_a)
    votes = {}
    for parent, slot in itertools.product(np.ndindex(grid), np.ndindex(kh, kw, types)):
        child = parent[0] * sh + slot[0] - ph, parent[1] * sw + slot[1] - pw, slot[2]
        if 0 <= child[0] < height and 0 <= child[1] < width:
            votes[child, parent] = (poses[child].reshape(4, 4) @ weight[slot][parent[2]]).ravel()
    odds, means, activations = dict.fromkeys(votes, 1.0), np.zeros((*grid, 16)), np.zeros(grid)
    for iteration in range(3):
        totals = {child: sum(v for (c, _), v in odds.items() if c == child) for child, _ in odds}
        shares = {edge: odds[edge] / totals[edge[0]] * active[edge[0]] for edge in votes}
        for parent in np.ndindex(grid):
            edges = [edge for edge in votes if edge[1] == parent]
            mass = sum(shares[e] for e in edges)
            mean = means[parent] = sum(shares[e] * votes[e] for e in edges) / mass
            variance = sum(shares[e] * (votes[e] - mean) ** 2 for e in edges) / mass + 5e-4
            cost = mass * (beta_u[parent[2]] + 0.5 * np.log(variance)).sum()
            temperature = 0.01 * (1 - 0.95 ** (iteration + 1))
            activations[parent] = expit(temperature * (beta_a[parent[2]] - cost))
            for e in edges:
                density = np.exp(-((votes[e] - mean) ** 2) / (2 * variance)) / np.sqrt(variance)
                odds[e] = activations[parent] * density.prod()
    return means, activations


@pytest.mark.parametrize("window", [(3, 1, 0), (3, 2, 1), ((2, 3), (1, 2), (0, 1))], ids=str)
def test_the_printed_algorithm_in_windows_against_plain_loops(window):
    routing = EMRouting.as_printed()
    layer = CapsuleConv2d(3, 16, 2, 16, *window, routing=routing, transform="matrix").double()
    torch.nn.init.normal_(layer.router.beta_a, std=300)
    torch.nn.init.normal_(layer.router.beta_u, std=10)
    poses, active = torch.randn(4, 5, 3, 16).double(), torch.rand(4, 5, 3).double()
    out = layer(Capsules(poses[None], active[None]))
    means, activations = em_in_loops(poses.numpy(), active.numpy(), layer)
    assert_close(out.pose[0], torch.from_numpy(means))
    assert_close(out.activation[0], torch.from_numpy(activations))


def start_from(centres, monkeypatch, layer):
    """Makes the first, uniform couplings those of the nearest of `centres`."""
    wire = layer.wire

    def wired(*arguments):
        votes = wire(*arguments)
        normalise, first = votes.normalise, -1e6 * votes.distance(centres[None])
        votes.normalise = lambda logits=None, **k: normalise(
            first if logits is None else logits, **k
        )
        return votes

    monkeypatch.setattr(layer, "wire", wired)


@pytest.fixture
def blobs():
    """Points, their three overlapping groups as first guessed, and the points as equal votes."""
    points = torch.randn(90, 2).double() @ torch.tensor([[1, 0.5], [0, 1]]).double()
    points += 2 * torch.tensor([[0, 0], [1, 0], [0, 1]]).repeat(30, 1)
    nearest = torch.cdist(points, points[:3]).argmin(1)
    return points, [points[nearest == j].numpy() for j in range(3)], points[:, None].repeat(1, 3, 1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("variance", "theirs"), [("diagonal", "diag"), ("full", "full")])
def test_with_equal_votes_it_is_a_gaussian_mixture(variance, theirs, blobs, monkeypatch):
    points, groups, votes = blobs
    options = {"variance": variance, "activation": "proportion", "variance_floor": 1e-3}
    layer = with_votes(votes, dataclasses.replace(EXACT, iterations=5, **options))
    start_from(points[:3], monkeypatch, layer)
    covariances = np.array([np.cov(group.T, bias=True) + 1e-3 * np.eye(2) for group in groups])
    diagonals = covariances.diagonal(axis1=1, axis2=2)
    mixture = GaussianMixture(
        3,
        covariance_type=theirs,
        tol=0,
        reg_covar=1e-3,
        max_iter=4,
        weights_init=[len(group) / 90 for group in groups],
        means_init=[group.mean(0) for group in groups],
        precisions_init=np.linalg.inv(covariances) if theirs == "full" else 1 / diagonals,
    ).fit(points.numpy())
    out = route(layer, torch.ones(90))
    assert_close(out.pose[0], torch.from_numpy(mixture.means_))
    assert_close(out.activation[0], torch.from_numpy(mixture.weights_))


@pytest.mark.parametrize(
    "routing",
    [
        KMeansRouting(4),
        EMRouting(4, "fixed", fixed_variance=1e-9, activation="proportion", batch_norm=False),
    ],
    ids=["k-means", "its limit"],
)
def test_with_equal_votes_hard_routing_is_k_means(routing, blobs, monkeypatch):
    points, _, votes = blobs
    layer = with_votes(votes, routing)
    start_from(points[:3], monkeypatch, layer)
    theirs = KMeans(3, init=points[:3].numpy(), n_init=1, max_iter=4, tol=0).fit(points.numpy())
    assert_close(route(layer, torch.ones(90)).pose[0], torch.from_numpy(theirs.cluster_centers_))


def test_cosine_routing_ignores_how_long_a_vote_is():
    votes = torch.randn(7, 3, 5)
    couplings = route(with_votes(votes, KMeansRouting(2, "cosine")), torch.ones(7), couplings=True)[
        1
    ]
    assert_close(couplings[1, 0], torch.cosine_similarity(votes, votes.sum(0), dim=2).softmax(1))


def test_the_activation_of_k_means_mixes_the_spreads_of_members_and_of_all_votes():
    layer = with_votes(votes := torch.randn(30, 3, 5), KMeansRouting()).eval()
    out, couplings = route(layer, torch.ones(30), couplings=True)
    spreads = []
    for own, chosen in zip(votes.unbind(1), couplings[-1, 0].T == 1, strict=True):
        of_all, of_members = (each.var(0, correction=0).mean() for each in (own, own[chosen]))
        spreads.append((chosen.sum() * of_members + (~chosen).sum() * of_all) / 30)
    logits = -(torch.stack(spreads)[None] + 0.01).log()
    assert_close(out.activation, layer.router.logit_norm(logits).sigmoid())


def test_an_empty_cluster_keeps_its_centre():
    votes = torch.tensor([[1.0, -9], [1.2, 19]])[..., None]
    assert route(
        with_votes(votes, KMeansRouting()), [1, 1]
    ).pose.flatten().tolist() == pytest.approx([1.1, 5])


def test_child_activations_set_the_mass_and_not_the_mean(either_backend):
    votes, active = torch.randn(7, 3, 5), torch.rand(7)
    layer = with_votes(votes, dataclasses.replace(EXACT, iterations=1))
    whole, halved = route(layer, active), route(layer, active / 2)
    assert_close(halved.pose, whole.pose)
    assert_close(halved.activation.logit(), whole.activation.logit() / 2)

    active[2] = 0
    moved = votes.clone()
    moved[2] += 5
    for weigh_children in (True, False):
        routing = EMRouting(weigh_children=weigh_children)
        first, second = (route(with_votes(each, routing), active).pose for each in (votes, moved))
        assert torch.allclose(first, second, atol=1e-6) == weigh_children


def test_entropy_alone_ignores_the_mass():
    layer = with_votes(
        torch.randn(7, 3, 5), dataclasses.replace(EXACT, activation="entropy", iterations=1)
    )
    expected = (-layer.weight[..., 0].std(0, correction=0).log().sum(1)).sigmoid()
    for level in (1, 0.1):
        assert_close(route(layer, [level] * 7).activation[0], expected)


@pytest.mark.parametrize("variance", ["diagonal", "full"])
def test_sharpness_multiplies_the_log_density(variance, either_backend):
    votes, options = torch.randn(7, 3, 5), {"variance": variance, "activation": "proportion"}
    routings = EMRouting(sharpness=5, **options), EMRouting(entries="sum", **options)
    assert_close(*(route(with_votes(votes, each), torch.ones(7)).pose for each in routings))


def test_the_temperature_can_rise_over_training():
    layer = with_votes(torch.randn(7, 3, 5), EMRouting(1, annealing="training"))
    last = route(layer, torch.ones(7)).activation.logit()
    layer.router.set_progress(0.5)
    assert_close(route(layer, torch.ones(7)).activation.logit(), 0.55 * last)
    assert layer.state_dict()["router.progress"] == 0.5


def test_equal_votes_have_the_variance_of_the_floor(either_backend):
    layer = with_votes(torch.randn(1, 3, 5).repeat(6, 1, 1), EMRouting(variance_floor=0.04))
    out = route(layer, torch.ones(6))
    assert_close(out.activation.logit(), -torch.full((1, 3), 0.2).log(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("transform", ["linear", "matrix"])
def test_a_small_variance_survives_far_from_the_origin(transform):
    layer = CapsuleConv2d(2, 16, 3, 16, 2, padding=1, routing=EMRouting(1), transform=transform)
    layer.weight.data[:] = layer.weight.data[0, 0, 0].clone()
    poses = 1000 + 0.1 * torch.randn(2, 3, 4, 2, 16)
    ours = layer(poses).activation
    assert_close(ours.double(), layer.double()(poses.double()).activation, atol=1e-3, rtol=0)


def test_batch_norm_leaves_out_parents_that_see_only_padding():
    layer = CapsuleConv2d(2, 4, 3, 4, 1, routing=EMRouting(batch_norm=True))
    poses, mask = torch.randn(2, 3, 5, 2, 4), torch.ones(2, 3, 5, 2, dtype=torch.bool)
    mask[:, :, 3:] = False
    padded, plain = layer(poses, mask), layer(poses[:, :, :3])
    assert_close(padded.pose[:, :, :3], plain.pose)
    assert_close(padded.activation[:, :, :3], plain.activation)


def test_logits_of_minus_200_and_distant_votes_still_share_out_each_child(either_backend):
    layer = with_votes(1000 * torch.randn(6, 3, 5), EMRouting(batch_norm=False))
    layer.router.beta_a.data.fill_(-200)
    out = route(layer, torch.ones(6))
    gradients = torch.autograd.grad(out.pose.sum(), list(layer.parameters()))
    assert all(each.isfinite().all() for each in (out.pose, *gradients))
    assert_close(route(layer, torch.ones(6), couplings=True)[1].sum(-1), torch.ones(3, 1, 6))


def test_a_childs_activation_gets_a_real_gradient(either_backend):
    active = torch.rand(7, requires_grad=True)
    route(with_votes(torch.randn(7, 3, 5), EMRouting()), active).activation.sum().backward()
    assert active.grad.abs().min() > 1e-4


def test_one_active_child_is_copied_and_none_leaves_the_bias(either_backend):
    layer = with_votes(votes := torch.randn(4, 3, 5), EMRouting(batch_norm=False))
    assert_close(route(layer, [0, 1, 0, 0]).pose[0], votes[1])
    torch.nn.init.normal_(layer.router.beta_a)
    assert_close(route(layer, [0, 0, 0, 0]).activation[0], layer.router.beta_a.sigmoid())


@pytest.mark.parametrize("iterations", [1, 2, 3, 5])
@pytest.mark.parametrize("case", ["ordinary", "equal votes", "one child", "none active", "huge"])
@pytest.mark.parametrize(
    "routing",
    [
        EMRouting(),
        EMRouting.as_printed(),
        EMRouting(variance="full"),
        EMRouting(variance="fixed", activation="proportion"),
        KMeansRouting(),
        KMeansRouting(metric="cosine"),
    ],
    ids=["default", "printed", "full", "fixed", "k-means", "cosine"],
)
def test_values_and_gradients_stay_finite(routing, case, iterations, either_backend):
    routing = dataclasses.replace(routing, iterations=iterations)
    layer = CapsuleConv2d(2, 16, 3, 16, 2, routing=routing, transform="matrix")
    poses, active = torch.randn(2, 3, 3, 2, 16) / 4, torch.rand(2, 3, 3, 2)
    if case == "equal votes":
        poses.fill_(0.7), layer.weight.data.fill_(0.3)
    elif case == "huge":
        poses *= 1e6
    elif case != "ordinary":
        active.zero_()[:, 0, 0, 0] = float(case == "one child")
    out = layer(Capsules(poses.requires_grad_(), active.requires_grad_()))
    (out.pose.sum() + out.activation.sum()).backward()
    gradients = [t.grad for t in (poses, active, *layer.parameters()) if t.grad is not None]
    assert all(t.isfinite().all() for t in (out.pose, out.activation, *gradients))
    if case == "ordinary":
        assert out.activation.min() < 0.9
        assert out.activation.std() > 0
