"""The pieces of the capsule autoencoders, against values worked out by hand."""

import math
from functools import partial

import pytest
import torch
from torch.distributions import Normal
from torch.testing import assert_close

from capskit.kernels.rendering.reference import Background
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.layers.affine import compose, gentle, invert, to_pose
from capskit.models.autoencoders.layers.claims import claim_parts, claim_points, claim_whole, refine
from capskit.models.autoencoders.layers.object_decoder import ObjectConfig, ObjectDecoder, Objects
from capskit.models.autoencoders.layers.presence import Sparsity
from capskit.models.autoencoders.layers.set_transformer import SetTransformer, TransformerConfig
from capskit.models.autoencoders.layers.shapes import refine_shapes
from capskit.models.autoencoders.slow_inference import descend


def matrix(pose):
    last_row = pose.new_tensor([0, 0, 1]).expand(*pose.shape[:-1], 3)
    return torch.cat([pose, last_row], -1).unflatten(-1, (3, 3))


def one_part(template, pose, presence=1.0):
    return rendering.scene_of(template, pose, torch.full((1, 1), presence), torch.ones(1, 1, 1))


def exact_objects(votes, presence=1.0):
    """Of `(batch, object, 6, vote)` votes, each with a std of 1."""
    ones = torch.ones_like(votes[:, :, 0])
    return Objects(votes[..., 0], ones[..., 0], votes, (presence * ones).log(), ones, 0)


def test_the_pose_map():
    assert to_pose(torch.zeros(6)).tolist() == pytest.approx([0.51, 0, 0, 0, 0.51, 0])
    wide, tall, shear, x = 1.01, 0.51, math.tanh(0.5), math.tanh(1)
    pose = to_pose(torch.tensor([50, 0, 0.25, 0.1, 0.2, 0]))
    assert pose.tolist() == pytest.approx([shear * tall, -wide, x, tall, 0, 0], abs=1e-6)
    similar = matrix(to_pose(torch.randn(6), similarity=True))[:2, :2]
    assert_close(similar @ similar.T, similar.det() * torch.eye(2))
    first, second = to_pose(torch.randn(2, 4, 6))
    assert_close(matrix(compose(first, second)), matrix(first) @ matrix(second))
    assert_close(invert(first), matrix(first).inverse()[:, :2])


def test_a_pose_places_the_template_on_the_canvas(either_backend):
    scene = one_part(torch.ones(1, 1, 11, 11), torch.tensor([[[0.25, 0, 0.5, 0, 0.25, 0]]]))
    image, places = rendering.stack(scene, (40, 40))[0, 0], torch.arange(40.0)
    centre = [float(image.sum(axis) @ places / image.sum()) for axis in (0, 1)]
    assert centre == pytest.approx([29.25, 19.5], abs=0.02)
    assert image[19].sum() == pytest.approx(11, abs=0.4)


def test_a_known_pose_is_recovered_from_a_rendered_image(either_backend):
    places = torch.linspace(-1, 1, 11)
    template = (-4 * places[:, None] ** 2 - 8 * (places - places[:, None] ** 2) ** 2).exp()

    def render(raw):
        return rendering.stack(one_part(template[None, None], to_pose(gentle(raw))), (28, 28))

    def objective(raw):
        return 2 * [(render(raw) - image).square().sum((1, 2, 3))]

    image = render(truth := torch.tensor([[[0.4, -0.3, 0.5, 0.1, 0.2, -0.15]]]))
    assert_close(descend(objective, torch.zeros(1, 1, 6), 200, 0.05), truth, atol=0.02, rtol=0)


@pytest.mark.parametrize("mixing", ["everywhere", "footprint"])
def test_a_perfect_reconstruction_costs_1470_nats(mixing, either_backend):
    scene = one_part(torch.zeros(1, 2, 11, 11), to_pose(torch.zeros(1, 1, 6)))
    black = Background(torch.zeros(1), torch.tensor(0.7))
    likelihood = rendering.log_likelihood(scene, black, torch.zeros(1, 1, 40, 40), 1, mixing)
    assert -likelihood.item() == pytest.approx(1470.3, abs=0.05)


