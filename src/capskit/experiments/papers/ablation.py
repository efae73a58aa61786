"""What do routing and the decoder add to CapsNet? Sabour et al. 2017, table 1."""

import logging
from typing import Any

from capskit.experiments.splits import digit_splits
from capskit.experiments.trial import Experiment, Trial
from capskit.reporting.figures.results import intervals
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

RUNS: dict[str, tuple[str, dict[str, object]]] = {
    "1-iteration": ("capsnet", {"iterations": 1, "decoder": False}),
    "1-iteration-decoder": ("capsnet", {"iterations": 1}),
    "3-iterations": ("capsnet", {"decoder": False}),
    "3-iterations-decoder": ("capsnet", {}),
    "narrowed-cnn": ("paper-cnn", {"channels": (32, 32, 16)}),
}


def _run(trial: Trial) -> dict[str, Any]:
    log.info("%d runs follow. The paper's CNN has an eighth of its channels here.", len(RUNS))
    trial = trial.on(digit_splits(trial))
    models: dict[str, dict[str, Any]] = {}
    for run, (model, settings) in RUNS.items():
        result = trial.train(run, model, settings)
        interval = result["metrics"]["accuracy_interval"]
        models[run] = {"accuracy": result["accuracy"], "interval": interval, **trial.cost(run)}
    return {"models": models, "figure": trial.save(intervals(models), "ablation.png")}


ABLATION = Experiment(
    _run,
    "mnist",
    Budget(epochs=1),
    published={
        "models": {
            "1-iteration": {"accuracy": 0.9966},
            "1-iteration-decoder": {"accuracy": 0.9971},
            "3-iterations": {"accuracy": 0.9965},
            "3-iterations-decoder": {"accuracy": 0.9975},
            "full-size-cnn": {"accuracy": 0.9961},
        },
        "source": "Sabour, Frosst and Hinton 2017",
    },
    departures="the CNN is narrowed to 32, 32 and 16 channels (--model paper-cnn is the full size, "
    "which is too large for two cores); one seed; the departures of capsnet-mnist",
)
