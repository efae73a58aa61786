"""The recipes that rerun the papers' claims."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, draw_bars, write_affnist, write_bars
from torch.testing import assert_close

import capskit
from capskit.core.task import Augmentation, Batch
from capskit.data.datasets import constellations
from capskit.data.sources import read_data
from capskit.experiments.papers import adversarial, multimnist
from capskit.experiments.papers.reproduce import EXPERIMENTS
from capskit.experiments.papers.slow_pairs import best_explaining_pair
from capskit.experiments.trial import Trial
from capskit.models.overlay import pairs_within
from capskit.nn import margin_loss
from capskit.runs.budget import Budget

WITH_FIGURES = {"multimnist", "affine", "capsnet-ablation", "adversarial"}
ELSEWHERE = {"scenes", "cells", "faces", "segcaps"}  # with the tests of objects and of masks


@pytest.mark.parametrize("name", [name for name in EXPERIMENTS if name not in ELSEWHERE])
def test_every_recipe_has_a_quick_form(name, command, monkeypatch):
    monkeypatch.setattr(constellations, "_SIZES", {"train": 500, "validation": 20, "test": 20})
    images, labels = draw_bars(54, 0)
    np.savez("tiny.npz", x=images, y=labels, angle=np.arange(54) // 3 * 20)
    data = () if name == "constellations" else ("--data", "tiny.npz")
    status, out, err = command("reproduce", name, *data, "--quick", "--out", "out")
    assert (status, "figures mean nothing" in err) == (0, True)
    assert "Each run had 1 epoch." in out
    if name in WITH_FIGURES:
        [figure] = Path("out").glob("*.png")
        assert Image.open(figure).width > 600
        assert "cnn" in out.partition("(paper)")[0]
    assert command("reproduce", name, *data, "--out", "out", "--resume")[1][:200] == out[:200]


def test_pairs_have_two_classes_and_each_capsule_redraws_its_own_image():
    batch = Batch(torch.rand(12, 1, 8, 8), torch.arange(12) % 3)
    pairs = pairs_within(batch)
    assert pairs.flags(3).sum(1).tolist() == [2] * 12
    partners = [(batch.x == each).all((1, 2, 3)).nonzero().item() for each in pairs.singles[1]]
    assert torch.equal(batch.target[partners], pairs.labels[1])
    assert_close(pairs.x, (batch.x + batch.x[partners]).clamp(max=1))

    model = capskit.create_model("compact", input_shape=(1, 8, 8), num_classes=3).eval()
    output = model(pairs.x)
    errors = [
        (model.decoder(output.pose, labels) - images).square().sum() / 12
        for images, labels in zip(*pairs, strict=True)
    ]
    expected = margin_loss(output.scores, pairs.flags(3)) + 0.0005 * sum(errors)
    assert_close(model.loss_of_pairs(pairs), expected)


def test_overlaid_images_are_learned_and_right_only_if_both_are(bars):
    splits, shifts = read_data(bars), Augmentation(shift=1 / 12, whole_pixels=True)
    pairs = multimnist.overlaid(splits["test"], shifts, 0)
    data, settings = {"train": splits["train"], "validation": pairs}, TINY | {"overlay": True}
    result = capskit.train(data, out="compact", epochs=15, set=settings)
    output = (model := capskit.load("compact"))(pairs.inputs)
    longest = output.scores.topk(2).indices
    trial = Trial("", {"train": splits["train"], "test": pairs}, Path(), Budget(), 0, "cpu", None)
    first, second = (model.decoder(output.pose, each)[0, 0] for each in longest.T)
    red, _, blue = multimnist._redrawn(trial)[0].tiles[1].values
    assert_close((red, blue), (first, 0.15 * first + 0.85 * second))
    assert result["accuracy"] == pairs.labels.gather(1, longest).all(1).sum().item() / 30 > 0.7
    assert all(len(each["label"]) == 2 for each in capskit.predict("compact", draw_bars(3, 0)[0]))
    with pytest.raises(capskit.CapskitError, match="overlaid ones"):
        capskit.train(bars, epochs=1, set=settings)


def test_the_real_affnist_is_read_and_generated_images_are_called_otherwise(command):
    write_bars(Path("digits28"), side=28)
    write_affnist("test.mat", 9, 0)
    line = "reproduce", "affine", "--data", "digits28", "--quick", "--out", "out", "--json"
    assert json.loads(command(*line)[1])["tested_on"] == "affNIST-like images"
    result = json.loads(command(*line, "--resume", "--test", "test.mat")[1])
    assert (result["tested_on"], result["examples"]) == ("the given images", 9)
    expected = capskit.evaluate("out/cnn", "test.mat")["accuracy"]
    assert result["models"]["cnn"]["affine_at_best"] == expected
    assert "40x40 grey" in command(*line, "--resume", "--test", "digits28")[2]
    assert "takes no --test" in command("reproduce", "multimnist", "--test", "test.mat")[2]


def test_attacks_keep_to_their_size_and_more_steps_do_more(trained, bars):
    model, (x, labels) = capskit.load(trained), read_data(bars)["test"].batch(slice(None))

    def lead(images):
        scores = model(images).scores.log()
        true = scores.gather(1, labels[:, None])[:, 0]
        return (true - scores.scatter(1, labels[:, None], -99).amax(1)).mean()

    once, often = (adversarial.attack(model, x, labels, 0.2, steps) for steps in (1, 10))
    for changed in (once, often):
        assert (changed - x).abs().max().item() == pytest.approx(0.2)
        assert 0 <= changed.min() <= changed.max() <= 1
    assert lead(often) < lead(once) < lead(x) - 0.3


def test_the_papers_cnn_at_full_size():
    with torch.device("meta"):
        model = capskit.create_model("paper-cnn", input_shape=(1, 28, 28), num_classes=10)
    assert sum(each.numel() for each in model.parameters()) == 35_445_522


def test_slow_inference_keeps_the_pair_that_redraws_the_image():
    """Each class draws one row. The scores are in doubt, and put a wrong class second."""
    model = capskit.create_model("compact", input_shape=(1, 8, 8), num_classes=4).eval()
    rows = torch.eye(8)[:4, None, :, None].expand(-1, -1, -1, 8)
    model.decoder.forward = lambda pose, label: rows[label] + 0 * pose.sum()
    scores = torch.tensor([[0.9, 0.5, 0.45, 0.1], [0.9, 0.8, 0.2, 0.1]])
    model.forward = lambda _: capskit.Output(scores, torch.ones(2, 4, 16))
    images = (rows[0] + rows[2]).expand(2, -1, -1, -1)
    assert best_explaining_pair(model, images).tolist() == [[0, 2], [0, 1]]
