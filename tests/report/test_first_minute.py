"""What a student can do before training anything, and the parts of the page that once misled."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from samples import TINY, draw_bars

import capskit
from capskit.nn import CapsuleLinear
from capskit.reporting.report_data import ReportData
from capskit.routing import DynamicRouting, EMRouting
from capskit.runs.storage import folder

SEVEN = Path(__file__).parents[2] / "docs/images/seven.png"


def test_the_trained_models_work_at_once_and_are_small(command):
    files = [path for name in folder.TRAINED for path in folder.located(name).iterdir()]
    assert sum(path.stat().st_size for path in files) < 6e6
    assert [capskit.predict(name, SEVEN)[0]["label"] for name in folder.TRAINED[:2]] == ["7", "7"]
    status, out, _ = command("report", "mnist-compact", "--json")
    assert (status, json.loads(out)) == (0, {"path": "mnist-compact.html"})
    assert 'id="poses"' in Path("mnist-compact.html").read_text()
    for name in folder.TRAINED:
        assert not ReportData.read(name).notes


def test_a_folder_wins_over_a_trained_model():
    capskit.save(capskit.create_model("cnn", input_shape=(1, 8, 8), num_classes=3), "mnist-compact")
    assert len(capskit.load("mnist-compact").classes) == 3


def test_set_changes_a_loaded_model(command):
    usual, once = capskit.load("mnist-matrix"), capskit.load("mnist-matrix", set={"iterations": 1})
    scores = [model(**model.preprocess(SEVEN)).scores[0] for model in (usual, once)]
    assert not torch.allclose(*scores, atol=1e-3)
    out = command("predict", "mnist-matrix", SEVEN, "--set", "iterations=1", "--json")[1]
    assert list(json.loads(out)["scores"].values()) == pytest.approx(scores[1].tolist(), abs=1e-5)
    data = np.zeros((4, 28, 28), np.uint8), np.arange(4)
    losses = [
        capskit.evaluate(usual, data, set=it)["metrics"]["loss"] for it in ({}, {"iterations": 1})
    ]
    assert losses[0] != losses[1]
    assert (
        "not those of this model" in ReportData.read("mnist-matrix", set={"iterations": 1}).notes[1]
    )
    for shapes in ({"class_dim": 8}, {"primary_types": 4000}):
        with pytest.raises(capskit.CapskitError, match="would need other weights"):
            capskit.load("mnist-compact", set=shapes)
    with pytest.raises(capskit.CapskitError, match="other settings"):
        capskit.predict("mnist-matrix", SEVEN, novelty=True, set={"iterations": 1})
    usual.class_capsules.routing = EMRouting(iterations=1)
    with pytest.raises(capskit.CapskitError, match="not those that its config builds"):
        capskit.predict(usual, SEVEN, set={"last_margin": 0.5})
    with pytest.raises(capskit.CapskitError, match="Did you mean 'iterations'"):
        capskit.load("mnist-compact", set={"iteration": 1})


def test_a_new_routing_takes_effect_or_is_refused():
    layer, poses = CapsuleLinear(6, 4, 3, 4), torch.randn(2, 6, 4)
    once = CapsuleLinear(6, 4, 3, 4, routing=DynamicRouting(iterations=1))
    once.load_state_dict(layer.state_dict())
    assert not torch.allclose(layer(poses).pose, once(poses).pose)
    layer.routing = DynamicRouting(iterations=1)
    assert torch.equal(layer(poses).pose, once(poses).pose)
    with pytest.raises(capskit.CapskitError, match="differ in the weights that they learn"):
        layer.routing = EMRouting()
    layer = CapsuleLinear(6, 4, 3, 4, routing=EMRouting())
    learned = list(layer.requires_grad_(False).parameters())
    layer.routing = EMRouting(iterations=1)
    assert list(map(id, layer.parameters())) == list(map(id, learned))
    assert not any(each.requires_grad for each in learned)


def test_plots_take_what_predict_takes(run_of):
    assert len(capskit.plot.pose_sweep("mnist-compact", SEVEN).axes) == 16 * 11
    assert capskit.plot.routing(
        run_of("sequence text"), ["a good film", "a bad one"], example=1
    ).axes


def test_a_fresh_jupyter_kernel_shows_figures_and_training():
    from jupyter_client.manager import start_new_kernel

    manager, client = start_new_kernel()
    messages = []
    code = "import capskit; capskit.train('digits', epochs=1); capskit.plot.templates('mnist-scae')"
    try:
        client.execute_interactive(
            code, output_hook=lambda it: messages.append(it["content"]), timeout=300
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert "Training compact" in "".join(
        it["text"] for it in messages if it.get("name") == "stdout"
    )
    assert any("image/png" in each.get("data", {}) for each in messages)


def test_answers_are_shown_and_ranked_by_probability(run_of, visit):
    page, report_data = visit(run := run_of("compact 200 classes")), ReportData.read(run)
    captions = page.locator("#mistakes .gallery figcaption").all_inner_texts()
    scored, objective = report_data.sample.scored, report_data.model.objective
    chances = (
        objective.probabilities(scored.scores).amax(1)[~scored.right].sort(descending=True).values
    )
    assert [each[-5:-1] for each in captions] == [f"{each:.2f}" for each in chances[:16]]
    assert f"{objective.metrics(scored)[1]['calibration_error']:.3f}" in page.inner_text(
        "#probabilities"
    )


def test_no_place_sends_both_most_and_least(visit):
    page, sentences = visit("mnist-matrix", width=390), []
    for choice in page.locator("#routing .picker label").all()[:5]:
        choice.click()
        sentences += page.locator(".feeders").all_inner_texts()
    found = [re.match(r"Most from (.*?) \(.*Least from (.*) \(", each) for each in sentences]
    assert any(found)
    assert all(each[2] != each[1] for each in found if each)
    assert page.locator(".scroll:has(.tree) + .cue").inner_text().startswith("Scroll sideways")


@pytest.mark.parametrize("targets", [1, 2])
def test_regression_names_its_largest_errors(targets, visit):
    x, y = draw_bars(60, 0)[0], np.random.default_rng(0).normal(size=(60, targets))
    capskit.train((x, y), task="regression", epochs=1, set=TINY | {"validation": 0.5}, out="run")
    page = visit("run")
    first = page.locator("#errors tr").nth(1)
    row, cells = (
        int(first.locator("th").inner_text().split(":")[1]),
        first.locator("td").all_inner_texts(),
    )
    given = np.ravel(capskit.predict("run", x[row : row + 1])[0]["value"])
    assert list(map(float, cells)) == pytest.approx(np.stack([y[row], given], 1).ravel(), abs=1e-3)
    assert page.locator("#routing").count() == (targets > 1)
    assert re.match(
        "predicted target.*; true ", page.locator("#evidence figcaption").first.inner_text()
    )


def test_evidence_marks_unknown_words(run_of, visit):
    page = visit(run_of("sequence text"), data=(["a good zebra", "a bad film"], ["up", "down"]))
    assert page.locator("#evidence .unknown").all_inner_texts() == ["zebra"]


@pytest.mark.parametrize("width", [1280, 390])
def test_the_scene_has_one_tab_stop_and_keeps_its_choice(width, run_of, visit):
    model = capskit.load(run_of("geometric"))
    model.threshold.zero_()  # so that a model which has hardly trained finds some objects
    page = visit(model, width=width, data=draw_bars(12, 1))
    marked, found, missed = map(
        int, page.locator("#found tr").nth(1).locator("td").all_inner_texts()[1:4]
    )
    assert marked == found + missed > 0
    page.locator("#scenes .picker input").first.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert " scores " in page.inner_text("#scenes .readout")
    page.keyboard.press("ArrowDown")
    assert re.search(
        r"It gives \d+% of itself to the object “\w", page.inner_text("#scenes .readout")
    )
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.name") == "turn"
    assert page.locator("#scenes tr.chosen").count() == 1

    slider = page.locator("#scenes [name=step]")
    slider.scroll_into_view_if_needed()
    box, values = slider.bounding_box(), []
    page.mouse.move(box["x"] + box["width"] - 4, box["y"] + box["height"] / 2)
    page.mouse.down()
    for share in np.linspace(1, 0, 12):
        page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
        values.append(int(slider.input_value()))
        assert slider.bounding_box() == box
    page.mouse.up()
    assert (values, values[-1]) == (sorted(values, reverse=True), 0)
