import json
import logging
import random
import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import tifffile
import torch
from PIL import ExifTags, Image
from samples import reading_of

from capskit.core.errors import CapskitError
from capskit.data import store
from capskit.data.readers.annotations import table
from capskit.data.readers.image_files import read_whole
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree
from capskit.data.scenes import NO_MARK
from capskit.data.sources import read_data
from capskit.inputs.registry import INPUTS

CLASSES = ("no", "red cell", "żuk")
FOLDERS = {"train": "train", "validation": "val", "test": "test"}
BOX = ("cat", 2, 4, 12, 10)
MARK = [0, 7, 7, 10, 6]


def read(data, marks="always", **options):
    return read_data(data, reading_of(marks=marks, **options))


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(content, encoding="utf-8")


def picture(name, size=(40, 20), mode="RGB", **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(size).integers(0, 256, (*size[::-1], 3), np.uint8)
    Image.fromarray(values).convert(mode).save(name, **options)
    return torch.from_numpy(values).permute(2, 0, 1)


def xml(boxes=(BOX,), size=(40, 20), image="a.png"):
    objects = "".join(
        f"<object><name>{label}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for label, left, top, right, bottom in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{image}</filename>{sides}{objects}</annotation>"


def coco(scenes, **extra):
    images = [
        {"id": at, "file_name": name, "width": size[0], "height": size[1]}
        for at, (name, size, _) in enumerate(scenes)
    ]
    names = sorted({box[0] for *_, boxes in scenes for box in boxes}, reverse=True)
    annotations = [
        {"image_id": at, "category_id": names.index(label) + 5, "bbox": [x, y, r - x, b - y]}
        | extra
        for at, (*_, boxes) in enumerate(scenes)
        for label, x, y, r, b in boxes
    ]
    categories = [{"id": at + 5, "name": name} for at, name in enumerate(names)]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def yolo(boxes, size, polygons=False):
    lines = []
    for label, *corners in boxes:
        x, y, r, b = np.array(corners) / (size * 2)
        values = (x, y, r, y, r, b) if polygons else ((x + r) / 2, (y + b) / 2, r - x, b - y)
        lines.append(" ".join(map(str, (CLASSES[::-1].index(label), *values))))
    return "\n".join(lines)


def random_scenes(seed):
    """By split: names, which every split repeats, with sizes and boxes."""
    rng = random.Random(seed)

    def scene(index, count):
        width, height = size = rng.randint(20, 60), rng.randint(20, 60)
        spans = [(rng.sample(range(width), 2), rng.sample(range(height), 2)) for _ in range(count)]
        boxes = [(rng.choice(CLASSES), min(x), min(y), max(x), max(y)) for x, y in spans]
        return f"{index}.v1.png", size, boxes

    counts = (2, 0, rng.randint(0, 5))
    return {split: [scene(*each) for each in enumerate(counts)] for split in FOLDERS}


def each_scene(scenes):
    for split, members in scenes.items():
        for name, size, boxes in members:
            yield FOLDERS[split], name, Path(name).stem, size, boxes


def voc_with_lists(scenes):
    for split, name, stem, size, boxes in each_scene(scenes):
        picture(f"d/VOC/JPEGImages/{split}{name}", size)
        write(f"d/VOC/Annotations/{split}{stem}.xml", xml(boxes, size, "old name.png"))
        write(f"d/VOC/ImageSets/Main/{split}.txt", "".join(f"{split}{n}.v1\n" for n in range(3)))
    return shutil.make_archive("d", "zip", "d")


def voc_beside_images(scenes):
    for split, name, stem, size, boxes in each_scene(scenes):
        picture(f"d/test set/{split}/{name}", size)
        write(f"d/test set/{split}/{stem}.xml", xml(boxes, size, name))
    return shutil.make_archive("d", "gztar", "d")


def coco_in_one_folder(scenes):
    for split, name, _, size, _ in each_scene(scenes):
        picture(f"d/{split}2017/{name}", size)
    for split, members in scenes.items():
        write(f"d/annotations/instances_{FOLDERS[split]}2017.json", coco(members))
    return "d"


def coco_in_each_split(scenes):
    for split, name, _, size, _ in each_scene(scenes):
        picture(f"d/{split}/data/{name}", size)
    for split, members in scenes.items():
        write(f"d/{FOLDERS[split]}/_annotations.coco.json", coco(members))
    return shutil.make_archive("d", "zip", "d")


def yolo_from_its_yaml(scenes):
    for split, name, stem, size, boxes in each_scene(scenes):
        picture(f"d/images/{split}/{name}", size)
        if boxes:
            write(f"d/labels/{split}/{stem}.txt", yolo(boxes, size))
    names = "".join(f"  {at}: {name}\n" for at, name in enumerate(CLASSES[::-1]))
    entries = "".join(f"{split}: images/{split}\n" for split in FOLDERS.values())
    write("configs/cells.yaml", f"path: ../d\n{entries}names:\n{names}")
    return "configs/cells.yaml"


def yolo_polygons_by_split(scenes):
    for split, name, stem, size, boxes in each_scene(scenes):
        picture(f"d/{split}/images/{name}", size)
        write(f"d/{split}/labels/{stem}.txt", yolo(boxes, size, polygons=True))
    entries = "".join(f"{split}: ../{split}/images\n" for split in FOLDERS.values())
    write("d/data.yaml", f"{entries}names: {list(CLASSES[::-1])}")
    return shutil.make_archive("d", "zip", "d")


def yolo_as_darknet_has_it(scenes):
    for split, name, stem, size, boxes in each_scene(scenes):
        picture(f"d/obj/{split}{name}", size)
        write(f"d/obj/{split}{stem}.txt", yolo(boxes, size))
        write(f"d/{split}.txt", "".join(f"data/obj/{split}{n}.v1.png\n" for n in range(3)))
    write("d/obj.names", "\n".join(CLASSES[::-1]))
    return "d"


def frame_of(scenes):
    rows = []
    for split, name, _, size, boxes in each_scene(scenes):
        picture(f"d/{split}/{name}", size)
        rows += [(f"{split}/{name}", split, *size, *box) for box in boxes or [(None,) * 5]]
    columns = ["filename", "split", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]
    return pandas.DataFrame(rows, columns=columns)


def csv_of_corners(scenes):
    frame_of(scenes).to_csv("d/marks.csv.gz", index=False, sep=";", decimal=",")
    return "d/marks.csv.gz"


def workbooks_by_split(scenes):
    for split, rows in frame_of(scenes).groupby("split"):
        rows.drop(columns="split").to_excel(f"d/{split}.xlsx")
    return "d"


def json_lines_of_sides(scenes):
    frame = frame_of(scenes).drop(columns="split")
    frame["width"], frame["height"] = frame.pop("xmax") - frame.xmin, frame.pop("ymax") - frame.ymin
    frame = frame.rename(columns={"xmin": "Left", "ymin": "Top"})
    frame.to_json("d/marks.jsonl", orient="records", lines=True)
    return "d"


def parquet_of_corners(scenes):
    pytest.importorskip("pyarrow")
    frame_of(scenes).to_parquet("d/marks.parquet")
    return shutil.make_archive("d", "zip", "d")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "layout",
    [
        *(voc_with_lists, voc_beside_images, coco_in_one_folder, coco_in_each_split),
        *(yolo_from_its_yaml, yolo_polygons_by_split, yolo_as_darknet_has_it),
        *(csv_of_corners, workbooks_by_split, json_lines_of_sides, parquet_of_corners),
    ],
)
def test_every_format_gives_the_same_scenes(layout, seed, caplog):
    scenes = random_scenes(seed)
    splits = read(layout(scenes), "if unambiguous")
    assert splits.keys() == scenes.keys()
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]
    for split, members in scenes.items():
        found = splits[split]
        assert (found.kind, len(found)) == ("scene", len(members))
        assert found.classes == tuple(sorted({box[0] for *_, boxes in members for box in boxes}))
        for index, (name, size, boxes) in enumerate(members):
            expected = [
                (found.classes.index(label), (x + r) / 2, (y + b) / 2, r - x, b - y)
                for label, x, y, r, b in boxes
            ]
            torch.testing.assert_close(found.marks(index), torch.tensor(expected).view(-1, 5))
            assert torch.equal(found.picture(index), picture("expected.png", size))
            assert found.names[index].endswith(name)
            assert (found.labels[index, len(boxes) :, 0] == NO_MARK).all()


