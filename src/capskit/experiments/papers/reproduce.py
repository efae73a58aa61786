"""Named recipes whose results stand beside published ones."""

import dataclasses
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError, option, unknown_name
from capskit.core.settings import convert_option
from capskit.core.terminal import shown_in_notebooks
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.examples import split_to_score
from capskit.data.order import shuffled
from capskit.data.readers.reading import Reading
from capskit.data.sources import Source, read_data, read_training_data
from capskit.experiments.experiment_folder import AGENDA, reserve
from capskit.experiments.info import machine
from capskit.experiments.papers import (
    ablation,
    adversarial,
    affine,
    constellations,
    faces,
    fast_slow,
    mnist,
    multimnist,
    objects,
    routings,
    segcaps,
    turned_clusters,
    viewpoints,
)
from capskit.experiments.trial import Experiment, Trial
from capskit.kernels import dispatch
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.storage.agenda import Agenda
from capskit.runs.training.loop import Progress
from capskit.runs.training.options import Seed

log = logging.getLogger(__name__)

_QUICK_EXAMPLES = 400
_NARROW_STEM: dict[str, object] = {"channels": (8, 8), "strides": (2, 2)}
_NARROW_CAPSULES = {"primary_types": 2, "decoder_hidden": (16,)}
_NARROW_MATRIX: dict[str, object] = {"channels": 4, "primary_types": 2, "conv_types": (3,)}
_NARROW_DETECTOR: dict[str, object] = {"channels": 4, "features": 16, "max_scale": 1}
_TINY_MODELS: dict[str, dict[str, object]] = {
    "capsnet": {**_NARROW_CAPSULES, "channels": 8},
    "cnn": {**_NARROW_STEM, "hidden": 16},
    "compact": {**_NARROW_STEM, **_NARROW_CAPSULES},
    "cnn-clusterer": _NARROW_STEM,
    "cnn-detector": _NARROW_DETECTOR,
    "geometric": _NARROW_DETECTOR,
    "matrix": _NARROW_MATRIX,
    "matrix-small": _NARROW_MATRIX,
    "paper-cnn": {"channels": (4,), "hidden": (16,)},
    "scae": {**_NARROW_STEM, "parts": 3, "objects": 4, "object_hidden": (8,), "code_width": 4},
    "segcaps": {"primary_dim": 2},
    "sequence": {"embedding": 8, "channels": (8,)},
    "parts": {**_NARROW_STEM, "parts": 3, "slow_steps": 5, "teach_steps": 2},
}
EXPERIMENTS = {
    "capsnet-mnist": mnist.CAPSNET,
    "compact-mnist": mnist.COMPACT,
    "matrix-mnist": mnist.MATRIX,
    "scae-mnist": mnist.SCAE,
    "scae-turned": turned_clusters.TURNED_CLUSTERS,
    "capsnet-ablation": ablation.ABLATION,
    "matrix-ablation": mnist.MATRIX_ABLATION,
    "multimnist": multimnist.MULTIMNIST,
    "affine": affine.AFFINE,
    "adversarial": adversarial.ADVERSARIAL,
    "viewpoints": viewpoints.VIEWPOINTS,
    "constellations": constellations.CONSTELLATIONS,
    "fast-slow": fast_slow.FAST_SLOW,
    "scenes": objects.SCENES,
    "cells": objects.CELLS,
    "faces": faces.FACES,
    "segcaps": segcaps.SEGCAPS,
    "routings": routings.ROUTINGS_COMPARED,
}


