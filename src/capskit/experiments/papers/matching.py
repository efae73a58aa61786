"""Models compared where they are equally good on familiar data, as the capsule papers do."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

from capskit.data.examples import Examples
from capskit.experiments.trial import Trial
from capskit.runs.storage import files, folder
from capskit.runs.training.loop import Progress

log = logging.getLogger(__name__)

_LEAST_GAP, _GAP_SHARE = 0.005, 0.25  # a poor match is off by both: the latter, of the error
_REACHED = "reached"  # a run's folder of checkpoints, each named by its validation accuracy


def matched_accuracies(
    trial: Trial, runs: Mapping[str, tuple[str, Mapping[str, object]]], novel: Examples
) -> list[dict[str, float]]:
    """Trains each run's model with its settings. The trial's test split is the familiar one.

    Each is scored at its checkpoint nearest to the best validation accuracy that the first two both
    reached, and on `novel` also at its own best.
    """
    reached = {run: _train_keeping_steps(trial, run, *model) for run, model in runs.items()}
    level, results = min(max(each) for each in list(reached.values())[:2]), []
    for run, steps in reached.items():
        nearest = min(steps, key=lambda each: abs(each - level))
        # Scored again, since a slow disk makes a run pass over some saves.
        validation = trial.score(steps[nearest], trial.splits["validation"]).accuracy
        if abs(validation - level) > max(_LEAST_GAP, _GAP_SHARE * (1 - level)):
            figures = run, 100 * validation, 100 * level
            log.warning("The match is poor: %s validates at %.1f%%, and not at %.1f%%.", *figures)
        results.append(
            {
                "validation": validation,
                "familiar": trial.score(steps[nearest], trial.splits["test"]).accuracy,
                "novel": trial.score(steps[nearest], novel).accuracy,
                "novel_at_end": trial.score(run, novel).accuracy,
            }
        )
    return results


def _train_keeping_steps(
    trial: Trial, run: str, model: str, settings: Mapping[str, object]
) -> dict[float, Path]:
    """By validation accuracy: the first checkpoint that had it, for each new best."""
    kept = trial.out / run / _REACHED

    def keep(accuracy: float | None) -> None:
        if accuracy is not None and not (path := kept / f"{accuracy:.6f}.safetensors").exists():
            kept.mkdir(exist_ok=True)
            files.write_atomically(path, (trial.out / run / folder.MODEL).read_bytes())

    def watch(progress: Progress) -> None:
        keep(progress.accuracy)
        if trial.progress:
            trial.progress(progress)

    # With no test split, `train` gives the accuracy of its best validation.
    untested = {name: each for name, each in trial.splits.items() if name != "test"}
    watched = dataclasses.replace(trial, splits=untested, progress=watch)
    keep(watched.train(run, model, settings)["accuracy"])
    found = sorted(kept.glob("[01].*.safetensors"))
    return {float(path.stem): path.relative_to(trial.out) for path in found}
