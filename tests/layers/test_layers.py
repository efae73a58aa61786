import pytest
import torch
from samples import assert_near
from torch.testing import assert_close
from torch.utils import _pytree as pytree

from capskit import CapskitError, Capsules
from capskit.nn import CapsuleLinear, PrimaryCapsules, ReconstructionDecoder, margin_loss, squash
from capskit.routing import DynamicRouting


def test_weights_have_the_documented_layout_and_no_bias():
    assert [p.shape for p in CapsuleLinear(7, 4, 3, 5).parameters()] == [(7, 3, 5, 4)]
    assert [p.shape for p in CapsuleLinear(None, 4, 3, 5).parameters()] == [(3, 5, 4)]


def test_a_grid_is_flattened_and_both_masks_count():
    layer, grid = CapsuleLinear(24, 4, 3, 5), torch.randn(2, 2, 3, 4, 4)
    inner, outer = torch.rand(2, 2, 2, 3, 4) < 0.8
    expected = layer(grid.flatten(1, 3), (inner & outer).flatten(1)).pose
    assert torch.equal(layer(Capsules(grid, grid[..., 0], inner), outer).pose, expected)


def test_capsules_are_a_pytree():
    doubled = pytree.tree_map(lambda t: 2 * t, Capsules(torch.ones(1, 2, 3), torch.ones(1, 2)))
    assert (doubled.pose.sum(), doubled.activation.sum(), doubled.mask) == (12, 4, None)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_layers_route_in_float32(dtype):
    layer, poses = CapsuleLinear(7, 4, 3, 5).to(dtype), 300 * torch.randn(2, 7, 4, dtype=dtype)
    out = layer(poses)
    assert out.pose.dtype == out.activation.dtype == dtype
    assert torch.equal(out.pose, layer.float()(poses.float()).pose.to(dtype))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([torch.zeros(2, 6, 4)], r"expected poses \(batch, 7, 4\).*got \(2, 6, 4\)"),
        ([torch.zeros(2, 4, 7)], r"got \(2, 4, 7\)"),
        ([torch.zeros(7, 4)], r"got \(7, 4\)"),
        ([torch.zeros(2, 7, 4), torch.ones(2, 6, dtype=torch.bool)], r"\(2, 7\).*got \(2, 6\)"),
        ([torch.zeros(2, 7, 4), torch.ones(2, 7)], "must be bool"),
        ([Capsules(torch.zeros(2, 7, 4), torch.zeros(2))], "activation"),
        ([torch.zeros(2, 7, 4, dtype=torch.long)], "floating-point"),
        ([torch.zeros(2, 7, 4).double()], r"float64.*float32"),
        ([[1, 2]], "got list"),
    ],
)
def test_wrong_input_says_what_came_and_what_was_expected(arguments, message):
    with pytest.raises(CapskitError, match=message):
        CapsuleLinear(7, 4, 3, 5)(*arguments)


def test_wrong_sizes_are_refused():
    with pytest.raises(CapskitError, match="out_capsules must be"):
        CapsuleLinear(7, 4, 0, 5)
    with pytest.raises(CapskitError, match=r"DynamicRouting\(\)"):
        CapsuleLinear(7, 4, 3, 5, routing=DynamicRouting)
    for shape in [(1, 2, 9, 9), (1, 3, 9, 4), (3, 9, 9)]:
        with pytest.raises(CapskitError, match=r"\(batch, 3, height, width\) of at least 5x5"):
            PrimaryCapsules(3, 2, 4, 5)(torch.zeros(shape))
    with pytest.raises(CapskitError, match=r"\(batch, 3, 4\), but got \(2, 4, 3\)"):
        ReconstructionDecoder(3, 4, (1, 5, 5))(torch.zeros(2, 4, 3))


