import dataclasses
import json
from pathlib import Path

import cv2
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image
from samples import TINY, TINY_SEQUENCE, draw_bars, ramp

import capskit
from capskit.models.registry import MODELS
from capskit.nn import CapsuleConvTranspose2d, CapsuleNorm
from capskit.runs import export

GOLDEN = Path(__file__).parents[1] / "golden"


def answers(path, **inputs):
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return [*map(torch.from_numpy, session.run(None, {k: v.numpy() for k, v in inputs.items()}))]


def test_an_enlarging_layer_and_its_norm_take_zeros_in_onnx_runtime():
    """These are the layers that only SegCaps has, whose whole export takes minutes."""

    class Enlarging(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x).pose

    layers = Enlarging(CapsuleConvTranspose2d(2, 4, 3, 4, 4, 2, "same"), CapsuleNorm(3, 4)).eval()
    x = torch.randn(2, 3, 3, 2, 4) * torch.arange(2.0).view(2, 1, 1, 1, 1)
    torch.onnx.export(layers, (x,), "model.onnx", input_names=["x"], verbose=False)
    torch.testing.assert_close(answers("model.onnx", x=x), [layers(x)], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("name", sorted(MODELS.keys() - {"matrix", "segcaps"}))
def test_every_model_answers_alike_in_onnx_runtime(name, command):
    status, out, err = command("export", GOLDEN / name, "--out", "model.onnx", "--json")
    assert (status, err) == (0, "")
    # Geometric capsules resample the image in the poses that they find, which magnifies rounding.
    assert json.loads(out)["error"] < (1e-4 if name == "geometric" else 1e-5)
    model = capskit.load(GOLDEN / name)
    inputs = {"x": ramp(model.task.input_shape)}
    if name == "geometric":  # on a ramp all edges tie, and rounding would choose among them
        inputs["x"] = torch.rand_like(inputs["x"])
    if "mask" in model.example_inputs(1, 1):
        inputs["mask"] = torch.ones(inputs["x"].shape[:2], dtype=torch.bool)
    if name == "constellation":
        model.config = dataclasses.replace(model.config, refinements=0)
    # In float64, so that only one side rounds.
    output = model.double()(inputs["x"].double()) if name == "geometric" else model(**inputs)
    expected = [each.float() for each in (output.scores, output.pose) if each is not None]
    torch.testing.assert_close(answers("model.onnx", **inputs), expected, atol=1e-4, rtol=1e-5)
    exec(json.loads(out)["usage"], names := {})
    assert names["scores"].shape == (1, *output.scores.shape[1:])
    graph = onnx.load("model.onnx")
    assert not any("decoder.layers" in each.name for each in graph.graph.initializer)
    assert b"site-packages" not in Path("model.onnx").read_bytes()


def test_with_its_preprocessing_the_graph_takes_bytes_of_any_size(trained):
    usage = capskit.export(trained, out="model.onnx", preprocess=True)["usage"]
    for size in ((12, 12), (5, 9), (83, 140)):
        pixels = torch.randint(256, (*size, 3), dtype=torch.uint8).numpy()
        Image.fromarray(pixels).save("photo.jpg")
        exec(usage, names := {})
        Image.fromarray(names["image"][0]).save("decoded.png")
        [expected] = capskit.predict(trained, "decoded.png")
        assert names["scores"][0] == pytest.approx([*expected["scores"].values()], abs=2e-3)
    with pytest.raises(capskit.CapskitError, match="8-bit images"):
        capskit.export(GOLDEN / "sequence", out="model.onnx", preprocess=True)


def test_the_default_model_runs_in_opencv(trained):
    capskit.export(trained, out="model.onnx")
    network, x = cv2.dnn.readNetFromONNX("model.onnx"), torch.rand(1, 1, 12, 12)
    network.setInput(x.numpy())
    expected = capskit.load(trained)(x).scores.detach().numpy()
    assert network.forward("scores") == pytest.approx(expected, abs=1e-5)


def test_text_with_its_labels_and_vocabulary():
    texts = [f"a {['good', 'bad'][n % 2]} film no {n}" for n in range(40)]
    capskit.train((texts, ["up", "=down"] * 20), out="run", epochs=2, set=TINY_SEQUENCE)
    capskit.export("run", out="model.onnx")
    facts = {each.key: json.loads(each.value) for each in onnx.load("model.onnx").metadata_props}
    words = facts["preprocessing"]["vocabulary"]
    x = torch.tensor([[words.index("bad"), words.index("film"), 1, 5, 5]])
    scores, _ = answers("model.onnx", x=x, mask=torch.arange(5)[None] < 3)
    [expected] = capskit.predict("run", text="Bad film indeed")
    assert dict(zip(facts["labels"], scores[0].tolist(), strict=True)) == pytest.approx(
        expected["scores"], abs=1e-5
    )


def test_what_onnx_cannot_express_is_refused(command):
    settings = TINY | {"routing": "em", "variance": "full", "iterations": 1}
    capskit.train(draw_bars(30, 0), out="run", epochs=1, set=settings)
    status, _, err = command("export", "run", "--out", "model.onnx")
    assert (status, "cannot express" in err, Path("model.onnx").exists()) == (2, True, False)
    assert ".onnx file" in command("export", "run", "--out", "run/model.safetensors")[2]


def test_an_unfinished_run_and_a_missing_folder_are_refused_at_once(monkeypatch, command):
    monkeypatch.delattr(export, "_translate")
    assert "no folder" in command("export", GOLDEN / "cnn", "--out", "nowhere/model.onnx")[2]
    monkeypatch.setattr(MODELS["scae"], "unfinished", True)
    status, _, err = command("export", GOLDEN / "scae", "--out", "model.onnx")
    assert (status, "Then export" in " ".join(err.split())) == (2, True)


def test_a_file_that_answers_otherwise_is_not_written(monkeypatch, command):
    def changed(encoder, *given):
        graph = translate(encoder, *given)
        encoder.model.classifier.bias[0] += 0.01
        return graph

    translate = export._translate
    monkeypatch.setattr(export, "_translate", changed)
    Path("model.onnx").write_text("an earlier file")
    assert "off by" in command("export", GOLDEN / "cnn", "--out", "model.onnx")[2]
    assert Path("model.onnx").read_text() == "an earlier file"
