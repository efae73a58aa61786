import contextlib
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import damaged_copies, draw_bars, reading_of, write_pictures

from capskit import CapskitError
from capskit.data import limits, store
from capskit.data.sources import read_data

CLASSES = ("=slanted", "flat", "upright")


def summary(source, **options):
    splits = read_data(source, reading_of(**options))
    return {name: (len(each), each.classes) for name, each in splits.items()}


@pytest.mark.parametrize("packed", [False, True])
def test_pictures_keep_their_folders_names(packed, caplog):
    paths = write_pictures("data/wrapped")
    for stray in (".DS_Store", "__MACOSX/flat/._a.png", "wrapped/flat/Thumbs.db", "README.txt"):
        Path("data", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("data", stray).write_bytes(b"\0")
    examples = read_data(shutil.make_archive("data", "zip", "data") if packed else "data")["train"]
    assert [examples.classes[label] for label in examples.labels] == [
        p.parent.name for p in sorted(paths)
    ]
    assert (examples.inputs[:, 0].numpy() == [np.array(Image.open(p)) for p in sorted(paths)]).all()
    assert caplog.messages[-1].endswith(" (1): README.txt.")


@pytest.mark.parametrize(
    "folders",
    [
        "train val test",
        "Training Validation Testing",
        "training_set valid_set test_set",
        "seg_train/seg_train dev/images seg_test/seg_test",
        "all/TrainImages all/ValImages all/TestImages",
    ],
)
def test_splits_as_people_name_them(folders):
    for count, folder in zip((9, 6, 3), folders.split(), strict=True):
        write_pictures(f"data/{folder}", count)
    assert summary("data") == {
        "train": (9, CLASSES),
        "validation": (6, CLASSES),
        "test": (3, CLASSES),
    }


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ([".", ".", "."], {"train": (3, ())}),
        (["images"] * 3, {"train": (3, ())}),
        (["train", "car", "bus"], {"train": (3, ("bus", "car", "train"))}),
        (
            ["train_station/images", "beach/images", "zoo/images"],
            {"train": (3, ("beach", "train_station", "zoo"))},
        ),
        (["10", "9", "-1"], {"train": (3, ("-1", "9", "10"))}),
        (["a/2019", "a/2020", "b"], {"train": (3, ("a", "b"))}),
        (["a", "b", "."], {"train": (2, ("a", "b"))}),
        (["train", "train", "test"], {"train": (2, ()), "test": (1, ())}),
        (["train/a", "train/b", "test"], {"train": (2, ("a", "b")), "test": (1, ())}),
        (["train/a", "train/b", "test/unknown"], {"train": (2, ("a", "b")), "test": (1, ())}),
        (["train/a", "train/b", "test/b"], {"train": (2, ("a", "b")), "test": (1, ("b",))}),
        (["train/a", "train/b", "predict"], {"train": (2, ("a", "b"))}),
        (["a/train", "b/train", "a/test"], {"train": (2, ("a", "b")), "test": (1, ("a",))}),
        (["test/a", "test/b", "test/b"], {"train": (3, ("a", "b"))}),
    ],
)
def test_layouts(folders, expected):
    write_pictures("data", 3, names=folders)
    assert summary("data") == expected


def test_two_folders_for_one_split_are_named():
    write_pictures("data", 3, names=["train/a", "test1/a", "test2/a"])
    with pytest.raises(CapskitError, match="several test folders: test1, test2"):
        read_data("data")


def test_a_link_back_up_is_not_followed():
    write_pictures("data", 3)
    Path("data/flat/loop").symlink_to(Path("data").absolute())
    assert summary("data") == {"train": (3, CLASSES)}


def test_unreadable_pictures_are_listed_and_skipped_only_on_request(caplog):
    paths = write_pictures("data")
    paths[0].write_text("<html>")
    paths[4].write_bytes(paths[4].read_bytes()[:60])
    with pytest.raises(CapskitError, match=r"2 unreadable examples.*skip_bad=True"):
        read_data("data")
    assert all(str(paths[index]) in caplog.text for index in (0, 4))
    examples = read_data("data", reading_of(skip_bad=True))["train"]
    assert examples.labels.tolist() == [0] * 4 + [1] * 3 + [2] * 3
    assert (examples.inputs[4, 0].numpy() == np.array(Image.open(paths[3]))).all()


def test_photos_of_any_size_get_one_working_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    Path("data").mkdir()
    for index, scale in enumerate([1, 2, 10]):
        Image.new("RGB", (40 * scale, 160 * scale), "red").save(f"data/{index}.jpg", exif=exif)
    assert read_data("data")["train"].shape == (3, 32, 128)
    assert read_data("data", reading_of(size=(5, 7)))["train"].shape == (3, 5, 7)


def test_grey_saved_as_colour_and_sixteen_bits_read_as_the_plain_files():
    [image] = draw_bars(1, 0)[0]
    for name, picture in {"rgb": np.dstack([image] * 3), "deep": image.astype("u2") * 257}.items():
        Path(name).mkdir()
        Image.fromarray(picture).save(f"{name}/a.png")
        x = read_data(name)["train"].batch(slice(None)).x
        torch.testing.assert_close(x, torch.from_numpy(image)[None, None] / 255)


def test_a_large_set_lives_on_disk_and_its_splits_copy_nothing(monkeypatch):
    write_pictures("data")
    in_memory = read_data("data")["train"]
    monkeypatch.setattr(store, "LARGEST_IN_MEMORY", 0)
    mapped = read_data("data")["train"]
    assert str(store.cache_folder()) in Path("/proc/self/maps").read_text()
    assert not list(store.cache_folder().iterdir())
    assert torch.equal(mapped.inputs, in_memory.inputs)
    assert mapped.take(torch.tensor([3, 1])).store.data_ptr() == mapped.store.data_ptr()


def test_limits_are_refused_by_name(monkeypatch):
    write_pictures("data")
    with pytest.raises(CapskitError, match="`size` gives over"):
        read_data("data", reading_of(size=(5000,)))
    with zipfile.ZipFile("bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/a.png", bytes(10**6))
    monkeypatch.setattr(limits, "_ALWAYS_UNPACKED", 1000)
    with pytest.raises(CapskitError, match="would unpack"):
        read_data("bomb.zip")
    monkeypatch.setattr(limits, "CLASSES", 2)
    with pytest.raises(CapskitError, match="3 different labels"):
        read_data("data")


def test_a_damaged_zip_gives_data_or_a_clear_error():
    write_pictures("data", 3)
    path, outcomes = Path(shutil.make_archive("data", "zip", "data")), set()
    for content in damaged_copies(path.read_bytes(), 300):
        path.write_bytes(content)
        with contextlib.suppress(CapskitError):
            outcomes.add(read_data(path)["train"].shape)
    assert outcomes == {(1, 12, 12)}


def test_a_copy_of_the_classes_among_them_gets_a_warning(caplog):
    write_pictures("flowers")
    write_pictures("flowers/flowers")
    assert "flowers" in read_data("flowers")["train"].classes
    assert "'flowers' counts as a class, but seems to hold the others again" in caplog.text


def test_photos_in_a_format_that_is_not_read_are_named_as_such():
    Path("phone/cats").mkdir(parents=True)
    Path("phone/cats/IMG_1.HEIC").write_bytes(b"")
    with pytest.raises(CapskitError, match=r"IMG_1\.HEIC, to JPEG"):
        read_data("phone")
    write_pictures("phone")
    with pytest.raises(CapskitError, match=r"IMG_1\.HEIC, to JPEG"):
        read_data("phone")
    assert len(read_data("phone", reading_of(ignore="*.heic"))["train"]) == 12
