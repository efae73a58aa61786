import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from samples import damaged_copies, write_affnist
from scipy.io import savemat

from capskit import CapskitError
from capskit.data.sources import read_data


def test_a_file_a_folder_and_a_zip():
    images, labels = zip(
        *(write_affnist(f"test_batches/{n}.mat", 6, n) for n in (1, 2)), strict=True
    )
    shutil.make_archive("all", "zip", ".", "test_batches")
    for source in ("test_batches", "all.zip"):
        [(split, found)] = read_data(source).items()
        assert split == "test"
        assert np.array_equal(found.inputs[:, 0], np.concatenate(images))
        assert [int(found.classes[at]) for at in found.labels] == np.concatenate(labels).tolist()
    assert np.array_equal(read_data("test_batches/2.mat")["train"].inputs[:, 0], images[1])


def test_other_and_damaged_files():
    savemat("other.mat", {"A": np.zeros(3)})
    with pytest.raises(CapskitError, match=r"Cannot tell the train inputs.*'A' \(3,\)"):
        read_data("other.mat")
    write_affnist("whole.mat", 3, 0)
    for content in damaged_copies(Path("whole.mat").read_bytes()):
        Path("damaged.mat").write_bytes(content)
        with contextlib.suppress(CapskitError):
            assert read_data("damaged.mat")["train"].shape == (1, 40, 40)
