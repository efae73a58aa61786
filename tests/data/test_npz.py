import contextlib
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import damaged_copies, draw_bars

from capskit import CapskitError
from capskit.data.sources import read_data

X, Y = draw_bars(9, 0)


def read(**arrays):
    np.savez_compressed("data.npz", **arrays)
    return read_data("data.npz")


@pytest.mark.parametrize(
    "x", [X, X[:, None], X[..., None], X / 255, X.astype(">i4"), np.asfortranarray(X)]
)
@pytest.mark.parametrize("y", [Y, Y[:, None], Y.astype(float), Y.astype(str), Y.astype(bytes)])
def test_any_layout_gives_the_same_examples(x, y):
    examples = read(x=x, y=y)["train"]
    images, labels = examples.batch(slice(None))
    torch.testing.assert_close(images[:, 0], torch.from_numpy(X) / 255)
    assert [examples.classes[label] for label in labels] == list(map(str, Y))


@pytest.mark.parametrize(
    "names", ["x_{0} y_{0}", "X_{0} Y_{0}", "{0}_images {0}_labels", "X{0} y{0}", "{0}X {0}Y"]
)
def test_splits_are_told_by_name(names):
    arrays = {}
    for size, split in enumerate(["train", "val", "test"], 3):
        arrays |= dict(zip(names.format(split).split(), (X[:size], Y[:size]), strict=True))
    sizes = {name: len(split) for name, split in read(**arrays).items()}
    assert sizes == {"train": 3, "validation": 4, "test": 5}


def test_the_scale_is_not_mistaken():
    splits = read(x=X / 255, y=Y, x_test=X / 255 * 1.01, y_test=Y)
    torch.testing.assert_close(splits["test"].inputs, splits["train"].inputs * 1.01)
    assert read(x=X / 1, y=Y, x_test=X / 255, y_test=Y)["test"].inputs.max() < 0.004
    for mask in (X > 100, (X > 100).astype("u1")):
        assert read(x=mask, y=Y)["train"].inputs.unique().tolist() == [0, 255]


def test_other_arrays_are_passed_over():
    others = {"label_names": Y[:3], "image_ids": Y, "meta": {"by": "me"}}
    assert list(read(images=X, labels=Y, **others)) == ["train"]


def test_angles_stay_with_their_images():
    examples = read(x=X, y=Y, angle=5 * np.arange(9), note=np.array("hello"))["train"]
    assert examples.take(torch.tensor([4, 2])).views["azimuth"].tolist() == [20, 10]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "holds nothing"),
        ({"a": X, "b": X, "c": Y}, r"holds 'a' \(\d+, .*'b' .*'c' "),
        ({"x": X, "y_test": Y}, "Cannot tell the test inputs"),
        ({"x": X, "images": X, "y": Y}, "Both 'x'"),
        ({"x": X, "y": Y[:4]}, "9 examples, but 'y' in data.npz has 4 labels"),
        ({"x": X, "y": Y / 7}, "measurements"),
        ({"x": X, "y": np.array(3)}, "one label per example"),
        ({"x": X, "y": Y.astype(object)}, "Python objects"),
        ({"x": X[:0], "y": Y[:0]}, r"shape \(0, 12, 12\)"),
        ({"x": X.astype(str), "y": Y}, "images are numbers"),
        ({"x": X * np.nan, "y": Y}, "missing or infinite"),
    ],
)
def test_what_is_wrong_is_named(arrays, message):
    with pytest.raises(CapskitError, match=message):
        read(**arrays)


def test_damage_gives_the_same_data_or_a_clear_error():
    read(x=X, y=Y)
    for content in damaged_copies(Path("data.npz").read_bytes()):
        Path("data.npz").write_bytes(content)
        with contextlib.suppress(CapskitError):
            assert (read_data("data.npz")["train"].inputs[:, 0].numpy() == X).all()