def test_a_whole_picture_is_upright_with_the_channels_and_depth_of_its_file():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    values = picture("turned.png", exif=exif)
    picture("grey.jpg", mode="L")
    Image.fromarray(np.full((5, 7), 13107, np.uint16)).save("deep.png")
    tifffile.imwrite("pages.tif", np.ones((2, 5, 7), np.uint8), photometric="minisblack")
    write("broken.png", "text")

    def whole(name):
        return read_whole(Tree(Path()), name, Reading())

    assert torch.equal(whole("turned.png"), values.rot90(-1, (1, 2)))
    assert (whole("grey.jpg").shape, whole("grey.jpg").dtype) == ((1, 20, 40), torch.uint8)
    torch.testing.assert_close(whole("deep.png"), torch.full((1, 5, 7), 0.2))
    assert torch.equal(whole("pages.tif"), torch.ones(2, 5, 7, dtype=torch.uint8))
    with pytest.raises(CapskitError, match=r"broken\.png is not an image"):
        whole("broken.png")


def test_a_png_may_say_after_its_pixels_that_it_is_turned():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    values, file = picture("d/a.png", exif=exif), Path("d/a.png")
    content = file.read_bytes()
    start, end = content.index(b"eXIf") - 4, content.index(b"IDAT") - 4
    file.write_bytes(content[:start] + content[end:-12] + content[start:end] + content[-12:])
    write("d/a.xml", xml(size=(20, 40)))
    assert torch.equal(read("d")["train"].picture(0), values.rot90(-1, (1, 2)))


