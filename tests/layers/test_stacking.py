"""Adding and joining capsules, and stacks of routed layers that learn."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from capskit import CapskitError, Capsules
from capskit.nn import (
    CapsuleConv2d,
    CapsuleLinear,
    CapsuleNorm,
    CapsuleResidual,
    PrimaryCapsules,
    margin_loss,
)
from capskit.reporting.findings.couplings import coupling_entropy
from capskit.routing import DynamicRouting


def window():
    return CapsuleConv2d(4, 8, 4, 8, 3, padding="same")


def test_a_sum_adds_poses_and_is_as_present_as_either_term():
    first = Capsules(torch.tensor([[[1.0], [2.0]]]), torch.tensor([[0.5, 0.2]]))
    second = Capsules(
        torch.tensor([[[3.0], [torch.nan]]]),
        torch.tensor([[0.75, torch.nan]]),
        torch.tensor([[True, False]]),
    )
    total = first + second
    assert_close(total.pose, torch.tensor([[[4.0], [2.0]]]))
    assert_close(total.activation, torch.tensor([[0.75, 0.2]]))
    assert total.mask is None
    assert (second + second).mask.tolist() == [[True, False]]


def test_joining_keeps_the_types_in_order_with_their_masks():
    first = Capsules(torch.randn(2, 5, 1, 4), torch.rand(2, 5, 1))
    second = Capsules(torch.randn(2, 5, 3, 4), torch.rand(2, 5, 3), torch.rand(2, 5, 3) < 0.5)
    joined = Capsules.cat([first, second])
    assert torch.equal(joined.pose[:, :, 1:], second.pose)
    assert torch.equal(joined.activation[:, :, :1], first.activation)
    assert joined.mask[:, :, 0].all()
    assert torch.equal(joined.mask[:, :, 1:], second.mask)


def test_shapes_that_do_not_fit_are_named():
    small, large = (Capsules(torch.zeros(1, n, 2, 4), torch.zeros(1, n, 2)) for n in (3, 5))
    for call in (lambda: small + large, lambda: Capsules.cat([small, large])):
        with pytest.raises(CapskitError, match=r"\(1, 3, 2, 4\).*\(1, 5, 2, 4\)"):
            call()
    with pytest.raises(CapskitError, match=r"got \(1, 3, 2, 4\)"):
        CapsuleNorm(4, 2)(small)


def test_the_norm_undoes_any_scale_and_ignores_padding():
    poses, norm = torch.randn(2, 5, 3, 4), CapsuleNorm(3, 4)
    assert_close(norm(1e-5 * poses).pose, norm(poses).pose)
    mask = (torch.arange(3) < 2).expand(2, 5, 3)
    padded = Capsules(poses.where(mask[..., None], torch.nan), torch.ones(2, 5, 3), mask)
    assert_close(norm(padded).pose[:, :, :2], CapsuleNorm(2, 4)(poses[:, :, :2]).pose)
    assert_close(norm(padded.pose, mask).pose, norm(padded).pose)


def test_a_residual_block_keeps_its_mask_and_needs_a_layer_that_keeps_the_shape():
    poses, mask = torch.randn(2, 3, 3, 4, 8), torch.rand(2, 3, 3, 4) < 0.5
    out = CapsuleResidual(window())(poses.where(mask[..., None], torch.nan), mask)
    assert torch.equal(out.mask, mask)
    assert out.pose.isfinite().all()
    with pytest.raises(CapskitError, match="keeps the shape"):
        CapsuleResidual(CapsuleConv2d(4, 8, 2, 8, 1))(poses)


def test_primary_capsules_keep_the_grid_with_same_padding():
    out = PrimaryCapsules(1, 2, 4, (3, 5), padding="same")(torch.rand(1, 1, 6, 7))
    assert out.pose.shape == (1, 6, 7, 2, 4)


def test_a_stack_that_has_vanished_says_so_once_with_the_remedy(caplog):
    stack = nn.Sequential(*(window() for _ in range(8)))
    for _ in range(2):
        out = stack(torch.randn(2, 4, 4, 4, 8) / 8)
    assert out.activation.max() < 1e-6
    [warning] = caplog.messages
    assert "vanished" in warning
    assert "CapsuleResidual" in warning


@pytest.mark.parametrize("depth", [5, 12])
@pytest.mark.parametrize(
    "block",
    [lambda: nn.Sequential(window(), CapsuleNorm(4, 8)), lambda: CapsuleResidual(window())],
    ids=["norm", "residual"],
)
def test_either_remedy_carries_activations_and_gradients_through(block, depth, caplog):
    stack = nn.Sequential(*(block() for _ in range(depth)))
    poses = (torch.randn(2, 4, 4, 4, 8) / 8).requires_grad_()
    out = stack(poses)
    out.pose[..., 0].mean().backward()
    assert 0.3 < out.activation.mean() < 0.9
    assert 1e-4 < poses.grad.abs().max() < 100
    assert not caplog.messages


def test_the_margin_loss_of_a_grid_is_the_mean_over_its_positions():
    lengths, labels = torch.rand(2, 3, 4, 5), torch.randint(5, (2, 3, 4))
    each = [margin_loss(lengths[:, y, x], labels[:, y, x]) for y in range(3) for x in range(4)]
    assert_close(margin_loss(lengths, labels), torch.stack(each).mean())
    assert_close(margin_loss(lengths, nn.functional.one_hot(labels, 5)), torch.stack(each).mean())
    with pytest.raises(CapskitError, match="classes last"):
        margin_loss(lengths.movedim(3, 1), labels)
    absent = margin_loss(torch.full((1, 2, 1), 0.6), torch.zeros(1, 2, dtype=torch.long))
    assert absent.item() == pytest.approx(0.125)


@pytest.mark.parametrize(("children", "temperature"), [(40, 0.025), (400, 0.0025)])
def test_the_automatic_temperature_is_a_quarter_of_parents_over_children(children, temperature):
    layers = [
        CapsuleLinear(children, 8, 4, 16, routing=DynamicRouting(temperature=each, vote_scale=1))
        for each in ("auto", temperature, 1)
    ]
    for layer in layers:
        layer.load_state_dict(layers[1].state_dict())
    poses = torch.randn(3, children, 8) * children**0.5 / 3
    assert_close(layers[0](poses).pose, layers[1](poses).pose)
    sharp, _, flat = (coupling_entropy(nn.Sequential(each), poses)["0"][-1] for each in layers)
    assert 1 - sharp > max(0.05, 20 * (1 - flat))


@pytest.mark.parametrize("agreement", ["squashed", "unit", "cosine"])
def test_a_new_layer_with_a_temperature_is_not_saturated(agreement):
    routing = DynamicRouting(temperature="auto", agreement=agreement)
    children = nn.functional.normalize(torch.randn(8, 512, 8), dim=2) * 0.9
    assert 0.001 < CapsuleLinear(512, 8, 10, 16, routing=routing)(children).activation.mean() < 0.7
