import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from samples import TINY, draw_bars, ramp, write_bars

import capskit
from capskit import CapskitError
from capskit.models.registry import MODELS
from capskit.routing import DynamicRouting

GOLDEN = Path(__file__).parents[1] / "golden"


def header_of(path):
    with safetensors.safe_open(path, "pt") as file:
        return json.loads(file.metadata()["capskit"])


def test_the_file_alone_predicts_alike_in_a_new_process(trained):
    shutil.copy(trained / "model.safetensors", "alone.safetensors")
    Image.fromarray(draw_bars(1, 3)[0][0]).save("bar.png")
    command = [sys.executable, "-m", "capskit", "predict", "alone.safetensors", "bar.png", "--json"]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    assert [json.loads(child.stdout)] == capskit.predict(trained, "bar.png")


def test_the_file_holds_the_resolved_config(bars):
    capskit.train(bars, out="run", epochs=1, set={"routing": "uniform", "squash": "half"})
    header = header_of("run/model.safetensors")
    assert (header["format_version"], header["model"]) == (2, "compact")
    assert (
        header["task"].items() >= {"input_shape": [1, 12, 12], "classes": ["3", "5", "10"]}.items()
    )
    assert header["input"]["name"] == "image"
    assert len(header["config"]["strides"]) == len(header["config"]["channels"]) == 5
    state = torch.get_rng_state()
    model = capskit.load("run")
    assert torch.equal(torch.get_rng_state(), state)
    assert not model.training
    assert model.class_capsules.routing == capskit.routing.UniformRouting(squash="half")


def test_what_a_checkpoint_cannot_hold_is_refused_before_training(bars):
    class Own(DynamicRouting):
        pass

    for setting, message in [
        ({"squash": torch.tanh}, "by name"),
        ({"routing": Own()}, "Own has none"),
    ]:
        with pytest.raises(CapskitError, match=message):
            capskit.train(bars, out="run", set=TINY | setting)
    assert not Path("run").exists()


@pytest.mark.parametrize("name", MODELS)
def test_golden_checkpoints_still_give_their_scores(name):
    expected = json.loads((GOLDEN / "scores.json").read_text())[name]
    scores = (model := capskit.load(GOLDEN / name))(ramp(model.task.input_shape)).scores
    torch.testing.assert_close(scores, torch.tensor(expected), rtol=0, atol=1e-5)


def test_a_golden_run_still_resumes(tmp_path):
    shutil.copytree(GOLDEN / "compact", "run")
    result = capskit.train(
        write_bars(tmp_path / "bars", noise=20), out="run", resume=True, epochs=9
    )
    assert result["accuracy"] > 0.9


def test_missing_truncated_and_foreign_files(trained):
    intact, path = (trained / "model.safetensors").read_bytes(), Path("model.safetensors")
    for run in ("absent", "."):
        with pytest.raises(CapskitError, match="no checkpoint at"):
            capskit.load(run)
    for size in (0, 5, 100, len(intact) - 1):
        path.write_bytes(intact[:size])
        with pytest.raises(CapskitError, match="truncated"):
            capskit.load(path)
    path.write_bytes(intact[:-100] + bytes(100))
    with pytest.raises(CapskitError, match="checksum"):
        capskit.load(path)
    torch.save({"weight": torch.ones(1)}, path)
    with pytest.raises(CapskitError, match="no safetensors file"):
        capskit.load(path)
    save_file({"weight": torch.ones(1)}, path)
    with pytest.raises(CapskitError, match="not written by capskit"):
        capskit.load(path)
    with pytest.raises(CapskitError, match="is a resume file"):
        capskit.load(trained / "resume.safetensors")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, r"format version 3.*Upgrade"),
        ({"model": "future"}, "newer capskit: There is no model 'future'"),
        ({"config": {"future": 1}}, "newer capskit: There is no compact setting 'future'"),
        ({"task": {}}, "damaged.*task cannot be"),
        ({"task": {"input_shape": [1, 12, 12], "classes": ["a", "b"]}}, "size mismatch"),
    ],
)
def test_newer_and_inconsistent_files(change, message, trained):
    source = trained / "model.safetensors"
    save_file(load_file(source), "changed", {"capskit": json.dumps(header_of(source) | change)})
    with pytest.raises(CapskitError, match=message):
        capskit.load("changed")
