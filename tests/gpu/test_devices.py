import subprocess
import sys

import pytest
import torch
from samples import TINY, TINY_PARTS, TINY_SCAE, TINY_SEQUENCE, draw_bars, draw_waves
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

import capskit
from capskit.core.task import Augmentation, Batch
from capskit.inputs.augment import augment
from capskit.kernels.rendering.reference import warp
from capskit.routing import Votes
from capskit.runs.devices import choose_device
from capskit.runs.training import loop
from capskit.runs.training.step import Step

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
MODELS = {
    "compact": TINY,
    "matrix-small": {"channels": 4, "primary_types": 2, "conv_types": "3"},
    "sequence": TINY_SEQUENCE,
    "scae": TINY_SCAE,
    "parts": TINY_PARTS,
}


@pytest.mark.parametrize("name", ["capsnet", "compact", "cnn", "matrix-small", "scae"])
def test_a_step_stays_on_its_device_and_reads_nothing_back(name):
    """The meta device has no values, and refuses to be mixed with the CPU."""
    model = capskit.create_model(name, input_shape=(1, 20, 20), num_classes=3).to("meta")
    with torch.device("meta"):
        x, draws, target = torch.rand(2, 1, 20, 20), torch.rand(2, 41), torch.arange(2)
    limits = Augmentation(0.1, 0.1, 10, 0.1, True, True, 0.1, 0.1, 0.2, True)
    model.stages(model.recipe)[0].loss(Batch(augment(x, draws, limits), target)).backward()
    assert any(each.grad is not None and each.grad.is_meta for each in model.parameters())


@pytest.mark.parametrize("name", ["compact", "capsnet", "matrix-small", "matrix"])
def test_a_whole_step_needs_no_value(name):
    """Fake tensors have no values, and raise if Python asks for one."""
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        model = capskit.create_model(name, input_shape=(1, 28, 28), num_classes=3)
        step = Step(model, model.stages(model.recipe)[0], model.recipe, {})
        for progress in (0.1, 0.9):
            step.scale_rates(progress)
            model.set_progress(progress)
            loss = step(Batch(torch.rand(2, 1, 28, 28), torch.arange(2)))
        assert (mode.is_our_fake(loss), loss.shape) == (True, ())
        assert len(step.moments) == len(list(model.parameters()))
        with pytest.raises(DataDependentOutputException):
            float(loss)


@pytest.mark.parametrize("name", MODELS)
def test_bfloat16_trains_with_routing_in_float32(name, request):
    seen = set()

    def spy(module, arguments):
        if arguments and isinstance(arguments[0], Votes):
            poses = arguments[0].poses
            seen.add((poses.dtype, torch.is_autocast_enabled(poses.device.type)))

    request.addfinalizer(torch.nn.modules.module.register_module_forward_pre_hook(spy).remove)
    data = draw_waves(60, 0) if name == "sequence" else draw_bars(60, 0)
    results = [
        capskit.train(data, model=name, epochs=2, precision=each, set=MODELS[name])["metrics"]
        for each in ("fp32", "bf16")
    ]
    assert results[0]["loss"] != results[1]["loss"] == pytest.approx(results[0]["loss"], rel=0.3)
    assert seen == (set() if name in ("scae", "parts") else {(torch.float32, False)})


def test_auto_takes_the_cpu_on_a_mac(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert choose_device("auto") == torch.device("cpu")


@pytest.mark.parametrize("name", ["compact", "cnn", "matrix-small", "scae", "cnn-detector"])
def test_models_avoid_what_apples_gpus_get_wrong(name, monkeypatch):
    model = capskit.create_model(name, input_shape=(3, 37, 35), num_classes=3).eval()
    images, layouts = torch.rand(2, 37, 35, 3).permute(0, 3, 1, 2), []
    expected = model(images, target=torch.tensor([0, 1]))
    for norm in (each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)):
        norm.register_forward_pre_hook(lambda _, inputs: layouts.append(inputs[0].is_contiguous()))
    monkeypatch.setattr(torch.Tensor, "is_mps", True, raising=False)
    monkeypatch.delattr(torch.nn.functional, "adaptive_avg_pool2d")
    with capskit.backend("reference"):
        found = model(images, target=torch.tensor([0, 1]))
    assert set(layouts) == {True}
    torch.testing.assert_close((found.scores, found.loss), (expected.scores, expected.loss))


def test_the_reference_renderer_keeps_its_grid_exact_under_autocast():
    templates, inverse = torch.rand(2, 1, 11, 11), torch.randn(3, 2, 2, 3)
    with torch.autocast("cpu", torch.bfloat16):
        found = warp(templates, inverse, (28, 28))
    assert torch.equal(found, warp(templates, inverse, (28, 28)))


def test_the_kernels_can_be_turned_off(trained, bars, command, kernel_calls):
    for line in (("evaluate", trained, bars), ("train", "digits", "--epochs", 1)):
        assert command(*line, "--backend", "reference", "--device", "cpu")[0] == 0
    assert not kernel_calls
    command("evaluate", trained, bars, "--device", "cpu")
    assert kernel_calls


@needs_gpu
@pytest.mark.parametrize("name", MODELS)
def test_a_run_from_the_gpu_goes_on_where_there_is_none(name):
    data = draw_waves(60, 0) if name == "sequence" else draw_bars(60, 0)
    capskit.train(data, model=name, out="run", epochs=2, set=MODELS[name], device="cuda")
    on_gpu, on_cpu = (capskit.evaluate("run", data, device=each) for each in ("cuda", "cpu"))
    assert on_gpu["metrics"]["loss"] == pytest.approx(on_cpu["metrics"]["loss"], rel=0.02)
    code = (
        f"import capskit; assert capskit.load('run').task.classes == {capskit.load('run').classes}"
    )
    subprocess.run(["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", code], check=True)
    capskit.train(data, out="run", epochs=3, resume=True, device="cpu")


@needs_gpu
def test_steps_do_not_wait_for_the_gpu(bars, monkeypatch):
    def watch(progress):  # within the second epoch, which is steps 10 to 18
        torch.cuda.set_sync_debug_mode("error" if 11 <= progress.step < 16 else "default")

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 1e9)
    try:
        result = capskit.train(bars, epochs=8, set=TINY, device="cuda", progress=watch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result["accuracy"] > 0.9


@pytest.mark.parametrize(
    "error",
    [
        TypeError("Cannot convert a MPS Tensor to float64 dtype"),
        NotImplementedError("The operator is not currently implemented for the MPS device"),
    ],
)
def test_what_mps_lacks_names_the_way_out(error, command, monkeypatch):
    def train(*_, **__):
        raise error

    monkeypatch.setattr(capskit, "train", train)
    status, _, err = command("train", "digits")
    assert (status, "--device cpu" in err) == (2, True)
