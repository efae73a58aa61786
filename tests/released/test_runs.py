"""The runs that a release saved still open, whole. Some were stopped by Ctrl-C."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from released import contract
from safetensors.torch import load_file
from samples import TINY_SEQUENCE, draw_bars, metrics_of, ramp

import capskit

RELEASES = sorted((Path(__file__).parents[1] / "golden").glob("release-*"))
LATEST = RELEASES[-1]
RUNS = {
    release / name: expected
    for release in RELEASES
    for name, expected in json.loads((release / "runs.json").read_text()).items()
}


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def expected(request):
    """What the release gave for the run, of which `run` is a copy."""
    contract.write_data()
    shutil.copytree(request.param, "run")
    return RUNS[request.param]


def assert_still_holds(old, new, tolerance):
    """`new` may have further keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_still_holds(value, new[key], tolerance)
    elif isinstance(old, float):
        assert new == pytest.approx(old, rel=tolerance, abs=tolerance)
    else:
        assert new == old


def test_the_same_tensors_get_the_same_scores(expected):
    model = capskit.load("run")
    if "scores_of_ramp" in expected:
        scores = model(ramp(model.task.input_shape)).scores
        tolerance = 1e-3 if "geometric" in repr(type(model)) else 1e-5  # on a ramp, all edges tie
        old = torch.tensor(expected["scores_of_ramp"])
        torch.testing.assert_close(scores, old, rtol=1e-5, atol=tolerance)
    for name, tensor in load_file("run/model.safetensors").items():
        if not name.startswith("capskit."):
            assert torch.equal(model.state_dict()[name], tensor)
        elif name != "capskit.trained_on":
            assert torch.equal(model.estimates[name.removeprefix("capskit.estimates.")], tensor)


def test_predict_and_evaluate(expected):
    """The release also scored the training examples, as a model alone still does."""
    data = contract.data_named(expected["data"])
    if "predictions" in expected:
        for old, new in zip(expected["predictions"], capskit.predict("run", data), strict=False):
            assert_still_holds(old, new, 1e-4)
    capskit.save(capskit.load("run"), "alone.safetensors")
    old = expected["evaluation"]
    metrics = {key: each for key, each in old["metrics"].items() if "seen" not in key}
    assert_still_holds(
        old | {"metrics": metrics}, capskit.evaluate("alone.safetensors", data), 1e-4
    )
    if "csv_header" in expected:
        header = contract.output_of(f"predict run {data} --poses").splitlines()[0]
        assert header == expected["csv_header"]


@pytest.mark.parametrize("name", ["compact", "features", "several-labels", "unfinished"])
def test_a_run_still_knows_what_it_was_trained_on(name):
    contract.write_data()
    expected = RUNS[LATEST / name]
    result = capskit.evaluate(LATEST / name, expected["data"])
    assert result["metrics"]["seen"] >= expected["evaluation"]["metrics"]["seen"]
    assert result["examples"] <= expected["resumed"]["examples"]


def test_report(expected):
    page = Path(capskit.report("run")["path"]).read_text()
    assert 'id="learning"' in page
    assert "<img" in page
    assert "not those of its saved weights" not in page
    assert "damaged" not in page


def test_init(expected):
    parent, data = capskit.load("run"), contract.data_named(expected["data"])
    target = parent.classes[0] if parent.task.objective == "regression" else None
    capskit.train(data, init="run", label_column=target, out="child", epochs=1, lr=1e-9)
    child = capskit.load("child")
    assert (child.config, child.classes) == (parent.config, parent.classes)
    torch.testing.assert_close(dict(child.named_parameters()), dict(parent.named_parameters()))


def test_resume(expected):
    """Another processor rounds otherwise in the remaining steps, so the loss is only near."""
    data, old = contract.data_named(expected["data"]), expected["resumed"]
    recognised = data == "sounds" and capskit.evaluate("run", data)["metrics"].get("seen", 0)
    if data == "sounds" and recognised < expected["evaluation"]["metrics"]["seen"]:
        pytest.skip("this processor rounds the spectra otherwise, so the release refuses them too")
    result = capskit.train(data, out="run", resume=True)
    *_, held_out = validations = metrics_of(Path("run"), "validation")
    assert held_out["examples"] == old["examples"]
    if (loss := old["metrics"]["loss"]) is not None:  # that of the best epoch
        assert pytest.approx(loss, rel=0.02) in [each["loss"] for each in validations]
    if result["split"] != "training":
        assert result["examples"] == old["examples"] - result["metrics"].get("seen", 0)
    capskit.train(data, out="run", resume=True, epochs=(epochs := int(held_out["epoch"]) + 1))
    assert metrics_of(Path("run"))[-1]["epoch"] == epochs


def test_other_data_is_still_refused():
    shutil.copytree(LATEST / "unfinished", "run")
    with pytest.raises(capskit.CapskitError, match="other training data"):
        capskit.train(draw_bars(60, 1, noise=20), out="run", resume=True)
    contract.write_data()
    with np.load("bars.npz") as bars, pytest.raises(capskit.CapskitError, match="other training"):
        capskit.train((bars["x"], np.roll(bars["y"], 1)), out="run", resume=True)


def test_a_model_of_features_still_exports():
    assert capskit.export(LATEST / "features", out="a.onnx")["inputs"] == ["x", "mask"]


def test_a_cross_validation_resumes_to_the_releases_result():
    contract.write_data()
    old = json.loads((LATEST / "folds/folds.json").read_text())
    for name, refit in ("folds", True), ("unfinished-folds", False):
        shutil.copytree(LATEST / name, name)
        options = {"out": name, "folds": 3, "epochs": 2, "set": TINY_SEQUENCE, "refit": refit}
        with pytest.raises(capskit.CapskitError, match="began with epochs 2"):
            capskit.train("measurements.csv", resume=True, **options | {"epochs": 3})
        new = capskit.train("measurements.csv", resume=True, **options)
        for before, after in zip(old["folds"], new["folds"], strict=True):
            assert after["examples"] == before["examples"]
            assert after["metrics"]["loss"] == pytest.approx(before["metrics"]["loss"], rel=0.02)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_comparison_resumes(release):
    contract.write_data()
    shutil.copytree(release / "comparison", "comparison")
    old = json.loads(Path("comparison/compare.json").read_text())
    new = capskit.compare("bars.npz", out="comparison", routing="dynamic", resume=True)
    for name, figures in old["models"].items():
        assert new["models"][name]["by_seed"] == figures["by_seed"]


@pytest.mark.parametrize("routing", ["dynamic", "em", "kmeans", "self", "variational"])
def test_a_routing_whose_defaults_have_changed_gives_the_releases_scores(routing):
    folder = LATEST.with_name("routings-70e2122")
    model = capskit.load(folder / f"{routing}.safetensors")
    old = torch.tensor(json.loads((folder / "scores.json").read_text())[routing])
    torch.testing.assert_close(model(ramp(model.task.input_shape)).scores, old)
