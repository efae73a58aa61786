import gzip
import shutil

import numpy as np
import pytest
import torch
from samples import draw_bars, idx_bytes, write_idx, write_split

from capskit import CapskitError
from capskit.data.sources import read_data

IMAGES, LABELS = draw_bars(6, 0)


def assert_holds_the_bars(examples, channels=1):
    x, target = examples.batch(slice(None))
    expected = torch.from_numpy(IMAGES)[:, None].expand(-1, channels, -1, -1) / 255
    torch.testing.assert_close(x, expected)
    assert examples.classes == ("3", "5", "10")
    assert [int(examples.classes[index]) for index in target] == LABELS.tolist()


@pytest.mark.parametrize(
    ("pattern", "split"),
    [
        ("train-{}-idx-ubyte.gz", "train"),
        ("t10k-{}.idx-ubyte", "test"),
        ("MNIST/raw/train-{}-idx3-ubyte", "train"),
        ("t10k-{0}-idx3-ubyte/t10k-{0}-idx3-ubyte", "test"),
        ("emnist-letters-test-{}-idx3-ubyte.gz", "test"),
        ("Val_{}.bin", "validation"),
        ("test/{}.idx", "test"),
        ("{}.idx", "train"),
    ],
)
def test_names_and_layouts_as_people_have_them(pattern, split, tmp_path):
    write_idx(tmp_path / pattern.format("images"), IMAGES)
    write_idx(tmp_path / pattern.format("labels"), LABELS)
    for stray in (".DS_Store", "._train-images-idx3-ubyte", "README.txt", "labels.csv"):
        (tmp_path / stray).write_bytes(b"\0\5\x16\7")
    splits = read_data(tmp_path)
    assert list(splits) == [split]
    assert_holds_the_bars(splits[split])


def test_packed_and_unpacked_copies_and_a_misleading_gz_name(tmp_path):
    write_split(tmp_path, "train", IMAGES, LABELS)
    write_idx(tmp_path / "train-images-idx3-ubyte", IMAGES)
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(idx_bytes(LABELS))
    assert_holds_the_bars(read_data(tmp_path)["train"])


@pytest.mark.parametrize(
    ("images", "channels"),
    [
        (IMAGES.astype(np.int16), 1),
        (IMAGES.astype(np.float32), 1),
        (IMAGES / 255, 1),
        (IMAGES[..., None], 1),
        (np.stack([IMAGES] * 3, 1), 3),
        (np.stack([IMAGES] * 3, 3), 3),
    ],
    ids=lambda value: f"{value.dtype}{value.shape}" if isinstance(value, np.ndarray) else None,
)
def test_other_types_and_channel_orders(images, channels, tmp_path):
    write_split(tmp_path, "train", images, LABELS.astype(np.int32)[:, None])
    assert_holds_the_bars(read_data(tmp_path)["train"], channels)


@pytest.mark.parametrize(
    ("role", "content", "message"),
    [
        ("images", idx_bytes(IMAGES)[:-1], "holds only 863"),
        ("images", idx_bytes(IMAGES) + b"\0", "holds more"),
        ("images", idx_bytes(IMAGES)[:9], "inside its header"),
        ("images", b"\0\0\x08\x03" + b"\xff" * 12, "holds only 0"),
        ("images", gzip.compress(idx_bytes(IMAGES))[:-20], "damaged gzip"),
        ("images", b"<html>", "not an IDX file"),
        ("images", idx_bytes(IMAGES[:0]), "is empty"),
        ("images", idx_bytes(IMAGES * np.nan), "missing or infinite"),
        ("labels", idx_bytes(LABELS[:5]), "has 5 labels"),
        ("labels", idx_bytes(IMAGES), "one label per example"),
        ("labels", idx_bytes(LABELS / 2), "measurements"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault(role, content, message, tmp_path):
    (path,) = write_split(tmp_path, "train", IMAGES, LABELS).glob(f"*-{role}-*")
    path.write_bytes(content)
    with pytest.raises(CapskitError, match=message) as raised:
        read_data(tmp_path)
    assert path.name in str(raised.value)


def test_missing_and_ambiguous_files(tmp_path):
    with pytest.raises(CapskitError, match=r"no data at.*digits"):
        read_data(tmp_path / "absent")
    with pytest.raises(CapskitError, match="It is empty"):
        read_data(tmp_path)
    write_idx(tmp_path / "x.idx", IMAGES)
    with pytest.raises(CapskitError, match="images or labels"):
        read_data(tmp_path)
    write_idx(tmp_path / "letters-train-images-idx3-ubyte", IMAGES)
    assert read_data(tmp_path)["train"].classes == ()
    write_split(tmp_path, "digits-train", IMAGES, LABELS)
    with pytest.raises(CapskitError, match="several sets of train images"):
        read_data(tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_any_damage_gives_data_or_a_clear_error(packed, tmp_path):
    (path,) = write_split(tmp_path, "train", IMAGES, LABELS).glob("*-images-*")
    intact, rng, refused = (
        path.read_bytes() if packed else idx_bytes(IMAGES),
        np.random.default_rng(0),
        0,
    )
    for _ in range(150):
        content = bytearray(intact[: rng.choice([len(intact), rng.integers(24, len(intact))])])
        content[rng.integers(24)] = rng.integers(256)
        path.write_bytes(content)
        try:
            assert len(read_data(tmp_path)["train"]) == 6
        except CapskitError:
            refused += 1
    assert 75 < refused < 150


def test_a_file_of_unclear_role_is_not_dropped_silently(tmp_path, caplog):
    write_idx(write_split(tmp_path, "train", IMAGES, LABELS) / "test-imgs.idx", IMAGES)
    assert list(read_data(tmp_path)) == ["train"]
    assert "test-imgs.idx" in caplog.text


def test_an_archive_is_read_as_its_folder(tmp_path):
    folder = write_split(tmp_path / "bars", "train", IMAGES, LABELS)
    assert_holds_the_bars(read_data(shutil.make_archive(folder, "zip", folder))["train"])
