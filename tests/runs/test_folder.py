import errno
import os
import shutil
from pathlib import Path

import pytest
from samples import TINY, assert_same_run

import capskit
from capskit import CapskitError
from capskit.runs.storage import folder


def test_runs_that_start_together_get_folders_of_their_own():
    with folder.reserve(None, "a", False, False) as first:
        with folder.reserve(None, "a", False, False) as second:
            assert (first, second) == (Path("runs/a"), Path("runs/a-2"))
        for flags in [(False, False), (True, False), (False, True)]:
            with (
                pytest.raises(CapskitError, match="Another run"),
                folder.reserve(first, "a", *flags),
            ):
                pass
        assert first.is_dir()
    assert not Path("runs").exists()


def test_the_highest_number_is_the_newest_though_others_are_gone():
    for name in ("a-3", "a-small-7"):
        Path("runs", name).mkdir(parents=True)
    for resume, name in [(True, "a-3"), (False, "a-4")]:
        with folder.reserve(None, "a", resume, False) as run:
            assert run.name == name


def test_an_overwrite_that_cannot_write_loses_nothing(bars, trained, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shutil.copytree(trained, "run")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CapskitError, match="No space"):
        capskit.train(bars, init="run", out="run", overwrite=True, epochs=1)
    assert_same_run(Path("run"), trained)


def test_the_model_file_stands_for_its_run_when_resuming(bars, trained):
    shutil.copytree(trained, "run")
    capskit.train(bars, out="run/model.safetensors", resume=True, set=TINY)
    assert_same_run(Path("run"), trained)


def test_an_overwrite_that_cannot_take_a_step_loses_nothing(bars, trained, monkeypatch):
    def too_large(*arguments, **options):
        raise MemoryError

    shutil.copytree(trained, "run")
    monkeypatch.setattr("capskit.models.classifiers.compact.Compact.forward", too_large)
    with pytest.raises(MemoryError):
        capskit.train(bars, out="run", overwrite=True, epochs=1)
    assert_same_run(Path("run"), trained)
