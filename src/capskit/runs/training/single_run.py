"""Carrying out one planned run: from its first weights to its result."""

import contextlib
import dataclasses
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import torch

from capskit.core import settings
from capskit.core.errors import first_few
from capskit.core.task import Batch
from capskit.data.examples import Examples
from capskit.data.order import shuffled
from capskit.models.base import Model
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.evaluate import result_of
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.sample import ValidationSample
from capskit.runs.storage.seen import Seen
from capskit.runs.storage.state import RunState
from capskit.runs.training import inheriting
from capskit.runs.training.loop import Loop
from capskit.runs.training.plan import Plan
from capskit.runs.training.tensorboard import recording
from capskit.runs.training.validation import Validation
from capskit.runs.unseen import Unseen, prepare_for_scoring

log = logging.getLogger(__name__)

Outcome = tuple[Model, dict[str, Any]]

_INITIAL_EXAMPLES = 2000
_TYPICAL_EXAMPLES, _FEWEST_TYPICAL = 2000, 200  # of the training data, for the scale of novelty


def carry_out(
    plan: Plan, clear_up: Callable[[], None] = lambda: None, out_of_fold: Scored | None = None
) -> Outcome:
    """Gives the trained model and its result. The plan's folder must be reserved.

    An earlier run there is replaced only once this one has taken a step and saved; `clear_up` is
    then called. Answers `out_of_fold` stand in for a validation split, if there is none.
    """
    state = processes.from_first(lambda: _resumed(plan) if plan.resume else _started(plan))
    model, run, options, training = state.model, plan.folder, plan.options, plan.splits["train"]
    _announce(state, plan)
    seen, validation = _seen_by(plan), None
    if held_out := plan.splits.get("validation"):
        held_out = model.objective.targets_of(prepare_for_scoring(model, held_out, "validation"))
        validation = Validation(state, held_out, run)
    test = plan.data.get("test") and Unseen.among(model, seen, plan.data["test"], "test")

    def take_over() -> None:
        if not plan.resume:
            folder.remove(run, [folder.VALIDATION, folder.REPORT])
        seen.write(run)
        clear_up()

    shown = model.objective.to_train_on(training, plan.spec.seed)
    board = recording(run, state.position.step) if options.tensorboard else contextlib.nullcontext()
    with board as on_record:
        loop = Loop(state, shown, validation, run, options.device, options.progress, on_record)
        loop.fit(lambda: processes.from_first(take_over))
    if model.fit_examples:
        model.eval().finish(loop.batches.plain_batches(model.fit_examples))
    _fit_afterwards(model.eval(), plan, validation, out_of_fold)
    checkpoint.write(model, run / folder.MODEL)
    log.info("Saved %s.", run / folder.MODEL)

    if test:
        folder.append_metrics(run, result := result_of(model, test, plan.data["train"]))
        return model, result
    if held_out := plan.data.get("validation") or plan.splits.get("validation"):
        unseen = Unseen.among(model, seen, held_out, "validation")
        return model, result_of(model, unseen, training)
    unseen = Unseen("training", _typical(model, plan, _TYPICAL_EXAMPLES), {})
    if not model.objective.scores_training:
        scorer = functools.partial(score, model)
        metrics = model.objective.further_metrics("training", unseen.examples, scorer)
        result = {"split": "training", "accuracy": None, "examples": len(unseen.examples)}
        return model, {**result, "metrics": metrics}
    return model, result_of(model, unseen, None)


def carry_out_below(plan: Plan, clear_up: Callable[[], None] = lambda: None) -> Outcome:
    """For one of several runs, each of which has a folder below one that is reserved."""
    with folder.reserve(plan.folder, "", plan.resume, overwrite=not plan.resume):
        return carry_out(plan, clear_up)


def _started(plan: Plan) -> RunState:
    spec, training = plan.spec, plan.splits["train"]

    def some_batches() -> Iterator[Batch]:
        some = shuffled(training, spec.seed, _INITIAL_EXAMPLES)
        yield from spec.blueprint.input.prepare(some, quiet=True).batches(32, torch.device("cpu"))

    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(spec.seed)
        model = spec.blueprint.build()
        if parent := plan.options.parent:
            inheriting.copy_weights(model, parent)
        else:
            model.initialise(some_batches())
    model.objective.initialise(training)
    return RunState(spec, model)


