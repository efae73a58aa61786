"""What a reader asks of the page, step by step in a real browser."""

import re

import numpy as np
import pytest
import torch
from samples import TINY_SEQUENCE, metrics_of
from sklearn.metrics import auc, roc_auc_score

import capskit
from capskit.models import configs
from capskit.reporting.figures import charts
from capskit.reporting.findings import routes
from capskit.reporting.findings.reliability import reliability
from capskit.reporting.report_data import ReportData


def first_example(run):
    report_data = ReportData.read(run)
    return report_data, next(iter(report_data.examples_to_show(14, 4)))


def test_a_signal_has_a_time_axis_and_names_the_steps_that_feed_the_answer(run_of, visit):
    page, (report_data, example) = visit(run_of("sequence")), first_example(run_of("sequence"))
    [layer] = routes.explain(report_data, example).layers
    steps = report_data.input(example).shape[1]
    shares, parent = layer.parents[0].shares[-1, 0], page.locator(".parents figure").first
    ticks = parent.locator(".axis span").all_inner_texts()
    assert (ticks[0], ticks[-1]) == ("step 1", str(steps))
    heights = parent.locator(".bars span").evaluate_all("all => all.map(bar => bar.style.height)")
    expected = (100 * shares / (1 + layer.reach)).tolist()
    assert [float(each[:-1]) for each in heights] == pytest.approx(expected, abs=0.5)
    named = re.match(r"Most from step (\d+)", parent.locator(".feeders").inner_text())
    assert shares[int(named[1]) - 1] == pytest.approx(shares.max().item(), abs=0.011)
    assert "--set hidden_capsules" in page.inner_text("#routing")


def test_each_stage_has_a_chart_of_its_own_loss(run_of, visit):
    images = visit(run := run_of("scae")).locator("#learning img")
    titles = images.evaluate_all("all => all.map(image => image.alt)")
    assert titles[:2] == ["loss: parts by epoch", "loss: objects by epoch"]
    records = ReportData.read(run).records
    training, validation = charts.curves(records, ["loss: objects"]).axes[0].lines
    assert validation.get_ydata()[-1] == metrics_of(run, "validation")[-1]["stage_loss"]
    assert validation.get_ydata()[-1] == pytest.approx(training.get_ydata()[-1], rel=0.5)
    marks = charts.curves(records, ["squared_error"]).axes[0].texts
    assert [each.get_text().strip() for each in marks] == ["parts", "objects"]


def test_a_pose_stays_square_in_a_low_window_and_agrees_with_its_slider_after_back(run_of, visit):
    page = visit(run_of("compact"))
    page.set_viewport_size({"width": 1200, "height": 625})
    canvas, slider = page.locator("#poses .view canvas"), page.get_by_label("Dimension 2")
    assert canvas.bounding_box()["height"] == pytest.approx(canvas.bounding_box()["width"], abs=1)
    pictures = {}
    for key in ("Home", "End"):
        pictures[slider.input_value()] = canvas.evaluate("canvas => canvas.toDataURL()")
        slider.press(key)
    pictures[slider.input_value()] = canvas.evaluate("canvas => canvas.toDataURL()")
    assert len(set(pictures.values())) == 3
    page.goto("about:blank")
    page.go_back()
    assert canvas.evaluate("canvas => canvas.toDataURL()") == pictures[slider.input_value()]


def test_the_worst_class_is_marked_and_every_cell_leads_to_its_examples(visit):
    texts = [f"film number {n} is {n % 4}" for n in range(600)]
    labels = np.random.default_rng(0).choice(list("abcd"), 600, p=[0.4, 0.3, 0.25, 0.05])
    settings = TINY_SEQUENCE | {"validation": 0.5}
    result = capskit.train((texts, labels), out="run", epochs=1, set=settings)
    page, recalls = visit("run"), result["metrics"]["recall"]
    worst = page.locator("#classes .worst")
    assert recalls[name := worst.locator("bdi").inner_text()] == min(recalls.values())
    worst.get_by_text("lowest recall").click()
    examples = page.locator(":target q").all_inner_texts()
    assert {labels[texts.index(each)] for each in examples} == {name}
    counts = page.locator(".confusion .wrong").all_inner_texts()
    assert page.locator(".confusion a").count() == sum(map(bool, counts)) >= 3
    page.locator(".confusion a").last.click()
    assert f"({[*filter(None, counts)][-1]} in all)" in page.inner_text(":target .title")


def test_raising_the_least_presence_keeps_the_parts_so_captioned_and_the_place(run_of, visit):
    page = visit(run_of("scae"))
    threshold, captions = page.get_by_label("Least presence"), page.locator(".layers figcaption")
    threshold.fill("0")
    listed = captions.all_inner_texts()
    assert all(re.fullmatch(r"part \d, presence [01]\.\d\d", each) for each in listed)
    page.locator("[name=count]").fill("2")
    height = page.evaluate("document.body.scrollHeight")
    for least in [*(each[-4:] for each in listed), "1.00"]:
        threshold.fill(f"{float(least):g}")
        assert captions.all_inner_texts() == [each for each in listed if each[-4:] >= least]
    assert page.evaluate("document.body.scrollHeight") == height
    threshold.fill("0")
    assert page.locator("[name=count]").input_value() == "2"
    assert re.search(r"Cluster \d has \d+ example", page.inner_text("#clusters"))


def test_the_first_iteration_shows_its_own_activations(run_of, visit):
    page, (report_data, example) = visit(run_of("compact")), first_example(run_of("compact"))
    shape, model = report_data.model.task.input_shape, report_data.model
    options = {**configs.describe(model.config), "iterations": 1}
    once = capskit.create_model("compact", input_shape=shape, num_classes=3, **options).eval()
    once.load_state_dict(model.state_dict())
    page.get_by_label("Iteration").press("Home")
    shown = page.locator(".parents .bar").all_inner_texts()
    x = report_data.input(example)
    expected = once(x).scores[0, model(x).scores[0].argsort(descending=True)]
    assert shown == [f"{each:.2f}" for each in expected]
    first = [each.activations[0] for each in routes.explain(report_data, example).layers[0].parents]
    torch.testing.assert_close(torch.tensor(first), expected)
    assert "1× is an even share" in page.inner_text(".legend")  # noqa: RUF001


def test_on_a_phone_a_tapped_text_has_its_result_in_view_and_in_words(run_of, visit):
    page = visit(run_of("sequence text"), width=375)
    page.emulate_media(forced_colors="active")
    choice = page.locator("#routing .picker label").nth(1)
    choice.evaluate("label => label.scrollIntoView({ block: 'end' })")
    choice.click()
    box = (parent := page.locator(".parents figure").first).bounding_box()
    assert 0 <= box["y"] <= box["y"] + box["height"] <= 801
    assert re.search("Most from “|All send about the same", parent.aria_snapshot())
    colours = "word => [word.style.backgroundColor, getComputedStyle(word).backgroundColor]"
    given, shown = parent.locator(".words span").first.evaluate(colours)
    assert shown == given


def test_the_roc_and_calibration_curves_are_those_of_the_probabilities(run_of, visit):
    report_data = ReportData.read(run := run_of("compact several labels"))
    assert visit(run).locator("#probabilities img").count() == 2
    found, scored = reliability(report_data), report_data.sample.scored
    chances = report_data.model.objective.probabilities(scored.scores)
    assert auc(*found.roc) == pytest.approx(roc_auc_score(scored.labels, chances, average="micro"))
    lowest = chances < (chances.min() * 10).ceil() / 10
    assert found.calibration.up[0] == pytest.approx(scored.labels[lowest].float().mean().item())
