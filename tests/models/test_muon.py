from pathlib import Path

import pytest
import torch
from samples import TINY, assert_same_run
from torch import nn
from torch.testing import assert_close

import capskit
from capskit.models.muon import hidden_filters
from capskit.models.recipe import Recipe


def test_a_filter_keeps_its_norm_and_moves_alike_in_strong_and_weak_directions():
    model = nn.Sequential(nn.Linear(6, 3, bias=False), nn.Linear(3, 2))
    weight, other = model[0].weight, model[1].weight
    assert hidden_filters(model) == {weight}
    recipe = Recipe(lr=1e-4, optimiser="muon")
    optimiser = recipe.optimiser_for(model.parameters(), filters=hidden_filters(model))
    weight.data = torch.eye(3, 6).roll(3, 1)
    before = weight.detach().clone(), other.detach().clone()
    weight.grad, other.grad = torch.eye(3, 6) * torch.tensor([[20.0], [5], [1]]), torch.ones(2, 3)
    optimiser.step()
    moved = (before[0] - weight).diagonal()
    assert moved.min() > moved.max() / 2 > 0
    assert_close(weight.norm(), before[0].norm())
    assert_close(before[1] - other, torch.full((2, 3), 1e-4), rtol=1e-2, atol=0)  # AdamW's step


def test_a_run_with_muon_learns_and_resumes_to_the_same_weights(bars):
    def interrupt(progress):
        if progress.step == 13:
            raise KeyboardInterrupt

    options = {"epochs": 8, "set": TINY | {"optimiser": "muon"}}
    assert capskit.train(bars, out="unbroken", **options)["accuracy"] > 0.9
    with pytest.raises(KeyboardInterrupt):
        capskit.train(bars, out="run", progress=interrupt, **options)
    capskit.train(bars, out="run", resume=True)
    assert_same_run(Path("run"), Path("unbroken"))
