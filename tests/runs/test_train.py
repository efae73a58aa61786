import dataclasses
import logging
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from samples import TINY, assert_same_run, draw_bars, metrics_of, write_bars, write_split

import capskit
from capskit import CapskitError
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.sources import read_data
from capskit.models.recipe import DefaultBudget
from capskit.runs.training.validation import Validation


def train(data, out="run", **options):
    return capskit.train(data, out=out, **{"epochs": 2, "set": TINY} | options)


def test_a_run_learns_and_records_itself(trained, bars):
    result = capskit.evaluate(trained, bars)
    assert (result["split"], result["examples"]) == ("test", 30)
    assert result["accuracy"] > 0.9
    assert metrics_of(trained, "test") == [result]
    assert [line["epoch"] for line in metrics_of(trained, "validation")] == list(range(1, 9))
    losses = [line["loss"] for line in metrics_of(trained, "train")]
    assert losses[-1] < losses[0] / 2
    kept = load_file(trained / "validation.safetensors")
    torch.testing.assert_close(
        capskit.load(trained)(kept["examples"] / 255).scores, kept["scores"][kept["indices"]]
    )


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("capsnet", {"channels": 16, "primary_rate": 0.5, "primary_types": 2, "decoder_hidden": 8}),
        ("cnn", {}),
        ("compact", {}),
        ("compact", {"hidden_capsules": 20}),
    ],
    ids=str,
)
def test_every_model_learns_real_digits(model, settings):
    result = train(
        "digits", model=model, epochs=4, batch_size=32, lr=0.005, set=settings, no_test=True
    )
    assert result["accuracy"] > 0.88


def test_the_test_split_has_no_say_and_a_seed_repeats_bit_for_bit(bars, tmp_path):
    state = torch.get_rng_state()
    train(bars, "first")
    train(write_bars(tmp_path / "other", test_seed=9, labels=(3, 5, 10)), "second")
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_run(Path("first"), Path("second"))
    train(bars, "third", seed=1)
    with pytest.raises(AssertionError):
        assert_same_run(Path("first"), Path("third"))


@pytest.mark.parametrize("keep", ["best", "last"])
def test_validation_picks_the_model(keep, bars, monkeypatch):
    seen, consider = [], Validation.consider

    def best_in_the_middle(validation, scored):
        seen.append(validation.model.class_capsules.weight.detach().clone())
        answers = scored.labels if len(seen) == 2 else (scored.labels + 1) % 3
        return consider(validation, scored._replace(scores=torch.eye(3)[answers]))

    monkeypatch.setattr(Validation, "consider", best_in_the_middle)
    train(bars, epochs=3, set={**TINY, "keep": keep})
    weight = capskit.load("run").class_capsules.weight
    assert [torch.equal(weight, each) for each in seen] == [False, keep == "best", keep == "last"]


def test_which_split_is_scored(bars, tmp_path):
    plain = write_split(tmp_path / "plain", "all", *draw_bars(60, 5, side=16, noise=150))
    given = write_split(write_bars(tmp_path / "given"), "val", *draw_bars(21, 6))
    for data, options, expected in [
        (bars, {"no_test": True}, ("validation", 15)),
        (plain, {}, ("validation", 6)),
        (bars, {"test": plain}, ("test", 60)),
        (given, {"no_test": True}, ("validation", 21)),
    ]:
        result = train(data, epochs=1, overwrite=True, **options)
        assert (result["split"], result["examples"]) == expected
        assert len(metrics_of(Path("run"), "test")) == (expected[0] == "test")


def test_error_is_wrong_over_total(trained, tmp_path, caplog):
    images, labels = draw_bars(300, 7)
    labels[:40], labels[-5:] = labels[1:41].copy(), 99
    model = capskit.load(trained)
    guesses = model(torch.from_numpy(images)[:, None] / 255).scores.argmax(1)
    wrong = sum(model.classes[g] != str(label) for g, label in zip(guesses, labels, strict=True))
    result = capskit.evaluate(trained, write_split(tmp_path / "noisy", "all", images, labels))
    assert wrong >= 40
    assert (result["split"], result["metrics"]["wrong"]) == ("all", wrong)
    assert result["metrics"]["error"] == wrong / 300 == pytest.approx(1 - result["accuracy"])
    assert "lacks: '99'" in caplog.text


def test_labels_are_matched_by_name(trained, tmp_path):
    images, labels = draw_bars(30, 7)
    some = write_split(tmp_path / "some", "all", images[labels > 3], labels[labels > 3])
    assert capskit.evaluate(trained, some)["accuracy"] > 0.9
    with pytest.raises(CapskitError, match="only has labels that the model lacks: '4', '6', '11'"):
        capskit.evaluate(trained, write_split(tmp_path / "other", "all", images, labels + 1))


