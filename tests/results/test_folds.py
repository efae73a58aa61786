"""Cross-validation, and groups that are never split."""

import collections
import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import TINY, TINY_SEQUENCE, assert_same_run, draw_bars, trained_on, write_photos

import capskit

QUICK = {"epochs": 2, "set": TINY_SEQUENCE}


def write_patients():
    rng, labels = np.random.default_rng(0), np.resize(["=ill", "well"], 48)
    table = {"height": rng.normal(size=48), "pulse": rng.normal(size=48) + 3 * (labels == "well")}
    pd.DataFrame({"Patient": np.arange(48) // 4, **table, "label": labels}).to_csv(
        "a.csv", index=False
    )
    return "a.csv"


def predictions(result):
    return list(csv.DictReader(Path(result["predictions"]).read_text().splitlines()))


def test_every_example_is_tested_once_by_a_run_that_never_saw_its_group(caplog):
    result = capskit.train(write_patients(), folds=3, group_column="patient", out="run", **QUICK)
    assert "group_column" not in caplog.text
    rows, accuracies = predictions(result), [each["accuracy"] for each in result["folds"]]
    assert result["accuracy"] == pytest.approx(np.mean(accuracies))
    assert [row["input"] for row in rows] == [f"a.csv:{at + 2}" for at in range(48)]
    assert all(len({row["fold"] for row in rows[at : at + 4]}) == 1 for at in range(0, 48, 4))
    assert [row["true"] for row in rows[:2]] == ["'=ill", "well"]
    assert sum(row["true"] != row["label"] for row in rows) == result["metrics"]["wrong"]
    assert "seen" not in result["metrics"]
    assert capskit.load("run/fold-1").input.schema.table.columns == ("height", "pulse")
    assert json.loads(Path("run/folds.json").read_text()) == result


def test_a_column_of_patients_gives_the_groups(command):
    _, _, err = command("train", write_patients(), "--epochs", 1)
    assert "groups are never split: 'Patient'" in " ".join(err.split())


def test_folds_are_stratified_and_a_pattern_finds_groups():
    write_photos("photos", 36, 0)
    for at, path in enumerate(sorted(Path("photos").rglob("*.png"))):
        path.rename(path.with_name(f"scan{at}_p{at // 2}.png"))
    result = capskit.train("photos", folds=3, group_pattern=r"_p(\d+)", epochs=1, set=TINY)
    rows = predictions(result)
    assert set(collections.Counter((row["fold"], row["true"]) for row in rows).values()) == {6}
    assert len({(row["input"].rpartition("_")[2], row["fold"]) for row in rows}) == 18


def test_an_interrupted_cross_validation_resumes_to_the_same_runs():
    data, options = draw_bars(45, 0), {"folds": 3, "epochs": 2, "set": TINY}
    whole = capskit.train(data, out="whole", **options)

    def stop(progress):
        if Path("cut/fold-2").exists() and progress.step == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.train(data, out="cut", progress=stop, **options)
    with pytest.raises(capskit.CapskitError, match="already holds a run"):
        capskit.train(data, out="cut", **options)
    with pytest.raises(capskit.CapskitError, match="began with folds 3"):
        capskit.train(data, out="cut", resume=True, **options | {"folds": 4})
    with pytest.raises(capskit.CapskitError, match="began with channels 8,8"):
        capskit.train(data, out="cut", resume=True, folds=3, epochs=2)
    assert capskit.train(data, out="cut", resume=True, **options)["folds"] == whole["folds"]
    assert_same_run(Path("cut/fold-2"), Path("whole/fold-2"))
    capskit.train(data, out="cut", overwrite=True, epochs=1, set=TINY)
    assert not list(Path("cut").glob("*fold*"))


def test_groups_that_a_separate_test_file_shares_are_pointed_out(caplog):
    table = pd.read_csv(write_patients())
    table[table.index % 4 < 2].to_csv("even.csv", index=False)
    table[table.index % 4 > 1].to_csv("odd.csv", index=False)
    table[table.index % 4 > 1].drop(columns="Patient").to_csv("anonymous.csv", index=False)
    capskit.train("even.csv", test="anonymous.csv", group_column="Patient", **QUICK)
    assert "groups are in both" not in caplog.text
    capskit.train("even.csv", test="odd.csv", group_column="Patient", **QUICK)
    assert "12 groups are in both the training and the test split" in caplog.text


def test_the_refit_trains_on_everything_and_alone_sees_the_test_split(bars, command):
    flags = [f"--set={key}={value}" for key, value in TINY.items()]
    status, out, err = command(
        "train", bars, "--folds", 2, "--refit", "--epochs", 1, *flags, "--out", "run"
    )
    assert (status, "on 30 test examples" in out, "(validation)" in err) == (0, True, False)
    assert [
        each["examples"] for each in json.loads(Path("run/folds.json").read_text())["folds"]
    ] == [75, 75]
    model = capskit.load("run")
    assert (len(trained_on("run")), "calibration" in model.estimates) == (150, True)


def test_compare_takes_folds_and_groups():
    options = {"folds": 2, "group_column": "Patient", "seeds": 2, "out": "out"}
    result = capskit.compare(write_patients(), **options, **QUICK)
    assert (result["examples"], len(list(Path("out").glob("*-fold2")))) == (48, 6)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"folds": 1}, "folds"),
        ({"folds": 13, "group_column": "Patient"}, "only 12 groups"),
        ({"group_column": "ward"}, "ward"),
        ({"group_pattern": "p"}, "no file names"),
        ({"group_pattern": "("}, "no regular expression"),
        ({"refit": True}, "folds"),
    ],
)
def test_mistakes_are_named(options, cause):
    with pytest.raises(capskit.CapskitError, match=cause):
        capskit.train(write_patients(), **options, **QUICK)
