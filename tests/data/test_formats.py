import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
import tifffile
import torch
from PIL import Image
from samples import draw_bars, reading_of, write_pictures

from capskit import CapskitError
from capskit.data import limits
from capskit.data.sources import read_data

WRITERS = {
    "a.csv": lambda frame, name: frame.to_csv(name, index=False),
    "b.csv": lambda frame, name: frame.to_csv(name, sep=";", decimal=",", na_rep="NA"),
    "a.tsv.gz": lambda frame, name: frame.to_csv(name, sep="\t", index=False, encoding="utf-16"),
    "a.xlsx": lambda frame, name: frame.to_excel(name, index=False, startrow=2),
    "a.parquet": lambda frame, name: frame.to_parquet(name),
    "a.jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}


def read(data, **options):
    return read_data(data, reading_of(**{"labels": "needed", **options}))


def contents(examples):
    inputs = examples.inputs.nan_to_num(-1).tolist()
    if examples.kind == "text":
        inputs = [[examples.words[index] for index in row] for row in inputs]
    return inputs, [examples.classes[label] for label in examples.labels]


def random_frame(seed):
    rng, count = np.random.default_rng(seed), 12
    if seed % 2:
        words = ["très", "naïve,", '"so"', "a;b", "NA", "12", "东京", "it's"]
        columns = {"text": [" ".join(rng.choice(words, 5)) for _ in range(count)]}
    else:
        names = rng.permutation(["age", "höhe", "mass", "rate"])[: rng.integers(2, 5)]
        columns = {name: rng.normal(0, 10 ** rng.integers(4), count).round(2) for name in names}
        columns[names[0]][rng.integers(count)] = np.nan
    columns["label"] = rng.choice([["007", "7b"], ["NA", "café"], [0, 1]][seed % 3], count)
    return pd.DataFrame(columns)[rng.permutation([*columns])]


@pytest.mark.parametrize("seed", range(6))
def test_a_table_gives_the_same_examples_in_every_format(seed):
    frame = random_frame(seed)
    expected = contents(read(frame)["train"])
    assert expected[1] == list(map(str, frame["label"]))
    for name, write in WRITERS.items():
        write(frame, name)
        assert contents(read(name)["train"]) == expected, name


def test_lists_in_json_lines_are_signals_and_labels():
    frame = pd.DataFrame({"wave": [[*range(9)], [*range(1, 11)]], "tags": [["a", "b"], []]})
    frame.to_json("a.jsonl", orient="records", lines=True)
    found = read("a.jsonl")["train"]
    assert (found.inputs[1, -1, 0], found.labels.tolist()) == (10, [[True, True], [False, False]])


@pytest.mark.parametrize("form", ["tar", "gztar"])
def test_a_tar_is_read_as_its_folder(form):
    write_pictures("data")
    assert contents(read(shutil.make_archive("all", form, "data"))["train"]) == contents(
        read("data")["train"]
    )


def test_npy_files_are_arrays_by_name():
    images, labels = draw_bars(6, 0)
    Path("data").mkdir()
    for name, array in {"x_train": images, "y_train": labels, "x_test": images[:2]}.items():
        np.save(f"data/{name}.npy", array)
    assert [(len(each), len(each.classes)) for each in read("data").values()] == [(6, 3), (2, 0)]
    assert (read("data/x_test.npy")["train"].inputs[:, 0].numpy() == images[:2]).all()


def test_ts_and_arff_files_hold_channels():
    Path("a.ts").write_text(
        "# A note\n@classLabel true up down\n@data\n1,?,3:4,5,6:up\n3,2:1,0:down\n"
    )
    Path("a.arff").write_text(
        "@relation r\n@attribute in relational\n@attribute t1 numeric\n@attribute t2 numeric\n"
        "@attribute t3 numeric\n@end in\n@attribute kind {up,down}\n@data\n"
        "'1,?,3\\n4,5,6',up\n'3,2,?\\n1,0,?',down\n"
    )
    for name in ("a.ts", "a.arff"):
        found = read(name)["train"]
        expected = [[[1, 4], [2, 5], [3, 6]], [[3, 1], [2, 0], [-1, -1]]]
        assert found.inputs.nan_to_num(-1).tolist() == expected
        assert contents(found)[1] == ["up", "down"]
    Path("flat.arff").write_text(
        "@relation r\n@attribute t1 numeric\n@attribute t2 numeric\n@attribute kind {1,2}\n"
        "@data\n5,6,2\n7,8,1\n"
    )
    assert contents(read("flat.arff")["train"]) == ([[[5, 6]], [[7, 8]]], ["2", "1"])


def test_text_files_in_class_folders():
    for name, text in {"up/1.txt": "so\r\ngood", "down/2.txt": "so bad"}.items():
        Path("data", name).parent.mkdir(parents=True)
        Path("data", name).write_text(text, encoding="utf-8-sig")
    assert contents(read("data")["train"]) == ([["so", "bad"], ["so", "good"]], ["down", "up"])


def test_strings_without_spaces_are_read_by_character():
    assert contents(read((["ACgT", "TTAC"], [0, 1]))["train"])[0][0] == list("ACgT")


def test_audio_of_any_rate_gives_the_same_frames():
    for name, (rate, channels) in {
        "a/1.wav": (8000, 1),
        "a/2.wav": (8000, 1),
        "b/3.flac": (44100, 2),
    }.items():
        tone = 0.5 * np.sin(2 * np.pi * 1000 * np.arange(rate // 2) / rate)
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(Path("data", name), np.stack([tone] * channels, 1), rate)
    found = read("data")["train"]
    assert (found.schema.sample_rate, found.shape) == (8000, (51, 40))
    peaks, bands = found.inputs[:, 25].max(1)
    assert bands.tolist() == [18] * 3  # 1,000 Hz is 46.6% of the way up the mel scale to 4,000 Hz
    assert float(peaks[2]) == pytest.approx(float(peaks[0]), abs=0.02)


@pytest.mark.parametrize(
    ("pages", "kind", "shape"), [(2, "image", (2, 12, 12)), (6, "volume", (1, 6, 12, 12))]
)
def test_the_pages_of_a_tiff_are_channels_or_a_volume(pages, kind, shape):
    Path("data").mkdir()
    first, *others = map(Image.fromarray, planes := draw_bars(pages, 0)[0])
    first.save("data/a.tif", save_all=True, append_images=others)
    found = read("data")["train"]
    assert (found.kind, found.shape) == (kind, shape)
    assert (found.inputs.view(pages, 12, 12).numpy() == planes).all()


def test_a_colour_tiff_keeps_all_sixteen_bits():
    Path("data").mkdir()
    values = np.random.default_rng(0).integers(0, 4096, (8, 8, 3)).astype("uint16")
    tifffile.imwrite("data/a.tif", values, photometric="rgb")
    found = read("data")["train"].inputs[0].permute(1, 2, 0)
    torch.testing.assert_close(found, torch.from_numpy(values / 65535).float())


def test_a_folder_of_cifar_files():
    Path("data").mkdir()
    for name in ("data_batch_1.bin", "test_batch.bin"):
        Path("data", name).write_bytes(bytes([2]).ljust(3073, b"\7"))
    assert [contents(each)[1] for each in read("data").values()] == [["bird"], ["bird"]]
    Path("data/test_batch.bin").write_bytes(bytes(3000))
    with pytest.raises(CapskitError, match=r"test_batch\.bin is damaged"):
        read("data")


def test_another_format_is_named_with_a_way_to_convert_it():
    Path("data/a").mkdir(parents=True)
    Path("data/a/1.m4a").touch()
    with pytest.raises(CapskitError, match=r"1 \.m4a.*WAV or FLAC"):
        read("data")


def test_limits_on_lines_and_columns(monkeypatch):
    monkeypatch.setattr(limits, "LINE_BYTES", 1000)
    monkeypatch.setattr(limits, "COLUMNS", 100)
    Path("long.csv.gz").write_bytes(gzip.compress(b"1," * 5000))
    with pytest.raises(CapskitError, match="has a line of over"):
        read("long.csv.gz")
    Path("wide.csv").write_text("1," * 200)
    with pytest.raises(CapskitError, match="201 cells, and the limit is 100"):
        read("wide.csv")


@pytest.mark.parametrize("cells", [[[1, 2.5], [3, 4]], [(1, 2.5), (3, 4)]])
def test_short_lists_of_numbers_are_no_text(cells):
    found = read_data(pd.DataFrame({"x": cells, "label": ["a", "b"]}))["train"]
    assert found.inputs.flatten(1).tolist() == [[1, 2.5], [3, 4]]


def test_the_bytes_of_pictures_are_no_text():
    with pytest.raises(CapskitError, match="binary data"):
        read_data(pd.DataFrame({"image": [b"\x89PNG\r\n\x1a\n\0\0 a b"] * 2, "label": ["a", "b"]}))


def test_numbers_written_as_text_have_one_decimal_mark():
    frame = pd.DataFrame({"a": ["1,250", "2,500"], "b": ["3,000", "4,125"], "label": ["x", "y"]})
    with pytest.raises(CapskitError, match="decimals or thousands"):
        read_data(frame)
    found = read_data(frame.assign(b=["3,5", "4"]))["train"]
    assert found.inputs[:, 0].tolist() == [[1.25, 3.5], [2.5, 4]]


def test_a_json_line_must_be_an_object():
    Path("t.jsonl").write_text('["ab", "cd"]\n')
    with pytest.raises(CapskitError, match=r"line 1 .* no JSON object"):
        read_data("t.jsonl")


def test_a_ts_file_names_its_faults():
    Path("a.ts").write_text("@data\n1,2,3:1\n")
    with pytest.raises(CapskitError, match="@classLabel"):
        read_data("a.ts")
    Path("a.ts").write_text("@classLabel true a b\n@data\n1,x:3,4:a\n  # remark\n5,6:7,8:b\n")
    with pytest.raises(CapskitError, match="line 3: 'x' is no number"):
        read_data("a.ts")
    found = read_data("a.ts", reading_of(skip_bad=True))["train"]
    assert (found.inputs.tolist(), found.classes) == ([[[5, 7], [6, 8]]], ("b",))


def test_text_files_share_one_guess_at_their_encoding(caplog):
    texts = ["да"] + ["это очень хороший фильм, и мне он понравился"] * 5
    for index, each in enumerate(texts):
        Path("data", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        Path("data", "ab"[index % 2], f"{index}.txt").write_text(each, "cp1251")
    found = read_data("data")["train"]
    assert (found.names[0], found.schema.encoding) == ("да", "cp1251")
    assert caplog.text.count("guessed") == 1


def test_signals_of_several_lengths_are_no_features():
    waves = [np.sin(np.arange(20 + n) * (1 + n % 2)) for n in range(40)]
    assert read_data((waves, ["slow", "fast"] * 20))["train"].shape == (59, 1)


def test_a_table_that_a_browser_unpacked_may_keep_its_name():
    Path("t.csv.gz").write_text("text,label\nso good,up\nso bad,down\n")
    assert contents(read("t.csv.gz")["train"])[1] == ["up", "down"]
