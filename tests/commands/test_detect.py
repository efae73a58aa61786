"""Finding objects. The scenes are drawn by Pillow, which shares no code with the training."""

import csv
import io
import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import (
    SHAPES,
    TINY_DETECTOR,
    assert_same_run,
    draw_shapes,
    reading_of,
    shape_crops,
    trained_on,
)

import capskit
from capskit.data.datasets import toy_drawings
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import ObjectSizes
from capskit.data.sources import read_training_data
from capskit.models.geometric.search import Search
from capskit.objectives import matching
from capskit.objectives.objects import ObjectsInCrops, ObjectsInScenes

SMALL = {"features": 64, "channels": 8, "clutter": 0}
TINY_FLAGS = [f"--set={key}={value}" for key, value in TINY_DETECTOR.items()]
OBJECTS = [
    ("hook", 24, 22, 0, 1),
    ("hook", 70, 26, 120, 1),
    ("tee", 122, 30, -75, 1.7),
    ("ring", 30, 66, 0, 1),
    ("tee", 74, 68, 170, 0.8),
]
SCENE = draw_shapes((160, 96), OBJECTS)


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    """A run that has learned the shapes from upright crops. Tests must not change it."""
    out = tmp_path_factory.mktemp("runs") / "finder"
    capskit.train(shape_crops(105), model="geometric", out=out, epochs=500, set=SMALL)
    return out


def assert_found(found, objects):
    assert len(found) == len(objects)
    for name, x, y, degrees, scale in objects:
        nearest = min(found, key=lambda each: math.hypot(each["x"] - x, each["y"] - y))
        assert nearest["label"] == name
        assert math.hypot(nearest["x"] - x, nearest["y"] - y) < 2.5 * scale
        assert nearest["scale"] == pytest.approx(scale, rel=0.2)
        if name == "ring":
            assert nearest["angle"] is None
        else:
            assert abs(math.remainder(nearest["angle"] - degrees, 360)) < 15


def write_scenes(count, points=False, marked=1.0):
    """Pictures of six shapes each, and a table of their marks."""
    rng, rows = np.random.default_rng(count), []
    Path("scenes").mkdir()
    for index in range(count):
        places = np.array([(x, y) for x in (30, 90, 150) for y in (30, 90)])
        objects = [
            (name, *(place + rng.uniform(-5, 5, 2)), 0, 2)
            for name, place in zip(rng.permutation([*SHAPES] * 2), places, strict=True)
        ]
        draw_shapes((180, 120), objects).save(f"scenes/{index}.png")
        for name, x, y, *_ in (each for each in objects if rng.random() < marked):
            place = (x, y) if points else (x - 20, y - 20, x + 20, y + 20)
            rows.append(",".join(map(str, (f"{index}.png", name, *place))))
    header = "image,label," + ("x,y" if points else "xmin,ymin,xmax,ymax")
    Path("scenes/marks.csv").write_text("\n".join([header, *rows]))
    return "scenes/marks.csv"


def test_objects_are_found_at_angles_and_sizes_that_no_crop_had(finder):
    [result] = capskit.detect(finder, SCENE)
    assert_found(result["objects"], OBJECTS)
    scores = [each["score"] for each in result["objects"]]
    assert scores == sorted(scores, reverse=True)
    with capskit.backend("reference"):
        assert_found(capskit.detect(finder, SCENE)[0]["objects"], OBJECTS)
    assert len(capskit.detect(finder, SCENE, threshold=0)[0]["objects"]) > len(OBJECTS)


def test_objects_on_the_borders_of_tiles_are_found_once(finder):
    objects = [("hook", 30 + 37 * step, 30 + step % 2 * 9, 40 * step, 1) for step in range(24)]
    assert_found(capskit.detect(finder, draw_shapes((920, 70), objects))[0]["objects"], objects)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (3, 500), (700, 400)])
def test_an_empty_image_has_no_objects(size, finder):
    assert capskit.detect(finder, Image.new("RGB", size), threshold=0)[0]["objects"] == []