def _resumed(plan: Plan) -> RunState:
    state = RunState.read(plan.folder)
    if plan.spec.budget != state.spec.budget:
        log.info("The budget was %s; the schedule now fits the new one.", state.spec.budget)
        state.position.progress = 0.0
    return dataclasses.replace(state, spec=plan.spec)


def _seen_by(plan: Plan) -> Seen:
    """Also what the weights that the run starts from have seen."""
    fitted, training = plan.spec.blueprint.input, plan.splits["train"]
    seen = Seen.of(fitted.sketches(training), training.shown_names("train"), trained=True)
    if held_out := plan.splits.get("validation"):
        names = held_out.shown_names("validation" if "validation" in plan.data else "train")
        sketches = fitted.sketches(held_out, like=seen.sketches)
        seen = seen.joined(Seen.of(sketches, names, trained=False))
    if training.spans is not None:  # windows that move at random reach into the gaps too
        gaps = fitted.sketches(everything := plan.data["train"])
        names, is_gap = everything.shown_names("train"), ~torch.isin(gaps.keys, seen.sketches.keys)
        seen = seen.joined(Seen.of(gaps, names, trained=True).take(is_gap.nonzero()[:, 0]))
    earlier = Seen.beside(plan.folder / folder.MODEL) if plan.resume else plan.inherited
    return seen.including(earlier)


def _fit_afterwards(
    model: Model, plan: Plan, validation: Validation | None, out_of_fold: Scored | None
) -> None:
    """What depends on the chosen weights. Training examples never calibrate probabilities."""
    objective = model.objective
    if validation:
        objective.adjust(validation.examples)
        scored = validation.score()
        count = min(_TYPICAL_EXAMPLES, max(len(scored.labels), _FEWEST_TYPICAL))
        training = functools.cache(lambda: score(model, _typical(model, plan, count)))
        model.estimates = objective.estimates(scored, training)
        validation.keep_sample(scored)  # now that mistakes can be ranked by probability
        if doubt := objective.doubt_about(scored, training, plan.spec.recipe.balance):
            log.warning("%s", doubt)
    else:
        objective.adjust(typical := _typical(model, plan, _FEWEST_TYPICAL))
        if out_of_fold:
            objective.fit(out_of_fold)
            model.estimates = objective.estimates(out_of_fold, None)
        sample = ValidationSample.of(model, "training", score(model, typical), typical)
        sample.write(plan.folder / folder.VALIDATION, model)
    if model.estimates:
        model.estimates["checksum"] = checkpoint.checksum_of(model)


def _typical(model: Model, plan: Plan, count: int) -> Examples:
    """Some training examples, prepared for scoring."""
    some = shuffled(plan.splits["train"], plan.spec.seed, count)
    return model.input.prepare(model.objective.encode(some, "train", log.debug), quiet=True)


def _announce(state: RunState, plan: Plan) -> None:
    model, spec, training = state.model, state.spec, plan.splits["train"]
    names = first_few(map(repr, model.classes), 4)
    aim = model.objective.description.format(count=f"{len(model.classes):,}", names=names)
    held_out = len(plan.splits.get("validation", ()))
    sizes = f"{len(training):,} training and {held_out:,} validation {model.input.noun}"
    log.info("Data: %s, %s, %s.", sizes, model.input.describe(training.shape), aim)
    if summary := model.input.summary():
        log.info("%s", summary)
    limits = settings.flatten(spec.recipe.augmentation).items()
    if changes := [name if it is True else f"{name}={it:g}" for name, it in limits if it]:
        log.info("Training images are augmented: %s.", ", ".join(changes))
    if (sides := model.working_size) != model.task.input_shape[1:]:
        log.info("They are too small for this model, and are scaled up to %dx%d.", *sides)
    doing = f"Resuming at step {state.position.step:,}:" if state.position.step else "Training"
    size = f"{sum(each.numel() for each in model.parameters()):,} parameters"
    log.info("%s %s (%s) in %s for %s.", doing, spec.blueprint.name, size, plan.folder, spec.budget)