def test_crops_keep_the_sizes_of_their_files():
    picture("d/a/1.png", (30, 10))
    picture("d/b/1.png", (8, 90))
    crops = read("d")["train"]
    assert (crops.kind, crops.file_sizes.tolist()) == ("image", [[30, 10], [8, 90]])


def test_the_pictures_of_a_set_share_one_buffer_their_channels_and_their_type(monkeypatch):
    monkeypatch.setattr(store, "LARGEST_IN_MEMORY", 0)
    colour = picture("d/a.png")
    Image.fromarray(np.full((20, 40), 13107, np.uint16)).save("d/b.png")
    for stem in "ab":
        write(f"d/{stem}.xml", xml())
    scenes = read("d", size=(8,))["train"]
    torch.testing.assert_close(scenes.picture(0), colour / 255)
    torch.testing.assert_close(scenes.picture(1), torch.full((3, 20, 40), 0.2))
    assert len({each.untyped_storage().data_ptr() for each in scenes.pictures}) == 1
    assert scenes.shape == (3, 20, 40)
    last = scenes.take(slice(1, None)).mapped(lambda piece: piece)
    assert torch.equal(last.picture(0), scenes.picture(1))


def test_marks_are_read_only_when_they_are_wanted():
    for folder in "ab":
        picture(f"d/{folder}/a.png")
        write(f"d/{folder}/a.xml", xml())
    assert read("d", "never")["train"].classes == ("a", "b")
    crops = read("d", kind="image")["train"]
    assert crops.classes == ("a", "b")
    with pytest.raises(CapskitError, match=r"class folders.*task='classification'.*geometric"):
        read("d", "if unambiguous")
    assert read("d", "if unambiguous", task="classification")["train"].classes == ("a", "b")
    scenes = read("d", "always")["train"]
    for reading, training, kind in [
        (reading_of(marks="always"), crops, "scene"),
        (reading_of(marks="always", kind="image"), crops, "image"),
        (reading_of(marks="if unambiguous"), crops, "image"),
        (reading_of(marks="if unambiguous"), scenes, "scene"),
    ]:
        assert read_data("d", reading.after(training))["train"].kind == kind


@pytest.mark.parametrize("kind", ["image", "scene"])
def test_a_run_reads_scenes_in_its_own_spelling_and_crops_too(kind):
    picture("d/a.png", mode="L")
    write("d/a.xml", xml())
    like = INPUTS[kind]((3, 8, 8), (8, 8))
    reading = reading_of(marks="always", like=like.expected, schema=like.schema, classes=("Cat",))
    scenes = read_data("d", reading)["train"]
    assert (scenes.classes, scenes.picture(0).shape) == (("Cat",), (3, 20, 40))
    picture("crops/Cat/a.png")
    assert read_data("crops", reading)["train"].kind == "image"


def test_a_table_with_one_labelled_row_for_each_image_is_ambiguous():
    picture("a.png"), picture("b.png")
    write("t.csv", "image,label,x,y\na.png,cat,3,4\nb.png,dog,5,6")
    assert read("t.csv", "if unambiguous")["train"].kind == "image"
    assert read("t.csv")["train"].all_marks().tolist() == [[0, 3, 4, 0, 0], [1, 5, 6, 0, 0]]
    write("t.csv", "image_id,x,y\na,3,4\nb,,")
    scenes = read("t.csv", "if unambiguous")["train"]
    assert (scenes.classes, len(scenes), len(scenes.all_marks())) == (("object",), 2, 1)


