import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    TINY,
    TINY_FLAGS,
    TINY_SCAE,
    TINY_SEQUENCE,
    draw_bars,
    draw_waves,
    trained_on,
    write_pictures,
)

import capskit
from capskit.experiments.compare.contestants import contestants
from capskit.experiments.compare.verdict import accuracy_interval, differences, sentences
from capskit.routing import DynamicRouting, UniformRouting
from capskit.runs.storage.state import RunState


def untimed(result):
    return {name: each | {"seconds": 0, "runs": 0} for name, each in result["models"].items()}


def answers_of(prefix):
    """Bool `(seed, example)`: which test examples each of two runs gets right."""
    x, y = draw_bars(30, 1)
    found = [capskit.predict(f"{prefix}-seed{seed}", x) for seed in (0, 1)]
    return torch.tensor([[int(each["label"]) for each in run] for run in found]) == torch.tensor(y)


def test_three_models_on_the_same_data_end_in_a_verdict(bars, command):
    line = "compare", bars, "--out", "out", "--seeds", 2, "--epochs", 6, *TINY_FLAGS
    status, out, _ = command(*line, "--fractions", "0.5")
    result = json.loads(Path("out/compare.json").read_text())
    assert (status, out.splitlines()[-3:]) == (0, result["verdict"].splitlines())
    right = {name: answers_of(f"out/{name}") for name in result["models"]}
    rivals = dict(zip(["uniform routing", "the CNN"], differences(right).values(), strict=True))
    assert result["verdict"] == sentences("compact with dynamic routing", rivals)
    assert list(result["models"]) == ["dynamic", "uniform", "cnn"]
    assert Image.open(result["figure"]).width > 1000
    for name, found in result["models"].items():
        runs = [f"out/{name}-seed{seed}" for seed in (0, 1)]
        assert found["by_seed"] == [capskit.evaluate(run, bars)["accuracy"] for run in runs]
        assert found["interval"] == pytest.approx(accuracy_interval(found["by_seed"], 30))
        assert found["parameters"] == sum(p.numel() for p in capskit.load(runs[0]).parameters())
        assert f"{found['rotated']:.1%}" in out
    assert result["models"]["cnn"]["rotated"] < result["models"]["cnn"]["accuracy"] - 0.1

    states = {name: RunState.read(Path(f"out/{name}-seed1")) for name in result["models"]}
    specs = [each.spec for each in states.values()]
    assert len({(each.data_digest, each.recipe, each.budget) for each in specs}) == 1
    routings = [states[name].model.config.routing for name in ("dynamic", "uniform")]
    assert routings == [DynamicRouting(), UniformRouting()]
    half, whole = RunState.read(Path("out/cnn-seed1-share0.5")), states["cnn"]
    assert trained_on("out/cnn-seed1-share0.5") < trained_on("out/cnn-seed1")
    assert half.position.step == pytest.approx(whole.position.step, rel=0.2)


def test_a_small_share_gets_no_more_steps_and_resuming_keeps_the_test_data(bars, command):
    np.savez("few.npz", **dict(zip("xy", draw_bars(12, 7), strict=True)))
    options = "--seeds", 2, "--epochs", 1, "--fractions", 0.001, "--test", "few.npz", *TINY_FLAGS
    result = json.loads(command("compare", bars, *options, "--json")[1])
    assert (result["examples"], result["training_examples"]) == (12, {"1": 135, "0.001": 3})
    runs = Path(result["figure"]).parent.glob("cnn-seed0*")
    assert [RunState.read(run).position.step for run in runs] == [9, 9]
    assert json.loads(command("compare", bars, "--resume", "--json")[1])["examples"] == 12


def test_each_control_differs_in_one_thing_only():
    attention, uniform, _ = contestants("compact", ["attention"], {})
    assert uniform.settings == attention.settings | {"routing.sharpness": 0}
    cnn = contestants("sequence", [], {"preset": "classic", "window": 5})[-1]
    assert cnn.settings == {"window": 5, "head": "pooled", "encoder": "convolutions"}


