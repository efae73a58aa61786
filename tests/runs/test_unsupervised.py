"""Training and scoring the models that are shown no labels."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, TINY_PARTS, TINY_SCAE, assert_same_run, draw_bars, metrics_of

import capskit
from capskit import CapskitError
from capskit.objectives.clusters import matched
from capskit.runs.training import loop

X, Y = draw_bars(150, 0)
OPTIONS = {
    "scae": {"set": TINY_SCAE, "clusters": 3},
    "parts": {"set": TINY_PARTS | {"teach_every": 3}},
}


def train(data, out, model="scae", **options):
    return capskit.train(data, model=model, out=out, **{"epochs": 2, **OPTIONS[model], **options})


@pytest.fixture(scope="module")
def clustered(bars, tmp_path_factory):
    train(bars, out := tmp_path_factory.mktemp("runs") / "scae", epochs=20, lr=0.01)
    return out


@pytest.mark.parametrize("model", OPTIONS)
def test_labels_change_no_weight_and_a_run_resumes(model, monkeypatch):
    def crash(progress):
        if progress.step == 15:
            raise InterruptedError

    np.savez("true.npz", x=X, y=Y)
    np.savez("shuffled.npz", x=X, y=np.random.default_rng(0).permutation(Y))
    np.savez("none.npz", x=X)
    train("true.npz", "true", model)
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    with pytest.raises(InterruptedError):
        train("shuffled.npz", "other", model, progress=crash)
    assert capskit.load("other").unfinished
    assert capskit.train("none.npz", out="other", resume=True)["accuracy"] is None
    assert_same_run(Path("true"), Path("other"))
    assert not capskit.load("other").unfinished
    assert {line["accuracy"] for line in metrics_of(Path("true"), "validation")} == {None}


def test_matching_ignores_how_clusters_are_numbered():
    clusters, labels = (
        torch.tensor([0, 0, 0, 1, 1, 2, 2, 3]),
        torch.tensor([5, 5, 7, 5, 5, 9, 9, 9]),
    )
    for numbering in ([0, 1, 2, 3], [3, 8, 0, 1]):
        assert matched(torch.tensor(numbering)[clusters], labels) == 5


def test_evaluate_names_the_matching_and_the_probe_apart(clustered, bars, command):
    result, (images, labels) = capskit.evaluate(clustered, bars), draw_bars(30, 1)
    clusters = capskit.load(clustered)(torch.from_numpy(images)[:, None] / 255).scores.argmax(1)
    assert result["accuracy"] == matched(clusters, torch.from_numpy(labels)) / 30
    assert result["metrics"]["matched_cluster_accuracy"] == result["accuracy"]
    assert min(result["accuracy"], result["metrics"]["linear_probe_accuracy"]) > 0.6
    text = command("evaluate", clustered, bars)[1]
    assert "matched cluster accuracy" in text
    assert "linear probe accuracy" in text


def test_the_probe_is_never_scored_on_what_it_was_fitted_to(clustered):
    np.savez("noise.npz", x=draw_bars(12, 9)[0], y=np.arange(12))
    assert capskit.evaluate(clustered, "noise.npz")["metrics"]["linear_probe_accuracy"] == 0


def test_predict_gives_a_cluster_and_on_request_the_parts(clustered, trained, command):
    Image.fromarray(X[0]).save("bar.png")
    line = json.loads(command("predict", clustered, "bar.png", "--parts", "--poses", "--json")[1])
    out = capskit.load(clustered)(torch.from_numpy(X[:1])[:, None] / 255)
    assert line["label"] == str(int(out.scores.argmax()))
    assert [part["object"] for part in line["parts"]] == out.owners[0].tolist()
    assert line["parts"][2]["pose"] == pytest.approx(out.parts.pose[0, 2].tolist(), abs=1e-5)
    assert list(line["poses"]) == ["object0", "object1", "object2", "object3"]
    [row] = csv.DictReader(command("predict", clustered, "bar.png", "--parts")[1].splitlines())
    assert row["part_1_object"] == str(line["parts"][1]["object"])
    assert "leave out --parts" in command("predict", trained, "bar.png", "--parts")[2]


def test_a_model_with_no_classes_has_no_label_and_no_accuracy(bars, command):
    Image.fromarray(X[0]).save("bar.png")
    assert train(bars, "run", "parts", epochs=1)["accuracy"] is None
    assert capskit.predict("run", "bar.png")[0]["label"] is None
    assert command("predict", "run", "bar.png")[1].splitlines()[1].startswith("bar.png,,")


def test_a_classifier_needs_training_labels_but_no_others(trained, caplog, command):
    np.savez("none.npz", x=X)
    with pytest.raises(CapskitError, match="no training labels"):
        capskit.train("none.npz")
    assert capskit.evaluate(trained, "none.npz")["accuracy"] is None
    assert "no labels to score" in command("evaluate", trained, "none.npz")[1]
    np.savez("half.npz", x_train=X, y_train=Y, x_test=X)
    assert capskit.train("half.npz", epochs=1, set=TINY)["split"] == "validation"
    assert "Skipped the test split" in caplog.text


@pytest.mark.parametrize("clusters", [0, 1, 136])
def test_the_number_of_clusters_must_suit_the_data(clusters, bars):
    with pytest.raises(CapskitError, match="at least 2, and at most the 135"):
        train(bars, "run", clusters=clusters)


def test_init_keeps_the_number_of_clusters_but_not_their_centres(clustered, bars):
    def crash(progress):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        capskit.train(bars, init=clustered, out="run", progress=crash)
    assert capskit.load("run").classes == ("0", "1", "2")
    assert capskit.load("run").unfinished
    with pytest.raises(CapskitError, match="preset=default"):
        capskit.train(bars, init=clustered, set={"preset": "default"})
