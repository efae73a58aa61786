"""The runs that a release saved still open, whole. Some were stopped by Ctrl-C."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from released import contract

import capskit

RELEASES = sorted((Path(__file__).parents[1] / "golden").glob("release-*"))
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


def test_predict_and_evaluate(expected):
    data = expected["data"]
    for old, new in zip(expected["predictions"], capskit.predict("run", data), strict=False):
        assert_still_holds(old, new, 1e-4)
    assert_still_holds(expected["evaluation"], capskit.evaluate("run", data), 1e-4)
    header = contract.output_of(f"predict run {data} --poses").splitlines()[0]
    assert header == expected["csv_header"]


def test_report(expected):
    page = Path(capskit.report("run")["path"]).read_text()
    assert 'id="learning"' in page
    assert "<img" in page
    assert "not those of its saved weights" not in page
    assert "damaged" not in page


def test_init(expected):
    capskit.train(expected["data"], init="run", out="child", epochs=1, lr=1e-9)
    parent, child = capskit.load("run"), capskit.load("child")
    assert (child.config, child.task) == (parent.config, parent.task)
    torch.testing.assert_close(dict(child.named_parameters()), dict(parent.named_parameters()))


def test_resume(expected):
    """Another processor rounds otherwise in the remaining steps, so the loss is only near."""
    result, old = capskit.train(expected["data"], out="run", resume=True), expected["resumed"]
    assert result["examples"] == old["examples"]
    assert result["metrics"]["loss"] == pytest.approx(old["metrics"]["loss"], rel=0.02)
    capskit.train(expected["data"], out="run", resume=True, epochs=5)
    assert json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["epoch"] == 5


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_comparison_resumes(release):
    contract.write_data()
    shutil.copytree(release / "comparison", "comparison")
    old = json.loads(Path("comparison/compare.json").read_text())
    new = capskit.compare("bars.npz", out="comparison", routing="dynamic", resume=True)
    for name, figures in old["models"].items():
        assert new["models"][name]["by_seed"] == figures["by_seed"]
