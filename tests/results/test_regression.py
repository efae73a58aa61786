import csv
import io
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from samples import TINY, TINY_SEQUENCE, assert_same_run, reading_of

import capskit
from capskit.data.sources import read_training_data

QUICK = {"task": "regression", "epochs": 1, "set": TINY_SEQUENCE}


def houses(count, seed):
    """Its targets differ in scale, and one is near -1, which is also the mark of no label."""
    rng = np.random.default_rng(seed)
    area, age = rng.uniform(40, 200, count), rng.uniform(0, 1, count)
    columns = {"area": area, "age": age, "price": 3000 * area - 1e5 * age, "risk": age - 1.5}
    return pd.DataFrame(columns)


def dots(count, seed):
    """Where a dot lies, which the usual augmentation would change."""
    places = np.random.default_rng(seed).uniform(2, 10, (count, 2))
    rows, columns = (np.exp(-((np.arange(12) - each[:, None]) ** 2) / 3) for each in places.T)
    return (255 * rows[:, :, None] * columns[:, None]).astype("u1"), places


def test_a_table_with_two_targets_goes_through_every_command(command):
    houses(200, 0).to_csv("train.csv", index=False, sep=";", decimal=",")
    (test := houses(30, 1))[["risk", "age", "price", "area"]].to_csv("test.csv", index=False)
    line = "train.csv", "--task", "regression", "--label-column", "price:risk", "--epochs", 30
    status, out, err = command("train", *line, "--out", "run")
    assert (status, "RMSE" in out) == (0, True), err
    result = capskit.evaluate("run", "test.csv")
    assert result["accuracy"] is None
    assert min(each["r2"] for each in result["metrics"]["by_target"].values()) > 0.95

    values = np.array([each["value"] for each in capskit.predict("run", test[["age", "area"]])])
    errors = values - test[["price", "risk"]].to_numpy()
    assert result["metrics"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean(0)).mean(), 1e-3)
    assert result["metrics"]["mae"] == pytest.approx(np.abs(errors).mean(), 1e-3)
    row = next(csv.DictReader(io.StringIO(command("predict", "run", "test.csv")[1])))
    assert [*row] == ["input", "value_price", "value_risk"]
    assert float(row["value_price"]) == pytest.approx(values[0, 0], 1e-5)

    page = Path(capskit.report("run")["path"]).read_text()
    assert all(f'id="{name}"' in page for name in ("learning", "predictions", "evidence"))
    capskit.export("run", out="model.onnx")
    x = test[["area", "age"]].to_numpy(np.float32)[:, None]
    exported = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})
    assert exported[0] == pytest.approx(values, 1e-3)


@pytest.mark.parametrize("model", ["compact", "cnn"])
def test_images_give_a_position(model):
    data, settings = (
        {"train": dots(300, 0), "test": dots(40, 1)},
        {"channels": "8,8", "strides": "2,1"},
    )
    result = capskit.train(data, model=model, task="regression", epochs=25, set=settings, out="run")
    assert result["metrics"]["rmse"] < 0.4
    assert Path(capskit.report("run")["path"]).is_file()


def test_one_target_is_a_number_and_a_run_resumes_without_naming_its_task():
    rng = np.random.default_rng(0)
    data = (signals := rng.normal(size=(40, 9))), signals.mean(1)
    capskit.train(data, out="whole", **QUICK)
    assert isinstance(capskit.predict("whole", signals)[0]["value"], float)

    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.train(data, out="cut", progress=stop, **QUICK)
    capskit.train(data, out="cut", resume=True)
    assert_same_run(Path("cut"), Path("whole"))
    assert "rmse" in capskit.train(data, init="whole", epochs=1)["metrics"]


def test_folds_and_compare(command):
    houses(40, 0).to_csv("a.csv", index=False)
    line = "a.csv", "--task", "regression", "--label-column", "price", "--epochs", 1
    status, out, err = command("train", *line, "--folds", 2, "--out", "run")
    assert (status, "RMSE" in out) == (0, True), err
    table = pd.read_csv("run/out-of-fold.csv")
    assert table["true_price"].tolist() == pytest.approx(houses(40, 0)["price"].tolist())
    status, out, err = command("compare", *line, "--seeds", 2)
    assert (status, "variance explained" in out) == (0, True), err


def test_mistakes_are_named():
    table = houses(40, 0)
    for data, options, cause in [
        (table, {"task": None, "label_column": "price"}, "task='regression'"),
        (table, {}, "which column"),
        (table.assign(price="high"), {"label_column": "price"}, "needs numbers"),
        (table.assign(price=1.0), {"label_column": "price"}, "same value of 'price'"),
        (table.replace(table["price"][3], np.nan), {"label_column": "price"}, "no label"),
        (table, {"label_column": "price", "balance": True}, "no classes"),
        (dots(20, 0), {"model": "matrix-small", "set": {}}, "does no regression"),
        ((dots(2, 0)[0], [1, np.nan]), {"set": TINY}, "missing or infinite"),
    ]:
        with pytest.raises(capskit.CapskitError, match=cause):
            capskit.train(data, **QUICK | options)


def test_a_row_of_totals_is_left_out_and_targets_are_not_rounded_away():
    def read(rows):
        Path("a.csv").write_text("\n".join(["plot,mass,price", *rows]))
        reading = reading_of(
            kind="signal", task="regression", label_column="price", group_column="plot"
        )
        return read_training_data("a.csv", reading)

    summed = read([*(f"p{n},{n / 7},{n * 1.5}" for n in range(9)), "Total,5.1,54"])
    assert summed["train"].labels.flatten().tolist() == [n * 1.5 for n in range(9)]
    with pytest.raises(capskit.CapskitError, match="Subtract a constant"):
        read(f"p{n},{n / 7},{1700000000 + n}" for n in range(9))