@pytest.mark.parametrize("weight_shape", [(7, 3, 5, 4), (3, 5, 4)])
def test_the_operations_of_votes_agree_with_the_dense_votes(weight_shape):
    poses, weight, mask = torch.randn(2, 7, 4), torch.randn(weight_shape), torch.rand(2, 7) < 0.6
    parents, shares = torch.randn(2, 3, 5), torch.rand(2, 7, 3)
    dense = (weight @ (poses * mask[..., None])[:, :, None, :, None]).squeeze(-1)
    layer = CapsuleLinear(7 if len(weight_shape) == 4 else None, 4, 3, 5)
    votes = layer.wire(Capsules(poses, torch.ones(2, 7), mask), weight, None)
    assert_near(votes.dense(), dense)
    assert_near(votes.dot(parents), (dense * parents[:, None]).sum(-1))
    assert_near(votes.distance(parents), (dense - parents[:, None]).norm(dim=-1) ** 2)
    assert_near(votes.pool(shares), (dense * shares[..., None]).sum(1))
    assert_near(votes.normalise(shares), shares.softmax(2) * mask[..., None])
    assert_near(
        votes.distance(parents, parents**2),
        ((dense / parents[:, None] - 1) * parents[:, None] ** 2).square().sum(-1),
    )
    assert votes.count().tolist() == mask.sum(1).tolist()
    assert torch.equal(votes.activation, mask.float())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_primary_capsule_is_one_types_channels_at_one_position(layout):
    layer = PrimaryCapsules(6, 2, 3, kernel_size=1, squash=lambda pose: pose)
    layer.conv.weight.data, layer.conv.bias.data = torch.eye(6)[..., None, None], torch.zeros(6)
    channel, y, x = torch.meshgrid(*map(torch.arange, (6.0, 4.0, 5.0)), indexing="ij")
    pose = layer((100 * channel + 10 * y + x)[None].contiguous(memory_format=layout)).pose
    assert pose.shape == (1, 4, 5, 2, 3)
    assert pose[0, 2, 4].tolist() == [[24, 124, 224], [324, 424, 524]]


def test_a_change_at_one_position_reaches_only_its_primary_capsules():
    layer, features = PrimaryCapsules(6, 2, 3, kernel_size=1), torch.randn(1, 6, 4, 5)
    before = layer(features)
    features[0, :, 1, 3] += 1
    changed = (layer(features).pose != before.pose).flatten(3).any(3)
    assert changed.nonzero().tolist() == [[0, 1, 3]]
    assert_close(before.activation, before.pose.norm(dim=-1))


@pytest.mark.parametrize(
    ("target", "kept"),
    [(None, [0, 0, 1]), (torch.tensor([0]), [1, 0, 0]), (torch.tensor([[1, 1, 0]]), [1, 1, 0])],
)
def test_the_decoder_sees_the_true_class_or_else_the_longest(target, kept):
    decoder = ReconstructionDecoder(3, 4, (1, 5, 6), hidden=(32,))
    pose = (torch.tensor([0.1, 0.2, 0.4])[None, :, None] * torch.ones(4)).requires_grad_()
    drawn = decoder(pose, target)
    assert_close(
        drawn, decoder.layers((pose * torch.tensor(kept)[:, None]).flatten(1)).view(1, 1, 5, 6)
    )
    drawn.sum().backward()
    assert pose.grad[0].any(1).tolist() == kept


@pytest.mark.parametrize(
    ("children", "hidden", "classes", "routing"),
    [
        (32, [], 100, {}),
        (32, [20], 10, {}),
        (32, [20, 20], 10, {}),
        (32, [], 10, {"reduce": "mean"}),
        (32, [20] * 4, 10, {"squash": "exponential"}),
        (None, [], 10, {}),
        (None, [], 100, {}),
        (None, [20], 10, {}),
        (None, [20, 20], 10, {"squash": "exponential"}),
        (None, [], 10, {"reduce": "mean"}),
    ],
    ids=str,
)
def test_the_initial_scale_lets_wide_and_stacked_layers_learn(children, hidden, classes, routing):
    prototypes, layers, dim = torch.randn(classes, 32, 16), [], 16
    for parents in [*hidden, classes]:
        layers.append(CapsuleLinear(children, dim, parents, 16, routing=DynamicRouting(**routing)))
        children, dim = children and parents, 16
    network = torch.nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), lr=0.03)

    def sample(count):
        labels = torch.randint(classes, (count,))
        return network(squash(prototypes[labels] + 0.3 * torch.randn(count, 32, 16))), labels

    for _ in range(120):
        out, labels = sample(32)
        optimiser.zero_grad()
        margin_loss(out.activation, labels).backward()
        optimiser.step()
    out, labels = sample(200)
    assert (out.activation.argmax(1) == labels).float().mean() > 0.9
