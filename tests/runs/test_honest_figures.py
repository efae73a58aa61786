"""Figures come from unseen examples, and a run depends only on its data, options and seed."""

import csv
import dataclasses
import itertools
import time
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from samples import (
    TINY,
    TINY_DETECTOR,
    TINY_SEQUENCE,
    assert_same_run,
    draw_bars,
    metrics_of,
    reviews,
    write_pictures,
)

import capskit
from capskit.data.copies import Sketches, copies_within
from capskit.models.classifiers.compact import Compact
from capskit.models.recipe import DefaultBudget
from capskit.models.registry import MODELS


def patients(count, seed=0):
    """The labels are by lot, so only examples that were trained on can be answered."""
    rng = np.random.default_rng(seed)
    frame = pandas.DataFrame(rng.normal(size=(count, 3)).round(3), columns=["age", "bmi", "iron"])
    return frame.assign(label=rng.choice(["ill", "well"], count))


def test_examples_that_were_trained_on_are_left_out_of_the_figure():
    old, new = patients(60), patients(40, seed=1)
    capskit.train(old, out="run", epochs=5)
    mixed, alone = (capskit.evaluate("run", it) for it in (pandas.concat([old, new]), new))
    assert (mixed["accuracy"], mixed["examples"]) == (alone["accuracy"], 40)
    assert mixed["metrics"]["seen"] == 60


def test_equal_rows_of_coarse_features_are_different_examples():
    def passengers(seed):
        values = np.random.default_rng(seed).integers(3, size=(200, 3))
        return pandas.DataFrame(values, columns=["deck", "siblings", "label"])

    result = capskit.train({"train": passengers(0), "test": passengers(1)}, epochs=1)
    assert (result["split"], result["examples"]) == ("test", 200)
    assert "seen" not in result["metrics"]


@pytest.mark.parametrize("columns", [2, 7])
def test_coarse_rows_are_recognised_in_another_order(columns):
    values = np.random.default_rng(0).integers(4, size=(200, columns + 1))
    frame = pandas.DataFrame(values).add_prefix("q").rename(columns={"q0": "label"})
    capskit.train(frame, out="run", epochs=1)
    assert capskit.evaluate("run", frame.sort_values("label")[1:])["metrics"]["seen"] == 199


def test_a_run_validates_on_nothing_that_its_first_weights_were_trained_on():
    capskit.train(patients(200), out="parent", epochs=1)
    result = capskit.train(patients(200), init="parent", out="child", epochs=1, seed=5)
    validated = metrics_of(Path("child"), "validation")[-1]["examples"]
    assert (result["split"], result["examples"], validated) == ("validation", 18, 18)


def test_a_model_holds_no_word_of_a_single_text():
    texts, labels = reviews(40)
    capskit.train(([*texts, "Zebulon zebulon has a film"], [*labels, "bad"]), out="run", epochs=1)
    assert set(capskit.load("run").input.vocabulary[2:]) == {"a", "good", "bad", "film", "no"}


def test_a_held_out_value_does_not_change_the_model():
    rows = patients(40)
    rows.loc[1::3, "age"] = np.nan
    for name, age in ("low", 1), ("high", 1000):
        held_out = patients(8, seed=1).assign(age=age)
        capskit.train({"train": rows, "validation": held_out}, out=name, epochs=2)
    low, high = (capskit.predict(name, rows) for name in ("low", "high"))
    assert low == high
    assert capskit.load("low").input.fill_values[0] == pytest.approx(rows["age"].mean())


def test_too_few_crops_give_no_validation_figure():
    write_pictures("crops", 6)
    result = capskit.train("crops", model="geometric", epochs=1, set=TINY_DETECTOR)
    assert (result["split"], result["examples"]) == ("training", 6)


def test_one_example_of_each_class_gives_no_validation_figure():
    result = capskit.train(draw_bars(3, 0), epochs=1, set=TINY)
    assert (result["split"], result["examples"]) == ("training", 3)


def test_the_default_budget_ignores_the_clock(monkeypatch):
    monkeypatch.setattr(Compact, "default_budget", DefaultBudget(2))
    capskit.train(draw_bars(40, 0), out="quick", set=TINY)
    hours = itertools.count(0, 3600)
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    capskit.train(draw_bars(40, 0), out="slow", set=TINY)
    assert_same_run(Path("quick"), Path("slow"))


def test_a_costly_model_gets_fewer_steps(monkeypatch):
    steps = {}
    for name, teraflops in ("few", 2e-5), ("more", 4e-5):
        monkeypatch.setattr(Compact, "default_budget", DefaultBudget(teraflops=teraflops))
        seen = []
        capskit.train(draw_bars(40, 0), set=TINY, progress=seen.append)
        steps[name] = len(seen)
    assert 1 < steps["few"] == pytest.approx(steps["more"] / 2, abs=1)


