"""Every column gets one role, and spreadsheets are read as people keep them."""

import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import pytest
from samples import passengers, reading_of

import capskit
from capskit import CapskitError
from capskit.data.sources import read_data, read_training_data


def roles_of(frame, **options):
    frame.to_csv("t.csv", index=False)
    return capskit.train("t.csv", dry_run=True, **options)["columns"]


def read(data, **options):
    return read_training_data(data, reading_of(labels="needed", **options))["train"]


def numbers_in(content):
    Path("t.csv").write_text(content)
    return read("t.csv").inputs[:, 0].double().numpy().round(3).tolist()


def test_each_column_gets_the_first_role_that_fits(command):
    frame = passengers(60).assign(
        code=lambda it: it["label"].map({"lost": 10, "saved": 20}),
        cabin_id=[f"C{n // 3}" for n in range(60)],
        tag=[f"S{n:03}" for n in range(60)],
        ticket=[f"{n * 37}" if n % 3 else f"PC {n * 37}" for n in range(60)],
        time=np.arange(60) ** 2 % 47,
        fold=np.arange(60) % 3,
        blank=None,
    )
    assert roles_of(frame) == {
        **{"PassengerId": "identifier", "name": "text", "sex": "category", "age": "number"},
        **{"port": "category", "label": "label", "code": "copy of the label"},
        **{"cabin_id": "group", "tag": "identifier", "ticket": "text", "time": "number"},
        **{"fold": "fold", "blank": "empty"},
    }
    status, out, _ = command("train", "t.csv", "--dry-run")
    assert (status, "column 'sex': category" in out, "file 't.csv': read" in out) == (0, True, True)
    assert not Path("runs").exists()


@pytest.mark.parametrize("others", [0, 7, 100])
def test_no_role_depends_on_the_number_of_other_columns(others):
    noise = np.random.default_rng(0).normal(size=(60, others))
    frame = passengers(60).assign(copy=lambda it: it["label"] == "lost")
    roles = roles_of(frame.join(pandas.DataFrame(noise).add_prefix("V")))
    assert list(roles.values())[:7] == [*roles_of(frame).values()]
    assert list(roles.values())[7:] == ["number"] * others


def test_python_shows_every_column_without_being_asked(caplog):
    read(passengers(40))
    assert {"Categories: 'sex', 'port'", "Identifier, not used: 'PassengerId'"} <= {
        *caplog.messages
    }


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"input_column": "sex,age"}, ["sex", "age"]),
        ({"input_column": ["age", "p*"]}, ["PassengerId", "age", "port"]),
        ({"ignore": "name,po*"}, ["sex", "age"]),
        ({"ignore": ["name", "sex"]}, ["age", "port"]),
        ({"kind": "text"}, ["name"]),
    ],
)
def test_lists_and_patterns_choose_the_inputs(options, inputs):
    roles = roles_of(passengers(40), **options)
    assert [name for name in roles if roles[name] in ("number", "category", "text")] == inputs


def test_an_exact_name_wins_and_a_mistyped_pattern_is_refused():
    frame = passengers(40).rename(columns={"port": "sex,age"})
    assert read(frame, input_column="sex,age").schema.table.columns == ("sex,age",)
    with pytest.raises(CapskitError, match=r"ignore='nmae'.* matches no column"):
        read(frame, ignore="sex,nmae")


