"""Two processes under torchrun, which meet on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from samples import TINY_FLAGS, assert_near, draw_bars, metrics_of, write_split

import capskit
from capskit.runs.storage.state import RunState

PLAIN = {"channels": 8, "primary_types": 2, "decoder_hidden": 8, "batch_size": 15, "lr": 0.002}
DYING = """
import os, signal, sys
from capskit.cli.main import main
from capskit.runs.training.loop import Loop

step = Loop.finish_step
def finish_step(self, *given):
    if self.at.step == 13 and os.environ["RANK"] == "1":
        os.kill(os.getpid(), signal.SIGKILL)
    step(self, *given)
Loop.finish_step = finish_step
main()
"""
FIRST_REPORTS = """
import os, capskit
progress = print if os.environ["RANK"] == "0" else None
capskit.train("data", out="first", resume=True, minutes=0.05, device="cpu", progress=progress)
"""


def torchrun(*arguments):
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"
    line = [sys.executable, *launcher, "--nproc-per-node=2", *map(str, arguments)]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    return subprocess.run(line, capture_output=True, text=True, timeout=300, env=environment)


def test_two_processes_train_as_one_does():
    """capsnet has no batch norm. Batches of 15 and 14 do not divide evenly, nor do 301 tests."""
    write_split(Path("data"), "train", *draw_bars(165, 0))
    write_split(Path("data"), "t10k", *draw_bars(301, 1))
    flags = [f"--set={key}={value}" for key, value in PLAIN.items()]
    line = "train", "data", "--model", "capsnet", "--epochs", 2, "--device", "cpu", *flags
    done = torchrun("-m", "capskit", *line, "--json")
    assert done.returncode == 0, done.stderr
    assert (os.listdir("runs"), done.stderr.count("Saved")) == (["data-capsnet"], 1)

    alone = capskit.train("data", model="capsnet", out="alone", epochs=2, set=PLAIN, device="cpu")
    together, run = json.loads(done.stdout), Path("runs/data-capsnet")
    assert (together["examples"], together["accuracy"]) == (301, alone["accuracy"])
    assert together["metrics"]["loss"] == pytest.approx(alone["metrics"]["loss"], rel=1e-4)
    assert RunState.read(run).position.step == 20
    ours, theirs = (load_file(each / "resume.safetensors") for each in (run, Path("alone")))
    for name in (name for name in ours if name.startswith("current.") and "capskit" not in name):
        torch.testing.assert_close(ours[name], theirs[name], rtol=0, atol=1e-5)
    losses = [[line["loss"] for line in metrics_of(each, "train")] for each in (run, Path("alone"))]
    assert_near(*map(torch.tensor, losses), 1e-4)


def test_a_lost_worker_loses_no_checkpoint(bars):
    Path("dying.py").write_text(DYING)
    line = "train", bars, "--out", "run", "--epochs", 8, "--device", "cpu", *TINY_FLAGS
    assert torchrun("dying.py", *line).returncode != 0
    assert RunState.read(Path("run")).position.step == 9
    assert capskit.train(bars, out="run", resume=True)["accuracy"] > 0.9
    assert [line["epoch"] for line in metrics_of(Path("run"), "validation")] == list(range(1, 9))


def test_minutes_stop_all_at_one_step_of_a_run_that_one_began():
    """With stages, some of whose weights get no gradient, and batches too small to share."""
    settings = {"channels": "4", "strides": "2", "parts": 2, "template_side": 3, "batch_size": 1}
    capskit.train(draw_bars(12, 0), model="scae", out="first", epochs=1, clusters=2, set=settings)
    write_split(Path("data"), "train", *draw_bars(12, 0))
    Path("resume.py").write_text(FIRST_REPORTS)
    done = torchrun("resume.py")
    assert done.returncode == 0, done.stderr
    position = RunState.read(Path("first")).position
    assert (position.finished, position.step > 11) == (True, True)
