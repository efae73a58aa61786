"""What follows from a validation: the best weights, and a sample for the report."""

import logging
from pathlib import Path

from capskit.data.examples import Examples
from capskit.objectives.scored import Scored
from capskit.runs.storage import folder
from capskit.runs.storage.sample import ValidationSample
from capskit.runs.storage.state import RunState

log = logging.getLogger(__name__)

_TIME_TO_LEARN = 0.3  # the share of a run after which chance is worth a warning


class BestCheckpoint:
    def __init__(self, state: RunState, validation: Examples, run: Path) -> None:
        self.state, self.model, self.validation = state, state.model, validation
        self.run, self.warned = run, False

    def consider(self, scored: Scored, progress: float) -> dict[str, object]:
        """Keeps the current weights if they are the best so far. Gives the figures to record."""
        state, objective, balanced = self.state, self.model.objective, self.state.recipe.balance
        objective.fit(scored)
        scored = scored._replace(guesses=objective.decide(scored.scores))
        if (score := objective.selection_score(scored, balanced)) is None:
            self.keep_sample(scored)
        # Of equals, the later has trained for longer.
        elif not state.best or score >= state.position.best_accuracy or state.recipe.keep == "last":
            state.position.best_accuracy = score
            state.best = {name: each.clone() for name, each in self.model.state_dict().items()}
            self.keep_sample(scored)
        doubt = objective.doubt_about(state.position.best_accuracy, scored, balanced)
        if doubt and progress >= _TIME_TO_LEARN and not self.warned:
            self.warned = True
            log.warning("%s", doubt)
        return {
            "accuracy": objective.accuracy(scored),
            "loss": scored.loss,
            "examples": len(scored.labels),
            **objective.figures(scored),
            **scored.mean_measures,
        }

    def keep_sample(self, scored: Scored) -> None:
        ValidationSample.of(self.model, scored, self.validation).write(self.run / folder.VALIDATION)