@pytest.mark.parametrize("folds", [None, 2])
def test_a_refused_command_deletes_nothing(folds):
    capskit.train(patients(40), out="run", epochs=1)
    before = {path: path.read_bytes() for path in Path("run").iterdir()}
    with pytest.raises(capskit.CapskitError, match="iteratons"):
        capskit.train(patients(40), out="run", overwrite=True, folds=folds, set={"iteratons": 2})
    assert {path: path.read_bytes() for path in Path("run").iterdir()} == before


def test_out_of_fold_rows_name_their_lines():
    rows = patients(30)
    rows.loc[3, "label"] = ""
    rows.to_csv("a.csv", index=False)
    capskit.train("a.csv", folds=2, epochs=1, skip_bad=True, out="run")
    with open("run/out-of-fold.csv") as file:
        found = {row["input"]: row["true"] for row in csv.DictReader(file)}
    assert found == {f"a.csv:{at + 2}": label for at, label in enumerate(rows["label"]) if label}


def test_near_copies_are_found_among_many_pictures():
    small = torch.rand(21_000, 1, 6, 6)
    small[-50:] = small[:50] + 0.004 * torch.randn(50, 1, 6, 6)
    pairs = copies_within(Sketches(torch.arange(len(small)), small.half()))
    assert {tuple(sorted(each)) for each in pairs} == {(at, at + 20_950) for at in range(50)}


@pytest.mark.parametrize("name", ["compact", "cnn", "matrix-small", "scae", "sequence"])
def test_create_model_builds_the_network_that_train_does(name):
    x, y = draw_bars(18, 0, side=16)
    options = {"kind": "signal"} if name == "sequence" else {}
    capskit.train((x, y), model=name, out="run", epochs=1, **options)
    trained = capskit.load("run")
    created = capskit.create_model(
        name, input_shape=trained.task.input_shape, num_classes=10 if name == "scae" else 3
    )
    if name == "sequence":  # these follow from the data, and not from its shape
        created.config = dataclasses.replace(created.config, aligned=True, jitter=2, usual_steps=16)
    assert (type(created), created.config) == (MODELS[name], trained.config)


def test_a_report_can_leave_out_the_examples():
    write_pictures("data", 60)
    capskit.train("data", out="run", epochs=1, set=TINY)
    whole, bare = (
        Path(capskit.report("run", out=f"{hide}.html", no_examples=hide)["path"]).read_text()
        for hide in (False, True)
    )
    assert ("0-0" in whole, ".png" in bare, 'id="learning"' in bare) == (True, False, True)


def test_a_long_name_of_emoji_gets_its_explanation():
    capskit.train(
        (["a good film", "a bad film"] * 9, [0, 1] * 9), out="run", epochs=1, set=TINY_SEQUENCE
    )
    [result] = capskit.predict("run", text="\U0001f600" * 80, explain="why")
    assert Path(result["explanation"]).is_file()


@pytest.mark.parametrize("out", ["folds", "run"])
def test_folds_on_what_the_first_weights_learned_are_called_training(out):
    bars = draw_bars(24, 0)
    capskit.train({"train": bars, "validation": draw_bars(6, 1)}, out="run", epochs=1, set=TINY)
    result = capskit.train(bars, init="run", folds=2, epochs=1, out=out, overwrite=True)
    assert [each["split"] for each in result["folds"]] == ["training", "training"]
    assert (result["split"], result["metrics"]["unseen_accuracy"]) == ("training", None)


def test_resuming_cannot_unset_a_setting():
    options = {"data": draw_bars(24, 0), "out": "run", "epochs": 1}
    capskit.train(**options, set=TINY, shots=2)
    with pytest.raises(capskit.CapskitError, match="began with shots 2"):
        capskit.train(**options, set={"shots": None}, resume=True)


def test_resuming_does_not_pass_over_a_new_size():
    options = {"data": draw_bars(24, 0), "out": "run", "epochs": 1}
    capskit.train(**options, set=TINY, size=10)
    capskit.train(**options, size=10, resume=True)
    with pytest.raises(capskit.CapskitError, match="began with size"):
        capskit.train(**options, size=12, resume=True)


def test_a_near_copy_of_a_validation_picture_of_another_size_is_left_out():
    training, validation = torch.rand(24, 1, 8, 8), torch.rand(12, 1, 16, 16)
    labels = torch.arange(24) % 2
    data = {"train": (training, labels), "validation": (validation, labels[:12])}
    capskit.train(data, out="run", epochs=1, set=TINY)
    later = torch.cat([0.999 * validation[:2], torch.rand(4, 1, 16, 16)])
    assert capskit.evaluate("run", (later, labels[:6]))["examples"] == 4
