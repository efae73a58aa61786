import dataclasses

import numpy as np
import pytest
import torch
from samples import draw_bars
from torch.testing import assert_close

from capskit.core.task import Augmentation
from capskit.data import order
from capskit.data.examples import Examples
from capskit.data.order import epoch_draws, epoch_order, hold_out
from capskit.data.sources import read_data
from capskit.inputs.augment import DRAWS, augment, draws_for


def numbered(*counts):
    labels = torch.repeat_interleave(torch.tensor(counts))
    images = torch.arange(float(len(labels))).view(-1, 1, 1, 1)
    return Examples(images, labels, tuple(map(str, range(len(counts)))))


def test_holding_out_is_stratified_seeded_and_loses_nothing():
    examples = numbered(100, 50, 10, 1)
    rest, held = hold_out(examples, 0.1, 1000, seed=0)
    assert held.labels.bincount(minlength=4).tolist() == [10, 5, 1, 0]
    assert torch.equal(torch.cat([rest.inputs, held.inputs]).sort(0).values, examples.inputs)
    assert torch.equal(hold_out(examples, 0.1, 1000, seed=0)[1].inputs, held.inputs)
    assert not torch.equal(hold_out(examples, 0.1, 1000, seed=1)[1].inputs, held.inputs)
    assert len(hold_out(examples, 0.1, 7, seed=0)[1]) == 7


def test_every_class_stays_in_training():
    assert hold_out(numbered(2, 2, 1), 0.9, 1000, seed=0)[0].labels.tolist() == [0, 1, 2]
    assert list(map(len, hold_out(numbered(1, 1), 0.1, 1000, seed=0))) == [2, 0]


def test_order_and_draws_depend_on_the_seed_and_the_epoch_alone():
    for make in (lambda *key: epoch_order(50, *key), lambda *key: epoch_draws(50, DRAWS, *key)):
        first = make(0, 1)
        assert not torch.equal(make(1, 0), first)
        assert not torch.equal(make(0, 2), first)
        assert torch.equal(make(0, 1), first)


def test_an_image_is_augmented_alike_in_any_batch():
    images, draws = torch.rand(8, 3, 9, 13), epoch_draws(8, DRAWS, 0, 0)
    limits = Augmentation(shift=0.1, zoom=0.1, rotate=20, flip=True)
    assert_close(augment(images[5:6], draws[5:6], limits), augment(images, draws, limits)[5:6])


def test_whole_pixel_shifts_are_exact_even_and_within_reach():
    images = torch.zeros(2500, 1, 28, 28)
    images[:, :, 10, 20] = 0.7
    limits = Augmentation(shift=2 / 28, whole_pixels=True)
    moved = augment(images, epoch_draws(2500, DRAWS, 0, 0), limits)
    assert moved.unique().tolist() == images.unique().tolist()
    counts = (moved[:, 0, 8:13, 18:23] > 0).sum(0)
    assert counts.sum() == 2500
    assert 65 < counts.min() < counts.max() < 135


def test_a_quarter_turn_of_a_wide_image_keeps_distances():
    image = torch.zeros(1, 1, 9, 21)
    image[0, 0, 4, 13] = 1
    turned = augment(image, torch.tensor([[0, 0, 1.0, 0, 0]]), Augmentation(rotate=90))
    assert turned[0, 0, 1, 10] == pytest.approx(1, abs=1e-5)


def test_flips_mirror_left_and_right():
    images, draws = torch.rand(2, 1, 4, 6), torch.tensor([[-0.5], [0.5]]).expand(2, DRAWS)
    expected = torch.stack([images[0].flip(-1), images[1]])
    assert_close(augment(images, draws, Augmentation(flip=True)), expected)


def test_brightness_and_contrast_by_hand():
    draws = torch.zeros(1, DRAWS)
    draws[0, 5:7] = torch.tensor([-1, 1])
    changed = augment(
        torch.tensor([[[[0.3, 0.7]]]]), draws, Augmentation(brightness=0.1, contrast=0.5)
    )
    assert changed.flatten().tolist() == pytest.approx([0.1, 0.7])


def test_an_erased_patch_gets_the_mean_colour():
    image, draws = torch.rand(1, 3, 8, 12), torch.zeros(1, DRAWS)
    draws[0, 7:] = torch.tensor([-0.5, 0.5])
    expected = image.clone()
    expected[..., :4, 6:] = image.mean((2, 3), keepdim=True)
    assert_close(augment(image, draws, Augmentation(erase=0.5)), expected)


def test_a_warp_moves_each_part_of_an_image_by_its_own_draw():
    limits, image = Augmentation(warp=0.2), torch.arange(10.0).expand(1, 1, 10, 10)
    draws = torch.zeros(1, draws_for(limits))
    draws[0, DRAWS + 5] = 1  # across, at the second of four knots on both axes
    moved = (augment(image, draws, limits) - image)[0, 0]
    assert_close(moved[3::3, 3::3], torch.tensor([[2.0, 0, 0], [0, 0, 0], [0, 0, 0]]))
    assert 0 < moved[3, 5] < moved[3, 4] < 2


def test_what_comes_into_view_may_mirror_the_image():
    row, draws = torch.tensor([[[[1.0, 2, 3, 4]]]]), torch.zeros(1, DRAWS)
    draws[0, 0] = 0.99
    limits = Augmentation(shift=0.5, whole_pixels=True, reflect=True)
    assert augment(row, draws, limits).flatten().tolist() == [3, 4, 4, 3]


@pytest.mark.parametrize("seed", range(8))
def test_a_class_of_few_large_groups_is_still_validated(seed):
    examples = read_data(draw_bars(120, 0))["train"]
    numbers = np.where(examples.labels == 0, -1 - np.arange(120) // 30, np.arange(120))
    examples = dataclasses.replace(examples, groups=numbers.astype(str).astype(object))
    rest, held_out = order.hold_out(examples, 0.1, 100, seed)
    assert int((held_out.labels == 0).sum()) == 10
    assert len(rest) + len(held_out) == 120
    assert not set(rest.groups) & set(held_out.groups)