def test_an_ordinary_table_is_not_read_twice(monkeypatch):
    monkeypatch.setattr(table, "FORMATS", {".csv": None})
    write("t.csv", "x,y,z,label\n" + "1,2,3,a\n4,5,6,b\n" * 4)
    assert read("t.csv")["train"].kind == "signal"


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("x1,y1,x2,y2", "12,10,2,4"),
        ("x0,y0,x1,y1", "2,4,12,10"),
        ("X Min (px),Y Min (px),X Max (px),Y Max (px)", "2,4,12,10"),
        ("xmin,ymin,xmax,ymax,width,height", "2,4,12,10,10,6"),
        ("x_center,y_center,w,h", "7,7,10,6"),
        ("width,height,bbox_left,bbox_top,bbox_width,bbox_height", "40,20,2,4,10,6"),
    ],
)
def test_the_names_of_coordinates(header, row):
    picture("d/photos/a.png")
    write("d/t.csv", f"file,{header}\nC:\\Users\\me\\photos\\a.png,{row}")
    assert read("d/t.csv")["train"].marks(0).tolist() == [MARK]


def test_a_listed_name_may_have_its_accents_in_another_form():
    picture("e\u0301.png")
    write("t.csv", "image,x,y\n\u00e9.png,3,4")
    assert len(read("t.csv")["train"]) == 1


def test_the_columns_that_the_user_names_hold_for_later_tables():
    picture("a.png"), picture("mask.png")
    write("t.csv", "file,shot,label,stage,x,y\nmask.png,a.png,cell,early,3,4")
    reading = reading_of(marks="always", input_column="shot", label_column="stage")
    first = read_data("t.csv", reading)["train"]
    later = read_data("t.csv", reading.after(first))["train"]
    assert (first.classes, later.classes, later.names[0]) == (("early",), ("early",), "a.png")


def test_a_coco_file_alone_finds_its_images_and_leaves_crowds_unmarked():
    picture("d/train/a.png"), picture("d/val/a.png")
    scenes, name = [("a.png", (40, 20), [BOX])], "d/annotations/instances_val.json"
    write(name, coco(scenes, bbox=[], segmentation=[[2, 4, 12, 4, 12, 10]]))
    found = read(name)["train"]
    assert (found.names[0], found.marks(0).tolist()) == ("val/a.png", [MARK])
    write(name, coco(scenes, iscrowd=1))
    assert not len(read(name)["train"].marks(0))


def test_cvat_marks_painted_objects_as_crowds_and_may_turn_them():
    picture("d/a.png")
    write("d/a.json", coco([("a.png", (40, 20), [BOX])], iscrowd=1, attributes={"rotation": 90}))
    assert read("d")["train"].marks(0).tolist() == [pytest.approx([0, 7, 7, 6, 10])]


def test_a_listed_path_may_have_folders_of_another_computer():
    picture("d/images/a.png")
    for path in ("..\\..\\upload\\7\\a.png", "images/7/a.png"):
        write("d/result.json", coco([(path, (40, 20), [BOX])]))
        assert read("d")["train"].names.tolist() == ["images/a.png"]


def test_yolo_needs_no_names_and_counts_a_repeated_line_once():
    for part in ("june", "july"):
        picture(f"d/images/{part}/a.png")
        write(
            f"d/labels/{part}/a.txt", "0 .175 .35 .25 .3\n" * 2 + "0 .1 0 .2 .1 .15 .3 0 .3 0 0\n"
        )
    write("d/data.yaml", "train: images/june\ntest: images/july\nnc: 1\n")
    assert {name: len(each.marks(0)) for name, each in read("d").items()} == {"train": 2, "test": 2}


def test_trainval_is_for_training_only_where_there_is_no_train():
    for stem in "abc":
        picture(f"d/JPEGImages/{stem}.png")
        write(f"d/Annotations/{stem}.xml", xml())
    write("d/ImageSets/Main/trainval.txt", "a\nb\nc")
    write("d/ImageSets/Main/val.txt", "c")
    assert {name: len(each) for name, each in read("d").items()} == {"train": 2, "validation": 1}
    write("d/ImageSets/Main/train.txt", "a")
    assert len(read("d")["train"]) == 1


def test_yolo_takes_each_folder_s_own_names_or_else_numbers():
    for split in ("train", "val"):
        picture(f"d/{split}/a.png")
        write(f"d/{split}/a.txt", "1 0.175 0.35 0.25 0.3 0.9\n")
    assert read("d")["train"].classes == ("1",)
    write("d/train/classes.txt", "cat\ndog\n")
    write("d/val/classes.txt", "dog\ncat\n")
    assert [each.classes for each in read("d").values()] == [("dog",), ("cat",)]


