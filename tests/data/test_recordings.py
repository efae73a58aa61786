"""Recordings as people save them become windows, and no split of those leaks."""

import itertools
from pathlib import Path

import numpy as np
import pandas
import pytest
import soundfile
import torch
from scipy.io import savemat

from capskit import CapskitError
from capskit.data.order import folds_of, hold_out
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.data.sources import read_training_data


def read(data, **options):
    return read_training_data(data, Reading(ReadOptions(**options), "needed"))["train"]


def counting(first, steps=1000):
    """Each value tells its own place. It zigzags, so that it is no clock."""
    return (first + np.arange(steps)) * (-1.0) ** np.arange(steps)


def places_in(windows):
    return set(windows.inputs.abs().flatten().long().tolist())


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".mat":
        savemat(path, {f"X{abs(values[0]):.0f}_DE": values[:, None], "X_FE": -values, "RPM": 9})
    elif path.suffix == ".csv":
        pandas.DataFrame({"time": np.arange(len(values)) / 200, "X_DE": values}).to_csv(
            path, index=False
        )
    else:
        np.savez(path, X_DE=values)


@pytest.mark.parametrize("suffix", [".mat", ".csv", ".npz"])
def test_class_folders_hold_a_recording_in_each_file(suffix):
    for at, name in enumerate(["a/0", "a/1", "b/0"]):
        save(Path("data", name + suffix), counting(1000 * at))
    windows = read("data", window=300, hop=200, input_column="*_DE")
    assert windows.shape == (300, 1)
    assert windows.inputs[:, 0, 0].tolist() == [
        at + it for at in (0, 1000, 2000) for it in (0, 200, 400, 600)
    ]
    assert windows.labels.tolist() == [0] * 8 + [1] * 4
    assert windows.shown_names("train")[5] == f"a/1{suffix}:200"
    with pytest.raises(CapskitError, match="window"):
        read("data")


def test_several_arrays_must_be_named():
    for name in "ab":
        save(Path("data", name, "0.mat"), counting(0))
    with pytest.raises(CapskitError, match=r"unclear which is the signal.*X_FE"):
        read("data", window=100)
    assert read("data", window=100, input_column="X_FE,*_DE").inputs[0, 1].tolist() == [1, -1]


def test_windows_share_the_memory_of_their_recordings():
    windows = read(
        (np.random.default_rng(0).normal(size=(2, 20_000, 3)), [0, 1]), window=500, hop=1
    )
    assert len(windows) == 2 * 19_501
    assert windows.store.untyped_storage().nbytes() == 2 * 20_000 * 3 * 4


def steps_table():
    labels = ["walk"] * 250 + ["run"] * 130 + [""] * 20 + ["fall"] * 30 + ["walk"] * 170
    return pandas.DataFrame({"time": np.arange(600) / 50, "x": counting(0, 600), "label": labels})


@pytest.mark.parametrize("window", [100, "2s"])
def test_a_window_that_spans_two_labels_is_left_out(window, caplog):
    steps_table().to_csv("steps.csv", index=False)
    windows = read("steps.csv", window=window)
    assert windows.shape == (100, 1)  # the clock is no channel
    assert windows.inputs[:, 0, 0].abs().tolist() == [0, 100, 250, 430]
    assert [windows.classes[at] for at in windows.labels] == ["walk", "walk", "run", "walk"]
    assert "never last for a window, and are left out: 'fall'" in caplog.text
    moved = set().union(*(places_in(windows.for_epoch(0, epoch)) for epoch in range(300)))
    assert moved == {*range(380), *range(430, 600)}


def test_arrays_may_have_a_label_for_each_step():
    x, y = np.stack([counting(0, 500)] * 2, 1), np.repeat([3, 7], [230, 270])
    np.savez("steps.npz", x=x.T, y=y)
    for data in (x, y), "steps.npz":
        windows = read(data, window=100)
        assert (windows.shape, windows.starts()) == ((100, 2), [0, 100, 230, 330])


def test_no_window_spans_two_people_or_a_pause_of_the_clock():
    time = np.r_[np.arange(150), 5000 + np.arange(150), np.arange(150), np.arange(150)] / 10
    people, labels = np.repeat([1, 1, 2, 3], 150), np.repeat(list("aaab"), 150)
    table = {"subject": people, "time": time, "x": counting(0, 600), "label": labels}
    windows = read(pandas.DataFrame(table), window=100)
    assert windows.inputs[:, 0, 0].abs().tolist() == [0, 150, 300, 450]
    assert windows.groups.tolist() == ["1", "1", "2", "3"]


