import pytest
import torch
from samples import TINY_CONSTELLATION
from torch.testing import assert_close

import capskit
from capskit.data.datasets.constellations import generate
from capskit.experiments.papers.constellations import by_nearness
from capskit.models.autoencoders.layers.claims import claim_points
from capskit.objectives.structure import segmentation_accuracy


def test_scenes_hold_two_squares_and_a_triangle():
    scenes = generate(3200, seed=0)
    points, present = scenes.inputs[..., :2], scenes.inputs[..., 2] > 0
    assert (points.min(), points.max()) == (-1, 1)
    assert torch.equal(present, scenes.labels >= 0)
    assert (~present.any(1)).float().mean() == pytest.approx(1 / 8, abs=0.02)
    assert len(scenes.labels[:, 0].unique()) == 4  # the order is shuffled
    square = [1, 1, 1, 1, 2, 2]
    for label, squared_sides in enumerate([square, [1, 1.25, 1.25], square]):
        shapes = points[scenes.labels == label].view(-1, 3 if label == 1 else 4, 2)[:50]
        sides = torch.stack([torch.pdist(shape).square().sort().values for shape in shapes])
        assert_close(
            sides / sides[:, :1],
            torch.tensor(squared_sides).float().expand_as(sides),
            atol=1e-3,
            rtol=0,
        )
    lumped = segmentation_accuracy(torch.zeros_like(scenes.labels), scenes.labels)
    assert lumped == pytest.approx(0.61, abs=0.015)


def test_segmentation_is_matched_in_each_scene_and_skips_absent_points():
    labels = torch.tensor([[0, 0, 1, 1, -1], [2, 2, 2, 1, 1], [-1] * 5])
    assert (
        segmentation_accuracy(torch.tensor([[0, 0, 2, 2, 0], [2, 2, 2, 0, 0], [1] * 5]), labels)
        == 1
    )
    assert segmentation_accuracy(torch.zeros_like(labels), labels) == 5 / 9


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_order_and_absent_points_do_not_count_and_an_empty_scene_is_finite(preset):
    model = capskit.create_model(
        "constellation", input_shape=(11, 3), preset=preset, views=1, **TINY_CONSTELLATION
    ).eval()
    scenes, order = generate(20, seed=1).inputs, torch.randperm(11)
    scenes[0, :, 2] = 0
    out, other = model(scenes), scenes[:, order]
    other[..., :2][other[..., 2] == 0] = torch.nan
    assert_close(model(other).scores, out.scores)
    assert_close(model(other).loss, out.loss)
    assert torch.equal(model(other).owners, out.owners[:, order])
    with torch.autocast("cpu", torch.float16):
        trained = model.train()(scenes).loss
    (out.loss + trained / 1024).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_it_learns_to_tell_shapes_apart():
    data = {"train": generate(64 * 120, seed=0), "validation": generate(300, seed=1)}
    settings = {"blocks": 1, "width": 16, "batch_size": 64, "lr": 0.01}
    result = capskit.train(data, model="constellation", epochs=1, set=settings)
    scenes = data["validation"]
    assert result["accuracy"] > segmentation_accuracy(by_nearness(scenes), scenes.labels) > 0.8


def test_more_views_never_give_a_less_likely_parse():
    scenes, likelihoods = generate(40, seed=1).inputs, []
    points, presence = scenes[..., :2] * scenes[..., 2:], scenes[..., 2]
    for views in (1, 4):
        torch.manual_seed(0)
        options = {**TINY_CONSTELLATION, "views": views}
        model = capskit.create_model("constellation", input_shape=(11, 3), **options).eval()
        parse = model._likeliest_parse(points, presence)
        likelihoods.append(claim_points(parse, points, presence).log_likelihood)
    assert (likelihoods[1] >= likelihoods[0] - 1e-4).all()
    assert likelihoods[1].mean() > likelihoods[0].mean()
