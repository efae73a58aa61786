"""What follows from a validation: thresholds, the best weights, and a sample for the report."""

import logging
import math
from pathlib import Path

from capskit.data.examples import Examples
from capskit.runs.scoring import Scored
from capskit.runs.storage import folder
from capskit.runs.storage.sample import Sample
from capskit.runs.storage.state import RunState
from capskit.runs.thresholds import best_thresholds

log = logging.getLogger(__name__)

_TIME_TO_LEARN = 0.3  # the share of a run after which chance is worth a warning


class Judge:
    def __init__(self, state: RunState, validation: Examples, run: Path) -> None:
        self.state, self.model, self.validation = state, state.checkpoint.model, validation
        self.run, self.warned_of_chance = run, False

    def consider(self, scored: Scored, progress: float) -> dict[str, object]:
        """Of the current weights. Gives the figures to record."""
        model = self.model
        if model.task.several and not model.task.answers:
            model.thresholds.copy_(best_thresholds(scored.scores, scored.labels))
            scored = scored._replace(guesses=model.decide(scored.scores))
        if model.learns == "classes":
            self._keep_if_best(scored, progress)
        else:  # with no labels to choose by, the last weights count
            self.keep_sample(scored)
        return {
            "accuracy": scored.accuracy if model.learns == "classes" else None,
            "loss": scored.loss,
            "examples": len(scored.labels),
            **scored.mean_measures,
        }

    def keep_sample(self, scored: Scored) -> None:
        Sample.of(self.model, scored, self.validation).write(self.run / folder.VALIDATION)

    def _keep_if_best(self, scored: Scored, progress: float) -> None:
        state, balanced = self.state, self.state.recipe.balance and not self.model.task.several
        accuracy = scored.balanced_accuracy if balanced else scored.accuracy
        # Of equals, the later has trained for longer.
        if accuracy >= state.position.best_accuracy or state.recipe.keep == "last":
            state.position.best_accuracy = accuracy
            state.best = {name: each.clone() for name, each in self.model.state_dict().items()}
            self.keep_sample(scored)
        if progress >= _TIME_TO_LEARN and not self.warned_of_chance:
            self._warn_if_at_chance(scored, balanced)

    def _warn_if_at_chance(self, scored: Scored, balanced: bool) -> None:
        count, sizes = len(scored.labels), scored.labels.unique(return_counts=True, dim=0)[1]
        chance = 1 / len(sizes) if balanced else int(sizes.max()) / count
        noise = 2 * math.sqrt(chance * (1 - chance) / count)
        if (best := self.state.position.best_accuracy) <= chance + noise < 1:
            self.warned_of_chance = True
            log.warning(
                "Validation accuracy is %.1f%%, which on %d examples may be chance (always "
                "giving the commonest answer scores %.1f%%). Check the labels, train for longer, "
                "or try another --lr.",
                *(100 * best, count, 100 * chance),
            )
