"""Can digits be clustered with no labels, if each is shifted and turned at random?"""

from typing import Any

from capskit.core.task import Augmentation
from capskit.experiments.compare.baselines import HISTOGRAMS
from capskit.experiments.splits import digit_splits, margin_for
from capskit.experiments.trial import Experiment, Trial
from capskit.inputs import distortions
from capskit.runs.budget import Budget

_SHIFT, _DEGREES = 6, 30


def _run(trial: Trial) -> dict[str, Any]:
    margin = margin_for(splits := digit_splits(trial), _SHIFT)
    side = min(splits["train"].shape[1:]) + 2 * margin
    limits = Augmentation(shift=margin / side, rotate=_DEGREES)
    splits = {
        name: distortions.moved(distortions.padded(each, margin), limits, seed)
        for seed, (name, each) in enumerate(splits.items())
    }
    trial, models = trial.on(splits), {}
    for name in ("scae", "cnn-clusterer"):
        models[name] = {"accuracy": trial.train(name, name, {})["accuracy"], **trial.cost(name)}
    model, test = trial.held_out("scae")
    score, cost = HISTOGRAMS.fitted(model, splits["train"], trial.seed)
    right = model.objective.contest(test, score)[0]
    models[HISTOGRAMS.name] = {"accuracy": float(right.double().mean()), **cost}
    return {
        "measured": "The accuracy in % of the matched clusters. Every training and test image was "
        f"shifted by up to {margin} pixels, and turned by up to {_DEGREES} degrees",
        "models": models,
    }


TURNED_CLUSTERS = Experiment(
    _run,
    "mnist",
    Budget(minutes=10),
    published={"source": "no figures; Kosiorek, Sabour, Teh and Hinton 2019 only shift digits"},
    departures="the turned digits are our own, and the model is that of scae-mnist",
)
