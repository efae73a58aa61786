"""Does slow inference improve on the encoder, and does the encoder learn from it?"""

import math
import time
from typing import Any, cast

import torch
from torch import Tensor

from capskit.core.task import Augmentation
from capskit.experiments.trial import Experiment, Trial
from capskit.inputs import distortions
from capskit.models.autoencoders.base import Slow
from capskit.models.autoencoders.parts import Parts
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device

TRAININGS: dict[str, dict[str, object]] = {"plain": {}, "alternating": {"teach_every": 4}}
_ROTATION = 45  # degrees; training rotates nothing


def _run(trial: Trial) -> dict[str, Any]:
    results = {}
    for name, settings in TRAININGS.items():
        results[name] = trial.train(name, "parts", settings)
        model, examples = trial.held_out(name)
        turned = distortions.moved(examples, Augmentation(rotate=_ROTATION), 0, fully=True)
        for key, each in {"held_out": examples, "rotated": turned}.items():
            images = each.batch(slice(None)).x.to(choose_device(trial.device))
            results[name][key] = _compare(cast(Parts, model), images)
    return {"inference": results}


def _compare(model: Parts, images: Tensor) -> dict[str, float]:
    """Squared errors per pixel, of all images and of the tenth that the encoder explains worst."""

    def errors(some: Tensor, slow: Slow) -> tuple[Tensor, float]:
        began = time.perf_counter()
        batches = some.split(model.objective.batch_size)
        drawn = torch.cat([model.reconstruct(each, slow) for each in batches])
        each_ms = 1000 * (time.perf_counter() - began) / len(some)
        return (drawn - model.prepare(some)).square().mean((1, 2, 3)), each_ms

    fast, fast_ms = errors(images, "never")
    worst = fast.topk(math.ceil(len(images) / 10)).indices
    slow, slow_ms = errors(images[worst], "always")
    return {
        "fast": float(fast.mean()),
        "worst_tenth_fast": float(fast[worst].mean()),
        "worst_tenth_slow": float(slow.mean()),
        "reduction": float(1 - slow.mean() / fast[worst].mean().clamp_min(1e-12)),
        "fast_ms": fast_ms,
        "slow_ms": slow_ms,
    }


FAST_SLOW = Experiment(
    _run,
    "mnist",
    Budget(minutes=10),
    published={"source": "no figures; the idea was proposed but not tried"},
    departures="nothing to depart from; the nearest method is the VAE+SVI+KL baseline of Kim et "
    "al. 2018, which also trains the generator on the refined latents",
)
