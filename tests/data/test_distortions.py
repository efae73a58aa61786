import math

import pytest
import torch
from torch.testing import assert_close

from capskit.core.task import Augmentation
from capskit.data.examples import unlabelled
from capskit.inputs import distortions


@pytest.mark.parametrize("shape", [(3, 16, 20), (1, 8, 8), (1, 3, 16, 16), (2, 32)])
def test_scrambling_moves_every_patch_whole(shape):
    inputs = torch.arange(5.0 * math.prod(shape)).view(5, *shape)
    found = distortions.scrambled(unlabelled(inputs), 0).inputs
    assert torch.equal(found.flatten(2).sort(2).values, inputs.flatten(2))
    assert (found != inputs).all()
    assert (found.diff(dim=-1) == 1).float().mean() > 0.7
    assert not torch.equal(found[0] - inputs[0], found[1] - inputs[1])


def test_scrambling_leaves_padding_at_the_end():
    words = torch.tensor([[2, 3, 4, 5, 0], [7, 0, 0, 0, 0], [0, 0, 0, 0, 0]])
    found = distortions.scrambled(unlabelled(words, "text"), 0).inputs
    assert (found[0, :4] != words[0, :4]).all()
    assert (found[0, 4], found[1:].tolist()) == (0, words[1:].tolist())


def test_signals_are_stretched_in_turn():
    ramps = torch.arange(10.0).view(1, 10, 1).repeat(2, 1, 1)
    ramps[:, 8:] = torch.nan
    found = distortions.stretched(unlabelled(ramps, "signal"), 0.25).inputs[..., 0]
    assert (~found.isnan()).sum(1).tolist() == [10, 6]
    assert found.nanmean(1).tolist() == pytest.approx([3.5, 3.5])
    framed = distortions.stretched(unlabelled(torch.arange(11.0).expand(2, 1, -1)), 0.25).inputs
    assert (framed[:, 0, 6] - framed[:, 0, 5]).tolist() == pytest.approx([1 / 1.25, 1 / 0.75])


def test_a_full_move_goes_to_either_end_and_keeps_slices_together():
    volumes = torch.zeros(300, 1, 2, 9, 9)
    volumes[..., 4, 7] = 1
    found = distortions.moved(unlabelled(volumes), Augmentation(rotate=90), 0, fully=True).inputs
    assert_close(found[:, 0, 0], found[:, 0, 1])
    assert set(found[:, 0, 0].flatten(1).argmax(1).tolist()) == {1 * 9 + 4, 7 * 9 + 4}


def test_affine_copies_keep_their_ink_and_fill_the_published_ranges():
    dots = torch.zeros(2000, 3, 40, 40)
    for plane, (y, x) in enumerate([(12, 12), (12, 26), (26, 12)]):
        dots[:, plane, y : y + 2, x : x + 2] = 1
    found = distortions.affine(unlabelled(dots), 0).inputs
    ink, axis = found.sum((2, 3)), torch.arange(40.0)
    places = torch.stack([found.sum(2) @ axis, found.sum(3) @ axis], 1) / ink[:, None]
    forward = (places[..., 1:] - places[..., :1]) / 14
    assert (ink / (4 * forward.det()[:, None])).min() > 0.7
    turn = torch.atan2(forward[:, 1, 0], forward[:, 1, 1]).rad2deg()
    assert turn.aminmax() == pytest.approx((-20, 20), abs=1)
    assert forward[:, 1].norm(dim=1).aminmax() == pytest.approx((0.8, 1.2), abs=0.03)
    assert places.aminmax() == pytest.approx((0.5, 38.5), abs=0.6)
