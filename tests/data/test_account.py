"""Whatever describes the examples is read, or stops the run."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas
import pytest
import tifffile
from samples import draw_bars, reading_of, write_pictures
from scipy.io import savemat

import capskit
from capskit import CapskitError
from capskit.data.sources import read_training_data

X, Y = draw_bars(12, 0)


def read(data, **options):
    return read_training_data(data, reading_of(labels="needed", marks="if unambiguous", **options))


def write(path, lines):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")


def test_a_readme_is_harmless_and_every_kind_of_file_is_listed():
    paths = write_pictures("d")
    write("d/README.md", ["Twelve bars, such as", *(each.name for each in paths)])
    files = capskit.train("d", dry_run=True)["files"]
    assert files == {"12 .png files (=slanted/0-002.png, ...)": "read", "README.md": "not read"}


@pytest.mark.parametrize("spelling", [lambda it: it.name, lambda it: it.stem, str])
def test_a_file_that_names_the_examples_stops_the_run(spelling):
    paths = write_pictures("d")
    write(
        "d/meta/facts.csv",
        ["file,mood", *(f"{spelling(it)},{'ab'[n % 2]}" for n, it in enumerate(paths))],
    )
    with pytest.raises(CapskitError, match=r"facts\.csv names the examples.*ignore='meta/facts"):
        read("d")
    assert len(read("d", ignore="meta")["train"].classes) == 3
    assert read("d", label_column="mood", kind="image")["train"].classes == ("a", "b")


def test_later_data_leaves_out_what_training_did():
    write("d/facts.csv", ["file", *(each.name for each in write_pictures("d"))])
    capskit.train("d", ignore="*.csv", epochs=1, out="run")
    assert capskit.evaluate("run", "d")["split"] == "validation"


@pytest.mark.parametrize(
    ("suffix", "content", "named"),
    [
        (".txt", "1 1 9 1 9 9 1 9 ship 0", "DOTA"),
        (".txt", "Car 0.0 0 1.5 1 2 8 9 1.5 1.6 3.9 1 2 3 0.1", "KITTI"),
        (".json", json.dumps({"shapes": []}), "LabelMe"),
        (".yml", "anything", "So do"),
    ],
)
def test_annotations_that_are_not_read_are_named(suffix, content, named):
    for path in write_pictures("d", names=["images"] * 3):
        write(f"d/notes/{path.stem}{suffix}", [content])
    with pytest.raises(CapskitError, match=rf"shares its name.*{named}.*ignore='notes/\*"):
        read("d")


def test_a_workbook_or_masks_beside_the_examples_stop_the_run():
    paths = write_pictures("d")
    pandas.DataFrame({"patient": [1, 2]}).to_excel("d/meta.xlsx")
    with pytest.raises(CapskitError, match=r"meta\.xlsx may describe"):
        read("d")
    for path in paths:
        path.with_stem(f"{path.stem}_mask").write_bytes(path.read_bytes())
    with pytest.raises(CapskitError, match=r"_mask\.png shares its name.*ignore='\*mask\*'"):
        read("d", ignore="*.xlsx")
    assert len(read("d", ignore="*.xlsx,*mask*")["train"]) == 12


def test_a_second_table_on_the_same_identifiers_stops_the_run():
    write("d/train.csv", ["id,a,label", *(f"{n},{n * n % 7},{n % 2}" for n in range(12))])
    write("d/more.csv", ["id,b", "0,1"])
    with pytest.raises(CapskitError, match=r"more\.csv names the examples"):
        read("d")


def test_lists_that_overlap_are_refused():
    paths = [f"{each.relative_to('d')} 0" for each in write_pictures("d")]
    for number, cut in enumerate((slice(6), slice(6, 12))):
        write(f"d/train{number}.txt", set(paths) - set(paths[cut]))
        write(f"d/test{number}.txt", paths[cut])
    with pytest.raises(CapskitError, match="also listed for another split"):
        read("d")
    assert len(read("d", ignore="*1.txt")["test"]) == 6


def test_structs_within_structs_give_their_splits():
    parts = {
        "train": {"images": X[:8], "labels": Y[:8]},
        "test": {"images": X[8:], "labels": Y[8:]},
    }
    savemat("a.mat", {"dataset": parts})
    assert {name: len(each) for name, each in read("a.mat").items()} == {"train": 8, "test": 4}


def test_lists_give_the_splits_of_class_folders():
    paths = [each.relative_to("d") for each in write_pictures("d")]
    write("d/testing_list.txt", map(str, paths[:3]))
    write("d/lists/val.txt", (str(each.with_suffix("")) for each in paths[3:5]))
    splits = read("d")
    assert {name: len(each) for name, each in splits.items()} == {
        "train": 7,
        "test": 3,
        "validation": 2,
    }
    assert sorted(splits["test"].names) == sorted(map(str, paths[:3]))


@pytest.mark.parametrize("second", ["0,9,b", "9,20,a"])
def test_one_file_on_rows_that_differ_is_no_example(second):
    first, other = (each.name for each in write_pictures("d", 2))
    write(
        "d/t.csv", ["file,start,end,label", f"{first},0,9,a", f"{other},0,9,b", f"{first},{second}"]
    )
    with pytest.raises(CapskitError, match=r"lines 2 and 4.*boxes.*segments"):
        read("d/t.csv")


def test_a_table_in_a_folder_of_metadata_finds_the_files_beside_that():
    paths = write_pictures("d/pictures")
    write("d/metadata/t.csv", ["file,label", *(f"{it.name},{n % 2}" for n, it in enumerate(paths))])
    assert len(read("d/metadata/t.csv")["train"]) == 12


def test_an_array_for_each_example_is_used_or_named():
    np.savez("a.npz", x=X, y=Y, site=np.arange(12) // 3, rate=np.array(5))
    with pytest.raises(CapskitError, match=r"'site'.*group_column.*ignore='site'"):
        read("a.npz")
    assert read("a.npz", ignore="site")["train"].groups is None
    np.savez("a.npz", x=X, y=Y, id=np.arange(12), subject=np.arange(12) // 3)
    assert read("a.npz")["train"].groups.tolist() == list("000111222333")


def save_as_version_7_3(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            file[name] = np.atleast_2d(array).T
            file[name].attrs["MATLAB_class"] = np.bytes_(array.dtype.name)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("save", [savemat, save_as_version_7_3])
@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "y": Y},
        {"fea": X, "gnd": Y[:, None]},
        {"X": X.transpose(1, 2, 0)[..., :9], "y": Y[:9]},
    ],
)
def test_mat_files_are_read_like_npz(save, arrays):
    save("a.mat", arrays)
    found = read("a.mat")["train"]
    assert (found.inputs[:, 0].numpy() == X[: len(found)]).all()
    assert [int(found.classes[each]) for each in found.labels] == Y[: len(found)].tolist()


def test_the_user_chooses_among_several_arrays():
    savemat("a.mat", {"set": {"raw": X, "clean": 255 - X, "kind": Y}})
    with pytest.raises(CapskitError, match=r"'raw' \(12, 12, 12\), 'clean' .*input_column"):
        read("a.mat")
    found = read("a.mat", input_column="cl*", label_column="kind", ignore="raw")["train"]
    assert (found.inputs[:, 0].numpy() == 255 - X).all()


BANDS = np.random.default_rng(0).integers(0, 255, (7, 10, 12), np.uint8)
COLOUR = BANDS[:3].transpose(1, 2, 0)


def tiff_as_read(values, **options):
    Path("d/a").mkdir(parents=True, exist_ok=True)
    tifffile.imwrite("d/a/0.tif", values, **options)
    found = read("d")["train"]
    return found.kind, (found.batch(slice(1)).x[0] * 255).round().numpy()


@pytest.mark.parametrize(
    ("values", "options", "kind", "expected"),
    [
        (BANDS, {"photometric": "minisblack", "planarconfig": "separate"}, "image", BANDS),
        (
            BANDS.transpose(1, 2, 0),
            {"photometric": "minisblack", "planarconfig": "contig"},
            "image",
            BANDS,
        ),
        (BANDS, {"ome": True, "metadata": {"axes": "CYX"}}, "image", BANDS),
        (BANDS[:3], {"imagej": True, "metadata": {"axes": "ZYX"}}, "volume", BANDS[None, :3]),
        (
            BANDS[:6].reshape(3, 2, 10, 12),
            {"imagej": True, "metadata": {"axes": "ZCYX"}},
            "volume",
            BANDS[:6].reshape(3, 2, 10, 12).swapaxes(0, 1),
        ),
        (
            BANDS[:4].transpose(1, 2, 0),
            {"photometric": "rgb", "extrasamples": [0]},
            "image",
            BANDS[:4],
        ),
        (
            BANDS[:4].transpose(1, 2, 0).astype("u2") * 257,
            {"photometric": "rgb"},
            "image",
            BANDS[:4],
        ),
        (255 - BANDS[0], {"photometric": "miniswhite"}, "image", BANDS[:1]),
        (COLOUR.astype(">u2") * 257, {"compression": "lzw", "byteorder": ">"}, "image", BANDS[:3]),
        (np.rot90(COLOUR), {"extratags": [(274, "H", 1, 6)]}, "image", BANDS[:3]),
        (np.rot90(COLOUR, -1), {"extratags": [(274, "H", 1, 8)]}, "image", BANDS[:3]),
    ],
)
def test_a_tiff_is_read_by_its_axes_and_tags(values, options, kind, expected):
    found_kind, found = tiff_as_read(values, **options)
    assert (found_kind, found.tolist()) == (kind, expected.tolist())


@pytest.mark.parametrize("axis", [1, 3])
def test_arrays_of_images_may_have_any_number_of_channels(axis):
    images = np.random.default_rng(0).integers(0, 255, (4, 20, 9, 9), np.uint8)
    found = read((np.moveaxis(images, 1, axis), [0, 1] * 2), kind="image")["train"]
    assert (found.inputs.numpy() == images).all()


def test_patterns_that_leave_out_the_same_files_all_count_as_matched():
    write("d/meta/facts.csv", ["file", *(each.name for each in write_pictures("d"))])
    assert len(read("d", ignore=["meta", "*.csv"])["train"]) == 12


def test_files_that_are_listed_by_their_whole_paths_count_as_read(caplog):
    paths = write_pictures("d", names=["all"] * 3)
    write("d/t.csv", ["file,label", *(f"{it.absolute()},{n % 2}" for n, it in enumerate(paths))])
    assert len(read("d")["train"]) == 12
    assert "Not read" not in caplog.text


def test_a_file_of_class_indices_is_no_idx_file():
    write_pictures("d")
    write("d/class_to_idx.json", [json.dumps({"flat": 0, "upright": 1})])
    assert len(read("d")["train"]) == 12


def test_a_table_whose_folder_is_missing_does_not_take_the_files_of_another():
    paths = write_pictures("d", names=["cats"] * 3)
    write("d/t.csv", ["file,label", *(f"dogs/{it.name},{n % 2}" for n, it in enumerate(paths))])
    with pytest.raises(CapskitError, match="there is no 'dogs/"):
        read("d/t.csv")
