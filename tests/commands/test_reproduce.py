import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import TINY_PARTS, draw_bars, metrics_of, write_norb

import capskit
from capskit.data.datasets import constellations
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.examples import unlabelled
from capskit.data.sources import read_data
from capskit.experiments.papers import viewpoints
from capskit.experiments.papers.reproduce import EXPERIMENTS
from capskit.experiments.trial import Trial
from capskit.models.autoencoders.layers.part_encoder import EncoderConfig
from capskit.models.autoencoders.parts import Parts, PartsConfig
from capskit.models.classifiers.matrix import MatrixConfig, MatrixSmall
from capskit.nn import CapsuleLinear
from capskit.reporting.findings.couplings import coupling_entropy
from capskit.routing import DynamicRouting
from capskit.routing.registry import ROUTINGS
from capskit.runs.budget import Budget
from capskit.runs.storage.state import RunState


@pytest.fixture(autouse=True)
def narrow(monkeypatch):
    config = MatrixConfig(channels=4, primary_types=2, conv_types=(3,))
    monkeypatch.setattr(MatrixSmall, "default_config", config)


@pytest.fixture
def turntable():
    images, labels = draw_bars(108, 0)
    np.savez("turntable.npz", x=images, y=labels, angle=np.arange(108) // 3 * 10)
    return "turntable.npz"


@pytest.mark.parametrize(
    ("name", "model", "figure"),
    [
        ("capsnet-mnist", "capsnet", "99.75%"),
        ("compact-mnist", "compact", "99.83%"),
        ("matrix-mnist", "matrix-small", "99.56%"),
        ("matrix-ablation", "matrix-small", "99.56%"),
        ("scae-mnist", "scae", "98.70%"),
    ],
)
def test_a_result_stands_beside_the_published_one(name, model, figure, bars, command):
    Path("bars").symlink_to(bars)  # a long path would wrap in the table
    status, out, err = command("reproduce", name, "--data", "bars", "--out", "out", "--epochs", 1)
    ours, published, control = out.splitlines()[1:4]
    assert status == 0
    assert f"{capskit.evaluate(f'out/{model}', bars)['accuracy']:.2%}" in ours
    assert published.split()[:3] == ["published", "mnist", figure]
    assert "do not compare" in err
    if name == "matrix-ablation":
        assert f"{capskit.evaluate('out/one-iteration', bars)['accuracy']:.2%}" in control
        assert capskit.load("out/one-iteration").config.routing.iterations == 1
    if name == "scae-mnist":
        assert control.startswith("fixed gradient histograms")


@pytest.mark.parametrize(
    ("name", "model", "setting", "value"),
    [
        ("capsnet-mnist", "capsnet", "schedule", "exponential"),
        ("compact-mnist", "compact", "batch_size", 128),
        ("matrix-mnist", "matrix", "batch_size", 64),
        ("scae-mnist", "scae", "optimiser", "rmsprop"),
    ],
)
def test_the_full_form_has_the_papers_settings_and_resumes_as_itself(
    name, model, setting, value, bars, command
):
    line = "reproduce", name, "--out", "out", "--json"
    status, out, err = command(*line, "--data", bars, "--full", "--quick")
    assert (status, "which we have not run" in " ".join(err.split())) == (0, True)
    assert "hours" not in err
    assert getattr(RunState.read(Path("out", model)).spec.recipe, setting) == value
    again = json.loads(command(*line, "--data", bars, "--resume")[1])
    assert (again["full"], again["departures"]) == (True, json.loads(out)["departures"])


def test_a_recipe_resumes_on_its_own_data_from_anywhere(bars, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "mnist", lambda: pytest.fail("MNIST was fetched"))
    Path("bars").symlink_to(bars)
    first = capskit.reproduce("compact-mnist", data="bars", out="out", quick=True, seed=3)
    monkeypatch.chdir("out")
    again = capskit.reproduce("compact-mnist", out=".", resume=True)
    assert (again["accuracy"], again["seed"]) == (first["accuracy"], 3)
    assert again["budget"] == {"epochs": 1, "minutes": None, "steps": None}
    assert again["departures"].startswith("tiny models")
    assert "; 1 epoch in place of 30 minutes; " in again["departures"]


@pytest.mark.parametrize(
    ("counts", "warns"),
    [([980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009], False), ([1000] * 10, True)],
)
def test_mnist_is_told_from_other_data_of_its_size(counts, warns, caplog):
    labels, images = np.repeat(np.arange(10), counts), np.zeros((10_000, 8, 8), np.uint8)
    np.savez(
        "x.npz", x_train=images[::100] + 9, y_train=labels[::100], x_test=images, y_test=labels
    )
    capskit.reproduce("compact-mnist", data="x.npz", epochs=1)
    assert ("do not compare" in caplog.text) == warns


def test_a_recipes_data_is_not_taken_for_a_folder_of_that_name(bars, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "mnist", lambda: read_data(bars))
    Path("mnist").mkdir()
    assert capskit.reproduce("compact-mnist", quick=True)["data"] == "mnist"


def test_the_help_names_every_recipe(command):
    unwrapped = "".join(command("reproduce", "--help")[1].split())
    assert [name for name in EXPERIMENTS if name not in unwrapped] == []


def test_a_recipe_without_a_full_form_says_which_have_one(command):
    status, _, err = command("reproduce", "constellations", "--full")
    assert (status, "scae-mnist" in err) == (2, True)


def test_entropy_is_a_share_of_that_of_uniform_couplings():
    for iterations, expected in [(1, 1), (2, 2 - 0.75 * math.log2(3))]:
        layer = CapsuleLinear(1, 1, 2, 1, routing=DynamicRouting(iterations, squash="unit"))
        layer.weight.data = torch.tensor([1, 1 + math.log(3)]).view(1, 2, 1, 1)
        share = coupling_entropy(torch.nn.Sequential(layer), torch.ones(9, 1, 1))["0"][-1]
        assert share == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("axis", "angles"), [("azimuth", {300, 320, 340, 0, 20, 40}), ("elevation", {30, 35, 40})]
)
def test_the_papers_viewpoint_splits(axis, angles, tmp_path):
    data = read_data(write_norb(tmp_path))
    splits, novel = viewpoints.divide(data, axis, seed=0)
    assert all(set(each.views[axis].tolist()) == angles for each in splits.values())
    assert not set(novel.views[axis].tolist()) & angles
    sizes = len(splits["train"]) + len(splits["validation"]), len(splits["test"]), len(novel)
    assert sizes == (270, 270, 540)
    assert torch.isin(novel.fingerprints(), data["test"].fingerprints()).all()