@pytest.mark.parametrize(
    "values", [".175 .35 .25 .3 0.93", ".05 .2 .3 .2 .3 .5 .05 .5 0.93"], ids=["box", "polygon"]
)
def test_yolo_ignores_a_confidence(values, caplog):
    caplog.set_level(logging.INFO)
    picture("d/a.png"), picture("d/b.png")
    write("d/a.txt", f"0 {values}")
    assert read("d")["train"].all_marks().tolist() == [pytest.approx(MARK)]
    assert "no objects (1): b.png" in caplog.text


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ("0.93 1", "track"),
        ("0.93 7", "track"),
        ("45", "angle"),
        ("-0.3", "angle"),
        (".1 .1 2 .2 .2 2", "keypoints"),
    ],
)
def test_yolo_refuses_what_may_be_no_polygon(extra, cause):
    picture("d/a.png")
    write("d/a.txt", f"0 .5 .5 .2 .2 {extra}")
    with pytest.raises(CapskitError, match=cause):
        read("d")


def test_a_turned_box_of_cvat_gives_the_box_around_it():
    picture("d/a.png")
    turned = "<attribute><name>rotation</name><value>90</value></attribute>"
    write("d/a.xml", xml().replace("</object>", f"<attributes>{turned}</attributes></object>"))
    assert read("d")["train"].all_marks().tolist() == [pytest.approx([0, 7, 7, 6, 10])]


def test_yolo_does_not_guess_between_images_or_between_names():
    for name in ("a.png", "a.jpg", "b.png"):
        picture(f"d/{name}")
        write(f"d/{name[0]}.txt", "0 .5 .5 .2 .2")
    assert list(read("d", skip_bad=True)["train"].names) == ["b.png"]
    write("d/data.yaml", "names: [cat]")
    write("d/classes.txt", "dog")
    with pytest.raises(CapskitError, match="name different classes"):
        read("d")


def test_what_is_left_out_is_counted(caplog):
    caplog.set_level(logging.INFO)
    picture("d/a.png"), picture("d/b.png")
    write("d/a.xml", xml([BOX, ("cat", 3, 3, 3, 9), ("dog", 5, 5, 5, 5)]))
    assert read("d")["train"].classes == ("cat",)
    assert "boxes without area (2)" in caplog.text
    assert "Not read from d (1): b.png" in caplog.text
    assert "as Pascal VOC. Scenes: 1. Boxes: 1." in caplog.text


GOOD = {
    "xml": {"d/good.xml": xml()},
    "txt": {"d/good.txt": "0 .5 .5 .2 .2", "d/classes.txt": "cat"},
}
GOOD_SCENE, HEADER = ("good.png", (40, 20), [BOX]), "image,label,x,y\ngood.png,cat,1,2\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", xml([("cat", 40, 2, 60, 8)]), "x=50 and y=5, lies outside a.png"),
        ("a.xml", xml(size=(80, 40)), "size of 80x40, but the image is 40x20.*resized"),
        ("a.xml", xml(size=(20, 40)), "EXIF"),
        ("a.xml", xml([("cat", "", 2, 6, 8)]), "xmin of object 1 is missing"),
        ("a.xml", xml()[:-9], "XML is damaged"),
        ("lost.xml", xml(image="lost.png"), "there is no image 'lost.png'"),
        ("a.txt", "0 7 7 10 6", "line 1 is no box.*from 0 to 1.*0 7 7 10 6"),
        ("a.txt", "1 .5 .5 .2 .2", "class 1, which classes.txt does not name"),
        ("a.txt", "0 .5 .5 .2", "no box or polygon"),
        ("lost.txt", "0 .5 .5 .2 .2", "there is no image 'lost'"),
        ("t.json", coco([GOOD_SCENE, ("lost.png", (4, 4), [])]), "there is no image 'lost.png'"),
        ("t.json", coco([GOOD_SCENE, ("a.png", (4, 4), [])]), "size of 4x4"),
        ("t.csv", HEADER + "a.png,cat,1,2\na.png,cat,3,", "line 4: it lacks its 'y'"),
        ("t.csv", HEADER + "a.png,cat,1,two", "line 3: 'two' is no number"),
        ("t.csv", HEADER + "a.png,,1,2", "line 3: it has no label"),
    ],
)
def test_a_bad_scene_is_named_and_may_be_skipped(name, content, message):
    picture("d/good.png")
    if "lost" not in name:
        picture("d/a.png")
    for each in {**GOOD.get(name.split(".")[1], {}), f"d/{name}": content}.items():
        write(*each)
    with pytest.raises(CapskitError, match=f"{name}.*{message}"):
        read("d")
    scenes = read("d", skip_bad=True)["train"]
    assert (list(scenes.names), scenes.picture(0).shape) == (["good.png"], (3, 20, 40))


