import ctypes
import gc
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

# Compiled graphs on disk would outlive an edit to an operator's fake or backward.
os.environ.setdefault("TORCHINDUCTOR_FORCE_DISABLE_CACHES", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers share the cores
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")

import pytest
import torch

if not torch.cuda.is_available():  # before anything imports Triton, as PyTorch's compiler does
    os.environ.setdefault("TRITON_INTERPRET", "1")

from samples import TINY, write_bars

import capskit
from capskit.cli.main import keep_freed_memory, run
from capskit.kernels import native
from capskit.models.registry import MODELS
from capskit.routing.registry import ROUTINGS


def pytest_collection_modifyitems(items):
    """Files of slow tests go first, so that no worker is left with one while the others idle."""
    slow = "export", "detect", "detect_in_photos", "processes", "examples", "page", "plugins"
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in slow)


def pytest_collection_finish():
    """Searching PyTorch's modules and the tests for garbage would take much of the time."""
    keep_freed_memory()
    gc.collect()
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test is seeded, and has a working folder and a data cache of its own."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CAPSKIT_DATA", str(tmp_path / "cache"))
    with mock.patch.dict(MODELS), mock.patch.dict(ROUTINGS):  # what a test registers ends with it
        yield
    sys.modules.pop("plugin", None)  # the example, which registers only when it is first imported


@pytest.fixture(params=native.instruction_sets())
def instruction_set(request, monkeypatch):
    monkeypatch.setenv("CAPSKIT_ISA", request.param)
    assert native.instruction_set() == request.param
    threads = torch.get_num_threads()
    least = ctypes.c_int64.in_dll(native._library(request.param), "capskit_least_shared_work")
    usual, least.value = least.value, 0
    torch.set_num_threads(2)  # or no kernel would have to divide its work
    yield request.param
    least.value = usual
    torch.set_num_threads(threads)


@pytest.fixture(params=["auto", "reference"])
def either_backend(request):
    with capskit.backend(request.param):
        yield


@pytest.fixture
def kernel_calls(monkeypatch):
    """The names of the compiled functions that have run, in order."""
    names, call = [], native.call

    def spy(name, *arguments, **options):
        names.append(name)
        call(name, *arguments, **options)

    monkeypatch.setattr(native, "call", spy)
    return names


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("data") / "bars")


@pytest.fixture(scope="session")
def trained(bars, tmp_path_factory):
    """A finished run on `bars`. Tests must not change it."""
    out = tmp_path_factory.mktemp("runs") / "trained"
    capskit.train(bars, out=out, epochs=8, set=TINY)
    return out


@pytest.fixture
def command(capsys):
    """Runs a command line in this process: (exit status, standard output, standard error)."""

    def run_command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            run([str(argument) for argument in arguments])
        return (ended.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("the report page was not tested in a browser: install chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a run's report from disk. Any error, dialog or request then fails the test."""
    faults, context = [], browser.new_context(offline=True)

    def open_page(run, width=1200, **options):
        page, address = context.new_page(), Path(capskit.report(run, **options)["path"]).resolve()
        page.set_viewport_size({"width": width, "height": 800})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda fault: faults.append(str(fault)))
        page.on("request", lambda asked: asked.url == address.as_uri() or faults.append(asked.url))
        page.goto(address.as_uri())
        return page

    yield open_page
    context.close()
    assert not faults
