"""What the report says, and when it cannot."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from samples import TINY, draw_bars
from sklearn.metrics import confusion_matrix
from torch.testing import assert_close

import capskit
from capskit import CapskitError, Capsules
from capskit.nn import CapsuleConv2d
from capskit.reporting.findings import activity, classes, routes
from capskit.reporting.findings.couplings import coupling_entropy, trace
from capskit.reporting.report_data import ReportData
from capskit.routing import DynamicRouting

FIGURES = {
    "compact": "learning_curves confusion_matrix recall_and_precision reconstructions pose_sweep "
    "routing",
    "compact 200 classes": "confusion_matrix recall_and_precision mistakes capsule_activity",
    "matrix-small": "parse_tree capsule_activity",
    "sequence": "routing mistakes",
    "sequence text": "routing mistakes",
    "scae": "templates part_by_part objects clusters",
    "parts": "prior_samples fast_and_slow",
    "constellation": "objects",
}


@pytest.mark.parametrize("kind", FIGURES)
def test_each_figure_is_drawn(kind, run_of):
    assert set(" ".join(FIGURES.values()).split()) == set(capskit.plot.__all__)
    for name in FIGURES[kind].split():
        figure = getattr(capskit.plot, name)(run_of(kind))
        assert isinstance(figure, Figure)
        figure.savefig(pixels := io.BytesIO(), format="raw", dpi=30)
        assert len(set(pixels.getvalue())) > 3, name


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("pose_sweep", "cnn", "no decoder"),
        ("routing", "cnn", "no routing"),
        ("parse_tree", "compact", "two routed layers"),
        ("templates", "compact", "no templates"),
        ("confusion_matrix", "scae", "a classifier"),
    ],
)
def test_a_figure_that_a_model_lacks(name, kind, message, run_of):
    with pytest.raises(CapskitError, match=message):
        getattr(capskit.plot, name)(run_of(kind))


def test_a_label_is_no_formula():
    images, labels = draw_bars(30, 0)
    capskit.train((images, [rf"$\nonsense{n}$" for n in labels]), out="run", epochs=1, set=TINY)
    (figure := capskit.plot.confusion_matrix("run")).savefig("matrix.png")
    assert figure.axes[0].get_xticklabels()[0].get_text() == r"\$\nonsense10\$"


def test_confusions_and_mistakes_are_those_of_predict(trained):
    images, labels = draw_bars(200, 5)
    labels = np.where(np.arange(200) % 5, labels, np.roll(labels, 1))
    evidence, answers = (
        ReportData.read(trained, (images, labels)),
        capskit.predict(trained, images, probabilities=True),
    )
    given = np.array([int(each["label"]) for each in answers])
    counts = classes.confusion(evidence).counts
    table = [[counts[true, other] for other in range(3)] for true in range(3)]
    assert table == confusion_matrix(labels, given).tolist()
    confidence = np.array([max(each["probabilities"].values()) for each in answers]) * (
        given != labels
    )
    shown = classes.mistakes(evidence)
    assert len(shown) == 16
    for group, index in zip(shown, np.argsort(-confidence, kind="stable"), strict=False):
        assert_close(group.tiles[0].values[0], torch.from_numpy(images[index]) / 255)
        assert group.title == f"true: {labels[index]}"


@pytest.mark.parametrize("leak", [False, True])
def test_uniform_couplings_have_all_the_entropy_under_windows_and_padding(leak):
    layer = CapsuleConv2d(2, 4, 3, 4, 3, 2, 1, routing=DynamicRouting(leak=leak))
    layer.weight.data *= 5

    class Grid(torch.nn.Sequential):
        def forward(self, x):
            return self[0](Capsules(x, x.norm(dim=-1)))

    poses = torch.randn(2, 5, 6, 2, 4)
    first, *later = coupling_entropy(Grid(layer), poses)["0"]
    assert first == pytest.approx(1, abs=1e-5)
    assert max(later) < 0.99
    [traced] = trace(Grid(layer), poses[:1])
    assert leak or traced.per_child(traced.couplings).sum(2).allclose(torch.tensor(1.0))


@pytest.mark.parametrize("name", ["capsnet", "compact", "matrix-small"])
def test_a_cell_lies_at_the_centre_of_what_its_capsule_sees(name):
    sizes = {"channels": "8,8", "strides": "2,2"} if name == "compact" else {"channels": 8}
    model = capskit.create_model(name, input_shape=(1, 56, 64), num_classes=2, **sizes).eval()
    x = torch.rand(8, 1, 56, 64, requires_grad=True)
    pose = model.primary(model.stem(model.prepare(x))).pose
    cell = pose.shape[1] // 2, pose.shape[2] // 2
    pose[:, *cell].sum().backward()
    seen = x.grad.abs().sum((0, 1)).nonzero()
    centre = (seen.amin(0) + seen.amax(0) + 1) / 2 / torch.tensor([56, 64])
    axes = routes._first_axes(model, x, pose.shape[1:3])
    found = [axis.first + at * axis.step for axis, at in zip(axes, cell, strict=True)]
    assert found == pytest.approx(centre.tolist(), abs=1e-6)


def test_the_parse_tree_follows_the_strongest_children(run_of):
    evidence = ReportData.read(run_of("matrix-small"))
    root, last = routes.explain(evidence, 0).tree, trace(evidence.model, evidence.inputs(1))[-1]
    assert root.name == evidence.guess(0)
    sent = last.couplings[-1, 0, :, evidence.scores(0).argmax()] * last.children.flatten()
    expected = (sent / sent.sum()).topk(3).values.tolist()
    assert [child.share for child in root.children] == pytest.approx(expected)
    for child in root.children:
        for part in child.children:
            margins = np.subtract(part.box, child.box) * [1, 1, -1, -1]
            assert (margins >= 0).all()
            assert margins.any()


def test_a_silenced_capsule_is_dead(trained):
    evidence = ReportData.read(trained)
    assert not any(layer.dead for layer in activity.activity(evidence))
    evidence.model.primary.norm.weight[8:] = evidence.model.primary.norm.bias[8:] = 0
    assert activity.activity(evidence)[0].dead == ["1"]


def test_a_model_alone_asks_for_data(trained, bars, command):
    shutil.copy(trained / "model.safetensors", ".")
    status, _, err = command("report", "model.safetensors")
    assert (status, "--data" in err) == (2, True)
    status, out, _ = command("report", "model.safetensors", "--data", bars, "--json")
    assert (status, json.loads(out)) == (0, {"path": "report.html"})
    assert "of 30 test examples" in Path("report.html").read_text()
    assert ".html" in command("report", trained, "--out", "model.safetensors")[2]
    assert "Choose another --out" in command("report", trained, "--out", "no/such.html")[2]


def test_the_remains_of_a_killed_run(trained, run_of):
    shutil.copytree(trained, "run")
    with open("run/metrics.jsonl", "a") as file:
        file.write('{"split": "tr')
    assert "validation examples" in Path(capskit.report("run")["path"]).read_text()
    shutil.copy(run_of("compact stacked") / "validation.safetensors", "run")
    page = Path(capskit.report("run")["path"]).read_text()
    assert "not those of this model" in page
    assert ('id="classes"' in page, 'id="poses"' in page) == (False, True)
    Path("run/validation.safetensors").write_bytes(b"cut")
    assert "truncated" in Path(capskit.report("run")["path"]).read_text()


def test_the_page_repeats_warnings_about_its_data(trained):
    images, labels = draw_bars(30, 0)
    page = Path(
        capskit.report(trained, data=(images, labels % 10), out="page.html")["path"]
    ).read_text()
    assert "labels that the model lacks" in page
    assert "were used in training or validation" in page


def test_several_labels_count_what_was_missed(run_of):
    evidence = ReportData.read(run_of("compact several labels"))
    found, scored = classes.confusion(evidence), evidence.sample.scored
    for at in range(4):
        assert found.counts[at, 4] == (scored.labels & ~scored.guesses)[:, at].sum()
        assert found.counts[at, at] + found.counts[at, 4] == found.sizes[at]


def test_the_steps_of_a_long_signal_are_merged():
    data = np.random.default_rng(0).normal(size=(8, 5000)), np.arange(8) % 2
    capskit.train(data, out="run", epochs=1, set={"preset": "classic"})
    [layer] = routes.explain(ReportData.read("run"), 0).layers
    assert layer.parents[0].shares.shape == (3, 1, 500)
    assert layer.columns == pytest.approx(np.linspace(0, 1, 501))


def test_the_largest_decoder_fits():
    data = np.random.default_rng(0).integers(0, 255, (30, 64, 64, 3), "u1"), np.arange(30) % 3
    settings = {"channels": 2, "primary_types": 1, "validation": 0.5}
    capskit.train(data, model="capsnet", out="run", epochs=1, set=settings)
    page = Path(capskit.report("run")["path"])
    assert page.stat().st_size < 10**7
    assert "coarser copy" in page.read_text()
