"""Do capsules stand up to white-box attacks? Hinton, Sabour and Frosst 2018, section 6.

The attack lowers the true class's lead in log score. The capsules' own hinge loss has no gradient
where it is satisfied, and would make them look robust.
"""

import logging
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core import settings
from capskit.data import order
from capskit.data.examples import Examples
from capskit.experiments.splits import digit_splits
from capskit.experiments.trial import Experiment, Trial
from capskit.models.base import Model
from capskit.models.classifiers.matrix import Matrix
from capskit.reporting.figures.results import curves
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

MODELS = ("compact", "matrix-small", "cnn")
SIZES = (0.05, 0.1, 0.2)  # the most by which a pixel changes, of a range of 1
STEPS = {"fgsm": 1, "bim": 10}
_EXAMPLES, _BATCH = 500, 50
_REACH = 2.5  # how far the steps of the iterated attack could go in all, in sizes


def attack(model: Model, x: Tensor, labels: Tensor, size: float, steps: int) -> Tensor:
    """Images within `size` of `x`, moved along the sign of the gradient against their labels.

    The aim is the true class's lead in log score. A model's own hinge loss would not do: where
    it is satisfied it has no gradient, and the model would only seem robust.
    """
    changed, stride = x, size if steps <= 1 else _REACH * size / steps
    for _ in range(steps):
        changed = changed.detach().requires_grad_()
        scores = model(changed).scores.clamp_min(1e-30).log()
        true = F.one_hot(labels, scores.shape[1]).bool()
        lead = scores[true] - scores.masked_fill(true, -torch.inf).amax(1)
        [gradient] = torch.autograd.grad(lead.sum(), changed)
        changed = (changed - stride * gradient.sign()).clamp(x - size, x + size).clamp(0, 1)
    return changed.detach()


def _accuracy(model: Model, examples: Examples, size: float, steps: int) -> float:
    right = 0
    for x, labels in examples.batches(_BATCH, next(model.parameters()).device):
        scores = model(attack(model, x, labels, size, steps)).scores
        right += int((scores.argmax(1) == labels).sum())
    return right / len(examples)


def _run(trial: Trial) -> dict[str, Any]:
    trial, models, lines = trial.on(digit_splits(trial)), {}, {}
    for name in MODELS:
        trial.train(name, name, settings.flatten(Matrix.recipe.augmentation))
        model, examples = trial.held_out(name)
        examples = order.shuffled(examples, 0, _BATCH if trial.tiny else _EXAMPLES)
        log.info("Attacking %s on %d images.", name, len(examples))
        found = {"clean": _accuracy(model.requires_grad_(False), examples, 0, 0)}
        for way, steps in STEPS.items():
            attacked = [_accuracy(model, examples, size, steps) for size in SIZES]
            found |= {f"{way}_{size}": each for size, each in zip(SIZES, attacked, strict=True)}
            lines[way.upper(), name] = [found["clean"], *attacked]
        models[name] = found
    figure = trial.save(curves(lines, (0, *SIZES), "largest change of a pixel"), "adversarial.png")
    return {"examples": len(examples), "models": models, "figure": figure}


ADVERSARIAL = Experiment(
    _run,
    "mnist",
    Budget(epochs=1),
    published={
        "data": "smallnorb",
        "models": {
            "matrix": {"fgsm_0.1": 0.86, "fgsm_0.2": 0.83, "bim_0.1": 0.84, "bim_0.2": 0.75},
            "cnn": {"fgsm_0.1": 0.58, "fgsm_0.2": 0.16, "bim_0.1": 0.52, "bim_0.2": 0.12},
        },
        "source": "Hinton, Sabour and Frosst 2018, read off their plot; they give no scale for "
        "the pixels, so the sizes may not compare",
    },
    departures="other data; small models and short runs; the attack aims at the true class's lead "
    "in log score, and not at each model's loss; ten steps for BIM; up to 500 test images",
)