def test_an_array_may_be_one_image_or_several(finder):
    grey, colour = np.array(SCENE), np.array(SCENE.convert("RGB"))
    for given in (grey, colour, grey[None], torch.from_numpy(colour).permute(2, 0, 1)[None]):
        [result] = capskit.detect(finder, given)
        assert_found(result["objects"], OBJECTS)
    counts = [len(each["objects"]) for each in capskit.detect(finder, [grey, 0 * grey[:40]])]
    assert counts == [len(OBJECTS), 0]
    with pytest.raises(capskit.CapskitError, match="one colour image or three grey"):
        capskit.detect(finder, colour.transpose(2, 0, 1))


def test_an_image_on_another_scale_of_values_is_named(finder, caplog):
    Image.fromarray(16 * np.array(SCENE).astype(np.uint16)).save("dim.png")
    capskit.detect(finder, "dim.png")
    assert "another scale" in caplog.text


def test_a_handful_of_crops_is_all_trained_on():
    capskit.train(shape_crops(3), model="geometric", out="run", epochs=1, set=TINY_DETECTOR)
    assert len(trained_on("run")) == 3


def test_each_object_has_its_own_parts_in_several_groups(finder):
    [result] = capskit.detect(finder, SCENE, parts=True)
    assert_found(result["objects"], OBJECTS)
    for each in result["objects"]:
        distances = [math.hypot(it["x"] - each["x"], it["y"] - each["y"]) for it in each["parts"]]
        assert len(distances) >= 5
        assert max(distances) < 20 * each["scale"]
    assert max(len({it["group"] for it in each["parts"]}) for each in result["objects"]) > 1


def test_the_command_gives_rows_lines_and_drawings(finder, command):
    SCENE.save("=a.png")
    Image.new("L", (50, 50)).save("blank.png")
    status, out, _ = command("detect", finder, "=a.png", "blank.png", "--draw", "drawn")
    rows = list(csv.DictReader(io.StringIO(out)))
    assert (status, [row["input"] for row in rows]) == (0, ["'=a.png"] * len(OBJECTS))
    lines = command("detect", finder, "blank.png", "=a.png", "--json")[1].splitlines()
    assert [len(json.loads(line)["objects"]) for line in lines] == [0, len(OBJECTS)]
    drawing = np.asarray(Image.open("drawn/=a-objects.png")).astype(int)
    assert (np.ptp(drawing[:384], axis=2) > 50).sum() > 2000  # the scene itself is grey
    assert Path("drawn/blank-objects.png").is_file()


def test_mistakes_are_named(finder, trained, command):
    SCENE.save("a.png")
    Path("broken.png").write_bytes(b"no picture")
    for arguments, cause in [
        ((trained, "a.png"), "does not find objects"),
        ((finder, "b.png"), "no file or folder 'b.png'"),
        ((finder, "broken.png"), "broken.png"),
        ((finder, "a.png", "--threshold", 2), "threshold"),
    ]:
        status, _, err = command("detect", *arguments)
        assert (status, cause in err) == (2, True)
    assert "--data" in command("reproduce", "cells")[2]


def test_a_model_of_crops_is_scored_on_scenes_and_classifies_crops(finder):
    result = capskit.evaluate(finder, write_scenes(3))
    assert result["accuracy"] is None
    assert result["metrics"]["count_error"] < 0.7  # of six in a scene
    assert result["metrics"]["ap"] == dict.fromkeys(SHAPES, 1)
    assert result["metrics"]["recall"] == 1
    assert result["metrics"]["precision"] == pytest.approx(
        6 / (6 + result["metrics"]["count_error"])
    )
    crops, names = shape_crops(6)
    assert [each["label"] for each in capskit.predict(finder, np.rot90(crops, 1, (1, 2)))] == [
        *names
    ]


def test_scenes_in_which_half_the_objects_have_no_mark_still_teach_them():
    capskit.train(write_scenes(12, marked=0.5), out="run", epochs=14, set=SMALL)
    objects = [("hook", 40, 40, 90, 2), ("ring", 100, 44, 0, 2), ("tee", 160, 38, -30, 2)]
    [result] = capskit.detect("run", draw_shapes((200, 80), objects), threshold=0)
    best = sorted(result["objects"][:3], key=lambda each: each["x"])
    assert [each["label"] for each in best] == ["hook", "ring", "tee"]
    assert [each["x"] for each in best] == pytest.approx([40, 100, 160], abs=5)
    assert Path(capskit.report("run")["path"]).read_text().count('id="scenes"') == 1
    with pytest.raises(capskit.CapskitError, match="search over sizes"):
        capskit.export("run", out="model.onnx")


