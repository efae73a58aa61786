import contextlib
import hashlib

import numpy as np
import pytest
import torch
from PIL import Image
from samples import TINY, damaged_copies, norb_bytes, write_norb

import capskit
from capskit import CapskitError
from capskit.data import order
from capskit.data.datasets import builtin
from capskit.data.readers import norb
from capskit.data.sources import read_data
from capskit.inputs import augment
from capskit.inputs.images import Image as ImageInput
from capskit.runs.storage.state import RunState


def write_split(folder, pairs=None, labels=(4, 0), info=((4, 8, 34, 5), (6, 0, 2, 0))):
    pairs = np.zeros((2, 2, 4, 4), np.uint8) if pairs is None else pairs
    arrays = {"dat": pairs, "cat": np.array(labels, "<i4"), "info": np.array(info, "<i4")}
    for role, array in arrays.items():
        (folder / f"a-training-{role}.mat").write_bytes(norb_bytes(array))
    return folder


def test_generated_files_have_the_format_of_the_real_ones():
    labels = norb_bytes(np.tile(np.arange(5, dtype="<i4"), 4860))
    assert hashlib.md5(labels).hexdigest() in builtin.SMALLNORB.sums.values()


def test_a_pair_is_two_channels_at_half_the_size(tmp_path):
    pairs = np.random.default_rng(0).integers(0, 256, (2, 2, 96, 96), dtype=np.uint8)
    examples = read_data(write_split(tmp_path, pairs))["train"]
    halved = pairs.reshape(2, 2, 48, 2, 48, 2).mean((3, 5))
    assert np.abs(examples.inputs.numpy() - halved).max() <= 0.5
    assert [examples.classes[label] for label in examples.labels] == ["car", "animal"]
    views = {axis: degrees.tolist() for axis, degrees in examples.views.items()}
    assert views == {"azimuth": [340, 20], "elevation": [70, 30]}


def test_packed_files_and_both_kinds_together_read_alike(tmp_path):
    packed = read_data(write_norb(tmp_path / "raw", suffix=".gz").parent)
    both = read_data(write_norb(tmp_path / "raw"))
    assert packed.keys() == {"train", "test"}
    assert all(torch.equal(packed[name].inputs, both[name].inputs) for name in packed)


def test_what_is_wrong_is_named(tmp_path):
    for options, message in [
        ({"labels": (1, 2, 3)}, r"should be \(2,\), not \(3,\)"),
        ({"labels": (1, 5)}, "outside 0 to 4"),
        ({"pairs": np.zeros((2, 4, 4), np.uint8)}, "should hold bytes"),
    ]:
        with pytest.raises(CapskitError, match=message):
            read_data(write_split(tmp_path, **options))
    path = write_split(tmp_path) / "a-training-dat.mat"
    content = path.read_bytes()
    for changed, message in [(b"\x52" + content[1:], "0x1e3d4c52"), (content[:-1], "only 63")]:
        path.write_bytes(changed)
        with pytest.raises(CapskitError, match=message):
            read_data(tmp_path)
    path.unlink()
    with pytest.raises(CapskitError, match=r"training-dat\.mat"):
        read_data(tmp_path)


@pytest.mark.parametrize("role", ["dat", "cat", "info"])
def test_damage_gives_data_or_a_clear_error(role, tmp_path):
    path = write_split(tmp_path) / f"a-training-{role}.mat"
    for content in damaged_copies(path.read_bytes(), 60):
        path.write_bytes(content)
        with contextlib.suppress(CapskitError):
            assert read_data(tmp_path)["train"].inputs.shape == (2, 2, 48, 48)


def test_training_sees_every_crop_and_testing_the_middle():
    preprocessing = ImageInput((2, 32, 32), (48, 48))
    places = torch.stack(torch.meshgrid(*[torch.arange(48.0)] * 2, indexing="ij"))[None]
    limits = capskit.core.task.Augmentation(shift=norb.SETTINGS["shift"], whole_pixels=True)
    draws = order.epoch_draws(200, augment.DRAWS, 0, 0)
    crops = preprocessing.crop(augment.augment(places.expand(200, -1, -1, -1), draws, limits))
    assert crops[:, :, 0, 0].unique().tolist() == list(range(17))
    assert (crops[:, :, -1, -1] - crops[:, :, 0, 0] == 31).all()
    assert preprocessing.crop(places)[0, :, 0, 0].tolist() == [8, 8]


def test_the_papers_preprocessing_is_the_default_and_travels_with_the_run(tmp_path):
    data, run = write_norb(tmp_path / "norb"), tmp_path / "run"
    result = capskit.train(data, out=run, epochs=1, set=TINY | {"shift": 0})
    assert result == capskit.evaluate(run, data)
    state = RunState.read(run)
    assert state.model.input == ImageInput((2, 32, 32), (48, 48), standardise=True)
    assert (state.spec.recipe.augmentation.contrast, state.spec.recipe.augmentation.shift) == (
        0.8,
        0,
    )

    pixels = np.random.default_rng(0).integers(0, 100, (48, 48), dtype=np.uint8)
    Image.fromarray(pixels).convert("RGB").save("dim.png")
    Image.fromarray(2 * pixels + 30).save("bright.png")
    dim, bright = capskit.predict(run, "dim.png", "bright.png")
    assert dim["scores"] == pytest.approx(bright["scores"], abs=1e-5)
