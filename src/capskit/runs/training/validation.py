"""Validation during a run: the best weights, and a sample for the report."""

from collections.abc import Callable
from pathlib import Path

from capskit.data.examples import Examples
from capskit.data.order import one_of_each_first
from capskit.objectives.scored import Scored
from capskit.runs.scoring import Shortcut, score
from capskit.runs.storage import folder
from capskit.runs.storage.sample import ValidationSample
from capskit.runs.storage.state import RunState


class Validation:
    def __init__(self, state: RunState, prepared: Examples, run: Path) -> None:
        self.state, self.model, self.run = state, state.model, run
        self.all = one_of_each_first(prepared)
        self.shortcut: Shortcut | None = None

    @property
    def examples(self) -> Examples:
        """A short run cuts its first validation short, and the later ones use the same examples."""
        return self.all.take(slice(self.state.position.validation_size))

    def score(
        self, must_stop: Callable[[], bool] = bool, out_of_time: Callable[[], bool] = bool
    ) -> Scored:
        """However short the time, enough examples are scored to choose by, and every class."""
        fewest = max(self.model.objective.fewest_validated, len(self.all.classes))

        def enough(count: int) -> bool:
            return must_stop() or (count >= fewest and out_of_time())

        return score(self.model, self.examples, enough, self.shortcut)

    def consider(self, scored: Scored) -> dict[str, object]:
        """Keeps the current weights if they are the best so far. Gives the figures to record."""
        state, at, objective = self.state, self.state.position, self.model.objective
        objective.fit(scored)
        scored, recipe = objective.decided(scored), state.spec.recipe
        figures = objective.figures(scored)
        merit = objective.selection_score(scored, recipe.balance)
        # Of equals, the later has trained for longer.
        if merit is None or not state.best or merit >= at.best_score or recipe.keep == "last":
            self.keep_sample(scored)
            if merit is not None:
                at.best_score, at.best_accuracy = merit, figures["accuracy"]
                state.best = {name: each.clone() for name, each in self.model.state_dict().items()}
        measures = {"loss": scored.loss, "examples": len(scored.labels), **scored.mean_measures}
        return {**figures, **measures}

    def keep_sample(self, scored: Scored) -> None:
        sample = ValidationSample.of(self.model, "validation", scored, self.all)
        sample.write(self.run / folder.VALIDATION, self.model)