@pytest.mark.parametrize(
    ("mixing", "outside", "inside"), [("everywhere", 1, math.e**2), ("footprint", 0, 2)]
)
def test_the_mixture_at_a_pixel(mixing, outside, inside, either_backend):
    template = torch.tensor([0.8, 2]).view(1, 2, 1, 1).repeat(1, 1, 5, 5)
    scene = one_part(template, torch.tensor([[[0.2, 0, 0, 0, 0.2, 0]]]), presence=0.5)
    background, target = (
        Background(torch.tensor([0.1]), torch.zeros(())),
        torch.full((1, 1, 3, 3), 0.6),
    )

    def pixel(weight, mean):
        behind, part = Normal(torch.tensor([0.1, mean]), 0.3).log_prob(torch.tensor(0.6)).exp()
        return math.log((behind + 0.5 * weight * part) / (1 + 0.5 * weight))

    likelihood = rendering.log_likelihood(scene, background, target, 0.3, mixing)
    assert likelihood.item() == pytest.approx(8 * pixel(outside, 0) + pixel(inside, 0.8), abs=1e-4)


def test_the_sobel_target_shows_edges_and_not_brightness():
    images = torch.zeros(1, 2, 6, 8)
    images[:, 0, :, 4:] = 0.3
    edges = rendering.sobel(images + 0.2)
    assert_close(edges[0, 0], torch.tensor([0.0, 0, 0, 1, 1, 0, 0, 0]).expand(6, 8))
    assert edges[0, 1].max() < 1e-3


@pytest.mark.parametrize("soft_mask", [True, False])
def test_the_authors_mask_reads_only_the_most_present_part(soft_mask):
    encoder = SetTransformer(TransformerConfig(soft_mask=soft_mask), 5, 3)
    tokens, presence = torch.randn(1, 4, 5), torch.tensor([[0.2, 0.9, 0.5, 0]])
    codes, order = encoder(tokens, presence), torch.randperm(4)
    assert_close(encoder(tokens[:, order], presence[:, order]), codes)
    for part, matters in enumerate([soft_mask, True, soft_mask, False]):
        changed = tokens + (torch.arange(4) == part)[:, None]
        assert torch.allclose(encoder(changed, presence), codes, atol=1e-6) != matters


def test_weights_are_normalised_for_points_and_not_for_parts():
    poses, one = torch.randn(1, 1, 6), torch.ones(1, 1)
    votes = poses[..., None].repeat(1, 2, 1, 1)
    for presence, expected in [(1, -4.808), (0, -9.210)]:
        claims = claim_parts(exact_objects(votes, presence), poses, one)
        assert claims.log_likelihood.item() == pytest.approx(expected, abs=1e-3)
    points = claim_points(exact_objects(votes), poses[..., 2::3], one)
    assert points.log_likelihood.item() == pytest.approx(math.log((1e-4 + 1 / math.pi) / 2.01))


def test_the_sparsity_terms():
    sparsity, even = Sparsity(2, 0.35, 0.7, 0.2), torch.full((128, 32), 0.1)
    assert sparsity.of_prior(even, 10).item() == pytest.approx(0, abs=1e-6)
    assert sparsity.of_posterior(even).item() == pytest.approx(1.733, abs=1e-3)
    assert sparsity.of_posterior(torch.eye(32)).item() == pytest.approx(-0.2 * math.log(32))
    for batch in (128, 5):
        assert sparsity.of_prior(2 * even[:batch], 10) == pytest.approx(2 * 3.2**2 + 0.35 * 12.8**2)


def test_each_object_has_its_own_decoder_and_moves_its_votes_as_one():
    decoder = ObjectDecoder(ObjectConfig(objects=3), 8, 5, similarity=False).eval()
    codes = torch.randn(1, 1, 8).expand(1, 3, 8)
    before = decoder(codes)
    assert not torch.allclose(before.votes[:, 0], before.votes[:, 1], atol=0.01)
    decoder.whole.bias.data[1, :6] += 0.1
    after = decoder(codes)
    assert (after.votes != before.votes).flatten(2).any(2).tolist() == [[False, True, False]]
    move = matrix(after.pose[0, 1]) @ matrix(before.pose[0, 1]).inverse()
    assert_close(matrix(after.votes[0, 1].T), move @ matrix(before.votes[0, 1].T))


