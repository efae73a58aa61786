"""Going on from a saved state, if the options and the data are those that it began with."""

import logging
from pathlib import Path
from typing import Any

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.data.examples import Splits
from capskit.models import configs
from capskit.models.recipe import Recipe
from capskit.models.registry import MODELS
from capskit.runs.budget import Budget
from capskit.runs.storage.state import RunState
from capskit.runs.training.request import Request, apply_settings
from capskit.runs.training.splits import digest_of

log = logging.getLogger(__name__)


def resumed(state: RunState, run: Path, request: Request, splits: Splits) -> RunState:
    """Options may repeat what the run began with; only the budget may change."""
    model, name, budget = state.model, MODELS.name_of(state.model), request.budget

    def flat(config: Any, recipe: Recipe) -> dict[str, object]:
        return configs.describe(config) | settings.flatten(recipe)

    saved = {"model": name, "seed": state.seed, **flat(model.config, state.recipe)}
    asked: dict[str, object] = {"model": request.model, "seed": request.seed}
    if request.clusters is not None:
        saved["clusters"] = None if model.objective.supervised else len(model.classes)
        asked["clusters"] = request.clusters
    if request.model in (None, name):
        asked |= flat(*apply_settings(name, model.config, state.recipe, request.settings))
    for key, value in asked.items():
        if value is not None and value != saved.get(key, value):
            raise CapskitError(
                f"{run} began with {key} {saved[key]}, and cannot be resumed with {value}. Leave "
                f"that option out, or start from its weights with {option('init', str(run))} and a "
                f"new {option('out')}."
            )
    if digest_of(type(model), splits) != state.data_digest:
        raise CapskitError(
            f"{run} began on other training data. Give that data, or start from its weights with "
            f"{option('init', str(run))} and a new {option('out')}."
        )
    if budget not in (Budget(), state.budget):
        log.info("The budget was %s; the schedule now fits the new one.", state.budget)
        state.budget, state.position.progress = budget, 0.0
    return state