def test_an_interrupted_comparison_resumes_to_the_same_result(bars, command):
    def interrupt(progress):
        if progress.step == 3 and Path("out/uniform-seed1").exists():
            raise KeyboardInterrupt

    options = {"routing": "attention,dynamic", "seeds": 2, "epochs": 1, "set": TINY}
    with pytest.raises(KeyboardInterrupt):
        capskit.compare(bars, out="out", progress=interrupt, **options)
    assert "already holds runs" in command("compare", bars, "--out", "out")[2]
    assert (
        "began with seeds 2"
        in command("compare", bars, "--out", "out", "--resume", "--seeds", 3)[2]
    )
    assert "other training data" in command("compare", "digits", "--out", "out", "--resume")[2]
    resumed = json.loads(command("compare", bars, "--out", "out", "--resume", "--json")[1])
    assert list(resumed["models"]) == ["attention", "dynamic", "uniform", "cnn"]
    assert untimed(resumed) == untimed(capskit.compare(bars, out="unbroken", **options))


@pytest.mark.parametrize("kind", ["text", "signal"])
def test_sequences(kind):
    sentences = [f"{['so it goes', 'goes it so'][n % 2]} {n}" for n in range(120)]
    data = draw_waves(120, 0) if kind == "signal" else (sentences, ["a", "b"] * 60)
    result = capskit.compare(data, out="out", seeds=2, epochs=6, set=TINY_SEQUENCE)
    assert result["examples"] == 24
    assert not any("caps" in name for name in capskit.load("out/cnn-seed0").state_dict())
    for found in result["models"].values():
        assert ("rotated" in found, "scaled" in found) == (False, kind == "signal")
    assert result["models"]["cnn"]["accuracy"] > 0.8
    assert kind == "signal" or result["models"]["cnn"]["score_fall"] > 0.1


def test_the_controls_of_matrix_capsules():
    images, _ = draw_bars(40, 0)
    flags = np.random.default_rng(0).random((40, 3)) < 0.5
    settings = {"channels": 4, "primary_types": 2, "conv_types": "2", "iterations": 2}
    capskit.compare(
        (images, flags), model="matrix-small", out="out", seeds=2, epochs=1, set=settings
    )
    em, uniform, cnn = (RunState.read(Path(f"out/{n}-seed0")) for n in ("em", "uniform", "cnn"))
    assert [each.model.config.routing.iterations for each in (em, uniform)] == [2, 1]
    assert uniform.model.config.routing.batch_norm
    assert cnn.spec.recipe.augmentation == em.spec.recipe.augmentation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--seeds", 1], "2 or more"),
        (["--fractions", "50"], "between 0 and 1"),
        (["--routing", "dynamic,atention"], "Did you mean 'attention'"),
        (["--model", "cnn"], "needs a capsule model that has a control"),
        (["--model", "sequence"], "is image data"),
        (["--set", "iteration=2"], "Did you mean 'iterations'"),
        (["--routing", "dynamic,em", "--set", "variance=huge"], "no variance 'huge'"),
        (["--test", "pictures/flat"], "no labels"),
    ],
)
def test_mistakes_are_refused_before_any_run(options, message, bars, command):
    write_pictures("pictures")
    status, _, err = command("compare", bars, "--out", "out", *options)
    assert (status, message in err, Path("out").exists()) == (2, True, False)


def test_a_clustering_meets_a_cnn_and_fixed_histograms(bars, command):
    options = {"model": "scae", "epochs": 2, "seeds": 2, "clusters": 3, "set": TINY_SCAE}
    result = capskit.compare(bars, out="out", **options)
    assert list(result["models"]) == ["scae", "cnn", "histograms"]
    assert result["models"]["histograms"]["accuracy"] == 1
    scored = capskit.evaluate("out/cnn-seed1", bars)
    assert result["models"]["cnn"]["by_seed"][1] == pytest.approx(scored["accuracy"])
    assert "fixed gradient histograms" in result["verdict"]


def test_a_clustering_without_labels_is_refused_before_any_run():
    with pytest.raises(capskit.CapskitError, match="each test image needs one label"):
        capskit.compare(draw_bars(60, 0)[0], model="scae", out="out")
    assert not list(Path().glob("out/*seed*"))
