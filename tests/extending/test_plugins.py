import json
import os
import runpy
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from samples import TINY, TINY_SEQUENCE, draw_waves, write_pictures
from torch import nn

import capskit
from capskit import CapskitError
from capskit.models.registry import MODELS
from capskit.routing import DynamicRouting, Routing
from capskit.routing.registry import ROUTINGS

PLUGIN = Path(__file__).parents[2] / "examples" / "plugin.py"
OWN = ["--model", "two-layer", "--routing", "sharp"]


@dataclass(frozen=True)
class Dropping(DynamicRouting):
    dropout: float = 0.0
    lr: float = 1.0


class Linear(capskit.Model):
    def __init__(self, config, task):
        super().__init__(config, task)
        self.layer = nn.Linear(torch.tensor(task.input_shape).prod().item(), len(task.classes))

    def forward(self, images, target=None):
        scores, loss = self.from_logits(self.layer(images.flatten(1)), target)
        return capskit.Output(scores, loss=loss)


@dataclass(frozen=True)
class Summing(Routing):
    def build(self, shape):
        return SummingRouter()


class SummingRouter(nn.Module):
    def forward(self, votes):
        pose = capskit.nn.squash(votes.dense().sum(1))
        return capskit.Capsules(pose, pose.norm(dim=-1))


def in_new_process(*arguments, launcher=(), **environment):
    line = [sys.executable, *launcher, "-m", "capskit", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment)


def test_one_file_goes_through_every_command(bars, command):
    [picture] = write_pictures("new", 1)
    for line in [
        ["train", bars, *OWN, "--epochs", 1, "--out", "run", "--set", "gain=2"],
        ["train", bars, "--epochs", 2, "--out", "run", "--resume"],
        ["train", bars, "--epochs", 1, "--init", "run"],
        ["evaluate", "run", bars],
        ["predict", "run", picture, "--poses"],
        ["report", "run"],
        ["export", "run", "--out", "run.onnx"],
        ["compare", bars, *OWN, "--epochs", 1, "--seeds", 2],
    ]:
        status, out, err = command(*line, "--plugin", PLUGIN)
        assert status == 0, err
    assert "two-layer with sharp routing compares" in out
    assert 'id="routing"' in Path("run/report.html").read_text()
    assert capskit.load("run").class_capsules.routing.gain == 2
    listed = json.loads(command("--plugin", PLUGIN, "info", "--json")[1])
    assert ("sharp" in listed["routings"], listed["models"]["two-layer"]["width"]) == (True, 32)


def test_a_plugin_trains_under_torchrun_and_is_named_when_missing(bars):
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    flags = "--epochs", 1, "--out", "run", "--plugin", PLUGIN
    assert in_new_process("train", bars, *OWN, *flags, launcher=torchrun).returncode == 0
    with pytest.raises(CapskitError, match=r"call capskit.register_model\('two-layer'"):
        capskit.load("run")


def test_an_installed_package_registers_through_its_entry_point(tmp_path):
    (record := Path("site/mine-1.dist-info")).mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[capskit.plugins]\nbroken = absent\nmine = mine\n")
    Path("site/mine.py").write_text(PLUGIN.read_text())
    child = in_new_process("info", "--json", PYTHONPATH=os.pathsep.join(["site", *sys.path]))
    assert "two-layer" in json.loads(child.stdout)["models"]
    assert "absent failed to load" in child.stderr


def test_a_checkpoint_never_imports_what_it_names(bars, command):
    capskit.register_model("trap", Linear)
    capskit.train(bars, model="trap", epochs=1, out="run")
    del MODELS["trap"]
    Path("trap.py").write_text("open('imported', 'w')")
    status, _, err = command("evaluate", "run", bars)
    assert (status, "--plugin" in err, Path("imported").exists()) == (2, True, False)