def test_refinement_finds_a_moved_object_and_never_loses_likelihood():
    votes = to_pose(torch.randn(8, 2, 6, 12), 2)
    objects = exact_objects(votes)._replace(std=torch.full((8, 2, 12), 0.05))
    poses = compose(torch.tensor([1, 0.05, 0.05, -0.05, 1, 0]), votes[:, 1].mT)
    presence = torch.rand(8, 12)
    refined = [refine(objects, poses, presence, steps) for steps in range(4)]
    claims = [claim_parts(each, poses, presence) for each in refined]
    assert all((each.log_likelihood > claims[0].log_likelihood).all() for each in claims[1:])
    assert_close(refined[-1].votes[:, 1].mT, poses, atol=0.01, rtol=0)
    assert (claims[-1].owners == 1).all()


def test_a_whole_claim_goes_to_the_object_that_agrees_best_over_the_present_parts():
    # Object 0 misses part 0 by 2. Object 1 misses part 1 by 1, and part 2 by 3.
    votes = torch.zeros(1, 2, 6, 3)
    votes[0, :, 0] = torch.tensor([[2.0, 0, 0], [0, 1, 3]])
    objects, poses = exact_objects(votes), torch.zeros(1, 3, 6)
    assert claim_whole(objects, poses, torch.ones(1, 3), 1).owners.tolist() == [[0] * 3]
    claims = claim_whole(objects, poses, torch.tensor([[1.0, 1, 0]]), sharpness=0.5)
    assert claims.owners.tolist() == [[1] * 3]
    weights = torch.tensor([-1, -0.25]).exp()
    assert_close(claims.shares[0, :, 0], weights / weights.sum())
    assert claims.log_likelihood.item() == pytest.approx(
        2 * math.log(weights.sum()) - 6 * math.log(2 * math.pi)
    )


def test_refinement_turns_and_scales_a_shape_onto_its_points():
    corners = torch.tensor([1, 1j, -1, -1j]) * 0.2
    votes = torch.zeros(1, 2, 6, 4)
    votes[0, :, 2::3] = torch.view_as_real(torch.stack([corners, corners + 5])).mT
    objects = exact_objects(votes)._replace(std=torch.full((1, 2, 4), 0.1))
    points = torch.view_as_real(torch.cat([corners * (1.2 + 0.3j) + 0.05, corners[:1]]))[None]
    refined = refine_shapes(objects, points, torch.tensor([[1.0, 1, 1, 1, 0]]), steps=8)
    assert_close(refined.votes[0, 0, 2::3].T, points[0, :4], atol=1e-3, rtol=0)
    assert refined.std[0, 0].max() < 0.01
    assert_close(refined.votes[0, 1], votes[0, 1], atol=1e-4, rtol=0)  # it claims nothing


def test_what_counts_for_nothing_gets_no_denormal_gradient():
    def denormal(values):
        return ((values != 0) & (values.abs() < torch.finfo().tiny)).any()

    votes = torch.linspace(0, 8, 200).view(1, 200, 1, 1).repeat(1, 1, 6, 1).requires_grad_()
    for claim in (claim_parts, partial(claim_whole, sharpness=1)):
        claims = claim(exact_objects(votes), torch.zeros(1, 1, 6), torch.ones(1, 1))
        assert not denormal(torch.autograd.grad(claims.log_likelihood, votes)[0])
    tokens = torch.randn(8, 4, 5, requires_grad=True)
    codes = SetTransformer(TransformerConfig(), 5, 3)(tokens, torch.eye(4).repeat(2, 1))
    assert not denormal(torch.autograd.grad(codes.square().sum(), tokens)[0])


def test_pooling_narrow_tokens_is_attention_on_the_widened_ones():
    encoder = SetTransformer(TransformerConfig(heads=2, code_width=12), 5, 3)
    tokens, presence, layer = torch.randn(2, 4, 5), torch.rand(2, 4), encoder.attention
    wide = encoder.widen(encoder.read(tokens, presence))
    pieces = layer.query(encoder.queries).expand(2, -1, -1), *layer.key_and_value(wide).chunk(2, 2)
    by_head = (each.unflatten(2, (2, 6)).transpose(1, 2) for each in pieces)
    read = torch.nn.functional.scaled_dot_product_attention(*by_head, presence.log()[:, None, None])
    assert_close(encoder(tokens, presence), layer.out(read.transpose(1, 2).flatten(2)))
