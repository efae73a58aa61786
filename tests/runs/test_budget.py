"""Time budgets, on a clock that only work advances."""

import itertools
import types
from pathlib import Path

import pytest
from safetensors.torch import load_file
from samples import TINY, draw_bars, metrics_of, write_bars, write_split

import capskit
from capskit.models.classifiers.compact import Compact
from capskit.runs.storage.state import RunState
from capskit.runs.training import loop


@pytest.fixture
def clock(monkeypatch):
    """A training example takes 0.1 s, and a scored one 0.03 s."""
    clock, forward = types.SimpleNamespace(now=0.0), Compact.forward

    def timed(model, x, target=None):
        clock.now += len(x) * (0.1 if model.training else 0.03)
        return forward(model, x, target)

    monkeypatch.setattr(Compact, "forward", timed)
    monkeypatch.setattr(loop, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def train(data, **options):
    capskit.train(data, out="run", set=TINY, no_test=True, **options)
    return RunState.read(Path("run")).position


def test_the_whole_schedule_fits_into_the_minutes(bars, clock):
    assert 56 < train(bars, minutes=1).seconds <= 60
    rates = [line["lr"] for line in metrics_of(Path("run"), "train")]
    assert rates[-1] < 0.1 * rates[0]


def test_the_first_limit_to_end_wins(bars, clock):
    assert train(bars, minutes=1, epochs=2).step == 18
    assert 56 < train(bars, minutes=1, epochs=50, overwrite=True).seconds <= 60


def test_a_long_validation_is_cut_to_fit(tmp_path, clock):
    data = write_split(write_bars(tmp_path / "data"), "val", *draw_bars(3000, 3))
    position = train(data, minutes=2)
    assert position.seconds <= 120
    assert position.validation_size == 640


def test_minutes_are_a_total_across_resumptions(bars, clock):
    def stop(progress):
        if progress.seconds > 35:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(bars, minutes=1, progress=stop)
    saved = RunState.read(Path("run")).position.seconds
    clock.now, seen = 1000, []
    train(bars, minutes=1, resume=True, progress=seen.append)
    assert saved > 25
    assert saved < seen[0].seconds < saved + 2
    assert 55 < seen[-1].seconds <= 60


def test_a_long_epoch_is_saved_at_least_every_two_minutes(tmp_path, clock, monkeypatch):
    times, write = [], RunState.write
    monkeypatch.setattr(RunState, "write", lambda *given: (times.append(clock.now), write(*given)))
    train(write_split(tmp_path / "data", "train", *draw_bars(3000, 0)), epochs=1)
    assert times[-1] > 250
    assert max(later - earlier for earlier, later in itertools.pairwise(times)) < 120


def test_a_cut_validation_samples_a_sorted_split(tmp_path, clock):
    images, labels = draw_bars(3000, 3)
    order = labels.argsort()
    train(
        write_split(write_bars(tmp_path / "data"), "val", images[order], labels[order]), minutes=1
    )
    assert load_file("run/validation.safetensors")["labels"].bincount(minlength=3).min() > 90
