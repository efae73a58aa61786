import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from samples import TINY, TINY_FLAGS, assert_same_run, draw_bars, metrics_of, write_split

import capskit
from capskit import CapskitError
from capskit.runs.storage.state import RunState
from capskit.runs.training import validation

RUN = Path("run")
# The command, made to send itself a signal from within its 13th step.
SIGNALLED = """
import os, sys
from capskit.cli.main import main
from capskit.models.classifiers.compact import Compact
number, steps = int(sys.argv.pop(1)), iter(range(1000))
Compact.set_progress = lambda *_: next(steps) == 12 and os.kill(os.getpid(), number)
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
main()
"""


def train(data, **options):
    return capskit.train(data, out=RUN, **{"epochs": 8, "set": TINY} | options)


def assert_resumes_to(unbroken, data):
    capskit.load(RUN)
    capskit.train(data, out=RUN, resume=True)
    assert_same_run(RUN, unbroken)
    ours, theirs = ([m | {"seconds": 0} for m in metrics_of(run)] for run in (RUN, unbroken))
    assert ours == theirs
    assert sorted(os.listdir(RUN)) == sorted(os.listdir(unbroken))


@pytest.fixture
def interruptible():
    """As in a terminal: a shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, previous) is signal.default_int_handler


@pytest.mark.parametrize(
    ("number", "status", "step"),
    [(signal.SIGINT, 130, 13), (signal.SIGTERM, 143, 13), (signal.SIGKILL, -9, 9)],
)
def test_a_signalled_process_resumes_to_the_same_weights(number, status, step, bars, trained):
    arguments = [str(int(number)), "train", bars, "--out", RUN, "--epochs", "8", *TINY_FLAGS]
    child = subprocess.run(
        [sys.executable, "-c", SIGNALLED, *arguments], capture_output=True, text=True
    )
    assert child.returncode == status, child.stderr
    assert "Traceback" not in child.stderr
    assert ("--resume" in child.stderr) == (number != signal.SIGKILL)
    assert RunState.read(RUN).position.step == step
    (RUN / ".model.safetensors.1.part").write_bytes(b"what a kill in mid-write leaves")
    assert_resumes_to(trained, bars)


@pytest.mark.parametrize("step", [1, 18, 72], ids=["first", "before validating", "last"])
def test_ctrl_c_at_any_step(step, bars, trained, interruptible):
    with pytest.raises(KeyboardInterrupt):
        train(bars, progress=lambda at: at.step == step and signal.raise_signal(signal.SIGINT))
    assert_resumes_to(trained, bars)


def test_ctrl_c_during_validation(bars, trained, interruptible, monkeypatch):
    score = validation.score
    with monkeypatch.context() as patch:
        patch.setattr(
            validation, "score", lambda *a: signal.raise_signal(signal.SIGINT) or score(*a)
        )
        with pytest.raises(KeyboardInterrupt):
            train(bars)
    assert_resumes_to(trained, bars)


@pytest.mark.parametrize("writes", range(3, 8))
def test_a_full_disk_at_any_write(writes, bars, trained, monkeypatch):
    left = iter(range(writes))

    def fsync(descriptor):
        if next(left, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(CapskitError, match=r"No space left.*resume=True"):
            train(bars)
    assert not list(RUN.glob("*.part"))
    assert_resumes_to(trained, bars)


def test_a_finished_run_stays_as_it_is_unless_its_budget_grows(bars, trained):
    result = train(bars)
    assert train(bars, resume=True) == result
    assert_resumes_to(trained, bars)
    train(bars, resume=True, epochs=10)
    assert RunState.read(RUN).position.step == 90


def test_resuming_refuses_what_would_change_the_run(bars, tmp_path):
    with pytest.raises(CapskitError, match="nothing to resume"):
        train(bars, resume=True)
    train(bars, epochs=1)
    for change, message in [
        ({"lr": 0.5}, "began with lr"),
        ({"seed": 3}, "began with seed 0"),
        ({"model": "cnn"}, "began with model compact"),
        ({"set": {"iterations": 1}}, "began with iterations 3"),
        ({"set": {"routing": "uniform"}}, "began with routing dynamic"),
    ]:
        with pytest.raises(CapskitError, match=message):
            train(bars, resume=True, **change)
    with pytest.raises(CapskitError, match="other training data"):
        train(write_split(tmp_path / "other", "train", *draw_bars(150, 4)), resume=True)
