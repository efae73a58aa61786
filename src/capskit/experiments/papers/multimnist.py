"""Can a model name two digits that overlap, and redraw each? Sabour et al. 2017, section 6.

Each digit is padded by 4 pixels and shifted by up to 4, a digit of another class is added, and the
sum is clipped. The training pairs are made anew in every batch. The two highest scores are the
answer, which is right only if both classes are.
"""

from typing import Any

import torch

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.core.task import Augmentation
from capskit.data import order
from capskit.data.examples import Examples
from capskit.experiments.papers.slow_pairs import best_explaining_pair
from capskit.experiments.splits import digit_splits, margin_for
from capskit.experiments.trial import Experiment, Trial
from capskit.inputs import distortions
from capskit.inputs.tiles import Gallery, Group, grid_tile
from capskit.models.base import Model
from capskit.models.classifiers.capsule_classifier import CapsuleClassifier
from capskit.models.overlay import pairs_within
from capskit.reporting.figures.galleries import gallery
from capskit.runs.budget import Budget

_SHIFT = 4
_SHARED = {
    "channels": (32, 48, 48, 96, 96, 96, 96),
    "strides": (2, 1, 1, 2, 1, 1, 1),
    "overlay": True,
    "optimiser": "muon",
    "lr": 0.007,
    "batch_size": 128,
}
_DECODER = {"decoder_hidden": (256,), "decoder_side": 36, "reconstruction_weight": 0.005}
MODELS: dict[str, dict[str, object]] = {
    "compact": {**_SHARED, **_DECODER, "primary_types": 12},
    "cnn": {**_SHARED, "hidden": 512},
}
_POOL, _SHOWN = 500, 12  # images among which partners are drawn; and pairs in the figure
_INKS = torch.tensor([[1, 0.25, 0.15], [0, 0.75, 0.85]])  # they add up to white


def overlaid(singles: Examples, shifts: Augmentation, seed: int) -> Examples:
    """A fixed set: each image once, under another of a different class, each shifted on its own."""
    moved = distortions.moved(order.shuffled(singles, seed), shifts, seed)
    generator = torch.Generator().manual_seed(seed)
    pools = torch.arange(len(moved)).tensor_split(max(1, len(moved) // _POOL))
    pairs = [pairs_within(moved.batch(each), generator) for each in pools]
    flags = torch.cat([each.flags(len(singles.classes)) for each in pairs])
    if (flags.sum(1) != 2).any():
        raise CapskitError("To be overlaid, the images of each split need two classes or more.")
    images = torch.cat([each.x for each in pairs])
    return Examples(images, flags, singles.classes, objective="multi_label")


def _run(trial: Trial) -> dict[str, Any]:
    margin = margin_for(splits := digit_splits(trial), _SHIFT)
    splits = {name: distortions.padded(each, margin) for name, each in splits.items()}
    shifts = Augmentation(shift=margin / min(splits["train"].shape[1:]), whole_pixels=True)
    splits |= {name: overlaid(splits[name], shifts, 0) for name in ("validation", "test")}
    trial, models = trial.on(splits), {}
    for name, own in MODELS.items():
        result = trial.train(name, name, own | settings.flatten(shifts))
        models[name] = {"both_right": result["accuracy"], **trial.cost(name)}
    slowly = _right_after_slow_inference(*trial.held_out("compact"))
    models = {"compact": models["compact"], "compact-slow": {"both_right": slowly}, **models}
    figure = trial.save(gallery(_redrawn(trial)), "multimnist.png")
    return {"shift": margin, "examples": len(splits["test"]), "models": models, "figure": figure}


def _right_after_slow_inference(model: Model, examples: Examples) -> float:
    assert isinstance(model, CapsuleClassifier)
    right = [
        flags.gather(1, best_explaining_pair(model, x)).all(1)
        for x, flags in examples.batches(_POOL, next(model.parameters()).device)
    ]
    return float(torch.cat(right).float().mean())


@torch.no_grad()
def _redrawn(trial: Trial) -> Gallery:
    """The first test images, each beside what its two longest capsules draw."""
    model, examples = trial.held_out("compact")
    assert isinstance(model, CapsuleClassifier)
    assert model.decoder is not None
    x, flags = examples.batch(slice(_SHOWN))
    output = model.cpu()(x)
    longest = output.scores.topk(2).indices
    drawn = torch.stack([model.decoder(output.pose, each).mean(1) for each in longest.T])
    coloured = torch.einsum("kbyx,kc->bcyx", drawn, _INKS)

    groups = Gallery()
    for image, true, both, given in zip(x, flags, coloured, longest.tolist(), strict=True):
        truth = " and ".join(model.classes[at] for at in true.nonzero()[:, 0])
        red, blue = (model.classes[at] for at in given)
        tiles = [grid_tile(image, f"true {truth}"), grid_tile(both, f"red {red}, blue {blue}")]
        groups.append(Group("", tiles))
    return groups


MULTIMNIST = Experiment(
    _run,
    "mnist",
    Budget(minutes=60),
    published={
        "models": {"capsnet": {"both_right": 0.948}, "cnn": {"both_right": 0.919}},
        "source": "Sabour, Frosst and Hinton 2017, with shifts of up to 4",
    },
    departures="a deeper compact in place of capsnet, and a cnn on the same stem; a far shorter "
    "run, with Muon; partners come from the same batch; one test pair for each test digit, and "
    "not 1,000",
)
