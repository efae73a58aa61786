"""From each kind of data, through training, to predictions."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    TINY,
    TINY_FLAGS,
    TINY_SEQUENCE,
    assert_same_run,
    draw_bars,
    draw_waves,
    write_backbone,
    write_pictures,
)

import capskit
from capskit import CapskitError
from capskit.models.backbones import vision as backbone
from capskit.objectives.multi_label import best_thresholds
from capskit.runs.storage.state import RunState
from capskit.runs.training import costs


def write_table(name, rows):
    with open(name, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_moods(name, count, seed):
    rng = np.random.default_rng(seed)
    rows = [["review", "mood"]]
    for index in range(count):
        filler = ["".join(rng.choice(list("我他天看书去来了"), rng.integers(2, 7))) for _ in "ab"]
        rows.append(["好坏"[index % 2].join(filler), ["+good", "-1"][index % 2]])
    write_table(name, rows)


def test_colour_photos_in_folders(command):
    """Two classes of 224x224 JPEGs, with the default model and no option but the budget."""
    rng = np.random.default_rng(0)
    for index, bar in enumerate(draw_bars(80, 0, labels=(0, 1))[0]):
        path = Path(
            "photos", "test" if index < 16 else "train", ["flat", "tall"][index % 2], f"{index}.jpg"
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        colours = rng.integers(0, 130, 3) + bar[..., None] // 2
        Image.fromarray(colours.astype("u1")).resize((224, 224)).save(path)
    status, out, err = command("train", "photos", "--epochs", 25, "--out", "run", "--json")
    control = capskit.train("photos", model="cnn", epochs=25)["accuracy"]
    assert (status, json.loads(out)) == (0, capskit.evaluate("run", "photos"))
    assert json.loads(out)["accuracy"] > max(0.85, control - 0.1)
    assert "64x64 colour, in 2 classes" in err
    assert RunState.read(Path("run")).spec.recipe.augmentation.flip
    found = capskit.predict("run", "photos/test")
    right = [each["label"] == Path(each["input"]).parent.name for each in found]
    assert np.mean(right) == json.loads(out)["accuracy"]


def test_a_resumed_run_reads_its_data_as_before(command):
    write_pictures("data", 30)[0].write_text("broken")
    assert command("train", "data", "--epochs", 1, *TINY_FLAGS)[0] == 2
    capskit.train("data", epochs=1, size=9, skip_bad=True, set=TINY)
    assert capskit.train("data", epochs=2, resume=True)["examples"] == 3
    Path("runs/data-compact").rename("run")
    shutil.copytree("data/upright", "one/upright")
    assert capskit.evaluate("run", "one")["accuracy"] is not None
    assert "--skip-bad" in command("predict", "run", "data")[2]
    assert len(capskit.predict("run", "data", skip_bad=True)) == 29
    assert "=slanted" in command("evaluate", "run", "data", "--skip-bad")[1]


def test_text_without_spaces(command):
    write_moods("train.csv", 100, 0)
    write_moods("test.csv", 20, 1)
    result = capskit.train("train.csv", test="test.csv", out="run", epochs=5, set=TINY_SEQUENCE)
    assert result["accuracy"] >= 0.95
    shutil.copy("run/model.safetensors", "alone.safetensors")
    write_table("new.csv", [["mood", "review"], ["?", "坏书 unseen"], ["", "=好"]])
    out = command("predict", "alone.safetensors", "new.csv", "--text", "他好")[1]
    rows = [row[:2] for row in csv.reader(out.splitlines())]
    assert rows[1:] == [["坏书 unseen", "-1"], ["'=好", "'+good"], ["他好", "'+good"]]
    for name in ("lines.csv", "lines.txt"):
        Path(name).write_text("好, 我\n坏, 他\n")
    assert "texts with commas" in command("predict", "run", "lines.csv")[2]
    assert [each["input"] for each in capskit.predict("run", "lines.txt")] == ["好, 我", "坏, 他"]
    assert "use --text" in command("predict", "run", "他好")[2]


@pytest.mark.parametrize(("model", "settings"), [(None, TINY_SEQUENCE), ("compact", TINY)])
def test_signals_of_any_length_and_scale(model, settings):
    data = {"train": draw_waves(150, 0), "test": draw_waves(30, 1)}
    result = capskit.train(data, model=model, out="run", epochs=10, set=settings)
    assert result["accuracy"] > 0.75
    waves, labels = data["test"]
    found = capskit.predict("run", waves)
    assert np.mean([each["label"] for each in found] == labels) == result["accuracy"]
    assert capskit.predict("run", waves[3:4])[0]["scores"] == pytest.approx(
        found[3]["scores"], abs=1e-5
    )
    with pytest.raises(CapskitError, match="trained on signal data"):
        capskit.evaluate("run", "digits")


def test_a_table_of_signals_is_predicted_by_its_columns_names():
    waves, labels = draw_waves(30, 0)
    rows = [["id", *"abcdefgh", "speed"], *([n, *waves[n][:8, 0], labels[n]] for n in range(30))]
    write_table("train.csv", rows)
    write_table("shuffled.csv", [row[-2:0:-1] for row in rows])
    capskit.train("train.csv", out="run", epochs=1, set=TINY_SEQUENCE)
    plain, shuffled = (capskit.predict("run", f"{name}.csv") for name in ("train", "shuffled"))
    assert [each["scores"] for each in plain] == [each["scores"] for each in shuffled]
    assert plain[0]["input"] == "train.csv:2"


def test_volumes():
    images, labels = draw_bars(90, 0, side=8)
    np.savez("scans.npz", train_images=images[:, None].repeat(6, 1), train_labels=labels[:, None])
    assert capskit.train("scans.npz", out="run", epochs=8, set=TINY)["accuracy"] > 0.7
    assert len(capskit.predict("run", "scans.npz")) == 90


@pytest.mark.parametrize("model", ["compact", "cnn"])
def test_images_with_two_labels(model, command):
    flags = np.random.default_rng(0).random((200, 3)) < 0.5
    bars = draw_bars(600, 0)[0].reshape(200, 3, 12, 12)
    images, names = (bars * flags[..., None, None]).max(1), np.array(["flat", "tall", "slant"])
    for index, image in enumerate(images):
        Image.fromarray(image).save(f"{index}.png")
    rows = [[f"{index}.png", "|".join(names[row])] for index, row in enumerate(flags)]
    write_table("train.csv", [["file", "tags"], *rows[:170]])
    write_table("test.csv", [["file", "tags"], *rows[170:]])
    settings = {"channels": "8,16", "strides": "1,2", "batch_size": 16, "lr": 0.01, "rotate": 0}
    result = capskit.train(
        "train.csv", test="test.csv", model=model, out="run", epochs=10, set=settings
    )
    found = [set(each["label"]) for each in capskit.predict("run", "test.csv")]
    exact = np.mean([each == set(names[row]) for each, row in zip(found, flags[170:], strict=True)])
    assert result["accuracy"] == pytest.approx(exact)
    assert min(exact, result["metrics"]["macro_f1"]) > 0.7
    assert "flat|tall" in command("predict", "run", "test.csv")[1]


def test_thresholds():
    scores = torch.tensor([[0.3, 0.9, 0.3]] * 6 + [[0.1, 0.2, 0.1]] * 6)
    flags = scores > 0.25
    flags[1:, 2] = False
    assert best_thresholds(scores, flags).tolist() == pytest.approx([0.3, 0.5, 0.5], abs=0.026)


def test_balancing_and_recall_by_class(caplog):
    images, labels = draw_bars(300, 0)
    kept = (labels == 3) | (np.arange(300) < 9)
    data = {
        "train": (images[kept], labels[kept]),
        "validation": draw_bars(30, 2),
        "test": draw_bars(30, 1),
    }
    plain, balanced = (
        capskit.train(data, epochs=3, balance=balance, set=TINY)["metrics"]
        for balance in (False, True)
    )
    assert plain["recall"]["3"] == 1
    assert balanced["balanced_accuracy"] == pytest.approx(np.mean([*balanced["recall"].values()]))
    assert balanced["balanced_accuracy"] > plain["balanced_accuracy"] + 0.1
    capskit.train(data["train"], epochs=1, set=TINY)
    assert "too few examples to validate on" in caplog.text


def test_what_will_not_fit_is_refused_with_an_estimate(monkeypatch):
    monkeypatch.setattr(costs, "available", lambda device: 8e9)
    data = np.zeros((392, 3, 227, 227), "u1"), np.arange(392) % 196
    with pytest.raises(CapskitError, match=r"need about [\d,.]+ GB.*8\.0 GB.*`size`"):
        capskit.train(data, model="capsnet", batch_size=128, out="run")
    monkeypatch.setattr(costs, "available", lambda device: 1e9)
    with pytest.raises(
        CapskitError, match=r"Batches of 128 would need about [\d.]+ GB.*batch_size="
    ):
        capskit.train(data, batch_size=128, out="run")
    with pytest.raises(CapskitError, match=r"Batches of 300.*batch_size=\d+"):
        capskit.train((data[0], data[1] % 2), batch_size=300, out="run")
    assert not Path("run").exists()


@pytest.mark.parametrize(("kind", "frozen"), [("resnet", True), ("vit", True), ("resnet", False)])
def test_a_backbone(kind, frozen, bars, monkeypatch):
    seen, forward = [], backbone.Backbone.forward
    monkeypatch.setattr(
        backbone.Backbone, "forward", lambda *call: seen.append(len(call[1])) or forward(*call)
    )
    settings = {"frozen": frozen, "backbone_side": 24, "batch_size": 16, "lr": 0.01}
    result = capskit.train(
        bars, backbone=write_backbone(Path("net"), kind), out="run", epochs=5, set=settings
    )
    assert result["accuracy"] > 0.7
    assert (sum(seen) < 400) == frozen  # there are 180 images, and novelty reads them again
    fresh = capskit.create_model(
        "pretrained", input_shape=(1, 12, 12), num_classes=3, backbone="net"
    )
    shutil.rmtree("net")
    before, after = (each.backbone.state_dict() for each in (fresh, capskit.load("run")))
    assert (
        all(torch.equal(before[key], after[key]) for key in after if "pooler" not in key) == frozen
    )
    assert capskit.evaluate("run", bars)["accuracy"] == result["accuracy"]


def test_a_backbone_run_resumes_and_its_mistakes_are_named(bars):
    def crash(progress):
        if progress.step == 4:
            raise InterruptedError

    options = {"backbone": write_backbone(Path("net")), "epochs": 2, "set": {"backbone_side": 16}}
    capskit.train(bars, out="unbroken", **options)
    with pytest.raises(InterruptedError):
        capskit.train(bars, out="run", progress=crash, **options)
    capskit.train(bars, out="run", resume=True, **options)
    assert_same_run(Path("run"), Path("unbroken"))
    with pytest.raises(CapskitError, match=r"Cannot use .* as a backbone"):
        capskit.train(bars, backbone=bars)
    with pytest.raises(CapskitError, match="leave out `model='cnn'`"):
        capskit.train(bars, backbone="net", model="cnn")


@pytest.mark.parametrize(("gigaflops", "side"), [(np.inf, 224), (2, 128), (1e-9, 32)])
def test_the_backbone_gets_the_largest_images_that_fit_its_arithmetic(gigaflops, side):
    def network(images, side):  # 100,000 operations for each pixel
        return torch.ones(side**2, 50, device="meta") @ torch.ones(50, 1000, device="meta")

    network.facts = {"network": {}}
    assert backbone.largest_side_within(network, gigaflops) == side