def test_a_few_stray_boxes_do_not_widen_the_search():
    table = Path(write_scenes(8))
    clean = ObjectSizes.of_scenes(
        read_training_data(table, reading_of(marks="always"))["train"], None
    )
    table.write_text(table.read_text() + "\n0.png,hook,5,5,7,7\n1.png,hook,9,9,10,11")
    scenes = read_training_data(table, reading_of(marks="always"))["train"]
    assert ObjectSizes.of_scenes(scenes, None).scale_ranges == clean.scale_ranges


def test_a_pixel_that_is_not_a_number_is_not_passed_over(finder):
    x = torch.from_numpy(shape_crops(2)[0])[:, None] / 255
    x[0, 0, 3, 3] = math.nan
    assert capskit.load(finder)(x).scores.isnan().tolist() == [[True] * 3, [False] * 3]


def test_points_resume_and_start_other_runs(command):
    line = "train", write_scenes(6, points=True), *TINY_FLAGS, "--epochs", 1, "--json"
    status, out, err = command(*line, "--out", "whole")
    assert (status, "pixels across" in err) == (0, True)
    assert json.loads(out)["metrics"].keys() >= {"mean_ap", "ap", "count_error"}
    assert "ap50" not in json.loads(out)["metrics"]

    def stop(progress):
        if progress.step == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.train("scenes/marks.csv", out="cut", epochs=1, set=TINY_DETECTOR, progress=stop)
    assert command(*line, "--out", "cut", "--resume")[0] == 0
    assert_same_run(Path("cut"), Path("whole"))
    capskit.train(shape_crops(30), init="whole", out="next", epochs=1)
    assert capskit.load("next").sizes.usual_sizes == pytest.approx([21] * 3, abs=2)


def test_shots_keep_so_many_objects_of_each_class():
    scenes = read_training_data(write_scenes(8), reading_of(marks="always"))["train"]
    assert ObjectsInScenes.few_of_each(scenes, 3, 0).all_marks()[
        :, 0
    ].long().bincount().tolist() == [3, 3, 3]
    crops = read_training_data(shape_crops(30))["train"]
    assert ObjectsInCrops.few_of_each(crops, 2, 0).labels.bincount().tolist() == [2, 2, 2]


def test_average_precision_counts_a_second_hit_on_one_mark_as_wrong():
    marks = torch.tensor([[0, 10, 10, 9, 9], [0, 50, 10, 9, 9], [0, 90, 10, 9, 9.0]])
    centres, scores = torch.tensor([[11, 10], [10, 10], [50, 12.5]]), torch.tensor([0.9, 0.8, 0.7])
    zeros = torch.zeros(3).long()
    boxes = torch.full((3, 2), 9.0)
    found = Found(zeros, scores, centres, zeros, zeros + 1, boxes, boxes, zeros, zeros)
    matches = matching.by_centre(found, marks, [9])
    assert matches.tolist() == matching.by_overlap(found, marks).tolist() == [0, -1, 1]
    assert matching.average_precision(scores, matches >= 0, 3) == pytest.approx((1 + 2 / 3) / 3)


def test_compare_sets_it_beside_no_routing_and_a_cnn(command):
    np.savez("crops.npz", **dict(zip("xy", shape_crops(45), strict=True)))
    line = "compare", "crops.npz", "--model", "geometric", "--seeds", 2, "--epochs", 1, *TINY_FLAGS
    status, out, _ = command(*line, "--out", "out")
    assert (status, "16 objects in test scenes" in out) == (0, True)
    assert [*json.loads(Path("out/compare.json").read_text())["models"]] == [
        *("geometric", "no-routing", "cnn")
    ]
    assert capskit.load("out/no-routing-seed1").config.iterations == 0
    assert type(capskit.load("out/cnn-seed1")).__name__ == "CnnDetector"


