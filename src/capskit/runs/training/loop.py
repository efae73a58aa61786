"""The one training loop. It knows no model, objective or kind of input by name."""

import importlib
import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples
from capskit.models.base import Stage
from capskit.runs import processes
from capskit.runs.storage import folder
from capskit.runs.storage.state import RunState
from capskit.runs.training.batches import Batches
from capskit.runs.training.interrupts import deferred_interrupts
from capskit.runs.training.step import Step
from capskit.runs.training.validation import Validation

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
_SLOW_SAVE_SECONDS, _SAVING_SHARE = 0.3, 0.05
_STEPS_PER_RECORD = 50
_PASSES_AT_THE_END = 3  # over the validation split, or over as many training examples


class Progress(NamedTuple):
    """What `train` tells its `progress` callback after every step."""

    done: float  # from 0 to 1
    seconds: float
    epoch: int  # from 1
    step: int
    loss: float
    accuracy: float | None  # on the validation split, of the weights that are kept so far


class Loop:
    def __init__(
        self,
        state: RunState,
        training: Examples,
        validation: Validation | None,
        run: Path,
        device: torch.device,
        on_progress: Callable[[Progress], None] | None,
        on_record: Callable[[dict[str, object]], None] | None = None,
    ) -> None:
        self.state, self.at, self.model = state, state.position, state.model.to(device)
        self.recipe, self.budget, self.validation = state.spec.recipe, state.spec.budget, validation
        self.batches = Batches(state, training, device)
        self.run, self.device, self.on_progress = run, device, on_progress
        self.steps_per_epoch = self.batches.steps_per_epoch
        if self.budget.minutes:  # some optimisers import this, which should not use up the budget
            importlib.import_module("torch._dynamo")
        self.started = time.monotonic() - self.at.seconds
        self.step_seconds = self.save_seconds = self.saved_at = 0.0
        self.unread: list[Tensor] = []  # losses that are still on the device
        self.stage: Stage | None = None
        self.step: Step | None = None
        self.loss, self.owns_folder, self.on_record = math.nan, False, on_record
        self.longest_validation = self.model.objective.validation_share * self.budget.seconds
        self.momenta = {
            module: module.momentum
            for module in self.model.modules()
            if isinstance(module, _BatchNorm) and module.momentum is not None
        }

    def fit(self, on_taking_over: Callable[[], None]) -> None:
        """Trains until the budget ends, and leaves the chosen weights in the model."""
        self.on_taking_over = on_taking_over
        self.stages = stages = self.model.stages(self.recipe)
        totals = list(itertools.accumulate((stage.share for stage in stages), initial=0))
        spans = list(itertools.pairwise(total / totals[-1] for total in totals))
        gpus = [self.device] if self.device.type == "cuda" else []
        with deferred_interrupts() as self.signalled, torch.random.fork_rng(gpus):
            self.at.finished, self.model.estimates = False, {}
            if self.at.step:
                self.take_over()
            if self.at.step and not self.at.progress:  # a new budget may reopen an earlier stage
                due = sum(end <= self.spent(0) for _, end in spans)
                self.enter(min(due, self.at.stage))
            for index in range(self.at.stage, len(stages)):
                self.enter(index)
                self.train_stage(stages[index], *spans[index])
                if self.interrupted():
                    break
            else:
                self.validate()
            if not self.interrupted():
                self.at.finished, self.at.progress = True, 1.0
            self.save()
            if not self.at.finished:
                resume = option("resume", True)
                log.warning("Stopped and saved in %s. Add %s to go on.", self.run, resume)
                if not self.signalled():  # but another process was
                    raise KeyboardInterrupt
                return
        if self.state.best:
            self.model.load_state_dict(self.state.best)

    def enter(self, stage: int) -> None:
        if stage != self.at.stage:
            if self.stages[stage].targets != self.stages[self.at.stage].targets:
                self.batches.make_targets(self.stages[stage])
            self.at.stage, self.at.stage_start = stage, self.at.step
            self.step, self.state.optimiser = None, {}

    def train_stage(self, stage: Stage, start: float, end: float) -> None:
        self.stage, at = stage, self.at
        self.step = step = Step(self.model, stage, self.recipe, self.state.optimiser)
        if self.state.targets is None:
            self.batches.make_targets(stage)
        batches = self.batches.of_stage(stage)
        if self.validation:
            self.validation.shortcut = self.batches.shortcut(stage, self.validation.all)
        # The general function asks after every kind of device, which takes a millisecond.
        on_cpu = self.device.type == "cpu"
        reseed = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        while True:
            if self.validation_is_due() and self.validate() and self.worth_saving():
                self.save()
            if at.step > at.stage_start and (self.interrupted() or self.spent(0) >= end):
                return
            if at.step and self.elapsed() - self.saved_at >= SAVE_EVERY_SECONDS:
                self.save()

            (batch, weight), began = next(batches), self.elapsed()
            at.progress = self.spent(0.5)
            through_stage = min(1, (at.progress - start) / (end - start))
            factor = self.recipe.rate_factor(through_stage, at.step - at.stage_start)
            step.scale_rates(factor)
            key = self.state.spec.seed * 1_000_003 + at.step
            reseed(key * processes.count() + processes.rank())  # dropout resumes alike
            # Or a short run's batch norm would still be near the statistics that it began with.
            for module, momentum in self.momenta.items():
                module.momentum = max(momentum, 3 / (at.step + 3))
            self.model.set_progress(at.progress)
            loss = step(batch, weight)
            self.step_seconds += (self.elapsed() - began - self.step_seconds) / min(at.step + 1, 10)
            self.finish_step(loss, step.peak_rates[0] * factor)

    def finish_step(self, loss: Tensor, rate: float) -> None:
        at = self.at
        at.step += 1
        self.unread.append(loss)
        done = self.spent(0)
        due = at.step % _STEPS_PER_RECORD == 0 or at.step % self.steps_per_epoch == 0 or done == 1
        if due or at.step == 1 or self.device.type == "cpu":  # reading makes a GPU's host wait
            self.read_losses()
        if due:
            self.record("train", loss=statistics.fmean(at.recent_losses), lr=rate)
            at.recent_losses.clear()
        if at.step == 1:  # not before: a run that cannot take a step must replace nothing
            self.take_over()
        if self.on_progress:
            epoch = math.ceil(at.step / self.steps_per_epoch)
            seconds = time.monotonic() - self.started  # other processes may have no callback
            self.on_progress(Progress(done, seconds, epoch, at.step, self.loss, at.best_accuracy))

    def read_losses(self) -> None:
        losses = processes.mean(torch.stack(self.unread)).tolist() if self.unread else []
        self.unread.clear()
        for step, loss in enumerate(losses, self.at.step - len(losses) + 1):
            self.require_finite(math.isfinite(loss), "The loss is", step)
            self.loss = loss
        self.at.recent_losses += losses

    def elapsed(self) -> float:
        """The same in all processes, as is `interrupted`, since they must decide alike."""
        return processes.highest(time.monotonic() - self.started)

    def interrupted(self) -> bool:
        return bool(processes.highest(self.signalled()))

    def spent(self, steps_ahead: float) -> float:
        """The share of the budget that is used. It never falls, though estimates may."""
        by_steps = (self.at.step + steps_ahead) / self.budget.most_steps(self.steps_per_epoch)
        by_time = self.budget.share_of_time(self.elapsed(), self.seconds_for_the_end())
        return max(self.at.progress, min(1.0, max(by_steps, by_time)))

    def seconds_for_the_end(self) -> float:
        """An estimate for the last step and save, and for validating and fitting after them."""
        seconds = self.step_seconds + 3 * self.save_seconds
        if self.validation is None:
            return seconds
        count, validating = len(self.validation.all), self.at.validation_seconds
        if validating is None:  # a forward pass is about a third of a step
            whole = 0.4 * count / self.recipe.batch_size * self.step_seconds
            validating = min(whole, self.longest_validation)
        fitting = min(self.model.fit_examples, len(self.batches.training)) / count
        return seconds + 1.2 * validating * (_PASSES_AT_THE_END + fitting)

    def validation_is_due(self) -> bool:
        at = self.at
        if at.step % self.steps_per_epoch:
            return False
        most = self.model.objective.most_validations
        return (at.step - at.validated_step) * at.progress * most >= at.step

    def validate(self) -> bool:
        """Scores the current weights, unless that is done. Tells whether it did."""
        at, began = self.at, self.elapsed()
        processes.share_buffers(self.model)
        if self.validation is None or at.validated_step == at.step:
            return False
        deadline = began + (self.longest_validation if at.validation_size is None else math.inf)
        scored = self.validation.score(
            self.signalled, lambda: time.monotonic() - self.started > deadline
        )
        if self.interrupted():
            return False
        self.require_finite(math.isfinite(scored.loss or 0), "The validation loss is")
        at.validated_step, at.validation_size = at.step, len(scored.labels)
        at.validation_seconds = self.elapsed() - began
        figures = self.validation.consider(scored)
        if self.stage and self.stage.name:
            loss = self.batches.loss_without_training(self.stage, self.validation.all)
            figures["stage_loss"] = loss
        self.record("validation", **figures)
        return True

    def require_finite(self, finite: bool, subject: str, step: int | None = None) -> None:
        if not finite:
            raise CapskitError(
                f"{subject} not finite at step {step or self.at.step}, so training stopped. The "
                f"last checkpoint in {self.run} is intact. Start again with {option('lr')} below "
                f"{self.recipe.lr:g}."
            )

    def record(self, split: str, **values: object) -> None:
        epoch, seconds = round(self.at.step / self.steps_per_epoch, 4), round(self.elapsed(), 2)
        line = {"split": split, "step": self.at.step, "epoch": epoch, "seconds": seconds, **values}
        if self.stage and self.stage.name:
            line["stage"] = self.stage.name
        self.at.metrics.append(line)
        if self.owns_folder:
            folder.append_metrics(self.run, line)
        if self.on_record:
            self.on_record(line)

    def take_over(self) -> None:
        """Makes the folder's files those of this state."""
        self.save()
        folder.write_metrics(self.run, self.at.metrics)
        self.on_taking_over()
        self.owns_folder = True

    def worth_saving(self) -> bool:
        """Short epochs of a large model go unsaved, or saving would take much of the time."""
        allowed = _SAVING_SHARE * (self.elapsed() - self.saved_at)
        return self.save_seconds <= max(_SLOW_SAVE_SECONDS, allowed)

    def save(self) -> None:
        self.read_losses()
        self.at.seconds = began = self.elapsed()
        weights = self.model.state_dict().values()
        self.require_finite(all(t.isfinite().all() for t in weights), "The weights are")
        if self.step:
            self.state.optimiser = self.step.moments
        self.state.write(self.run)
        self.saved_at = self.elapsed()
        self.save_seconds = self.saved_at - began
