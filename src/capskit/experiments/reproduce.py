"""Named recipes whose results stand beside published ones."""

import time
from collections.abc import Callable
from typing import Any

from capskit.core.errors import unknown_name
from capskit.data.sources import Source, read_training_data
from capskit.experiments import constellations, fast_slow, mnist, viewpoints
from capskit.experiments.info import machine
from capskit.experiments.trial import Trial, claim
from capskit.runs.budget import Budget
from capskit.runs.loop import Progress
from capskit.runs.start import checked_seed

EXPERIMENTS = {
    "capsnet-mnist": mnist.CAPSNET,
    "compact-mnist": mnist.COMPACT,
    "matrix-mnist": mnist.MATRIX,
    "viewpoints": viewpoints.VIEWPOINTS,
    "constellations": constellations.CONSTELLATIONS,
    "fast-slow": fast_slow.FAST_SLOW,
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
    """Runs a named recipe, and gives its results with the `published` ones and the `departures`.

    `data` replaces the recipe's data, and `epochs` or `minutes` the budget of each of its runs.
    They get a folder each in `out`.
    """
    if name not in EXPERIMENTS:
        raise unknown_name("recipe", name, EXPERIMENTS)
    experiment, budget, seed = EXPERIMENTS[name], Budget.of(epochs, minutes), checked_seed(seed)
    source, started = experiment.data if data is None else data, time.monotonic()
    splits = read_training_data(source)
    with claim(out, name, budget, experiment.budget, seed, resume) as (root, budget, seed):
        result = experiment.run(Trial(str(source), splits, root, budget, seed, device, progress))
    return {
        "name": name,
        "data": str(source),
        "budget": str(budget),
        **result,
        "seconds": round(time.monotonic() - started, 1),
        "published": {"data": experiment.data, **experiment.published},
        "departures": experiment.departures,
        "machine": machine(),
    }
