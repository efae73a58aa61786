"""Arrays of every kind, from files and from Python."""

import numpy as np
import pytest
import torch
from PIL import Image
from samples import draw_bars, draw_waves, reading_of, write_pictures
from torch.utils.data import IterableDataset, TensorDataset

from capskit import CapskitError
from capskit.data.order import balanced_order, hold_out
from capskit.data.schema import Schema
from capskit.data.sources import read_data

X, Y = draw_bars(9, 0)
SIGNALS = np.random.default_rng(0).normal(size=(9, 20, 3)).astype("f4")


@pytest.mark.parametrize(
    ("x", "options", "kind", "shape"),
    [
        (X.reshape(9, -1), {}, "image", (1, 12, 12)),
        (X[:, :8].reshape(9, -1), {"kind": "image", "size": (8, 12)}, "image", (1, 8, 12)),
        (X[:, :9], {}, "image", (1, 9, 12)),
        (X, {"kind": "signal"}, "signal", (12, 12)),
        (SIGNALS, {}, "signal", (20, 3)),
        (SIGNALS.transpose(0, 2, 1), {}, "signal", (20, 3)),
        (SIGNALS, {"size": (3,)}, "signal", (3, 20)),
        (SIGNALS[..., 0], {}, "signal", (20, 1)),
        (np.zeros((9, 5, 6, 7), "u1"), {}, "volume", (1, 5, 6, 7)),
        (np.zeros((9, 5, 6, 7, 2)), {}, "volume", (2, 5, 6, 7)),
        (np.array(["a b"] * 9), {}, "text", (2,)),
    ],
)
def test_the_kind_is_told_from_the_array(x, options, kind, shape):
    np.savez("data.npz", x=x, y=Y)
    examples = read_data("data.npz", reading_of(**options))["train"]
    assert (examples.kind, examples.shape, len(examples)) == (kind, shape, 9)


@pytest.mark.parametrize("channels_first", [False, True])
def test_lengths_say_which_axis_is_time_and_what_is_padding(channels_first):
    x, lengths = SIGNALS, np.arange(9) + 3 if channels_first else np.arange(9) % 3 + 1
    data = {"x": x.transpose(0, 2, 1) if channels_first else x, "lengths": lengths}
    signals = read_data(data)["train"].inputs
    assert (~signals[..., 0].isnan()).sum(1).tolist() == lengths.tolist()
    assert (signals[:, 0].numpy() == x[:, 0]).all()


def test_a_signal_with_an_infinite_value_is_unreadable():
    x = SIGNALS.copy()
    x[1, 4, 0] = np.inf
    with pytest.raises(CapskitError, match="Example 1 of 'x'"):
        read_data((x, Y))
    examples = read_data((x, Y), reading_of(skip_bad=True))["train"]
    assert [int(examples.classes[label]) for label in examples.labels] == np.delete(Y, 1).tolist()


def test_rows_of_flags_are_one_label_or_several():
    flags = np.eye(3)[np.arange(9) % 3]
    assert read_data((X, flags))["train"].labels.tolist() == [0, 1, 2] * 3
    flags[0, 1] = 1
    splits = read_data({"x": X, "y": flags, "x_test": X[1:], "y_test": flags[1:]})
    assert (splits["train"].labels.numpy() == flags).all()
    assert (splits["test"].labels.numpy() == flags[1:]).all()


class Pictures(torch.utils.data.Dataset):
    classes = tuple(map(str, range(11)))

    def __len__(self):
        return len(X)

    def __getitem__(self, index):
        return Image.fromarray(X[index]).convert("RGB"), int(Y[index])


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        (list(X), Y.tolist()),
        (torch.from_numpy(X)[:, None] / 255, torch.from_numpy(Y)),
        {"images": X, "labels": Y},
        {"train": TensorDataset(torch.from_numpy(X), torch.from_numpy(Y))},
        list(zip(X, Y, strict=True)),
        Pictures(),
        Stream(),
    ],
)
def test_python_objects_give_the_same_examples(data):
    examples = read_data(data)["train"]
    images, labels = examples.batch(slice(None))
    torch.testing.assert_close(images[:, 0], torch.from_numpy(X) / 255)
    assert [int(examples.classes[label]) for label in labels] == Y.tolist()


def test_a_sequence_is_recognised_whatever_its_company():
    waves, labels = draw_waves(9, 0)
    for inputs in (waves, [f"word{n} " * (n + 1) for n in range(9)]):
        all_of_them, one = read_data((inputs, labels)), read_data((inputs[4:5], labels[4:5]))
        assert (all_of_them["train"].fingerprints() == one["train"].fingerprints()).nonzero() == 4


def test_several_labels_are_stratified_by_the_rarest():
    flags = np.zeros((100, 2))
    flags[:, 0], flags[:10, 1] = 1, 1
    examples = read_data((np.zeros((100, 8, 8)), flags))["train"]
    assert hold_out(examples, 0.2, 100, seed=0)[1].labels.sum(0).tolist() == [20, 2]


def test_a_balanced_epoch_shows_each_class_equally_often():
    strata = torch.tensor([0] * 80 + [1] * 8 + [2] * 2)
    order = balanced_order(strata, 0, 0)
    assert strata[order].bincount().tolist() == [30, 30, 30]
    assert len(order[order < 80].unique()) == 30
    assert set(order.tolist()) != set(balanced_order(strata, 0, 1).tolist())


def test_a_list_of_paths_is_read_as_pictures():
    examples = read_data((list(map(str, write_pictures("data", 9))), Y))["train"]
    assert (examples.inputs[:, 0].numpy() == X).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X[:2], [["a"], ["a", "b"]]), "one string each"),
        ((np.array(["hi", np.nan], object), Y[:2]), "none missing"),
    ],
)
def test_what_would_be_misread_is_refused(data, message):
    with pytest.raises(CapskitError, match=message):
        read_data(data)


def test_arrays_from_python_have_their_examples_first():
    with pytest.raises(CapskitError, match=r"has 20 examples, but 'y' .* has 9 labels"):
        read_data((SIGNALS[..., 0].T, Y))
    schema = read_data({"x": X.transpose(1, 2, 0), "y": Y})["train"].schema
    assert schema.examples_last
    assert (read_data(X, reading_of(schema=schema))["train"].inputs[:, 0].numpy() == X).all()


def test_a_column_that_training_ignored_hides_no_array():
    found = read_data((SIGNALS, Y), reading_of(schema=Schema(ignored=("x", "y"))))["train"]
    assert (len(found), len(found.classes)) == (9, 3)


@pytest.mark.parametrize("lengths", [["3"] * 9, [2.5] * 9, [21] * 9, [3] * 8])
def test_lengths_must_count_steps(lengths):
    with pytest.raises(CapskitError, match="count of its steps"):
        read_data({"x": SIGNALS, "lengths": lengths})
