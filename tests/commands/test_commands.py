import inspect
import json
import subprocess
import sys
from pathlib import Path

import pytest
from samples import TINY_FLAGS

import capskit
from capskit.cli import commands
from capskit.core import terminal
from capskit.experiments.bench.cases import CASES
from capskit.kernels import native
from capskit.models.registry import MODELS
from capskit.runs.storage.state import RunState
from capskit.runs.training.loop import Progress


def test_help_does_not_import_pytorch():
    command = [sys.executable, "-X", "importtime", "-m", "capskit", "--help"]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "reproduce" in child.stdout
    assert "typer" in child.stderr
    assert "torch" not in child.stderr


@pytest.mark.parametrize(
    "verb", [each.callback.__name__ for each in commands.app.registered_commands]
)
def test_each_command_is_a_function_with_the_same_options(verb):
    flags, keywords = (
        set(inspect.signature(getattr(m, verb)).parameters) for m in (commands, capskit)
    )
    assert {
        "set" if f == "settings" else f for f in flags - {"as_json", "context", "plugin"}
    } == keywords - {"progress"}


def test_train_prints_what_evaluate_does(bars, command):
    status, out, err = command("train", bars, "--epochs", 2, "--out", "run", "--json", *TINY_FLAGS)
    assert status == 0
    assert "135 training and 15 validation images" in err
    assert command("evaluate", "run", bars, "--json") == (0, out, "")
    result = json.loads(out)
    assert result["split"] == "test"
    assert f"{result['accuracy']:.2%} on 30 test examples" in command("evaluate", "run", bars)[1]


def test_set_reaches_the_model_the_routing_and_the_recipe(bars, command):
    flags = ["--set", "leak=true", "--set", "class-dim=3", "--set", "rotate=0", "--lr", "0.02"]
    assert command("train", bars, "--epochs", 1, "--out", "run", *flags)[0] == 0
    state = RunState.read(Path("run"))
    assert state.model.class_capsules.routing.leak
    assert state.model.class_capsules.weight.shape[2] == 3
    assert (state.spec.recipe.augmentation.rotate, state.spec.recipe.lr) == (0, 0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent", "no data at 'absent'"),
        ("train {bars} --model capsnt", "Did you mean 'capsnet'"),
        ("train {bars} --epochs 0", "--epochs must be"),
        ("train {bars} --minutes nan", "minutes must be a number"),
        ("train {bars} --minutes 0", "minutes must be above 0"),
        ("train {bars} --set squash=unit", "cannot tell classes apart"),
        ("train {bars} --batch-size -3", "--batch-size must be"),
        ("train {bars} --lr 0", "--lr must be above 0"),
        ("train {bars} --lr 1 --set lr=2", "given twice"),
        ("train {bars} --seed -1", "--seed must be"),
        ("train {bars} --device abacus", "'abacus' is not available"),
        ("train {bars} --device cuda:99", "'cuda:99' is not available"),
        ("train {bars} --set iterations", "key=value"),
        ("train {bars} --set iterations=many", "iterations must be a whole number"),
        ("train {bars} --set class_dim=100000000000000", "GB to train"),
        ("train {bars} --set leak=maybe", "true or false"),
        ("train {bars} --set shift=2", "at most 0.9"),
        ("train {bars} --set routing=em2", "no routing 'em2'"),
        ("train {bars} --test absent", "no data at 'absent'"),
        ("train {bars} --test {bars} --no-test", "only one"),
        ("train {bars} --resume --overwrite", "only one"),
        ("train {bars} --out {run}", "already holds a run"),
        ("train {bars} --out {run}/metrics.jsonl", "Cannot make the folder"),
        ("train {bars} --init {run} --model cnn", "is a compact model"),
        ("train {bars} --init {run} --set crop=0.5", "keeps that run's preprocessing"),
        ("train {bars} --clusters 3", "finds no clusters"),
        ("train {bars} --model scae --clusters 136", "at most the 135"),
        ("train {bars} --model scae --set preset=papr", "Did you mean 'paper'"),
        ("train {bars} --model constellation", "takes points data"),
        ("evaluate absent {bars}", "no checkpoint at absent"),
        ("predict {run} {run}/model.safetensors", "is not an image"),
        ("predict {run} {run}/metrics.jsonl", "make no square image"),
        ("predict {run} [red]\x1b[2J.png", "[red]\\x1b[2J.png"),
        ("reproduce capsnet", "capsnet-mnist"),
        ("reproduce viewpoints --data {bars}", "does not say from where"),
        ("reproduce compact-mnist --data {bars} --resume", "nothing to resume"),
        ("bench rooting", "Did you mean 'routing'"),
    ],
)
def test_a_mistake_gets_one_message_and_status_two(arguments, message, bars, trained, command):
    status, out, err = command(*(a.format(bars=bars, run=trained) for a in arguments.split()))
    assert (status, out) == (2, "")
    assert err.count("Error: ") == 1
    assert message in err.splitlines()[-1]
    assert not Path("runs").exists()


def test_progress_gives_the_time_left(capsys):
    with terminal.progress_bar() as show:
        show(Progress(done=0.25, seconds=30, epoch=2, step=9, loss=0.5, accuracy=0.9))
    assert capsys.readouterr().err == " 25%, 1:30 left, epoch 2, loss 0.5000, validation 90.00%\n"


def test_info_names_the_path_in_use(command):
    assert json.loads(command("info", "--json")[1])["kernels"] == native.instruction_sets()[0]
    assert "iterations=3" in command("info")[1]
    with capskit.backend("reference"):
        assert capskit.info()["kernels"] == "reference"


def test_bench_runs_both_backends(command, kernel_calls):
    status, out, _ = command("bench", "routing", "--batch-size", 32, "--repeats", 1, "--json")
    result = json.loads(out)
    # Two rounds each of the usual size, twice, and of three larger ones.
    assert (status, kernel_calls.count("routing_gradients")) == (0, 10)
    case = result["cases"]["routing"]
    assert case["speedup"] == pytest.approx(case["reference"]["ms"] / case["auto"]["ms"], rel=0.05)
    gflops = 2 * 32 * 1152 * 160 * (7 * 8 + 16) / case["auto"]["ms"] / 1e6
    assert case["share"] == pytest.approx(gflops / result["product_gflops"], abs=0.01, rel=0.02)
    assert case["growth"].keys() == {"children", "parents", "batch"}
    if sys.platform == "linux":
        votes = 32 * 1152 * 10 * 16 * 4 / 1e6
        assert case["auto"]["extra_mb"] < votes < case["reference"]["extra_mb"]


@pytest.mark.parametrize("name", CASES)
def test_every_benchmark_trains_infers_and_is_shown(name, monkeypatch, command):
    monkeypatch.setattr("capskit.experiments.bench.bench.extra_megabytes", lambda *_: 12.0)
    monkeypatch.setattr("capskit.experiments.bench.bench.product_gflops", lambda _: 0.5)
    status, out, _ = command("bench", name, "--batch-size", 2, "--repeats", 1)
    ours, reference = (line.split() for line in out.splitlines()[1:3])
    assert (status, ours[:3], ours[5:7], reference[0]) == (
        0,
        [name, "2", "auto"],
        ["1.0x", "12"],
        "reference",
    )
    # So small a batch of `primary` takes no kernel.
    assert ("GFLOP/s" in out) == (name not in MODELS and name != "primary")
    assert name in "".join(command("bench", "--help")[1].split())
