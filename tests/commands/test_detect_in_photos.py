"""Finding things that fill their crops, and that differ only in fine detail."""

import json
import math
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image, ImageDraw
from samples import TINY_DETECTOR, shape_crops

import capskit
from capskit.data.objects.backgrounds import Backgrounds

WIDTH, HEIGHT = 60, 84
SMALL = {"features": 64, "channels": 16, "detail": 48}
TICKETS = [("across", 70, 80, 30, 1), ("down", 190, 90, -110, 1.3), ("across", 120, 190, 180, 0.8)]


def ticket(name):
    """Its stripes are too fine to be seen at 20 pixels."""
    picture = Image.linear_gradient("L").resize((WIDTH, HEIGHT)).point(lambda it: 255 - it // 4)
    pen = ImageDraw.Draw(picture := picture.convert("RGB"))
    pen.polygon([(4, 30), (30, 3), (56, 30)], "firebrick")
    for start in range(0, 36, 7):
        stripe = (12, 40 + start, 49, 42 + start), (12 + start, 40, 14 + start, 77)
        pen.rectangle(stripe[name == "down"], "navy")
    return picture


def write_tickets(folder, count):
    for name in ("across", "down"):
        Path(folder, name).mkdir(parents=True)
        for index in range(count):
            noise = np.random.default_rng(index).integers(0, 30, (HEIGHT, WIDTH, 3))
            pixels = (np.array(ticket(name)) - noise).clip(0).astype("u1")
            Image.fromarray(pixels).save(Path(folder, name, f"{index}.png"))
    return folder


def photo(zoom=1):
    ground = np.random.default_rng(0).integers(30, 130, (12, 12, 3), "u1")
    picture = Image.fromarray(ground).resize((260 * zoom, 250 * zoom), Image.BICUBIC)
    for name, x, y, degrees, scale in TICKETS:
        size = round(WIDTH * scale * zoom), round(HEIGHT * scale * zoom)
        turned = ticket(name).convert("RGBA").resize(size).rotate(degrees, Image.BICUBIC, True)
        picture.paste(turned, (x * zoom - turned.width // 2, y * zoom - turned.height // 2), turned)
    return picture


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    """Tests must not change it."""
    folder = tmp_path_factory.mktemp("tickets")
    crops = write_tickets(folder / "crops", 3)
    capskit.train(crops, model="geometric", out=folder / "run", epochs=250, set=SMALL)
    return folder / "run"


@pytest.mark.parametrize("zoom", [1, 4])
def test_fine_detail_tells_classes_apart_at_any_resolution(zoom, finder):
    [result] = capskit.detect(finder, photo(zoom))
    assert len(result["objects"]) == len(TICKETS)
    for name, x, y, degrees, scale in TICKETS:
        centre = np.array([x, y]) * zoom
        found = min(result["objects"], key=lambda each: math.dist((each["x"], each["y"]), centre))
        assert found["label"] == name
        assert found["scale"] == pytest.approx(scale * zoom, rel=0.15)
        # As complex numbers, since the y axis points down, an anticlockwise turn is negative.
        upright = (np.array([-1, 1, 1, -1]) * WIDTH + np.array([-1j, -1j, 1j, 1j]) * HEIGHT) / 2
        corners = zoom * (x + 1j * y + scale * upright * np.exp(-1j * math.radians(degrees)))
        misses = np.abs(np.array(found["corners"]) @ [1, 1j] - corners)
        assert misses.max() < 0.15 * HEIGHT * scale * zoom


def test_an_object_may_fill_the_picture(finder):
    [result] = capskit.detect(finder, ticket("down"))
    assert [each["label"] for each in result["objects"]] == ["down"]


def test_scale_narrows_the_search(finder, command):
    def count(scale):
        return len(capskit.detect(finder, photo(4), scale=scale)[0]["objects"])

    assert (count("2:"), count((2, 8)), count(":1"), count("11:20")) == (3, 3, 0, 0)
    scores = [capskit.detect(finder, photo(), scale=it)[0]["objects"] for it in (None, "0.7:1.4")]
    assert [it["score"] for it in scores[1]] == pytest.approx(
        [it["score"] for it in scores[0]], abs=0.05
    )
    assert count("1e39:") == 0
    photo().save("a.png")
    for scale, cause in [("2", "MIN:MAX"), ("3:1", "least scale first"), ("0.01:1", "pixels")]:
        status, _, err = command("detect", finder, "a.png", "--scale", scale)
        assert (status, cause in err) == (2, True)


def test_an_export_has_the_close_look():
    """An untrained model's poses would turn on rounding."""
    settings = {**SMALL, "channels": 8, "features": 32, "detail": 40}
    crops = write_tickets("crops", 1)
    capskit.train(crops, model="cnn-detector", out="run", epochs=120, set=settings)
    capskit.export("run", out="model.onnx")
    model = capskit.load("run")
    size = model.task.input_shape[:0:-1]
    x = torch.from_numpy(np.stack([ticket(name).resize(size) for name in model.classes]))
    x = x.permute(0, 3, 1, 2) / 255
    scores = onnxruntime.InferenceSession("model.onnx").run(["scores"], {"x": x.numpy()})[0]
    assert scores == pytest.approx(model(x).scores.detach().numpy(), abs=1e-3)
    model.close_look = None
    assert scores != pytest.approx(model(x).scores.detach().numpy(), abs=1e-2)


def test_the_report_shows_scenes(finder):
    assert 'id="scenes"' in Path(capskit.report(finder, out="report.html")["path"]).read_text()


def test_crops_of_another_shape_can_start_from_it(finder):
    capskit.train(shape_crops(6), init=finder, out="next", epochs=1)
    assert capskit.load("next").classes == ("hook", "ring", "tee")


def test_figures_are_of_scenes_from_held_out_crops_or_there_are_none(command):
    flags = ["--model", "cnn-detector", "--epochs", 1, "--set", "channels=4", "--set=max_scale=1"]
    out = command("train", write_tickets("few", 2), *flags)[1]
    assert "too few crops" in out
    assert "%" not in out

    np.savez("many.npz", **dict(zip("xy", shape_crops(45), strict=True)))
    metrics = json.loads(command("train", "many.npz", *flags, "--json")[1])["metrics"]
    assert metrics["scenes"].keys() >= {"mean_ap", "precision", "recall"}
    assert metrics["scenes"]["threshold"] == metrics["threshold"]


def test_the_users_backgrounds_are_half_of_what_a_detector_learns_to_pass_over(command):
    Path("empty").mkdir()
    Image.new("RGB", (300, 200), "lime").save("empty/table.png")
    options = {"model": "geometric", "epochs": 1, "set": TINY_DETECTOR}
    capskit.train(write_tickets("crops", 1), out="without", **options)
    capskit.train("crops", out="with", backgrounds="empty", **options)
    first, second = (next(capskit.load(run).parameters()) for run in ("without", "with"))
    assert not torch.equal(first, second)
    lime = torch.tensor([0.0, 1, 0])[:, None, None]
    tiles = Backgrounds(3, [lime.expand(1, 3, 50, 50)]).tiles
    assert (tiles == lime).flatten(1).all(1).float().mean() == 0.5

    for flags, cause in [
        (("--backgrounds", "empty"), "such as geometric"),
        (("--backgrounds", "missing", "--model", "geometric"), "missing"),
    ]:
        status, _, err = command("train", "crops", *flags, "--out", "refused")
        assert (status, cause in err, Path("refused").exists()) == (2, True, False)
