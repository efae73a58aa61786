import copy
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import assert_all_near, assert_near, value_and_gradients

import capskit
from capskit import Capsules
from capskit.core.window import Window
from capskit.kernels import dispatch
from capskit.kernels.clustering import trial
from capskit.kernels.clustering.reference import Options
from capskit.nn import CapsuleConv2d, CapsuleLinear
from capskit.routing import DynamicRouting, EMRouting

KERNELS = {"quadratic", "moments", "pose_gradients", "weight_gradients"}
# The options; the batch, slots, types, in_dim, parents and out_dim; and whether there are offsets.
CASES = [
    (Options(Window((1, 1), (1, 1)), False, "distance", leak=True), (1, 1, 1, 1, 1, 1), False),
    (Options(Window((1, 1), (1, 1)), False, "dot"), (35, 1, 5, 8, 10, 16), False),
    (Options(Window((1, 1), (1, 1)), False, "none"), (2, 1, 3, 33, 3, 40), False),
    (Options(Window((4, 5), (3, 3), (2, 2)), True, "distance"), (2, 9, 2, 16, 11, 16), False),
    (
        Options(Window((2, 3), (2, 1), (3, 2), (0, 2)), False, "dot", True),
        (5, 2, 2, 3, 19, 7),
        False,
    ),
    (Options(Window((6, 1), (6, 1)), True, "distance"), (3, 1, 2, 16, 3, 16), True),
    (Options(Window((3, 1), (3, 1)), False, "dot", False, False), (3, 1, 2, 5, 3, 4), True),
    (
        Options(Window((3,), (3,), (2,), transposed=True), False, "cosine"),
        (2, 3, 2, 5, 3, 4),
        False,
    ),
]
LAYERS = {
    "pairs": lambda: CapsuleLinear(12, 16, 3, 5, routing=DynamicRouting(2)),
    "grid": lambda: CapsuleLinear(
        None, 16, 3, 16, types=2, coordinates=True, routing=EMRouting(2, batch_norm=False)
    ),
    "window": lambda: CapsuleConv2d(
        2, 16, 3, 16, 2, routing=EMRouting(2, batch_norm=False), transform="matrix"
    ),
}


@pytest.mark.parametrize("programs", [1, 1024], ids=["loops", "partial sums"])
@pytest.mark.parametrize(("options", "sizes", "shifted"), CASES, ids=range(len(CASES)))
def test_values_and_gradients(options, sizes, shifted, programs, device):
    errors = trial.errors(options, sizes, programs, device, shifted)
    assert all(error < 1e-5 for error in errors.values()), errors


@pytest.mark.parametrize("name", LAYERS)
def test_layers_take_the_kernels_and_agree_with_the_reference(name, device, launches, kernel_calls):
    layer, mask = LAYERS[name]().to(device), torch.rand(2, 2, 3, 2, device=device) < 0.8
    poses = torch.randn(2, 2, 3, 2, 16, device=device).where(mask[..., None], torch.nan)
    inputs = {"poses": poses.requires_grad_(), **dict(layer.named_parameters())}

    def run():
        out = layer(Capsules(poses, torch.full_like(mask, 0.7, dtype=torch.float32), mask))
        return torch.cat([out.pose, out.activation[..., None]], -1).cpu()

    ours = value_and_gradients(run, inputs)
    assert (set(launches), kernel_calls) == (KERNELS, [])
    launches.clear()
    with capskit.backend("reference"):
        assert_all_near(ours, value_and_gradients(run, inputs), 1e-4)
    assert not launches


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
def test_compiled_and_under_autocast_they_run_in_float32(device, launches):
    layer, poses = LAYERS["pairs"]().to(device), torch.randn(2, 12, 16, device=device)
    expected = copy.deepcopy(layer).double()(poses.double()).pose
    assert not launches
    with torch.autocast(device.type, torch.bfloat16):
        assert_near(layer(poses).pose, expected)
    launches.clear()
    assert_near(torch.compile(layer, fullgraph=True, backend="aot_eager")(poses).pose, expected)
    assert launches


def test_wide_capsules_take_the_reference(device, launches):
    CapsuleLinear(2, 65, 2, 4).to(device)(torch.randn(1, 2, 65, device=device))
    assert not launches


@pytest.mark.parametrize("fault", ["values", "gradients", "compiler"])
def test_kernels_that_fail_their_trial_give_way_once(fault, device, launches, monkeypatch, caplog):
    from capskit.kernels.clustering import gpu

    def broken(*arguments):
        if fault == "compiler":
            raise RuntimeError("ptxas is missing")
        found = sound(*arguments)
        return 1.001 * found if fault == "values" else (found[0], found[1] * torch.nan, found[2])

    name = "moments" if fault == "values" else "gradients"
    sound = getattr(gpu._Votes, name)
    monkeypatch.setattr(gpu._Votes, name, broken)
    monkeypatch.setattr(dispatch, "_trials", {})
    layer, poses = LAYERS["pairs"]().to(device), torch.randn(2, 12, 16, device=device)
    state = torch.get_rng_state()
    with torch.inference_mode():
        layer(poses)
    launches.clear()
    ours = layer(poses).pose
    assert torch.equal(torch.get_rng_state(), state)
    assert not launches
    [warning] = caplog.messages
    assert {"values": "values", "gradients": "weight", "compiler": "ptxas"}[fault] in warning
    with capskit.backend("reference"):
        assert torch.equal(ours, layer(poses).pose)


def test_each_size_is_tried_as_it_is_first_used(device, launches, monkeypatch, caplog):
    from capskit.kernels.clustering import gpu

    def only_narrow(in_dim, *rest):
        assert in_dim < 20, "out of shared memory"
        return sound(in_dim, *rest)

    sound = gpu.tile_sizes
    monkeypatch.setattr(gpu, "tile_sizes", only_narrow)
    monkeypatch.setattr(dispatch, "_trials", {})
    for in_dim, fused in ((4, True), (20, False), (24, False)):
        launches.clear()
        CapsuleLinear(2, in_dim, 2, 4).to(device)(torch.randn(1, 2, in_dim, device=device))
        assert bool(launches) == fused
    [warning] = caplog.messages
    assert "shared memory" in warning


def test_each_kernel_compiles_for_ampere_and_hopper(device, tmp_path):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    needed = json.loads(done.stdout)
    assert len(needed) == 2 * len(KERNELS)
    assert max(shared for shared, _ in needed.values()) <= 99 * 1024  # a consumer GPU's limit
    assert not any(spilled for _, spilled in needed.values()), needed


def test_kernels_that_are_slower_than_the_reference_fail_their_trial(device, monkeypatch):
    assert trial.slowdown(device, 4, 2, 4, votes=1) > 0
    monkeypatch.setattr(trial, "errors", lambda *_: {"values": 0})
    for ratio, fault in ((0.5, None), (3, "they take 3.0 times as long")):
        monkeypatch.setattr(trial, "slowdown", lambda *_, ratio=ratio: ratio)
        assert trial.fault(torch.device("cuda"), 4, 2, 4) == fault