@shown_in_notebooks
def reproduce(
    name: str,
    *,
    data: Source | None = None,
    test: Source | None = None,
    out: Source | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    quick: bool = False,
    full: bool = False,
    seed: int | None = None,
    device: str = "auto",
    backend: str | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Runs a named recipe, and gives its results with the `published` ones and the `departures`.

    `data` replaces the recipe's data, and `epochs` or `minutes` the budget of each of its runs.
    They get a folder each in `out`. `test` gives "affine" the real affNIST. `quick` only shows that
    a recipe works: tiny models get one epoch on a few hundred examples. `full` takes the form of
    full length, with fewer departures; that needs a GPU, and we have not run it.
    """
    if name not in EXPERIMENTS:
        raise unknown_name("recipe", name, EXPERIMENTS)
    if test is not None and not EXPERIMENTS[name].takes_test:
        raise CapskitError(
            f"{name} takes no {option('test')}; it scores the test split of its {option('data')}."
        )
    if full and not EXPERIMENTS[name].full:
        having = ", ".join(key for key, each in EXPERIMENTS.items() if each.full)
        raise CapskitError(
            f"{option('full', True)} is for {having}. Give {name} more {option('epochs')} or "
            f"{option('minutes')}."
        )
    seed = convert_option("seed", seed, Seed | None)
    options = {"seed": seed, "quick": quick or None, "full": full or None}
    asked, experiment = Agenda(name, Budget.of(epochs, minutes), options), _form(name, full)
    usual = Budget(epochs=1) if quick else experiment.budget
    # These are not held against a resumed run, whose data may have moved; its digest is.
    if not (first_source := data or experiment.data) and not resume:
        raise CapskitError(
            f"{name} needs {option('data')}: {experiment.published['data']}, or the like."
        )
    sources = {"data": first_source and _findable(first_source), "test": test and _findable(test)}
    default = Agenda(name, usual, {"seed": 0, "quick": False, "full": False, **sources})
    started = time.monotonic()
    with reserve(out, name, resume) as root, dispatch.backend(backend):
        agenda = asked.resumed(root / AGENDA) if resume else asked.over(default)
        budget, seed, quick = agenda.budget, int(agenda.options["seed"]), agenda.options["quick"]
        experiment = _form(name, full := agenda.options["full"])
        source = agenda.options["data"] if data is None else data
        test = test or agenda.options["test"]
        splits = read_training_data(source, Reading(marks=experiment.marks))
        given = None if test is None else split_to_score(read_data(test))[1]
        if full:
            slow = budget == experiment.budget and choose_device(device).type == "cpu"
            ending = " On the CPU it will take many hours." if slow else ""
            log.warning("This is the full-length form, which we have not run.%s", ending)
        if quick:
            log.warning("This is the quick form, whose figures mean nothing.")
            splits = {split: shuffled(each, 0, _QUICK_EXAMPLES) for split, each in splits.items()}
            given = given and shuffled(given, 0, _QUICK_EXAMPLES)
        tiny = _TINY_MODELS if quick else {}
        trial = Trial(str(source), splits, root, budget, seed, device, progress, tiny, test=given)
        agenda.write(root / AGENDA)
        result = experiment.run(trial)
    return {
        "name": name,
        "data": str(source),
        "budget": dataclasses.asdict(budget),
        "seed": seed,
        "quick": quick,
        "full": full,
        **result,
        "seconds": round(time.monotonic() - started, 1),
        "published": {"data": experiment.data, **experiment.published},
        "departures": _departures(experiment, budget, quick),
        "machine": machine(choose_device(device)),
    }


def _findable(source: Source) -> str:
    """From any working directory. A built-in name stays as it is."""
    return str(source if source in BUILT_IN else Path(source).expanduser().absolute())


def _departures(experiment: Experiment, budget: Budget, quick: bool) -> str:
    """The user's own, and then the recipe's."""
    own = (
        [f"tiny models on {_QUICK_EXAMPLES} examples, whose figures mean nothing"] if quick else []
    )
    if budget != experiment.budget:
        own.append(f"{budget} in place of {experiment.budget}")
    return "; ".join([*own, experiment.departures])


def _form(name: str, full: bool) -> Experiment:
    return (full and EXPERIMENTS[name].full) or EXPERIMENTS[name]
