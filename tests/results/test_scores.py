"""Metrics, copies between splits, probabilities and novelty."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from samples import TINY, TINY_FLAGS, TINY_SEQUENCE, draw_bars, reviews, write_photos

import capskit
from capskit.data.copies import copies_within, grouped_with_copies
from capskit.data.order import hold_out
from capskit.data.sources import read_data
from capskit.inputs.registry import unfitted
from capskit.objectives import probabilities
from capskit.objectives.scored import Scored


def test_the_metrics_of_a_worked_example():
    model = capskit.create_model("cnn", input_shape=(1, 8, 8), num_classes=2)
    second = torch.tensor([0.1, 0.3, 0.7, 0.42, 0.9])
    scores, labels = torch.stack([1 - second, second], 1), torch.tensor([0, 0, 0, 1, 1])
    scored = Scored(scores, scores.argmax(1), labels, classes=model.classes)
    accuracy, metrics = model.objective.metrics(scored)
    assert accuracy == 0.6
    assert metrics["auc"] == pytest.approx(5 / 6)
    assert metrics["macro_f1"] == pytest.approx((2 / 3 + 1 / 2) / 2)
    assert metrics["specificity"] == pytest.approx({"0": 1 / 2, "1": 2 / 3})
    assert metrics["accuracy_interval"] == pytest.approx([0.2307, 0.8824], abs=1e-4)
    # The bins hold 0.9 twice, both right; 0.7 twice, one right; and 0.58, wrong.
    assert metrics["calibration_error"] == pytest.approx((0.2 + 0.4 + 0.58) / 5, abs=1e-5)


@pytest.mark.parametrize("multi_label", [False, True])
def test_calibration_undoes_overconfidence(multi_label):
    logits = 2 * torch.randn(4000, 4)
    squash = torch.sigmoid if multi_label else lambda each: each.softmax(1)
    truth = squash(logits)
    flags = torch.rand(4000, 4) < truth if multi_label else truth.multinomial(1) == torch.arange(4)
    weights = probabilities.fit_weights(scores := squash(2 * logits), flags, multi_label)
    mended = squash(probabilities.logits_of(scores, weights))
    assert (mended - truth).abs().mean() < 0.012 < (scores - truth).abs().mean() / 4


def test_a_few_right_answers_give_no_certainty():
    scores, flags = torch.tensor([[0.9, 0.1]] * 8), torch.tensor([[True, False]] * 8)
    weights = probabilities.fit_weights(scores, flags, False)
    assert probabilities.logits_of(scores, weights).softmax(1)[0, 0] == pytest.approx(0.9, abs=0.01)


def test_near_copies_in_the_test_split_are_counted_paired_and_left_out(command):
    write_photos("data/train", 40, 0)
    write_photos("data/test", 10, 1)
    Image.open("data/train/dark/0-2.png").resize((50, 50)).save("data/test/dark/resized.jpg")
    shutil.copy("data/train/light/0-5.png", "data/test/light/same.png")
    status, out, _ = command("train", "data", "--epochs", 1, *TINY_FLAGS, "--out", "run")
    assert (status, "has seen 2 of the" in out, "on 10 test examples" in out) == (0, True, True)
    metrics = capskit.evaluate("run", "data")["metrics"]
    pairs = [[Path(name).name for name in each.values()] for each in metrics["seen_pairs"]]
    assert pairs == [["resized.jpg", "0-2.png"], ["same.png", "0-5.png"]]
    for name in ("dark/resized.jpg", "light/same.png"):
        Path("data/test", name).unlink()
    rest = capskit.evaluate("run", "data")
    assert (rest["accuracy"], "seen" in rest["metrics"]) == (metrics["unseen_accuracy"], False)
    assert "resized.jpg" in Path(capskit.report("run")["path"]).read_text()


def test_a_checkpoint_alone_knows_nothing_of_single_examples(trained, bars):
    shutil.copy(trained / "model.safetensors", "shared.safetensors")
    training = read_data(bars)["train"]
    result = capskit.evaluate("shared.safetensors", {"test": training})
    assert (result["examples"], "seen" in result["metrics"]) == (len(training), False)
    assert not [it for it in load_file("shared.safetensors").values() if it.shape[:1] == (135,)]


def test_texts_are_copies_whatever_their_case_and_punctuation():
    test = ["A GOOD film, no 4!", "a good film no 400"], ["good"] * 2
    result = capskit.train({"train": reviews(30), "test": test}, epochs=1, set=TINY_SEQUENCE)
    [pair] = result["metrics"]["seen_pairs"]
    assert pair == {"example": "A GOOD film, no 4!", "original": "a good film no 4"}


@pytest.mark.parametrize("seed", range(3))
def test_the_hold_out_keeps_copies_together(seed):
    write_photos("data", 30, seed)
    for path in list(Path("data").rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=90)
    photos = read_data("data")["train"]
    copies = copies_within(unfitted(photos).sketches(photos))
    rest, held_out = hold_out(grouped_with_copies(photos, copies), 0.2, 99, seed)
    stems = [{Path(name).stem for name in each.names} for each in (rest, held_out)]
    assert (len(held_out), len(stems[1]), stems[0] & stems[1]) == (12, 6, set())
    assert held_out.labels.bincount().tolist() == [6, 6]


def test_probabilities_sum_to_one_and_noise_is_unfamiliar(trained, command):
    usual, noise = (
        draw_bars(40, 9)[0],
        np.random.default_rng(0).integers(0, 255, (20, 12, 12), "u1"),
    )
    np.save("x.npy", np.concatenate([usual, noise]))
    flags = "--probabilities", "--novelty"
    lines = command("predict", trained, "x.npy", *flags, "--json")[1].splitlines()
    results = list(map(json.loads, lines))
    for each in results:
        assert sum(each["probabilities"].values()) == pytest.approx(1)
        assert max(each["probabilities"], key=each["probabilities"].get) == each["label"]
    unfamiliar = np.array([each["unfamiliar"] for each in results])
    assert unfamiliar[:40].mean() < 0.25 < 0.9 < unfamiliar[40:].mean()
    row = next(csv.DictReader(io.StringIO(command("predict", trained, "x.npy", *flags)[1])))
    assert float(row["novelty"]) == pytest.approx(results[0]["novelty"], abs=1e-5)
    assert [*row][-3:] == ["probability_10", "novelty", "unfamiliar"]


def test_saving_other_weights_drops_what_was_fitted_to_the_old_ones(trained):
    model, x = capskit.load(trained), draw_bars(2, 0)[0]
    capskit.save(model, "same")
    assert capskit.predict("same", x, novelty=True) == capskit.predict(trained, x, novelty=True)
    next(model.parameters()).data += 0.1
    capskit.save(model, "changed")
    with pytest.raises(capskit.CapskitError, match="no scale of novelty"):
        capskit.predict("changed", x, novelty=True)


def test_tensorboard_gets_the_losses(bars):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    capskit.train(bars, out="run", epochs=2, set=TINY, tensorboard=True)
    events = EventAccumulator("run/tensorboard").Reload()
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    losses = [each["loss"] for each in lines if each["split"] == "train"]
    assert [each.value for each in events.Scalars("loss/train")] == pytest.approx(losses)
