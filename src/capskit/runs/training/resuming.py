"""Going on from a saved state, if the options and the data are those that it began with."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.data.examples import Splits
from capskit.models import registry
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget
from capskit.runs.storage.state import RunState
from capskit.runs.training.request import apply_settings
from capskit.runs.training.splits import digest_of

log = logging.getLogger(__name__)


def resumed(
    state: RunState,
    run: Path,
    name: str | None,
    options: Mapping[str, object],
    splits: Splits,
    budget: Budget,
    seed: int | None,
    clusters: int | None,
) -> RunState:
    """Options may repeat what the run began with; only the budget may change."""
    model = state.checkpoint.model
    saved_name = registry.name_of(model)

    def flat(config: Any, recipe: Recipe) -> dict[str, object]:
        return registry.describe(config) | settings.flatten(recipe)

    saved = {"model": saved_name, "seed": state.seed, **flat(model.config, state.recipe)}
    saved["clusters"] = len(model.classes) if model.learns == "clusters" else None
    asked: dict[str, object] = {"model": name, "seed": seed, "clusters": clusters}
    if name in (None, saved_name):
        asked |= flat(*apply_settings(saved_name, model.config, state.recipe, options))
    for key, value in asked.items():
        if value is not None and value != saved.get(key, value):
            raise CapskitError(
                f"{run} began with {key} {saved[key]}, and cannot be resumed with {value}. Leave "
                f"that option out, or start from its weights with --init {run} and a new --out."
            )
    if digest_of(type(model), splits) != state.data_digest:
        raise CapskitError(
            f"{run} began on other training data. Give that data, or start from its weights with "
            f"train --init {run} and a new --out."
        )
    if budget not in (Budget(), state.budget):
        log.info("The budget was %s; the schedule now fits the new one.", state.budget)
        state.budget, state.position.progress = budget, 0.0
    return state
