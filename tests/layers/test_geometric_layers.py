"""Turn, shift or scale the input, and the poses follow while the scores stay."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import capskit
from capskit import Capsules
from capskit.core import angles
from capskit.core.pose_votes import PoseVotes
from capskit.nn import GeometricParts, GeometricRouting, GeometricVotes
from capskit.nn.geometric import frames

MOTIONS = [(0, 0, 0.7, 0), (31.5, -12, 0, 0), (0, 0, 0, 0.6), (5, 40, -2.4, -0.3)]


def moved(poses, motion):
    """Poses `(..., 4)` after the whole image is scaled, turned and shifted."""
    motion = poses.new_tensor(motion)
    return torch.cat([frames.place(motion, poses[..., :2]), poses[..., 2:] + motion[2:]], -1)


def assert_same_poses(actual, expected, pixels=1e-3, radians=1e-3):
    assert_close(actual[..., :2], expected[..., :2], atol=pixels, rtol=0)
    turn = actual[..., 2] - expected[..., 2]
    assert torch.atan2(turn.sin(), turn.cos()).abs().max() <= radians
    assert_close(actual[..., 3], expected[..., 3], atol=1e-3, rtol=0)


def blobs(side=48):
    """A smooth colour pattern, well inside a black image."""
    pattern = F.interpolate(torch.rand(1, 3, 6, 6).double(), 18, mode="bicubic").clamp(0, 1)
    return F.pad(pattern, ((side - 18) // 2,) * 4)


def assert_same_parts(found, expected_poses, expected_features):
    parts, features = found
    order = torch.cdist(expected_poses[0, :, :2], parts.pose[0, :, :2]).argmin(1)
    assert len(order.unique()) == parts.pose.shape[1] > 30
    assert_same_poses(parts.pose[:, order], expected_poses)
    assert_close(features[:, order], expected_features, atol=1e-4, rtol=0)


def test_a_pose_turns_anticlockwise_as_the_image_is_seen():
    pose = torch.tensor([10, 20, math.pi / 2, math.log(2)])
    assert_close(frames.place(pose, torch.tensor([1.0, 0])), torch.tensor([10.0, 18]))
    assert_close(frames.locate(pose, torch.tensor([10.0, 18])), torch.tensor([1.0, 0]))


def test_sampling_reads_pixels_at_their_centres():
    image = torch.rand(1, 2, 5, 5)
    for quarter in range(4):
        pose = torch.tensor([[[2.5, 2.5, quarter * math.pi / 2, 0]]])
        samples = frames.sample(image, pose, frames.square_offsets(5, 1))
        assert_close(samples[:, 0].mT.unflatten(2, (5, 5)), image.rot90(-quarter, (2, 3)))


@pytest.mark.parametrize("quarter", [1, 2, 3])
def test_parts_follow_a_turn(quarter):
    layer, image = GeometricParts(3, 16).double().eval(), blobs()
    parts, features = layer(image)
    centred = moved(parts.pose, (-24, -24, 0, 0))
    expected = moved(centred, (24, 24, quarter * math.pi / 2, 0))
    assert_same_parts(layer(image.rot90(quarter, (2, 3))), expected, features)


def test_parts_follow_a_shift():
    layer, image = GeometricParts(3, 16).double().eval(), blobs()
    parts, features = layer(image)
    shifted = layer(F.pad(image, (9, 0, 3, 0)))
    assert_same_parts(shifted, moved(parts.pose, (9, 3, 0, 0)), features)


def test_parts_follow_a_change_of_scale():
    layer, large = GeometricParts(3, 16).double().eval(), F.interpolate(blobs(), scale_factor=2)
    parts, features = layer(F.interpolate(large, 48, mode="bilinear", antialias=True))
    assert_same_parts(layer(large, scale=2), moved(parts.pose, (0, 0, 0, math.log(2))), features)


def test_a_blank_image_has_no_parts_and_bad_shapes_are_named():
    layer = GeometricParts(1, 8).eval()
    assert not layer(torch.full((2, 1, 20, 20), 0.4))[0].activation.any()
    with pytest.raises(capskit.CapskitError, match=r"\(batch, 1, height, width\)"):
        layer(torch.rand(2, 3, 20, 20))


def random_votes(motion=(0, 0, 0, 0)):
    torch.manual_seed(1)
    layer, features = GeometricVotes(8, 3).double(), torch.randn(2, 60, 8).double()
    poses = torch.rand(2, 60, 4).double() * torch.tensor([30, 30, math.tau, 0.2])
    with torch.no_grad():
        return layer(Capsules(moved(poses, motion), torch.ones(2, 60).double()), features)


@pytest.mark.parametrize("motion", MOTIONS)
def test_votes_follow_their_children(motion):
    before, after = random_votes(), random_votes(motion)
    assert_same_poses(after.pose, moved(before.pose, motion))
    assert_close((after.type, after.weight), (before.type, before.weight))
    assert_close(after.variance, before.variance * math.exp(2 * motion[3]))


@pytest.mark.parametrize("iterations", [0, 1, 3])
@pytest.mark.parametrize("motion", MOTIONS)
def test_parents_follow_their_votes(motion, iterations):
    routing = GeometricRouting(iterations, most=12)
    before, after = routing(random_votes()), routing(random_votes(motion))
    assert before.activation.min() > 0
    assert torch.equal(after.type, before.type)
    assert_same_poses(after.pose, moved(before.pose, motion), pixels=0.05, radians=0.02)
    assert_close(after.activation, before.activation, atol=2e-3, rtol=0)


def sure_votes(poses, types):
    """One vote of each child, which is sure of its type and its angle."""
    pose, ones = poses[None, :, None], torch.ones(1, len(poses), 1)
    belief = angles.turn(8 * torch.eye(2 * angles.HARMONICS)[0], pose[..., 2])
    types = torch.tensor(types)[None, :, None]
    return PoseVotes(ones[..., 0], types, ones, pose, ones, belief, 0 * pose[..., :2])


def test_routing_finds_two_parents_of_one_type_and_leaves_strays_to_none():
    wholes = torch.tensor([[20, 20, 0.5, 0], [50, 24, -2, 0.2]])
    agreeing = wholes.repeat_interleave(20, 0) + 0.02 * torch.randn(40, 4)
    strays = torch.tensor([[90.0, 10, 0, 0], [10, 90, 1, 0]])
    parents = GeometricRouting()(sure_votes(torch.cat([agreeing, strays]), [1] * 42))
    found = (parents.activation[0] > 0.5).nonzero()[:, 0]
    found = found[parents.pose[0, found, 0].argsort()]
    assert parents.type[0, found].tolist() == [1, 1]
    assert_close(parents.pose[0, found], wholes, atol=0.03, rtol=0)
    shares = parents.shares[0][:, found]
    assert min(shares[:20, 0].min(), shares[20:40, 1].min()) > 0.9
    assert max(shares[:20, 1].max(), shares[20:, 0].max(), shares[40:].max()) < 1e-3
    assert parents.shares.sum(2).max() < 1


def test_votes_that_disagree_on_the_angle_make_a_weaker_parent():
    agreeing = torch.tensor([20.0, 20, 0, 0]).repeat(24, 1)
    scattered = agreeing.index_put((torch.arange(24), torch.tensor(2)), torch.arange(24) / 3.82)
    one, other = (GeometricRouting()(sure_votes(each, [0] * 24)) for each in (agreeing, scattered))
    assert other.activation.max() < one.activation.max() - 0.1


def test_coherence_falls_when_some_parts_are_out_of_place():
    in_place = torch.tensor([20.0, 20, 0, 0]).repeat(24, 1)
    moved_aside = in_place + torch.tensor([5.0, 0, 2, 0]) * (torch.arange(24) < 8)[:, None]
    routing, coherence = GeometricRouting(), []
    for votes in (sure_votes(each, [0] * 24) for each in (in_place, moved_aside)):
        coherence.append(float(routing.coherence(votes, routing(votes))[0, 0]))
    # The eight votes, 5 pixels off, each weigh exp(-5² / (2 * 4²)), and agree with nothing.
    assert coherence == pytest.approx([1, 16 / (16 + 8 * math.exp(-25 / 32))], abs=0.01)


def test_the_loss_of_a_vote_teaches_it_the_pose_of_its_parent():
    layer, features = GeometricVotes(4, 1), torch.randn(1, 4).expand(16, -1)
    parents = torch.randn(16, 4) * torch.tensor([20, 20, 2, 0.2])
    children = torch.stack(
        [moved(torch.tensor([5, -3, 1, 0.0]), each.tolist()) for each in parents]
    )
    optimiser = torch.optim.Adam(layer.parameters(), 0.003)
    for step in range(200):
        optimiser.param_groups[0]["lr"] = 0.003 * (1 - step / 200)
        optimiser.zero_grad()
        layer.pose_loss(children, features, torch.zeros(16).long(), parents).mean().backward()
        optimiser.step()
    votes = layer(Capsules(children[None], torch.ones(1, 16)), features[None])
    miss = votes.pose[0, :, 0] - parents
    assert miss[:, :2].abs().max() < 0.3
    assert miss[:, 2].cos().min() > 0.99


def test_an_empty_batch_passes_through_all_three_layers():
    parts, features = GeometricParts(3, 8).eval()(torch.zeros(0, 3, 24, 24))
    with torch.no_grad():
        objects = GeometricRouting()(GeometricVotes(8, 2)(parts, features))
    assert (len(features), features.shape[2], len(objects.pose)) == (0, 8, 0)