def test_data_without_a_test_split_is_divided_without_overlap(turntable):
    splits, novel = viewpoints.divide(read_data(turntable), "azimuth", seed=0)
    prints = torch.cat([each.fingerprints() for each in (*splits.values(), novel)])
    assert len(prints.unique()) == len(prints) == 108
    assert len(novel) == 72


@pytest.mark.parametrize("start", [90, 300, -60])
def test_of_an_arc_the_first_third_is_familiar(start):
    images, labels = draw_bars(54, 0)
    np.savez("arc.npz", x=images, y=labels, angle=start + np.arange(54) // 9 * 30)
    splits, _ = viewpoints.divide(read_data("arc.npz"), "azimuth", seed=0)
    assert set(splits["train"].views["azimuth"].tolist()) == {start, start + 30}


def test_viewpoints_are_compared_at_matched_accuracy_and_resume(turntable, command, monkeypatch):
    monkeypatch.setattr(viewpoints, "MODELS", dict(list(viewpoints.MODELS.items())[:2]))

    def interrupt(progress):
        if progress.step == 2 and Path("out/azimuth-cnn-seed0").exists():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.reproduce("viewpoints", data=turntable, out="out", epochs=4, progress=interrupt)
    line = "reproduce", "viewpoints", "--data", turntable, "--out", "out", "--epochs", 4
    assert "already holds runs" in command(*line)[2]
    assert "began with seed 0" in command(*line, "--resume", "--seed", 1)[2]
    models = json.loads(command(*line[:-2], "--resume", "--json")[1])["viewpoints"]["azimuth"]
    for seed in range(3):
        runs = {name: Path(f"out/azimuth-{name}-seed{seed}") for name in models}
        curves = {n: [m["accuracy"] for m in metrics_of(r, "validation")] for n, r in runs.items()}
        level = min(max(curves["matrix-small"]), max(curves["cnn"]))
        for name, curve in curves.items():
            nearest = np.abs(np.maximum.accumulate(curve) - level).min()
            matched = models[name]["validation"]["by_seed"][seed]
            assert abs(matched - level) == pytest.approx(nearest, abs=1e-5)

    novel = viewpoints.divide(read_data(turntable), "azimuth", seed=2)[1]
    at_end = capskit.evaluate(runs["cnn"], {"test": novel})["accuracy"]
    assert models["cnn"]["novel_at_end"]["by_seed"][2] == at_end
    rows = command(*line, "--resume")[1].splitlines()
    assert f"{100 * models['cnn']['novel']['mean']:.1f} ±" in rows[2]


def test_every_routing_gets_a_row_on_text_too():
    lines = [f"a {word} film number {n},{word}" for n in range(30) for word in ("good", "bad")]
    Path("films.csv").write_text("\n".join(["text,label", *lines]))
    rows = capskit.reproduce("routings", data="films.csv", out="out", quick=True)["models"]
    assert set(rows) == {*ROUTINGS, "dynamic-temperature", "dynamic-cosine"}
    assert rows["uniform"]["entropy"] == pytest.approx(1, abs=1e-4)
    assert rows["kmeans"]["entropy"] < 0.5
    assert rows["kmeans"]["megabytes"] > rows["uniform"]["megabytes"] > 0
    for name, row in rows.items():
        own = capskit.evaluate(f"out/{name}-seed0", "films.csv")
        assert row["accuracy"] == own["accuracy"]
        assert row["interval"] == pytest.approx(own["metrics"]["accuracy_interval"])
    assert capskit.load("out/dynamic-cosine-seed0").config.routing.agreement == "cosine"


def test_constellations_stand_beside_grouping_by_nearness(monkeypatch, command):
    monkeypatch.setattr(constellations, "_SIZES", {"train": 256, "validation": 20, "test": 50})
    status, out, _ = command("reproduce", "constellations", "--epochs", 1, "--out", "out")
    result = capskit.evaluate("out/constellation", "constellations")
    assert status == 0
    assert f"{result['metrics']['segmentation_error']:.2%}" in out.splitlines()[1]
    assert out.splitlines()[3].startswith("nearest points")


def test_fast_and_slow_inference_are_measured_for_both_trainings(bars, monkeypatch, command):
    config = PartsConfig(EncoderConfig((4,), (2,)), parts=2, slow_steps=5, teach_steps=2)
    monkeypatch.setattr(Parts, "default_config", config)
    line = "reproduce", "fast-slow", "--data", bars, "--out", "out"
    runs = json.loads(command(*line, "--epochs", 2, "--json")[1])["inference"]
    assert runs["plain"]["held_out"]["fast"] != runs["alternating"]["held_out"]["fast"]
    for run in runs.values():
        assert run["held_out"]["fast"] == pytest.approx(run["metrics"]["squared_error"])
        assert run["rotated"]["fast"] != run["held_out"]["fast"]
        assert run["rotated"]["worst_tenth_slow"] < run["rotated"]["worst_tenth_fast"]
    assert f"{runs['plain']['held_out']['fast']:.4f}" in command(*line, "--resume")[1]


def test_data_with_no_splits_is_judged_on_what_the_run_held_out(tmp_path):
    splits = {"train": unlabelled(torch.rand(40, 1, 12, 12))}
    trial = Trial("noise", splits, tmp_path, Budget(epochs=1), 3, "cpu", None)
    result = trial.train("run", "parts", TINY_PARTS)
    model, examples = trial.held_out("run")
    images = examples.inputs
    assert len(images) == result["examples"] == 4
    assert model(images).loss.item() == pytest.approx(result["metrics"]["loss"])