@pytest.mark.parametrize("last", ["end", "duration"])
def test_rows_with_a_start_are_segments_of_their_file(last):
    time = np.arange(4 * 8000) / 8000
    soundfile.write("long.wav", np.sin(2 * np.pi * np.where(time < 2, 400, 2000) * time) / 2, 8000)
    ends = [1.5, 3.5] if last == "end" else [1.0, 1.0]
    rows = {"file": ["long.wav"] * 2, "start": [0.5, 2.5], last: ends, "label": ["low", "high"]}
    pandas.DataFrame(rows).to_csv("segments.csv", index=False)
    segments = read("segments.csv")
    assert segments.shape == (100, 40)
    low, high = segments.inputs.mean(1).argmax(1).tolist()
    assert low < 15 < 25 < high
    assert read("segments.csv", window="0.5s").starts() == [0.5, 1, 2.5, 3]
    pandas.DataFrame(rows | {"start": [0.5, 3.4], last: [1.5, 9]}).to_csv(
        "segments.csv", index=False
    )
    with pytest.raises(CapskitError, match="line 3: it ends at"):
        read("segments.csv")


def test_segments_of_arrays_are_in_steps():
    np.save("long.npy", counting(0))
    Path("segments.csv").write_text("file,start,end,label\nlong.npy,10,40,a\nlong.npy,500,530,b\n")
    assert places_in(read("segments.csv")) == {*range(10, 40), *range(500, 530)}


@pytest.mark.parametrize(("hop", "seed"), list(itertools.product([30, 100, 170], range(3))))
def test_no_split_leaks(hop, seed):
    """Class 0 has one recording, which is split in time. The others are held out whole."""
    recordings = np.stack([counting(10_000 * at, 3000) for at in range(7)])
    windows = read((recordings, [0, 1, 1, 1, 2, 2, 2]), window=100, hop=hop)
    folds = [(windows.take(rest), windows.take(own)) for rest, own in folds_of(windows, 3, seed)]
    for training, held_out in [hold_out(windows, 0.2, 5000, seed), *folds]:
        assert set(training.labels.tolist()) == {0, 1, 2}
        assert 0 in held_out.labels
        assert len(places_in(held_out)) == 100 * len(held_out)
        shown = set().union(*(places_in(training.for_epoch(seed, epoch)) for epoch in range(20)))
        shown, scored = (torch.tensor(sorted(each)) for each in (shown, places_in(held_out)))
        assert (shown[:, None] - scored[scored < 10_000]).abs().min() > 100
        assert set((shown // 10_000).tolist()) & set((scored // 10_000).tolist()) == {0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "0.5s"}, "does not say how many steps make a second"),
        ({"window": 5000}, "longer than every recording"),
        ({"window": "half"}, "number of steps such as 1024"),
        ({"window": 0}, "number of steps such as 1024"),
        ({"hop": 10}, "distance between windows"),
    ],
)
def test_windows_that_cannot_be_cut_are_refused(options, message):
    with pytest.raises(CapskitError, match=message):
        read((np.ones((2, 1000, 1)), [0, 1]), **options)


def test_a_few_long_signals_get_advice(caplog):
    signals = np.random.default_rng(0).normal(size=(6, 5000, 1))
    read((signals[:, :500], [0, 1] * 3))
    assert "window" not in caplog.text
    read((signals, [0, 1] * 3))
    assert "only 6 examples, of about 5,000 steps" in caplog.text


@pytest.mark.parametrize(
    "time",
    [
        np.arange(600) / 50 + np.random.default_rng(0).normal(0, 0.008, 600),
        pandas.date_range("2020-01-01", periods=600, freq="20ms"),
        [each.isoformat() for each in pandas.date_range("2020-01-01", periods=600, freq="20ms")],
        pandas.date_range("2020-01-01", periods=600, freq="20ms").floor("s"),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_clocks_as_people_keep_them(time, direction):
    windows = read(steps_table().assign(time=time)[::direction], window=100)
    assert windows.inputs[:, 0].abs().tolist() == [[0], [100], [250], [430]]
    assert windows.schema.recording.steps_per_second == pytest.approx(50, rel=0.1)


def test_many_channels_are_not_read_sideways():
    x = np.random.default_rng(0).normal(size=(640, 32))
    table = pandas.DataFrame(x).add_prefix("ch").assign(label=np.repeat(["a", "b"], 320))
    for data in table, (x, table["label"].to_numpy(str)):
        assert read(data, window=16).inputs.shape == (40, 16, 32)


def test_columns_that_describe_recordings_are_no_channels():
    table = steps_table().assign(label=np.repeat(["a", "b"], 300), trial_id=np.arange(600) // 150)
    windows = read(table.assign(fold=np.arange(600) // 150 % 2), window=100)
    assert (windows.shape, windows.folds.tolist()) == ((100, 1), list("0101"))
    with pytest.raises(CapskitError, match="'user' changes only from one label or recording"):
        read(table.assign(user=np.arange(600) // 150 * 7), window=100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": np.arange(600) / 500}, "500 steps a second"),
        ({"z": counting(0, 600)}, "'z' that the other files lack"),
    ],
)
def test_files_must_be_alike(change, message):
    Path("data").mkdir()
    steps_table().to_csv("data/1.csv", index=False)
    steps_table().assign(**change).to_csv("data/2.csv", index=False)
    with pytest.raises(CapskitError, match=message):
        read("data", window=100)
