"""Numbers, categories and texts are used together, by every command."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas
import pytest
import torch
from samples import passengers

import capskit
from capskit.runs.evidence import evidence_in


def with_remarks(frame):
    return frame.assign(remark=["", "paid in cash at the door", "late"] * (len(frame) // 3)).assign(
        remark=lambda it: [f"{each} {n}" if each else "" for n, each in enumerate(it["remark"])]
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    capskit.train(with_remarks(passengers(402)), out=(out := tmp_path_factory.mktemp("run")))
    return out


LATER = with_remarks(passengers(201, seed=1))


def scores_of(run, frame):
    return np.array([list(each["scores"].values()) for each in capskit.predict(run, frame)])


def test_a_label_that_needs_all_three_kinds_is_learned(run):
    """Without any one of sex, age and name, no model could pass 91%."""
    assert capskit.evaluate(run, LATER)["accuracy"] > 0.95


def test_a_row_scores_alike_alone_and_in_any_order_of_columns(run):
    together = scores_of(run, LATER[:6])
    alone = [scores_of(run, LATER.iloc[[at], ::-1])[0] for at in range(6)]
    np.testing.assert_allclose(alone, together, atol=1e-5)


def test_an_unknown_category_counts_as_missing(run):
    unknown, missing, known, respelt = (
        scores_of(run, LATER[:3].assign(sex=each)).tolist()
        for each in ("other", None, "male", "Male")
    )
    assert unknown == missing != known == respelt


def test_a_missing_column_is_named(run):
    with pytest.raises(capskit.CapskitError, match=r"lacks columns.*'port'"):
        capskit.predict(run, LATER.drop(columns="port"))


def test_the_model_holds_no_word_of_a_single_row(run):
    vocabulary = capskit.load(run).input.vocabulary
    assert ("dr" in vocabulary, any(each.startswith("name") for each in vocabulary)) == (
        True,
        False,
    )


def test_kept_columns_follow_their_rows(run, command):
    LATER[:4].assign(PassengerId=["007", "8", "=9", "10"], age=[5, "old", 7, 8]).to_csv(
        "t.csv", index=False
    )
    line = "predict", run, "t.csv", "--keep-column", "PassengerId,label", "--skip-bad"
    rows = list(csv.DictReader(io.StringIO(command(*line)[1])))
    assert [row["PassengerId"] for row in rows] == ["007", "'=9", "10"]
    assert [row["input_label"] for row in rows] == LATER["label"][[0, 2, 3]].tolist()
    assert json.loads(command(*line, "--json")[1].splitlines()[1])["PassengerId"] == "=9"


def test_the_evidence_is_in_the_column_that_decides(run):
    model = capskit.load(run)
    row = LATER[:1].assign(name="Mx Name of Town", sex="female", age=50.0)
    x = model.input.without_padding(model.preprocess(row)["x"][0])
    assert model.input.entries_of(x)[evidence_in(model, x).argmax()] == "sex: female"
    assert Path(capskit.predict(run, row, explain="why")[0]["explanation"]).is_file()


def test_the_report_shows_rows_by_their_columns(run, visit):
    page = visit(run, out="page.html")
    for section in ("evidence", "routing"):
        assert "sex: " in page.inner_text(f"#{section}")


def test_the_exported_graph_takes_rows_of_any_width_with_gaps(run):
    capskit.export(run, out="a.onnx")
    rows = LATER[:5].assign(age=[np.nan, 3, 40, 50, 60])
    x = capskit.load(run).preprocess(rows)["x"]
    x[0, 0, 0] = torch.nan
    [scores] = onnxruntime.InferenceSession("a.onnx").run(["scores"], {"x": x.numpy()})
    np.testing.assert_allclose(scores, scores_of(run, rows), atol=1e-4)


def test_columns_that_tell_only_together_are_learned():
    rng = np.random.default_rng(0)
    frame = pandas.DataFrame(
        {"side": rng.choice(["left", "right"], 700), "tilt": rng.normal(size=700)}
    )
    frame["label"] = (frame["side"] == "left") ^ (frame["tilt"] > 0)
    assert capskit.train(frame[:500], test=frame[500:])["accuracy"] > 0.9


def test_a_run_resumes_and_starts_another(run):
    data = with_remarks(passengers(60, seed=2))
    capskit.train(data, init=run, out="child", epochs=1)
    assert capskit.train(data, out="child", resume=True, epochs=2)["split"] == "validation"
    assert capskit.load("child").input.vocabulary == capskit.load(run).input.vocabulary


def test_a_target_that_spans_powers_of_ten_is_learned_on_a_log_scale():
    x = np.random.default_rng(0).normal(size=(500, 2))
    targets = np.stack([np.exp(5 + 2 * x[:, 0]), 50 + x[:, 1]], 1)
    capskit.train((x[:400], targets[:400]), task="regression", out="run")
    assert capskit.load("run").task.measured == {"logarithmic": [True, False]}
    values = np.array([each["value"] for each in capskit.predict("run", x[400:])])
    assert values.min() > 0
    assert np.median(abs(values / targets[400:] - 1), 0).max() < 0.25
