"""A message names what the user can type, and following it gets somewhere."""

import errno
import logging
import os
import shutil
import sys
from pathlib import Path

import pytest
from samples import TINY, TINY_FLAGS, write_pictures

import capskit
from capskit import CapskitError


@pytest.mark.parametrize(
    ("options", "in_python", "on_command_line"),
    [
        ({"batch_size": 0}, "batch_size must", "--batch-size must"),
        ({"clusters": 3}, "leave out `clusters`", "leave out --clusters"),
        ({"device": "abacus"}, "`device='cpu'`", "--device cpu"),
        ({"size": "big"}, "`size` takes", "--size takes"),
    ],
)
def test_an_error_names_the_argument_or_the_flag(
    options, in_python, on_command_line, bars, command
):
    [(name, value)] = options.items()
    assert on_command_line in command("train", bars, f"--{name.replace('_', '-')}", value)[2]
    with pytest.raises(CapskitError, match=in_python) as raised:
        capskit.train(bars, **options)
    assert "--" not in str(raised.value)


def test_after_a_failed_first_save_the_plain_command_works(bars, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    options = {"out": "run", "epochs": 1, "set": TINY | {"batch_size": 200}}
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", full)
        with pytest.raises(CapskitError, match="No space"):
            capskit.train(bars, **options)
    assert capskit.train(bars, **options)["split"] == "test"


def test_a_run_that_cannot_be_resumed_is_never_said_to_be(bars, trained, command):
    shutil.copytree(trained, "run")
    Path("run/resume.safetensors").unlink()
    plain, resumed = (
        command("train", bars, "--out", "run", *more)[2] for more in ([], ["--resume"])
    )
    assert "--resume" not in plain
    assert "--overwrite" in plain
    assert "--overwrite" in resumed


def test_overwriting_removes_the_old_report(bars, trained):
    shutil.copytree(trained, "run")
    capskit.report("run")
    capskit.train(bars, out="run", overwrite=True, epochs=1, set=TINY)
    assert not Path("run/report.html").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_folder_whose_name_is_not_utf8_serves_every_command(bars, command, monkeypatch):
    # xdist cannot send a captured log that has this name in it.
    monkeypatch.setattr(logging.getLogger("capskit"), "propagate", False)
    run, [picture] = os.fsdecode(b"caf\xe9"), write_pictures("new", 1)
    for line in [
        ["train", bars, "--out", run, "--epochs", 1, *TINY_FLAGS],
        ["train", bars, "--out", run, "--epochs", 2, "--resume"],
        ["predict", run, picture],
        ["report", run],
    ]:
        status, _, err = command(*line)
        assert status == 0, err


def test_an_unreadable_checkpoint_is_not_called_missing(trained, monkeypatch):
    def denied(path):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    monkeypatch.setattr(Path, "read_bytes", denied)  # the superuser could read any real file
    with pytest.raises(CapskitError, match=r"Could not read .*Permission denied"):
        capskit.load(trained)
