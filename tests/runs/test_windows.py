"""Models of recordings: training, sliding, scoring, the report and the table for a paper."""

import csv
import io
import json
import statistics
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from sklearn.metrics import cohen_kappa_score, f1_score

import capskit
from capskit.data.examples import unlabelled
from capskit.inputs.distortions import noisy

SMALL = {"channels": (16, 16)}
LABELS = ["=1+1", "a_b|<i>&%"]


def hum(kind, steps, seed=0):
    noise = np.random.default_rng([seed, kind]).normal(0, 0.3, steps)
    return (np.sin([1.0, 2.2][kind] * np.arange(steps)) + noise).astype(np.float32)


def write_hums(folder, seed, steps=4000):
    for kind, label in enumerate(["low", "high"]):
        Path(folder, label).mkdir(parents=True)
        np.save(Path(folder, label, "0.npy"), hum(kind, steps, seed))
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("hums")
    capskit.train(
        write_hums(root / "data", 0), window=128, hop=50, epochs=8, set=SMALL, out=root / "run"
    )
    return root / "run"


def test_evaluate_counts_windows_that_do_not_overlap(run):
    result = capskit.evaluate(run, write_hums("new", 1))
    assert (result["examples"], result["accuracy"]) == (2 * (4000 // 128), 1)
    assert capskit.load(run).config.frames == (16, 32)
    assert capskit.evaluate(run, run.parent / "data")["split"] == "validation"


def test_predict_slides_over_a_recording(run, command):
    np.save("both.npy", np.r_[hum(0, 1500), hum(1, 500)])
    windows = capskit.predict(run, "both.npy", each_window=True)
    assert [each["start"] for each in windows] == list(range(0, 2000 - 127, 50))
    assert [each["label"] for each in windows[:28] + windows[30:]] == ["low"] * 28 + ["high"] * 8
    first, again = capskit.predict(run, "both.npy", "both.npy", probabilities=True, poses=True)
    assert (first, first["label"]) == (again, "low")
    mean = statistics.fmean(each["scores"]["high"] for each in windows)
    assert first["scores"]["high"] == pytest.approx(mean)
    assert [each["label"] for each in capskit.predict(run, hum(1, 90))] == ["high"]
    lines = command("predict", run, "both.npy", "--each-window")[1].splitlines()
    assert [line.split(",")[1] for line in lines[:3]] == ["start", "0", "50"]


def test_a_window_keeps_the_cells_of_its_first_row(run):
    rows = [f"{at / 100},{value}" for at, value in enumerate(hum(0, 200))]
    Path("new.csv").write_text("\n".join(["time,x", *rows]))
    windows = capskit.predict(run, "new.csv", each_window=True, keep_column="time")
    assert [(each["start"], each["time"]) for each in windows] == [(0, "0.0"), (50, "0.5")]


def test_a_long_input_does_not_saturate_the_scores(run):
    model = capskit.load(run)
    short, long = (model(torch.tensor(hum(0, it))[None, :, None]).scores for it in (128, 30_000))
    assert torch.allclose(short, long, atol=0.15)


def test_the_report_and_the_export(run):
    page = Path(capskit.report(run, data=write_hums("new", 1), out="page.html")["path"]).read_text()
    assert page.count("the answers along this recording") == 2
    assert capskit.export(run, out="model.onnx")["error"] < 1e-4


@pytest.mark.parametrize("model", ["sequence", "cnn"])
def test_a_run_on_windows_repeats_and_resumes(model):
    options = {"window": 128, "epochs": 2, "model": model}
    first, second = (capskit.train(write_hums(it, 0), out=f"{it}-run", **options) for it in "ab")
    assert first == second == capskit.train("a", out="a-run", resume=True)
    with pytest.raises(capskit.CapskitError, match="began with a window of 128"):
        capskit.train("a", out="a-run", resume=True, window=64)


def test_audio_depends_on_no_loudness_silence_or_phase():
    rng, time = np.random.default_rng(0), np.arange(2400) / 8000
    for index in range(12):
        Path("clips", "ab"[index % 2]).mkdir(parents=True, exist_ok=True)
        wave = (
            0.4
            * np.hanning(2400)
            * np.sin(2 * np.pi * rng.uniform(400, 500) * (1 + index % 2) * time)
        )
        soundfile.write(f"clips/{'ab'[index % 2]}/{index}.wav", wave, 8000)
    capskit.train("clips", epochs=3, set=SMALL, out="run")
    changed = [wave, wave / 30, np.pad(wave, 8000), np.stack([wave, -wave], 1)]
    for index, each in enumerate(changed):
        soundfile.write(f"{index}.wav", each, 8000, "FLOAT")
    usual, *others = (capskit.predict("run", f"{at}.wav")[0]["scores"] for at in range(4))
    assert others == [pytest.approx(usual, abs=2e-3)] * 3


def test_noise_has_the_ratio_that_is_asked_for():
    signals = torch.randn(4, 20_000, 2) * torch.tensor([1, 100]) + 7
    noise = noisy(unlabelled(signals, "signal"), 10).inputs - signals
    assert torch.allclose(noise.var(1) / signals.var(1), torch.tensor(0.1), rtol=0.05)


def test_the_table_for_a_paper(command):
    x = np.stack([hum(at % 2, 2000, at) for at in range(6)])
    np.savez("data.npz", x_train=x[:4], y_train=LABELS * 2, x_test=x[4:], y_test=LABELS)
    line = "compare", "data.npz", "--window", 128, "--out", "out"
    more = "--seeds", 2, "--epochs", 1, "--set", "channels=8", "--noise", "20,-30"
    assert command(*line, *more, "--table", "table.csv")[0] == 0
    models = json.loads(Path("out/compare.json").read_text())["models"]
    assert list(models) == ["dynamic", "uniform", "cnn", "forest"]
    assert models["forest"]["noise"]["20"] == 1 > 0.8 > models["forest"]["noise"]["-30"]

    rows = list(csv.DictReader(io.StringIO(Path("table.csv").read_text())))
    truth, runs = np.repeat(LABELS, 15), [f"out/dynamic-seed{seed}" for seed in (0, 1)]
    given = [[it["label"] for it in capskit.predict(run, x[4:], each_window=True)] for run in runs]
    kappas = [cohen_kappa_score(truth, each) for each in given]
    f1 = [100 * f1_score(truth, each, average="macro") for each in given]
    assert float(rows[0]["kappa mean"]) == pytest.approx(np.mean(kappas), abs=1e-3)
    assert float(rows[0]["macro F1 (%) sd"]) == pytest.approx(np.std(f1, ddof=1), abs=0.01)
    assert rows[3]["recall of =1+1 (%) mean"] == "100.00"
    for name, escaped in (
        ("table.md", r"a\_b\|&lt;i&gt;&amp;%"),
        ("table.tex", r"a\_b\textbar{}\textless{}i\textgreater{}\&\%"),
    ):
        assert command(*line, "--resume", "--table", name)[0] == 0
        assert escaped in Path(name).read_text()
        assert "at -30 dB" in Path(name).read_text()


@pytest.mark.parametrize(
    ("column", "control"), [("text", "tf-idf"), ("size", "trees"), ("size,kind,text", "trees")]
)
def test_texts_and_tables_have_their_own_classical_control(column, control):
    rng = np.random.default_rng(0)
    rows = [
        f"{at % 2 + rng.random() / 2},{'xyz'[at % 3]},a {['good', 'bad'][at % 2]} {at},{at % 2}"
        for at in range(100)
    ]
    Path("rows.csv").write_text("\n".join(["size,kind,text,label", *rows]))
    options = {"input_column": column, "seeds": 2, "epochs": 1}
    result = capskit.compare("rows.csv", **options)
    assert result["models"][control]["by_seed"] == [1, 1]
    with pytest.raises(capskit.CapskitError, match="for signals and images"):
        capskit.compare("rows.csv", noise=[10], **options)