def test_groups_that_are_too_few_or_cross_stop_the_run():
    frame = passengers(60)
    assert len(set(read(frame.assign(subject=np.arange(60) // 10)).groups)) == 6
    with pytest.raises(CapskitError, match=r"2 values of 'subject'.*too few.*group_column.*ignore"):
        read(frame.assign(subject=np.arange(60) // 30))
    with pytest.raises(CapskitError, match="cut across those of 'item_id'"):
        read(frame.assign(user_id=np.arange(60) // 10, item_id=np.arange(60) % 7))


def test_folds_follow_a_fold_column():
    frame = passengers(60).assign(fold=np.arange(60) // 20 + 1)
    capskit.train(frame, folds=3, epochs=1, out="run")
    assert pandas.read_csv("run/out-of-fold.csv")["fold"].tolist() == frame["fold"].tolist()
    with pytest.raises(CapskitError, match="3 folds of its own"):
        capskit.train(frame, folds=4, epochs=1)


@pytest.mark.parametrize("names", ["V", "t", "pixel"])
def test_numbers_are_features_unless_they_are_plainly_one_signal(names):
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(80, 64)), np.arange(80) % 2
    shapes = {
        "independent": (noise, (1, 64)),
        "all shifted by the class": (noise + 3 * labels[:, None], (1, 64)),
        "answers from 1 to 5": (rng.integers(1, 6, (80, 64)), (1, 64)),
        "a walk": (noise.cumsum(1), (64, 1)),
        "a walk in other units": (noise.cumsum(1) * 10.0 ** (np.arange(64) % 3), (1, 64)),
    }
    for what, (values, shape) in shapes.items():
        assert (
            read(pandas.DataFrame(values).add_prefix(names).assign(label=labels)).shape == shape
        ), what


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.5%", "-3 %"], [0.125, -0.03]),
        (['"$1,250.00"', "($3.50)"], [1250, -3.5]),
        (["€ 7", "8 £"], [7, 8]),
        ([f'"{n},500"' for n in range(1, 20, 2)] + ["950"], [*range(1500, 20_000, 2000), 950]),
    ],
)
def test_signs_and_thousands(cells, expected):
    lines = [f"{cell},{'xy'[n % 2]}\n" for n, cell in enumerate(cells)]
    assert numbers_in("a,label\n" + "".join(lines)) == [[each] for each in expected]


@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_dot_that_may_mark_thousands_is_refused_unless_other_cells_tell(delimiter):
    table = "rent|area|label\n1.250|{}|x\n950|7|y\n".replace("|", delimiter)
    with pytest.raises(CapskitError, match=r"'1\.250' may stand for decimals or thousands"):
        numbers_in(table.format(5))
    assert numbers_in(table.format(0.5))[0] == [1.25, 0.5]
    assert numbers_in(table.format('"0,5"'))[0] == [1250, 0.5]


@pytest.mark.parametrize("word", ["Total", "Summe", "", "Average"])
def test_a_last_row_of_totals_is_left_out(word):
    rows = [[f"S{n}", n * n % 11 + 1, 2.5 * (n % 4 + 1), "xy"[n % 2]] for n in range(12)]
    sums = np.array([row[1:3] for row in rows]).sum(0) / (12 if word == "Average" else 1)
    header, *lines, total = (
        ",".join(map(str, row)) + "\n"
        for row in [["id", "a", "b", "label"], *rows, [word, *sums, ""]]
    )
    assert numbers_in("".join([header, *lines, total])) == [row[1:3] for row in rows]


def test_subtotals_and_a_footer_are_left_out_but_no_example_is():
    rows = [[side, n + 1, n * n + 2, "xy"[n % 2]] for side in "NE" for n in range(6)]
    lines = [",".join(map(str, row)) for row in rows]
    summed = [
        *lines[:6],
        "N Total,21,67,",
        *lines[6:],
        "E Total,21,67,",
        "Total,42,134,",
        "Source: us,,,",
    ]
    for table in (summed, [*lines, "Mean,3.5,11.17,", "SD,1.8,9.3,"]):
        assert len(numbers_in("\n".join(["side,a,b,label", *table]))) == 12
    for last in ("Average,4,9,x", "N,42,9,x"):
        assert len(numbers_in("\n".join(["side,a,b,label", *lines, last]))) == 13
    assert len(read(pandas.DataFrame([*rows, ["Total", 42, 134, "x"]]), label_column=-1)) == 13


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_a_frame_may_have_any_dtypes(backend):
    frame = passengers(40).assign(
        port=lambda it: it["port"].mask(it.index % 7 == 0), site_id=np.arange(40) // 4
    )
    plain, converted = read(frame), read(frame.convert_dtypes(dtype_backend=backend))
    assert (converted.inputs.tolist(), converted.words) == (plain.inputs.tolist(), plain.words)
    assert len(read(frame.assign(notes=[[n, "a"] for n in range(40)]), input_column="age")) == 40


@pytest.mark.parametrize("codes", [("+", "-"), ("yes", ""), (1, None)])
def test_a_copy_of_the_label_may_have_empty_cells_for_one_class(codes):
    frame = passengers(40)
    frame["outcome"] = [codes[each == "lost"] for each in frame["label"]]
    assert roles_of(frame)["outcome"] == "copy of the label"


def test_labels_that_are_given_beside_a_frame_are_no_input_in_it():
    frame = passengers(40)
    assert read((frame, frame["label"])).schema.table.columns == ("name", "sex", "age", "port")


def test_few_levels_with_a_word_are_categories_and_a_dot_is_missing():
    frame = passengers(60).assign(children=(["0", "1", "2"] * 6 + ["0", "3+"]) * 3)
    roles = roles_of(frame.assign(age=frame["age"].astype(object).mask(frame.index % 3 == 0, ".")))
    assert (roles["children"], roles["age"]) == ("category", "number")


def test_a_later_table_without_a_header_must_have_labels_where_they_were():
    Path("t.csv").write_text("a,b,label\n1.5,2,x\n2.5,3,y\n")
    Path("later.csv").write_text("101,0.5,0.2\n102,0.7,0.4\n")
    with pytest.raises(CapskitError, match="should hold labels"):
        read_data("later.csv", reading_of().after(read("t.csv")))


def write_workbook(sheets, merged=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        page = book.create_sheet(title)
        for row in rows:
            page.append(row)
        for cells in merged:
            page.merge_cells(cells)
    book.save("t.xlsx")
    return "t.xlsx"


def test_merged_cells_fill_their_places():
    rows = [["Leaves"], ["label", "size"], [None, "length", "width"]]
    rows += [["ash", 1, 2], [None, 3], ["elm", 5, 6], [None, None, 8]]
    merged = "A1:C1", "A2:A3", "B2:C2", "A4:A5", "B5:C5", "A6:A7", "B6:B7"
    found = read(write_workbook({"leaves": rows}, merged))
    assert found.schema.table.columns == ("length", "width")
    assert found.inputs[:, 0].tolist() == [[1, 2], [3, 3], [5, 6], [5, 8]]
    assert found.labels.tolist() == [0, 0, 1, 1]


def test_a_second_sheet_of_examples_is_not_dropped():
    rows = [["a", "label"], [1.5, "x"], [2.5, "y"], [4, "y"], [5, "x"]]
    name = write_workbook({"june": rows, "july": [["July"], *rows[:2]], "notes": [["by Ann"]]})
    with pytest.raises(CapskitError, match=r"'june' and 'july'.*ignore='july'"):
        read(name)
    assert len(read(name, ignore="july")) == 4


def test_a_named_index_is_a_column():
    frame = passengers(40)
    frame.set_index("sex").to_parquet("t.parquet")
    assert set(read("t.parquet").schema.table.columns) == {"name", "sex", "age", "port"}


def test_arff_as_weka_writes_it():
    header = "@relation r\n@attribute 'a date code' integer\n@attribute smokes {0,1}\n"
    header += "@attribute outcome {well,'very ill'}\n@data\n"
    Path("t.arff").write_text(header + "1.5,1,'very ill'\n{0 2.5, 2 well}\n{1 1}\n4,0,?\n")
    found = read("t.arff", skip_bad=True)
    assert found.schema.table.roles == ("number", "category")
    assert [found.classes[each] for each in found.labels] == ["very ill", "well", "well"]
    assert found.inputs[:, 0, 0].tolist() == [1.5, 2.5, 0]
    assert [found.words[int(each)] for each in found.inputs[:, 0, 1]] == ["0=1", "0=0", "0=1"]


def test_a_ts_file_may_have_even_stamps_and_declare_a_target():
    tags = "@timeStamps true\n@targetLabel true\n@data\n"
    line = "(2020-03-01 01:00:00,1),(2020-03-01 02:00:00,2),(2020-03-01 0{}:00:00,4):7\n"
    Path("t.ts").write_text(tags + line.format(3))
    found = read("t.ts")
    assert (found.inputs.flatten().tolist(), found.labels.tolist()) == ([1, 2, 4], [[7]])
    Path("t.ts").write_text(tags + line.format(9))
    with pytest.raises(CapskitError, match="line 4 has uneven time stamps"):
        read_data("t.ts")


def test_boxes_in_a_cell_are_no_labels():
    frame = pandas.DataFrame({"text": ["a b", "c d"], "label": [json.dumps([{"x": 1}])] * 2})
    with pytest.raises(CapskitError, match=r"Label Studio.*COCO"):
        read(frame)
