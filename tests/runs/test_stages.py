"""The loop on a model that it has never heard of: two stages, cached features, dropout, a fit."""

import dataclasses
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from samples import TINY_SCAE, assert_same_run
from torch import nn

import capskit
from capskit.models import registry
from capskit.models.autoencoders import pseudo_labels
from capskit.models.base import Model, Output, Stage
from capskit.models.recipe import Recipe
from capskit.runs.storage.state import RunState
from capskit.runs.training import loop
from capskit.runs.training.features import FeatureCache


@dataclasses.dataclass(frozen=True)
class Config:
    width: int = 6


@pytest.fixture
def events(monkeypatch):
    events = []

    class TwoStages(Model):
        default_config, recipe = Config(), Recipe(lr=0.02, batch_size=15)
        fit_examples = 1000

        def __init__(self, config, task):
            super().__init__(config, task)
            self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(144, config.width), nn.Dropout())
            self.head = nn.Linear(config.width, len(task.classes))
            self.register_buffer("examples", torch.tensor(0))

        def forward(self, x, target=None):
            logits = self.head(self.encoder(x))
            return Output(logits.softmax(1), loss=F.cross_entropy(logits, target))

        def stages(self, recipe):
            def whole(batch):
                events.append("whole")
                return self(*batch).loss

            def head(batch):
                events.append("head")
                return F.cross_entropy(self.head(batch.x), batch.target)

            return [
                Stage(whole, lambda: recipe.optimiser_for(self.parameters())),
                Stage(head, lambda: recipe.optimiser_for(self.head.parameters()), 3, self.encoder),
            ]

        def set_progress(self, progress):
            events.append(progress)

        def finish(self, batches):
            self.examples += sum(len(batch.x) for batch in batches)

    monkeypatch.setitem(registry.MODELS, "two-stages", TwoStages)
    return events


@pytest.mark.parametrize("minutes", [None, 1000])
def test_stages_share_the_budget_and_the_fit_is_saved(minutes, bars, events):
    capskit.train(bars, model="two-stages", out="run", epochs=4, minutes=minutes)
    assert events[1::2] == ["whole"] * 9 + ["head"] * 27
    assert events[::2] == pytest.approx([(step + 0.5) / 36 for step in range(36)])
    assert capskit.load("run").examples == 135


@pytest.mark.parametrize("step", [5, 10, 11, 30])
def test_any_stage_resumes(step, bars, events, monkeypatch):
    def crash(progress):
        if progress.step == step:
            raise InterruptedError

    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    capskit.train(bars, model="two-stages", out="unbroken", epochs=4)
    with pytest.raises(InterruptedError):
        capskit.train(bars, model="two-stages", out="run", epochs=4, progress=crash)
    capskit.train(bars, out="run", resume=True)
    assert_same_run(Path("run"), Path("unbroken"))


def test_a_stages_own_targets_are_saved_and_not_made_again(bars, monkeypatch):
    def crash(progress):
        if progress.done > 0.9:  # the parts have moved on since the graph was made
            raise InterruptedError

    options = {"model": "scae", "epochs": 3, "clusters": 3}
    options["set"] = TINY_SCAE | {"part_share": 0.3, "object_share": 0.2}
    monkeypatch.setattr(loop, "SAVE_EVERY_SECONDS", 0)
    capskit.train(bars, out="unbroken", **options)
    with pytest.raises(InterruptedError):
        capskit.train(bars, out="run", progress=crash, **options)
    assert len(RunState.read(Path("run")).targets.unique()) == 3
    for name in ("find_groups", "improve_groups"):
        monkeypatch.setattr(pseudo_labels, name, lambda *_: pytest.fail("the graph was made again"))
    capskit.train(bars, out="run", resume=True)
    assert_same_run(Path("run"), Path("unbroken"))


@pytest.mark.parametrize(
    ("model", "settings"),
    [("scae", TINY_SCAE | {"object_share": 0.2}), ("cnn-clusterer", {"batch_size": 16})],
)
def test_the_groups_are_found_once_and_renewed_for_each_later_round(
    model, settings, bars, monkeypatch
):
    calls = []

    def noting(name):
        make = getattr(pseudo_labels, name)
        return lambda *arguments: calls.append(name) or make(*arguments)

    for name in ("find_groups", "improve_groups"):
        monkeypatch.setattr(pseudo_labels, name, noting(name))
    capskit.train(bars, model=model, clusters=3, epochs=2, set=settings | {"rounds": 3}, out="run")
    assert calls == ["find_groups", "improve_groups", "improve_groups"]


def test_a_longer_budget_reopens_the_first_stage(bars, events):
    capskit.train(bars, model="two-stages", out="run", epochs=1)
    events.clear()
    capskit.train(bars, out="run", epochs=8, resume=True)
    assert events[1::2] == ["whole"] * 9 + ["head"] * 54


def test_features_are_computed_on_first_use_and_once():
    asked = []
    cache = FeatureCache(lambda indices: asked.append(indices.tolist()) or 2 * indices[:, None], 9)
    assert cache(torch.tensor([4, 1])).tolist() == [[8], [2]]
    assert cache(torch.tensor([1, 0, 4])).tolist() == [[2], [0], [8]]
    assert asked == [[4, 1], [0]]