def test_a_plugin_that_fails_is_named_with_its_line(command):
    Path("broken.py").write_text("import capskit\n1 / 0\n")
    assert "at line 2" in command("info", "--plugin", "broken.py")[2]
    assert "No module named 'absent'" in command("info", "--plugin", "absent")[2]


def test_compare_takes_routings_with_their_settings(bars):
    sharp = runpy.run_path(str(PLUGIN))["Sharp"]
    routings = [sharp(iterations=2), sharp(gain=1.0)]
    result = capskit.compare(bars, routing=routings, epochs=1, seeds=2, out="both", set=TINY)
    assert list(result["models"]) == ["sharp", "sharp-2", "uniform", "cnn"]
    found = [capskit.load(f"both/{name}-seed1").config.routing for name in ("sharp", "sharp-2")]
    assert found == routings
    assert capskit.compare(bars, out="both", resume=True)["verdict"] == result["verdict"]


def test_a_model_needs_neither_settings_nor_capsules(bars):
    capskit.register_model("linear", Linear)
    assert list(capskit.compare(bars, model="linear", epochs=1, seeds=2, out="c")["models"]) == [
        "model",
        "cnn",
    ]
    capskit.report("c/model-seed0")
    model = capskit.load("c/model-seed0")
    assert model(**model.preprocess(write_pictures("new", 2))).scores.shape == (2, 3)


def test_a_routing_without_couplings_still_gets_a_report(bars):
    capskit.register_routing("summing", Summing)
    capskit.train(bars, routing="summing", epochs=1, out="run", set=TINY)
    page = Path(capskit.report("run")["path"]).read_text()
    assert ('id="capsules"' in page, 'id="routing"' in page) == (True, False)


def test_settings_of_one_name_keep_their_own_values(caplog):
    capskit.register_routing("dropping", Dropping)
    options = {"epochs": 1, "out": "run", "overwrite": True}
    routing = Dropping(dropout=0.05, lr=0.5)
    capskit.train(draw_waves(30, 0), routing=routing, set=TINY_SEQUENCE, **options)
    config = capskit.load("run").config
    assert (config.routing, config.dropout) == (routing, 0.3)
    assert "set routing.lr" in caplog.text
    changes = {"dropout": "0.1", "routing.dropout": "0.2"}
    capskit.train(draw_waves(30, 0), routing="dropping", set=changes, **options)
    config = capskit.load("run").config
    assert (config.dropout, config.routing.dropout) == (0.1, 0.2)


def test_what_cannot_be_registered_is_refused():
    class Undecorated(DynamicRouting):
        gain: float = 2.0

    @dataclass(frozen=True)
    class Clashing:
        lr: float = 1.0

    clashing = type("Mine", (Linear,), {"default_config": Clashing()})
    for register, name, cls, message in [
        (capskit.register_routing, "dynamic", Dropping, "built in"),
        (capskit.register_routing, "a/b", Dropping, "letters"),
        (capskit.register_routing, "mine", Dropping(), "subclass of Routing"),
        (capskit.register_routing, "mine", Undecorated, "dataclass"),
        (capskit.register_model, "mine", nn.Linear, "subclass of Model"),
        (capskit.register_model, "mine", clashing, "lr is a setting of every recipe"),
    ]:
        with pytest.raises(CapskitError, match=message):
            register(name, cls)
    assert "mine" not in {*MODELS, *ROUTINGS}


def test_a_plugin_that_another_imports_runs_once(command):
    Path("counted.py").write_text("open('log', 'a').write('x')")
    Path("importing.py").write_text("import counted")
    assert command("info", "--plugin", "importing.py", "--plugin", "counted.py")[0] == 0
    assert Path("log").read_text() == "x"


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"takes": "image"}, "must be a tuple"), ({"learns": "class"}, "Did you mean 'classes'")],
)
def test_a_mistyped_class_attribute_is_named(attributes, message):
    with pytest.raises(capskit.CapskitError, match=message):
        capskit.register_model("mine", type("Mine", (capskit.Model,), attributes))