def test_a_damaged_image_may_be_skipped():
    values = picture("d/b.png")
    Path("d/a.png").write_bytes(Path("d/b.png").read_bytes()[:200])
    write("d/a.xml", xml([]))
    write("d/b.xml", xml())
    with pytest.raises(CapskitError, match=r"Cannot read the image .*a\.png"):
        read("d")
    scenes = read("d", skip_bad=True)["train"]
    assert torch.equal(scenes.picture(0), values)
    assert scenes.marks(0).tolist() == [MARK]


def test_marks_are_not_given_to_the_image_of_another_split():
    picture("d/train/a.png")
    write("d/train/a.xml", xml())
    write("d/test/a.xml", xml())
    with pytest.raises(CapskitError, match=r"test/a\.xml: there is no image"):
        read("d")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "image,x,y,width,height\na.png,2,4,10,6", "left, top, width, height for the"),
        ("t.csv", "image,x,y\na.png,0.2,0.4", "should be pixels"),
        ("t.json", coco([("a.png", (40, 20), [("cat", 0.1, 0.1, 0.5, 0.5)])]), "should be pixels"),
        ("t.json", coco([GOOD_SCENE])[:-9], "is damaged"),
        ("t.json", coco([GOOD_SCENE]).replace("categories", "other"), "list of 'categories'"),
        ("t.yaml", "names: [cat", "is damaged"),
        ("t.yaml", "train: elsewhere\nnames: [cat]", "names elsewhere, which has no images"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(name, content, message):
    picture("a.png")
    write(name, content)
    with pytest.raises(CapskitError, match=f"{name}.*{message}"):
        read(name, skip_bad=True)


def test_a_column_that_may_hold_the_labels_must_be_named_or_left_out():
    picture("a.png")
    write("t.csv", "image,x,y,stage\n" + "a.png,3,4,early\na.png,5,6,late\n" * 2)
    with pytest.raises(CapskitError, match=r"'stage'.*label_column.*ignore"):
        read("t.csv")
    assert read("t.csv", label_column="stage")["train"].classes == ("early", "late")
    assert read("t.csv", ignore="stage")["train"].classes == ("object",)


def test_a_file_by_itself_names_the_images_that_it_leaves_out(caplog):
    picture("d/a.png"), picture("d/b.png")
    write("d/t.csv", "image,x,y\na.png,3,4")
    assert len(read("d/t.csv")["train"]) == 1
    assert "Not read from d (1): b.png" in caplog.text


def test_xml_may_be_in_an_encoding_that_it_does_not_declare():
    picture("d/a.png")
    Path("d/a.xml").write_bytes(xml([("狗", *BOX[1:])]).encode("gbk"))
    with pytest.raises(CapskitError, match="needs its `encoding`"):
        read("d")
    assert read("d", encoding="gbk")["train"].classes == ("狗",)


def test_coco_ids_may_be_spelt_in_several_ways_and_a_wrong_value_is_located():
    picture("good.png")
    write("t.json", coco([GOOD_SCENE], image_id="0", category_id=5.0))
    assert read("t.json")["train"].marks(0).tolist() == [MARK]
    write("t.json", coco([GOOD_SCENE], bbox=[2, 4, "wide", 6]))
    with pytest.raises(CapskitError, match=r"t\.json.*annotations\.0\.bbox\.2"):
        read("t.json")


def test_a_data_yaml_by_itself_may_lead_to_lists_in_another_folder():
    for stem, split in ("a", "train"), ("b", "val"):
        picture(f"d/images/{stem}.png")
        write(f"d/labels/{stem}.txt", "0 .175 .35 .25 .3")
        write(f"d/lists/{split}.txt", f"./images/{stem}.png")
    write("c/t.yaml", "path: ../d\ntrain: lists/train.txt\nval: lists/val.txt\nnames: [cat]")
    marks = [each.all_marks().tolist() for each in read("c/t.yaml").values()]
    assert marks == [[pytest.approx(MARK)]] * 2