def test_of_its_own_training_data_a_run_scores_only_what_it_held_out(trained, tmp_path):
    copied = write_split(tmp_path / "copied", "t10k", *draw_bars(150, 0))
    result = capskit.evaluate(trained / "model.safetensors", copied)
    assert (result["split"], result["examples"], result["metrics"]["seen"]) == (
        "validation",
        15,
        150,
    )


def test_a_run_is_never_overwritten_unasked(bars):
    train(bars, epochs=1)
    Path("run/notes.txt").write_text("mine")
    before = Path("run/model.safetensors").read_bytes()
    with pytest.raises(CapskitError, match="already holds a run"):
        train(bars)
    with pytest.raises(CapskitError, match="no compact setting"):
        train(bars, overwrite=True, set={"typo": 1})
    assert Path("run/model.safetensors").read_bytes() == before
    train(bars, overwrite=True)
    assert Path("run/model.safetensors").read_bytes() != before
    assert Path("run/notes.txt").read_text() == "mine"
    for _ in range(2):
        train(bars, out=None, epochs=1)
    assert sorted(path.name for path in Path("runs").iterdir()) == [
        "bars-compact",
        "bars-compact-2",
    ]


@pytest.mark.parametrize("labels", [(3, 5, 10), (0, 1, 2), (7, 8)])
def test_init_keeps_all_but_what_belongs_to_other_classes(labels, trained, tmp_path):
    data = write_bars(tmp_path / "larger", side=20, labels=labels)
    train(data, init=trained, lr=1e-9, set={}, epochs=1)
    parent, child = capskit.load(trained), capskit.load("run")
    assert child.classes == tuple(map(str, labels))
    assert child.task.input_shape == (1, 12, 12)
    fresh = {
        name
        for (name, old), new in zip(parent.named_parameters(), child.parameters(), strict=True)
        if old.shape != new.shape or not torch.allclose(old, new, atol=1e-6)
    }
    of_classes = {"class_capsules.weight", "decoder.layers.0.weight", "decoder.layers.0.bias"}
    assert fresh == (set() if labels == (3, 5, 10) else of_classes)


def test_small_images_are_scaled_up_and_the_default_budget_is_announced(bars, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "capskit")
    monkeypatch.setattr(
        "capskit.models.classifiers.capsnet.CapsNet.default_budget", DefaultBudget(1)
    )
    train(bars, model="capsnet", epochs=None, set={"channels": 4, "decoder": False})
    assert "scaled up to 28x28" in caplog.text
    assert "default budget is 1 epoch;" in caplog.text


def test_a_run_at_chance_gets_one_warning(bars, tmp_path, caplog):
    train(bars, "learns", epochs=8)
    assert "chance" not in caplog.text
    images, labels = draw_bars(300, 0)
    train(write_split(tmp_path / "blank", "train", np.zeros_like(images), labels), epochs=4)
    assert caplog.text.count("may be chance") == 1


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_checkpoint(bars):
    with pytest.raises(CapskitError, match=r"not finite at step \d+.*`lr`"):
        train(bars, lr=1e30)
    assert all(p.isfinite().all() for p in capskit.load("run").parameters())


def test_the_schedules():
    recipe = capskit.create_model("compact", input_shape=(1, 8, 8), num_classes=2).recipe
    recipe = dataclasses.replace(recipe, schedule="linear", warmup=0.2)
    assert [recipe.rate_factor(p, 0) for p in (0.1, 0.2, 0.6, 1)] == pytest.approx([0.5, 1, 0.5, 0])
    paper = dataclasses.replace(recipe, schedule="exponential", warmup=0)
    assert 1e-3 * paper.rate_factor(0.5, 300_000) == pytest.approx(2.2e-6, rel=0.01)


def test_batch_norm_forgets_its_initial_statistics_at_once(bars):
    train(
        bars,
        epochs=np.int64(1),
        seed=np.int64(1),
        lr=1e-9,
        set={"batch_size": 150, "shift": 0, "zoom": 0, "rotate": 0},
    )
    model, images = capskit.load("run"), torch.from_numpy(draw_bars(150, 0)[0])[:, None] / 255
    variance = model.stem[0](images).var((0, 2, 3))
    torch.testing.assert_close(model.stem[1].running_var, variance, rtol=0.1, atol=0)


def test_numbers_never_stand_in_for_the_names_of_classes(tmp_path, monkeypatch):
    folder = write_bars(tmp_path / "numbered", labels=(0, 1, 2))
    names = {"classes": ("flat", "upright", "slanted")}
    named = {key: dataclasses.replace(split, **names) for key, split in read_data(folder).items()}
    monkeypatch.setitem(BUILT_IN, "named", lambda: named)
    train("named")
    with pytest.raises(capskit.CapskitError, match="only has labels that the model lacks"):
        capskit.evaluate("run", folder)
