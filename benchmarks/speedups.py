"""The speed-ups of the README, on your machine: make speedups [CASES="compact one-compact"]

A training pass is set beside plain.py, inference on one image beside ONNX Runtime, and whole
commands beside importing PyTorch. The sides take turns, and the best of nine counts.
"""

import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnxruntime
import plain
import torch
from PIL import Image

import capskit
from capskit.cli.main import keep_freed_memory
from capskit.nn import CapsuleLinear

Sides = tuple[Callable[[], object], Callable[[], object]]  # capskit's, and the other
ROUNDS = 9


def routing() -> Sides:
    layer, poses = CapsuleLinear(1152, 8, 10, 16), 0.2 * torch.randn(128, 1152, 8)
    upstream = torch.randn(128, 10, 16)
    poses.requires_grad_()
    torch.testing.assert_close(layer(poses).pose, plain.route(poses, layer.weight))
    return (
        lambda: layer(poses).pose.backward(upstream),
        lambda: plain.route(poses, layer.weight).backward(upstream),
    )


def training_pass(name: str, make_plain: Callable[[], torch.nn.Module], batch: int) -> Sides:
    ours, theirs = untrained(name), make_plain()
    images, labels = torch.rand(batch, 1, 28, 28), torch.arange(batch) % 10
    return (
        lambda: ours(images, target=labels).loss.backward(),
        lambda: theirs(images, labels).backward(),
    )


def one_image(name: str) -> Sides:
    """Each side labels twenty images, one at a time."""
    model, images = untrained(name).eval(), torch.rand(20, 1, 1, 28, 28)
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows our side
    path = capskit.export(model, out=FOLDER / "model.onnx")["path"]
    session = onnxruntime.InferenceSession(path, options)
    return (
        torch.no_grad()(lambda: [model(image) for image in images]),
        lambda: [session.run(["scores"], {"x": image.numpy()}) for image in images],
    )


def predict_command() -> Sides:
    capskit.save(untrained("compact"), model := FOLDER / "model.safetensors")
    Image.new("L", (28, 28)).save(image := FOLDER / "image.png")
    return beside_importing_torch("predict", model, image)


def table_command() -> Sides:
    numbers = torch.randn(1000, 10)
    rows = [f"{','.join(map(str, each.tolist()))},{bool(each[0] > each[1])}" for each in numbers]
    (table := FOLDER / "table.csv").write_text("\n".join(["a,b,c,d,e,f,g,h,i,j,label", *rows]))
    return beside_importing_torch("train", table, "--out", FOLDER / "run", "--overwrite")


def beside_importing_torch(*command: object) -> Sides:
    run = partial(subprocess.run, check=True, capture_output=True)
    return (
        lambda: run([sys.executable, "-m", "capskit", *command]),
        lambda: run([sys.executable, "-c", "import torch"]),
    )


def untrained(name: str) -> capskit.Model:
    return capskit.create_model(name, input_shape=(1, 28, 28), num_classes=10, iterations=3)


CASES = {
    "routing": routing,
    "compact": partial(training_pass, "compact", plain.Compact, 64),
    "capsnet": partial(training_pass, "capsnet", plain.CapsNet, 128),
    "matrix-small": partial(
        training_pass, "matrix-small", partial(plain.MatrixNet, 64, 8, 16, 16), 32
    ),
    "matrix": partial(training_pass, "matrix", partial(plain.MatrixNet, 32, 32, 32, 32), 8),
    "one-compact": partial(one_image, "compact"),
    "one-matrix-small": partial(one_image, "matrix-small"),
    "predict": predict_command,
    "table": table_command,
}

if unknown := set(sys.argv[1:]) - CASES.keys():
    sys.exit(f"There is no case {unknown.pop()}. The cases are {', '.join(CASES)}.")
keep_freed_memory()  # without these two, plain PyTorch would look several times slower
torch.set_flush_denormal(True)
with tempfile.TemporaryDirectory() as temporary:
    FOLDER = Path(temporary)
    for case in sys.argv[1:] or CASES:
        sides = CASES[case]()
        rounds = [[1000 * timeit.timeit(side, number=1) for side in sides] for _ in range(ROUNDS)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        print(f"{case}: {theirs / ours:.2f} times as fast, {ours:.0f} ms against {theirs:.0f} ms")
