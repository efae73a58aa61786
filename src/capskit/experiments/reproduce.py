"""Named recipes whose results stand beside published ones."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from capskit.core.errors import unknown_name
from capskit.data.sources import Source
from capskit.experiments.info import machine
from capskit.runs.budget import Budget
from capskit.runs.loop import Progress
from capskit.runs.train import train

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Experiment:
    model: str
    data: str
    test_examples: int
    budget: Budget
    published_accuracy: float
    source: str
    departures: str


EXPERIMENTS = {
    "capsnet-mnist": Experiment(
        model="capsnet",
        data="mnist",
        test_examples=10_000,
        budget=Budget(epochs=1),
        published_accuracy=0.9975,
        source="Sabour, Frosst and Hinton 2017; the authors' sample run is 640 epochs",
        departures="a far shorter run; smaller batches; the rate rises and then falls linearly; "
        "a higher rate, but a lower one for the primary filters; initial weights scaled to the "
        "layers; 5,000 training images held out for validation",
    ),
    "compact-mnist": Experiment(
        model="compact",
        data="mnist",
        test_examples=10_000,
        budget=Budget(minutes=5),
        published_accuracy=0.9975,
        source="Sabour, Frosst and Hinton 2017, with their much larger network",
        departures="another stem, with batch norm; a light decoder; zoom and rotation as well as "
        "shifts; AdamW; 5,000 training images held out for validation",
    ),
}


def reproduce(
    name: str,
    *,
    data: Source | None = None,
    out: Source | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    device: str = "auto",
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a named recipe, and gives what `train` gives with the `published` result.

    `data` is a local copy of the recipe's data; `epochs` or `minutes` replaces its budget.
    """
    if name not in EXPERIMENTS:
        raise unknown_name("recipe", name, EXPERIMENTS)
    experiment, budget = EXPERIMENTS[name], Budget.of(epochs, minutes)
    if budget == Budget() and not resume:
        budget = experiment.budget
    source, started = experiment.data if data is None else data, time.monotonic()
    result = train(
        source,
        model=experiment.model,
        out=out,
        epochs=budget.epochs,
        minutes=budget.minutes,
        seed=seed,
        device=device,
        resume=resume,
        progress=progress,
    )
    if (result["split"], result["examples"]) != ("test", experiment.test_examples):
        log.warning("%s is not %s, so the two figures do not compare.", source, experiment.data)
    published = {"accuracy": experiment.published_accuracy, "data": experiment.data}
    return {
        "name": name,
        "data": str(source),
        **result,
        "seconds": round(time.monotonic() - started, 1),
        "published": published | {"source": experiment.source},
        "departures": experiment.departures,
        "machine": machine(),
    }
