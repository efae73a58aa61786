"""Later data is read as the training data was, whatever else is in its file."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from samples import TINY, TINY_SEQUENCE, draw_bars

import capskit
from capskit.core import memory

X, Y = draw_bars(30, 0)


def scores(run, *inputs):
    return np.array([[*each["scores"].values()] for each in capskit.predict(run, *inputs)])


def mixed_examples(kind, rng):
    """Training data, and later examples that are unlike each other."""
    if kind in ("bytes", "floats"):
        later = np.stack([X[0], X[1] > 100, X[2] // 30, 0 * X[3]]).astype("uint8")
        return (X, Y), later if kind == "bytes" else later / [[[255]], [[1]], [[1]], [[1]]]
    if kind == "signals":
        later = rng.normal(size=(4, 9, 2)) * [[[1]], [[100]], [[1]], [[1]]]
        later[0, 4:], later[2, 3, 0], later[3, :, 1] = np.nan, np.nan, np.nan
        return (rng.normal(size=(30, 9, 2)), Y), later
    if kind == "features":
        frame = pd.DataFrame(rng.normal(size=(30, 3)), columns=["age", "mass", "rate"])
        return frame.assign(label=Y), frame[:4].where(np.eye(4, 3) == 0)
    texts = pd.DataFrame({"text": [f"a film no {n}" for n in range(30)], "label": Y})
    return texts, pd.DataFrame({"text": ["film", "a", "no, no film", "class"]})


@pytest.mark.parametrize("kind", ["bytes", "floats", "signals", "features", "texts"])
def test_scores_never_depend_on_the_other_examples(kind):
    rng = np.random.default_rng(0)
    training, later = mixed_examples(kind, rng)
    capskit.train(
        training, out="run", epochs=1, set=TINY if kind in ("bytes", "floats") else TINY_SEQUENCE
    )

    def scores_of(rows):
        if isinstance(later, np.ndarray):
            return scores("run", later[rows])
        later.iloc[rows].to_csv("later.csv", index=False)
        return scores("run", "later.csv")

    together = scores_of([0, 1, 2, 3])
    for rows in [[0], [1], [2], [3], rng.permutation(4), rng.permutation(4)[:2]]:
        np.testing.assert_allclose(scores_of(rows), together[rows], atol=1e-5)


@pytest.mark.parametrize(
    ("low", "step", "dtype"), [(0, 16, "uint16"), (33000, 4, "uint16"), (-2, 0.01, "float32")]
)
def test_the_range_of_pixels_comes_from_the_training_images(low, step, dtype):
    for index, (image, label) in enumerate(zip(X, Y, strict=True)):
        Path(f"data/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((low + step * image.astype(int)).astype(dtype)).save(
            f"data/{label}/{index}.tif"
        )
    capskit.train("data", out="run", epochs=1, set=TINY)
    dim = (low + step * (X[:1] // 2).astype(int)).astype(dtype)
    Image.fromarray(dim[0]).save("dim.tif")
    for given in ("dim.tif", dim):
        found = capskit.load("run").preprocess(given)["x"][:, 0]
        torch.testing.assert_close(found, torch.from_numpy(X[:1] // 2) / 255, atol=1e-4, rtol=0)
    capskit.train("data", out="run", epochs=2, resume=True)


def test_images_on_another_scale_are_refused():
    capskit.train((X / 255, Y), out="run", epochs=1, set=TINY)
    with pytest.raises(capskit.CapskitError, match="from 0 to 255, and the model takes 0 to 1"):
        capskit.predict("run", X / 1)


@pytest.mark.parametrize("model", ["sequence", "compact"])
def test_a_small_feature_is_not_drowned_by_a_large_one(model):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    rows = rng.normal(size=(200, 3)) * [1e4, 1e-4, 10] + np.outer(labels, [0, 1e-3, 0])
    assert capskit.train((rows, labels), model=model, out="run", epochs=8)["accuracy"] == 1
    assert Path(capskit.report("run")["path"]).is_file()


def test_a_text_file_is_a_sentence_a_line():
    capskit.train(
        ([f"a film no {n}" for n in range(30)], Y), out="run", epochs=1, set=TINY_SEQUENCE
    )
    Path("a.txt").write_text('text\n"so, it\n\nis; not"\n')
    assert [each["input"] for each in capskit.predict("run", "a.txt")] == [
        "text",
        '"so, it',
        'is; not"',
    ]


def test_a_model_of_audio_takes_files_of_another_rate():
    def write(path, pitch, rate, seconds):
        path.parent.mkdir(parents=True, exist_ok=True)
        tone = 0.3 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)
        soundfile.write(path, tone, rate)

    for index in range(24):
        name, pitch = [("low", 300), ("high", 2000)][index % 2]
        write(Path(f"data/{name}/{index}.wav"), pitch + index, 8000, 0.1 + index / 100)
    capskit.train("data", out="run", epochs=12, set=TINY_SEQUENCE)
    write(Path("new/a.flac"), 2010, 22050, 0.5)
    write(Path("new/b.wav"), 310, 16000, 0.2)
    assert [each["label"] for each in capskit.predict("run", "new")] == ["high", "low"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"channels": [8000, 8000]}, "far larger model"),
        ({"hidden_capsules": [1] * 100_000}, "far larger model"),
        ({"iterations": 10**9}, "at most 1000"),
    ],
)
def test_a_checkpoint_cannot_ask_for_endless_work(change, message, trained):
    with safe_open(trained / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["capskit"])
    header["config"] |= change
    save_file(
        load_file(trained / "model.safetensors"), "a.safetensors", {"capskit": json.dumps(header)}
    )
    with pytest.raises(capskit.CapskitError, match=message):
        capskit.load("a.safetensors")


@pytest.mark.parametrize("file", ["jobs/memory.max", "memory/jobs/mine/memory.limit_in_bytes"])
def test_the_limit_of_a_container_counts(file, monkeypatch):
    Path(file).parent.mkdir(parents=True)
    Path(file).write_text("1000000\n")
    Path("cgroup").write_text("0::/jobs/mine\n")
    monkeypatch.setattr(memory, "_CGROUPS", Path())
    monkeypatch.setattr(memory, "_MEMBERSHIP", Path("cgroup"))
    assert memory.memory_limit() == 1_000_000
    with pytest.raises(capskit.CapskitError, match="GB"):
        capskit.train((X, Y), size=2000, epochs=1)
