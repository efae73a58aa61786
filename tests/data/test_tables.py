import contextlib
import csv
import io
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from samples import damaged_copies, draw_bars, reading_of, write_pictures

from capskit import CapskitError
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.data.sources import read_data
from capskit.data.text import tokenise
from capskit.inputs.base import Framing
from capskit.inputs.rows import Features

TEXTS = [
    ["text", "label"],
    ["Déjà vu, très étrange; n\u2019est-ce pas?", "café"],
    ['She said "no"\nand left', "007"],
    ["Über die Straße", "café"],
    ["-1", "007"],
]
NUMBERS = [["a", "b", "c", "label"], *([f"{n}.5", "-0.25", "1000", "xy"[n % 2]] for n in range(4))]


def written(rows, delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, **options).writerows(rows)
    return out.getvalue()


def read(content, name="t.csv", **options):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_data(name, reading_of(**{"labels": "needed", **options}))["train"]


def labels_of(examples):
    if examples.multi_label:
        return ["+".join(np.array(examples.classes)[row.numpy()]) for row in examples.labels]
    return [examples.classes[label] for label in examples.labels]


def words_of(examples):
    return [[examples.words[index] for index in row if index] for row in examples.inputs]


WAYS = {
    "plain": written,
    "semicolons": lambda rows: written(rows, ";"),
    "tabs": lambda rows: written(rows, "\t"),
    "bars": lambda rows: written(rows, "|"),
    "all quoted": lambda rows: written(rows, quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "excel's hint": lambda rows: "sep=;\n" + written(rows, ";"),
    "utf-8 with a mark": lambda rows: written(rows).encode("utf-8-sig"),
    "utf-16": lambda rows: written(rows, "\t").encode("utf-16"),
    "windows": lambda rows: written(rows).encode("cp1252"),
    "a title": lambda rows: "My data\n\n" + written(rows),
    "a title with a comma": lambda rows: (
        "Survey, May, 2024, final\n" * (len(rows[0]) > 2) + "Results, May\n" + written(rows)
    ),
    "a padded title": lambda rows: written([["My data"] + [""] * (len(rows[0]) - 1), *rows]),
    "empty rows": lambda rows: written([*rows[:2], [], [""] * len(rows[0]), *rows[2:], []]),
    "a last separator": lambda rows: written([[*row, ""] for row in rows]),
    "an index": lambda rows: written([[n or "", *row] for n, row in enumerate(rows)]),
    "labels first": lambda rows: written([[row[-1], *row[:-1]] for row in rows]),
    "capitals": lambda rows: written([[f" {name.title()} " for name in rows[0]], *rows[1:]]),
    "the header again": lambda rows: written([*rows[:3], rows[0], *rows[3:]]),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_save_a_table_reads_alike(way):
    texts, signals = read(WAYS[way](TEXTS)), read(WAYS[way](NUMBERS))
    assert words_of(texts) == [tokenise(row[0]) for row in TEXTS[1:]]
    assert labels_of(texts) == ["café", "007"] * 2
    assert signals.inputs[:, 0].tolist() == [[n + 0.5, -0.25, 1000] for n in range(4)]
    assert labels_of(signals) == list("xyxy")


@pytest.mark.parametrize(
    ("cells", "separator"),
    [
        (["1,5", "1.234,5", "-2"], ";"),
        (["1,5", "1 234,5", "\u22122"], ","),
        (["1.5", "1,234.5", "-2e0"], "\t"),
        (["1,500", "1234,500", "-2"], ";"),
    ],
)
def test_decimal_marks(cells, separator):
    examples = read(written([NUMBERS[0], [*cells, "x"]], separator))
    assert examples.inputs.flatten().tolist() == [1.5, 1234.5, -2]


@pytest.mark.parametrize("encoding", ["utf-8", "gb18030"])
def test_chinese(encoding):
    rows = [
        ["text", "label"],
        ["我今天很高兴\uff0c天气也很好", "高兴"],
        ["这个电影真的不好看", "生气"],
    ]
    examples = read(written(rows).encode(encoding))
    assert words_of(examples)[1] == list("这个电影真的不好看")
    assert labels_of(examples) == ["高兴", "生气"]


def test_words():
    assert tokenise("Don\u2019t 買iPhone15!") == ["don", "'", "t", "買", "iphone15", "!"]
    assert tokenise("नमस्ते दुनिया") == ["नमस्ते", "दुनिया"]


def test_a_tsv_may_leave_its_quotation_marks_open():
    assert words_of(read('text\tlabel\n"Hi there\ta\nso\tb\n', "t.tsv")) == [
        ['"', "hi", "there"],
        ["so"],
    ]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["a|b", "", "b"], {}, ["a+b", "", "b"]),
        (["b; a", "a", "c"], {}, ["a+b", "a", "c"]),
        (["a, b", "a", "b"], {}, ["a+b", "a", "b"]),
        (["['a', 'b c']", "[]", '["a"]'], {}, ["a+b c", "", "a"]),
        (["Smith, J", "Jones, K", "Ankle boot"], {}, ["Smith, J", "Jones, K", "Ankle boot"]),
        (["a b", "a", "b"], {"label_separator": "space"}, ["a+b", "a", "b"]),
        (["a|b", "a", "b"], {"label_separator": "none"}, ["a|b", "a", "b"]),
    ],
)
def test_several_labels_in_a_cell(cells, options, expected):
    assert labels_of(read(written([TEXTS[0], *(["hi", c] for c in cells)]), **options)) == expected


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("layout", ["grey", "planes", "pixels"])
def test_flattened_images(layout, header):
    grey, labels = draw_bars(4, 0)
    images = grey[:, None] if layout == "grey" else np.stack([grey, grey // 2, 255 - grey], 1)
    flat = (images.transpose(0, 2, 3, 1) if layout == "pixels" else images).reshape(4, -1)
    rows = [["label", *(f"p{n}" for n in range(flat.shape[1]))]] * header + np.c_[
        labels, flat
    ].tolist()
    examples = read(written(rows), label_column=None if header else "1")
    torch.testing.assert_close(examples.batch(slice(None)).x, torch.from_numpy(images) / 255)
    assert labels_of(examples) == ["3", "5", "10", "3"]


def test_signals_may_end_early():
    examples = read("walk,1,2,5\nrun,4,5\nwalk,6,7,NaN\nrun,8,9,1\n", kind="signal")
    assert examples.inputs[..., 0].nan_to_num(-1)[:3].tolist() == [
        [1, 2, 5],
        [4, 5, -1],
        [6, 7, -1],
    ]
    assert examples.batch(slice(1, 3)).x.shape == (2, 2, 1)


@pytest.mark.parametrize(
    "spelling",
    [
        lambda p: p.relative_to("data"),
        lambda p: str(p)[5:].replace("/", "\\"),
        Path.absolute,
        lambda p: p.name,
    ],
)
def test_image_paths(spelling):
    paths = write_pictures("data/images", 6)
    rows = [["file", "size", "kind"], *([spelling(p), n, "ab"[n % 2]] for n, p in enumerate(paths))]
    examples = read(written(rows), "data/list.csv")
    assert (examples.inputs[:, 0].numpy() == [np.array(Image.open(p)) for p in paths]).all()
    assert labels_of(examples) == list("ababab")


def test_a_zip_of_tables_and_unsorted_pictures():
    paths = write_pictures("data", 3, names=["images"] * 3)
    Path("data/train.csv").write_text(f"id,label\n{paths[0].stem},a\n{paths[1].stem},b\n")
    Path("data/test.csv").write_text(f"id\n{paths[2].stem}\n")
    Path("data/sample_submission.csv").write_text("id,label\n")
    reading = reading_of(labels="needed")
    splits = read_data(shutil.make_archive("data", "zip", "data"), reading)
    assert [(len(each), each.classes) for each in splits.values()] == [(2, ("a", "b")), (1, ())]


def test_a_column_may_give_the_split():
    Path("t.csv").write_text("text,label,split\na,x,train\nb,y,Test\nc,y,train\n")
    assert {name: labels_of(each) for name, each in read_data("t.csv").items()} == {
        "train": ["x", "y"],
        "test": ["y"],
    }


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "is empty"),
        ("text,label\n", {}, "no rows"),
        (b"PK\3\4", {}, "workbook"),
        ("text,label,target\na,b,c\n", {}, "'label', 'target'.*label_column"),
        ("1,2,3\n4,5,6\n", {}, "which column.*label_column"),
        ("text,label\na,b\n", {"label_column": "lable"}, "Did you mean 'label'"),
        ('text,label\na,"Paris, France"\nb,"Lyon, France"\n', {}, "one label or several"),
        ('a,b,label\n"1,234",2,x\n', {}, "decimals or thousands"),
        ('text,label\na,b\n"c,d\ne,f\n', {}, "line 3 has a stray quotation mark"),
        ("text,label\ncafé,b\n", {"encoding": "ascii"}, "not ascii text"),
        ("text,label\na,b\n", {"encoding": "rot13"}, "no text encoding"),
        ("text,label\na,b\nc,\n", {}, "line 3: it has no label"),
        ("text,label\na,b\n,d\n", {}, "line 3: it is empty"),
        ("text,label\na,b\nc,d,e\nf,g\n", {}, "line 3: it has over 2 cells"),
        ("file,label\na.dcm,b\n", {}, "files that are no images"),
        ("a,b,sex,outcome\n1,2,m,0\n3,4,f,0\n5,6,m,1\n7,8,f,1\n", {}, "which column"),
        ("text;label\na;1\nb;1,5\nc;5\n", {}, "one label or several"),
        ("file,label\ngone.png,b\n", {}, "line 2: there is no 'gone.png'"),
        (written([*NUMBERS, ["1", "oops", "3", "x"]]), {}, "line 6: 'oops' is no number"),
        (written([*NUMBERS, ["1", "1e99", "3", "x"]]), {}, "line 6: '1e.99'"),
        (written([[*[0.5] * 64, "x"]] * 2), {}, "images of 8x8 or signals"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, options, message):
    with pytest.raises(CapskitError, match=message):
        read(content, **options)


def test_skipping_keeps_rows_and_labels_together():
    examples = read(written([*NUMBERS[:2], ["1", "oops", "3", "z"], *NUMBERS[2:]]), skip_bad=True)
    assert examples.inputs[:, 0, 0].tolist() == [0.5, 1.5, 2.5, 3.5]
    assert labels_of(examples) == list("xyxy")


@pytest.mark.parametrize("rows", [TEXTS, NUMBERS], ids=["texts", "numbers"])
def test_damage_gives_data_or_a_clear_error(rows):
    sizes = set()
    for content in damaged_copies(written(rows).encode(), 300):
        with contextlib.suppress(CapskitError):
            sizes.add(len(read(content, skip_bad=True)))
    assert 4 in sizes
    assert max(sizes) <= 6


def test_two_stray_quotation_marks_swallow_no_rows():
    assert len(read('text\tlabel\n"Hi\ta\nso\tb\nit is 5"\ta\n', "t.tsv")) == 3


@pytest.mark.parametrize(
    ("top", "rows"),
    [
        ("Type,400,402,404,406", 4),
        ("# kind,a,b,c,d", 4),
        ("rare,3,1,4,1", 5),
        ("question,3,1,4,1\nquestion,2,7,1,8", 6),
    ],
)
def test_the_first_row_is_a_header_or_data(top, rows):
    content = f"{top}\n" + "x,5,9,2,6\ny,5,3,5,8\n" * 2
    assert len(read(content, label_column=1)) == rows
    assert len(read(content, label_column=1, header=False, skip_bad=True)) >= rows


def test_a_sentence_is_no_header():
    assert (
        len(
            read(
                "what is the time now,question\nit is late,answer\nso it is,answer\n",
                label_column=-1,
            )
        )
        == 3
    )


def test_what_gives_the_label_away_is_left_out():
    header = ["n", "patient_id", "a", "b", "code", "label", "label_id"]
    rows = [[n, 7 * n, n / 3, n * n, 5 * (n % 2), "xy"[n % 2], n % 2] for n in range(10)]
    assert read(written([header, *rows])).schema.table.columns == ("a", "b")
    told = read(written([header, *rows]), input_column="a:code")
    assert told.schema.table.columns == ("a", "b", "code")


@pytest.mark.parametrize(
    ("content", "steps", "labels"),
    [
        ("t3,t2,t1,kind,age\n3,2,1,0,50\n", [1, 2, 3], ["0"]),
        ("t1,t2,source\n1,2,web\n1,2,web\n", [1, 2], []),
        ("t1,t2,t3,t4\n1,2,3,4\n", [1, 2, 3, 4], []),
        ("1,7,8,9\n", [7, 8, 9], ["1"]),
        ("1,7,8\n0,5,6\n", [1, 7, 8], []),
        ("1,7\n0,5\n", [7], ["1", "0"]),
        ("6,7,8,9\n", [7, 8, 9], ["6"]),
    ],
)
def test_a_later_table_is_read_as_the_training_one(content, steps, labels):
    Path("data").mkdir()
    Path("data/train.csv").write_text("kind,t1,t2,t3\n0,4,5,6\n1,7,8,9\n")
    Path("data/test.csv").write_text(content)
    test = read_data("data", reading_of(label_column="kind", kind="signal"))["test"]
    assert test.inputs[0, :, 0].tolist() == steps
    assert (labels_of(test) if test.classes else []) == labels


def test_a_later_table_keeps_the_encoding_and_must_have_the_columns():
    first = read("a,b,label\n1,2,łódź\n".encode("cp1250"), encoding="cp1250")
    assert read_data("t.csv", Reading().after(first))["train"].classes == ("łódź",)
    with pytest.raises(CapskitError, match=r"lacks columns .*'a'"):
        read("b,c,label\n1,2,x\n", schema=first.schema)


def test_a_missing_label_costs_no_row_where_none_are_needed():
    assert len(read("text,label\na,b\nc,\n", labels="unneeded")) == 2


def test_a_row_that_counts_its_columns_is_kept():
    assert len(read("5,0,7\n1,2,3\n", label_column=1)) == 2


def later(content, first, **options):
    Path("later.csv").write_text(content)
    return read_data(
        "later.csv", reading_of(**options).after(first).told(**ReadOptions.among(options).given())
    )["train"]


def test_a_column_for_each_class():
    table = "id,comment,rude,wrong\n7,a b c,1,1\n8,d e f,0,0\n9,g h i,0,1\n"
    for options in ({}, {"label_column": "rude:wrong"}):
        assert labels_of(first := read(table, **options)) == ["rude+wrong", "", "wrong"]
    assert labels_of(later("wrong,comment,rude\n1,a b c,0\n", first)) == ["wrong"]
    assert not later("comment\na b c\n", first).classes
    with pytest.raises(CapskitError, match="line 5: its labels are not all 0 or 1"):
        read(table + "10,j k l,-1,0\n")

    names = [path.stem for path in write_pictures("images", 2)]
    pictures = read(f"image_id,healthy,rust\n{names[0]},0,1\n{names[1]},1,0\n")
    assert (pictures.kind, pictures.multi_label) == ("image", False)
    assert labels_of(pictures) == ["rust", "healthy"]


def test_all_of_an_images_pixels_in_one_cell():
    images, kinds = draw_bars(6, 0)
    cells = [" ".join(map(str, image.ravel())) for image in images]
    found = read(written([["emotion", "pixels"], *zip(kinds, cells, strict=True)]))
    assert np.allclose(found.batch(slice(None)).x[:, 0], images / 255)
    assert labels_of(found) == list(map(str, kinds))


def test_a_table_with_none_of_the_training_columns_is_refused():
    first = read(written(NUMBERS))
    with pytest.raises(CapskitError, match=r"lacks columns.*'a', 'b', 'c'.*input_column"):
        later("rating\n1\n2\n", first, kind="signal")
    with pytest.raises(CapskitError, match="lacks columns"):
        later("x1,x2,x3\n1,2,3\n", first)
    assert later("x1,x2,x3\n1,2,3\n", first, input_column="x1:x3").shape == first.shape


def test_a_label_that_is_spelt_otherwise_is_no_input():
    first = read("".join(f"0.{n},0.5{n},0.7{n},{n % 2}.000e+00\n" for n in range(8)))
    assert later("0.1,0.2,0.3,0\n0.4,0.5,0.6,1\n", first).shape == first.shape == (1, 3)


def test_labels_with_spaces_may_be_several(caplog):
    cells = ["clear", "clear water", "clear road", "road clear"]
    rows = [["text", "tags"], *(["some words", cell] for cell in cells)]
    assert labels_of(read(written(rows))) == cells
    assert "label_separator='space'" in caplog.text


def test_a_later_table_without_a_header_is_read_by_position():
    rows = [[n % 2, n / 7, n / 3, n // 4] for n in range(8)]
    first = read(written(rows), label_column=-1)
    assert labels_of(later(written(rows), first)) == list("00001111")
    assert torch.equal(later(written([row[:3] for row in rows]), first).inputs, first.inputs)
    with pytest.raises(CapskitError, match="has 2 columns, and the training table has 4"):
        later("1,2\n", first)


def test_names_match_in_any_case_order_and_unicode_form():
    first = read("größe,sepal length,label\n1,2,x\n3,4,café\n")
    found = later("LABEL,Sepal_Length,GRO\u0308SSE\ncafe\u0301,2,1\n", first)
    assert (found.inputs.tolist(), labels_of(found)) == ([[[1, 2]]], ["café"])


def test_every_text_column_is_read():
    found = read("id,title,body,label\n7,Hi,so it is,x\n8,,it is not,y\n")
    assert words_of(found) == [["hi", "|", "so", "it", "is"], ["it", "is", "not"]]


def test_gaps_are_filled(caplog):
    steps = read("t1,t2,t3,t4,label\n1,,NaN,7,x\n,2,5,,y\n", kind="signal")
    assert steps.inputs[..., 0].nan_to_num(-1).tolist() == [[1, 3, 5, 7], [2, 2, 5, -1]]
    features = read("age,income,label\n20,100,x\n40,300,y\n")
    fitted = Features.fitted_to(features, Framing())
    filled = fitted.prepare(later("age,income\n?,50\n10,\n", features))
    assert filled.inputs.tolist() == [[[30, 50]], [[10, 200]]]
    assert "Filled missing values in 2 examples" in caplog.text


def test_a_decimal_comma_far_down_counts():
    rows = [["a", "b", "c", "label"], *[[1, 2, 3, "x"], [2, 2, 3, "y"]] * 200, [1, "1,234", 3, "y"]]
    assert read(written(rows, ";")).inputs[-1, 0, 1] == pytest.approx(1.234)


def test_empty_columns_and_row_names_are_no_inputs():
    rows = [[n / 3, "", n * n, "xy"[n % 2], "check this one" * (n == 2)] for n in range(6)]
    found = read(written([["a", "notes", "b", "label", "comment"], *rows]))
    assert found.schema.table.columns == ("a", "b", "comment")
    from_r = read('"a" \t"b"\t"label"\n"1"\t5\t6\tx\n"2"\t7\t8\ty\n'.replace(" ", ""), "t.tsv")
    assert from_r.inputs.tolist() == [[[5, 6]], [[7, 8]]]


def test_a_quotation_that_swallows_rows_is_named(caplog):
    read('text,label\n"one, two\nthree",x\nso,y\n')
    assert not caplog.text
    read('text,label\n"a,x\nb,y\nc,x\n12",y\nd,x\n')
    assert "from line 2 to line 5" in caplog.text


def test_a_guessed_encoding_is_shown_and_kept(caplog):
    first = read(
        written([TEXTS[0], *[["a film", "ba\u015far\u0131l\u0131"]] * 20]).encode("cp1254")
    )
    assert re.search(
        "guessed as cp1254, which gives 'ba\u015far\u0131l\u0131'.*`encoding`", caplog.text
    )
    Path("later.csv").write_bytes("text,label\nso,ş\n".encode("cp1254"))
    assert read_data("later.csv", Reading().after(first))["train"].classes == ("ş",)


@pytest.mark.parametrize(
    "targets", [np.arange(40) / 7, np.arange(40) ** 2], ids=["floats", "whole"]
)
def test_measurements_are_no_classes(targets):
    with pytest.raises(CapskitError, match="regression"):
        read(written([TEXTS[0], *(["so it is", each] for each in targets)]))


def test_hidden_labels_and_unread_files_are_named(caplog):
    Path("data").mkdir()
    Path("data/train.csv").write_text("text,label\na b,0\nb c,1\n")
    Path("data/test.jsonl").write_text('{"text": "a c", "label": -1}\n')
    Path("data/val.h5").touch()
    assert read_data("data")["test"].classes == ()
    assert "counts as unlabelled" in caplog.text
    assert "Not read from data (1): val.h5" in caplog.text


@pytest.mark.parametrize("start", ["data/", "old/data/", ""])
def test_image_paths_may_start_above_the_table(start):
    paths = write_pictures("data/sub/images", 2)
    rows = [[start + path.relative_to("data").as_posix(), "x"] for path in paths]
    assert len(read(written([["file", "label"], *rows]), "data/list.csv")) == 2


@pytest.mark.parametrize("cell", ["inf", "#DIV/0!", "about 5"])
def test_a_bad_cell_makes_no_header_of_the_first_row(cell):
    rows = [[n + 2, 9, 2, 6, n % 2] for n in range(8)]
    with pytest.raises(CapskitError, match=r"line 1: .* is no number"):
        read(written([[cell, 3, 1, 4, 0], *rows]), label_column=-1)
    assert len(read(written([[17, 3, 99, 4, "outcome"], *rows]), label_column=-1)) == 8


def test_a_row_in_order_is_no_header_among_others_in_order():
    rows = [[5.1, 3.5, 1.4, 0.2, "rare"], *([4.9 + n, 3, 1.4, 0.2, "ab"[n % 2]] for n in range(8))]
    assert len(first := read(written(rows), label_column=-1)) == 9
    assert len(later("1,2,3,4,new\n5,1,7,2,a\n", first)) == 2


@pytest.mark.parametrize(("delimiter", "half"), [(",", "0.5"), (";", "0,5")])
def test_true_and_false_are_features(delimiter, half):
    rows = [["age", "smokes", "label"], [half, "TRUE", "x"], [30, "false", "y"], [40, "", "y"]]
    found = read(written(rows, delimiter)).inputs[:, 0]
    assert found.nan_to_num(-1).tolist() == [[0.5, 1], [30, 0], [40, -1]]


def test_measurements_may_be_named_like_labels_or_identifiers():
    rows = [[n % 3, n % 2, 7 * n, 20 + n / 4, ["walk", "run"][n > 5]] for n in range(12)]
    table = written([["x", "y", "z", "mass_index", "activity"], *rows])
    with pytest.raises(CapskitError, match="which column"):
        read(table)
    assert read(table, label_column=-1).schema.table.columns == ("x", "y", "z", "mass_index")


def test_codes_are_texts_if_the_user_says_so():
    assert words_of(read("code,label\n007,x\n120,y\n", kind="text")) == [list("007"), list("120")]


def test_later_sentences_are_neither_a_header_nor_cut_at_their_commas():
    first = read("text,label\nso it is,x\nit is not,y\n")
    with pytest.raises(CapskitError, match="texts with commas"):
        later("good, very good\nbad, very bad\n", first)
    with pytest.raises(CapskitError, match=r"lacks columns.*'text'"):
        later(other := "saying,mood\nso it is now,x\nit is not so,y\n", first)
    assert labels_of(later(other, first, input_column="saying")) == ["x", "y"]
    assert labels_of(later("so,x\nnot,z\n", first)) == ["x", "z"]