@pytest.mark.parametrize(
    ("name", "column"), [("scenes", "touching"), ("cells", "ap50"), ("faces", "scrambled accepted")]
)
def test_the_recipes_have_a_quick_form(name, column, command, monkeypatch):
    monkeypatch.setattr(toy_drawings, "_SIZES", {"train": 8, "test": 1})
    np.savez("crops.npz", **dict(zip("xy", shape_crops(30), strict=True)))
    data = {"scenes": ["--data", "crops.npz"], "cells": ["--data", write_scenes(7)], "faces": []}
    status, out, err = command("reproduce", name, *data[name], "--quick", "--out", "out")
    assert status == 0, err
    assert all(each in out for each in (column, "geometric", "cnn-detector"))
    [figure] = Path("out").glob("*.png")
    assert Image.open(figure).width > 600


def test_a_scrambled_face_has_the_same_features_in_other_places():
    real, scrambled = (toy_drawings.faces(20, moved, 0).float() for moved in (False, True))
    whites = [(each.amin(1) > 235)[:, 10:38, 10:38] for each in (real, scrambled)]
    assert int(whites[1].sum()) == pytest.approx(int(whites[0].sum()), rel=0.3)
    assert whites[0][:, 14:].sum() == 0 < whites[1][:, 14:].sum()


def test_an_object_whose_parts_agree_less_than_its_class_did_in_validation_fades(finder):
    model = capskit.load(finder)
    assert_found(capskit.detect(model, SCENE)[0]["objects"], OBJECTS)
    model.least_coherence[model.classes.index("hook")] = 1
    others = [each for each in OBJECTS if each[0] != "hook"]
    assert_found(capskit.detect(model, SCENE)[0]["objects"], others)


def test_scores_pool_over_the_levels_of_the_pyramid_but_not_over_tiles(finder):
    def candidate(label, score, level):
        values = label, score, [50.0, 50], 0.0, 1.0, [20.0, 20], [20.0, 20], level, 0
        return Found(*(torch.tensor([each]) for each in values))

    pieces = [candidate(*each) for each in [(0, 0.5, 0), (0, 0.4, 0), (0, 0.3, 1), (1, 0.6, 0)]]
    found = Search(capskit.load(finder)).merged(pieces)
    assert found.label.tolist() == [0, 1]
    assert found.score.tolist() == pytest.approx([math.tanh(0.8), 0.1 * math.tanh(0.6)])


def test_a_large_object_claims_the_small_ones_that_lie_on_it(finder):
    def candidate(score, x, scale):
        values = 0, score, [x, 50.0], 0.0, scale, [20 * scale] * 2, [20 * scale] * 2, 0, 0
        return Found(*(torch.tensor([each]) for each in values))

    search, part, beside = Search(capskit.load(finder)), (0.9, 80, 1.0), (0.9, 110, 1.0)
    for whole, share in [(0.8, 0.1), (0.4, 1)]:
        found = search.merged([candidate(*each) for each in [(whole, 50, 4.0), part, beside]])
        by_place = found.score[found.centre[:, 0].argsort()].tolist()
        assert by_place == pytest.approx([math.tanh(whole), share * math.tanh(0.9), math.tanh(0.9)])


def test_the_report_shows_poses_following_a_turn_and_parts_voting(finder, visit):
    page = visit(finder, out="report.html")

    def angles():
        rows = [each.split() for each in page.locator("#scenes tbody tr").all_inner_texts()]
        return sorted((name, int(angle[:-1])) for name, _, angle, *_ in rows if name != "ring")

    upright = angles()
    for _ in range(3):
        page.locator("#scenes [name=turn]").press("ArrowRight")
    assert upright
    for name, angle in upright:
        turns = [math.remainder(it - angle, 360) for other, it in angles() if other == name]
        assert min(abs(turn - 90) for turn in turns) < 15

    row, lines = page.locator("#scenes tbody tr").first, page.locator("#scenes .votes line")
    routed = lines.count()
    row.hover()
    assert 0 < lines.count() == int(row.locator("td").last.inner_text()) < routed
    page.locator("#scenes .picker input").first.focus()
    for key in ("Tab", "ArrowRight", "ArrowDown"):
        page.keyboard.press(key)
    assert "This part votes" in page.locator("#scenes .readout").inner_text()
    page.keyboard.press("Escape")
    page.locator("#scenes [name=step]").press("Home")
    page.mouse.move(0, 0)
    assert lines.count() < routed / 2
