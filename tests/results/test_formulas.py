"""Figures that are worked out here to spare slow imports must be those of the libraries."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics
from torch.utils.flop_counter import FlopCounterMode

import capskit
from capskit.kernels.flops import flops_of
from capskit.objectives import classes, regression
from capskit.objectives.scored import Scored


@pytest.mark.parametrize(("wrong", "count"), [(0, 1), (0, 40), (3, 40), (40, 40), (17, 10_000)])
def test_wilsons_interval(wrong, count):
    expected = binomtest(count - wrong, count).proportion_ci(method="wilson")
    assert classes.wilson_interval(wrong, count) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("average", [None, "micro", "macro"])
def test_precision_recall_and_f1(average):
    objective = capskit.create_model("cnn", input_shape=(1, 8, 8), num_classes=5).objective
    scores, labels = torch.rand(30, 5) * torch.tensor([0, 1, 1, 1, 0]), torch.randint(3, (30,))
    scored = objective.decided(Scored(scores, scores, labels, classes=objective.task.classes))
    expected = metrics.precision_recall_fscore_support(
        labels, scored.guesses, labels=range(5), average=average, zero_division=np.nan
    )
    np.testing.assert_allclose(objective.precision_recall_f1(scored, average)[:3], expected[:3])


def test_the_auc_with_ties():
    truth, chances = torch.rand(50, 3) < 0.3, torch.rand(50, 3).round(decimals=1)
    assert classes._mean_auc(truth, chances) == pytest.approx(metrics.roc_auc_score(truth, chances))


def test_the_errors_of_several_targets():
    pair = torch.randn(2, 20, 3).double() * torch.tensor([1, 10, 100])
    figures = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    expected = [each(*pair.numpy()) for each in figures]
    assert list(regression._errors(*pair).values()) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["compact", "matrix-small", "scae"])
def test_arithmetic_is_counted_as_pytorch_counts_it(name):
    model = capskit.create_model(name, input_shape=(1, 28, 28), num_classes=10).eval()
    image = torch.rand(1, 1, 28, 28)
    with capskit.backend("reference"), torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(image)
    assert flops_of(lambda: model(image)) == counter.get_total_flops() > 0


def test_training_on_a_table_leaves_out_the_slow_imports():
    np.savez("rows.npz", x=np.random.default_rng(0).normal(size=(60, 4)), y=np.arange(60) % 2)
    program = "import capskit, sys; capskit.train('rows.npz'); print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch._dynamo", "sympy", "sklearn", "scipy.stats"} & set(imported)
