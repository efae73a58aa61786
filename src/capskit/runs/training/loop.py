"""The one training loop. It knows no model by name."""

import dataclasses
import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo  # optimisers import this; that takes seconds, which are no part of a budget
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples
from capskit.data.order import shuffled
from capskit.models.base import Stage
from capskit.models.geometric.calibration import calibrate
from capskit.models.geometric.detector import Detector
from capskit.runs import novelty, processes
from capskit.runs.scoring import Shortcut, score
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.state import RunState
from capskit.runs.training.batches import Batches
from capskit.runs.training.interrupts import deferred_interrupts
from capskit.runs.training.validation import BestCheckpoint

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
_SLOW_SAVE_SECONDS, _SAVING_SHARE = 0.3, 0.05
_STEPS_PER_RECORD = 50
_MOST_VALIDATIONS = 100
_TYPICAL_EXAMPLES, _FEWEST_TYPICAL = 2000, 200  # of the training data, for the scale of novelty
_VALIDATION_SHARE = 0.15  # the most of a time budget that one validation may take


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
        validation: Examples,
        run: Path,
        device: torch.device,
        on_progress: Callable[[Progress], None] | None,
        on_record: Callable[[dict[str, object]], None] | None = None,
    ) -> None:
        self.state, self.at, self.model = state, state.position, state.model.to(device)
        self.training, self.validation = training, validation
        self.batches = Batches(state, training, device)
        self.run, self.device, self.on_progress = run, device, on_progress
        self.steps_per_epoch = self.batches.steps_per_epoch
        self.started = time.monotonic() - self.at.seconds
        self.step_seconds = self.save_seconds = self.saved_at = 0.0
        self.unread: list[Tensor] = []  # losses that are still on the device
        self.loss, self.best = math.nan, BestCheckpoint(state, validation, run)
        self.shortcut: Shortcut | None = None
        self.stage: Stage | None = None
        self.owns_folder, self.on_record = False, on_record
        # Whether the run ends by fitting its probabilities and its novelty.
        self.estimating = self.model.objective.supervised and validation.kind != "scene"
        self.momenta = {
            module: module.momentum
            for module in self.model.modules()
            if isinstance(module, _BatchNorm) and module.momentum is not None
        }

    def fit(self) -> None:
        """Trains until the budget ends, and leaves the chosen weights in the model and its file."""
        stages = self.model.stages(self.state.recipe)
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
                log.warning(
                    "Stopped and saved in %s. Add %s to go on.", self.run, option("resume", True)
                )
                if not self.signalled():  # but another process was
                    raise KeyboardInterrupt
                return
        if self.state.best:
            self.model.load_state_dict(self.state.best)
        self.finish()
        checkpoint.write(self.model, self.run / folder.MODEL)

    def finish(self) -> None:
        """Fits whatever depends on the chosen weights."""
        model, validated = self.model.eval(), self.validation.take(slice(self.at.validation_size))
        if model.fit_examples:
            model.finish(self.batches.plain_batches(model.fit_examples))
        if isinstance(model, Detector):
            calibrate(model, validated)
        scored = score(model, validated, shortcut=self.shortcut, described=self.estimating)
        if not self.state.best or isinstance(model, Detector):  # its scores have changed
            self.best.keep_sample(scored)
        if not self.estimating:
            return
        count = min(_TYPICAL_EXAMPLES, max(len(validated), _FEWEST_TYPICAL))
        some = shuffled(self.training, self.state.seed, count)
        some = dataclasses.replace(some, store=model.preprocessing.crop(some.store))
        model.estimates = novelty.fit(score(model, some, described=True), scored)
        if (weights := model.objective.calibration(scored)) is not None:
            model.estimates["calibration"] = weights
        model.estimates["checksum"] = checkpoint.checksum_of(model)

    def enter(self, stage: int) -> None:
        if stage != self.at.stage:
            self.at.stage, self.at.stage_start, self.state.optimiser = stage, self.at.step, {}

    def train_stage(self, stage: Stage, start: float, end: float) -> None:
        self.stage, at, optimiser = stage, self.at, stage.optimiser()
        peaks = [group["lr"] for group in optimiser.param_groups]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": self.state.optimiser})
        self.batches.prepare_targets(stage)
        batches = self.batches.of_stage(stage)
        self.shortcut = self.batches.shortcut(stage, self.validation)
        loss_of = processes.averaging(self.model, stage.loss)
        # The general function asks after every kind of device, which takes a millisecond.
        on_cpu = self.device.type == "cpu"
        reseed = torch.default_generator.manual_seed if on_cpu else torch.manual_seed
        narrow = self.state.recipe.precision == "bf16"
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
            factor = self.state.recipe.rate_factor(through_stage, at.step - at.stage_start)
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * factor
            key = (self.state.seed * 1_000_003 + at.step) * processes.count() + processes.rank()
            reseed(key)  # dropout resumes alike
            # Or a short run's batch norm would still be near the statistics that it began with.
            for module, momentum in self.momenta.items():
                module.momentum = max(momentum, 3 / (at.step + 3))
            self.model.set_progress(at.progress)
            self.model.train().zero_grad()
            with torch.autocast(self.device.type, torch.bfloat16) if narrow else nullcontext():
                loss = loss_of(batch) * weight
            loss.backward()
            if self.state.recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.state.recipe.clip)
            optimiser.step()

            self.state.optimiser = optimiser.state_dict()["state"]
            self.step_seconds += (self.elapsed() - began - self.step_seconds) / min(at.step + 1, 10)
            self.finish_step(loss, peaks[0] * factor)

    def finish_step(self, loss: Tensor, rate: float) -> None:
        at = self.at
        at.step += 1
        self.unread.append(loss.detach().float())
        done = self.spent(0)
        due = at.step % _STEPS_PER_RECORD == 0 or at.step % self.steps_per_epoch == 0 or done == 1
        if due or at.step == 1 or self.device.type == "cpu":  # reading makes a GPU's host wait
            self.read_losses()
        if due:
            self.record("train", loss=statistics.fmean(at.recent_losses), lr=rate)
            at.recent_losses.clear()
        if at.step == 1:  # not before: a run that cannot take a step must replace nothing
            stale = (
                [folder.VALIDATION, folder.SEEN, folder.REPORT]
                if folder.holds_run(self.run)
                else []
            )
            self.take_over()
            processes.from_first(lambda: folder.remove(self.run, stale))
        if self.on_progress:
            epoch = math.ceil(at.step / self.steps_per_epoch)
            best = -1 if self.training.numeric else at.best_accuracy
            seconds = time.monotonic() - self.started  # other processes may have no callback
            self.on_progress(
                Progress(done, seconds, epoch, at.step, self.loss, best if best >= 0 else None)
            )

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
        validating = self.at.validation_seconds
        if validating is None:  # a forward pass is about a third of a step
            batches = len(self.validation) / self.state.recipe.batch_size
            validating = min(0.4 * batches * self.step_seconds, self.longest_validation())
        # After `finish` or `calibrate` has read its examples, the validation split is scored again.
        fitting = min(self.model.fit_examples, len(self.training)) / len(self.validation)
        calibrating = isinstance(self.model, Detector)
        reserved = (
            1.2 * validating * (1 + fitting + bool(fitting) + 2 * calibrating + 2 * self.estimating)
            + 3 * self.save_seconds
            + self.step_seconds
        )
        epochs = (self.at.step + steps_ahead) / self.steps_per_epoch
        return max(self.at.progress, self.state.budget.spent(epochs, self.elapsed(), reserved))

    def longest_validation(self) -> float:
        most = self.model.validations
        return _VALIDATION_SHARE * self.state.budget.seconds / (1 if most is None else most + 2)

    def validation_is_due(self) -> bool:
        at, most = self.at, self.model.validations or _MOST_VALIDATIONS
        if at.step % self.steps_per_epoch:
            return False
        return (at.step - at.validated_step) * at.progress * most >= at.step

    def validate(self) -> bool:
        """Scores the current weights, unless that is done. Tells whether it did."""
        at, began = self.at, self.elapsed()
        if at.validated_step == at.step:
            return False
        # A short run cuts its first validation short; the later ones use the same examples.
        deadline = began + (self.longest_validation() if at.validation_size is None else math.inf)
        examples = self.validation.take(slice(at.validation_size))
        processes.share_buffers(self.model)
        scored = score(
            self.model,
            examples,
            lambda: self.signalled() or time.monotonic() - self.started > deadline,
            self.shortcut,
        )
        if self.interrupted():
            return False
        self.require_finite(math.isfinite(scored.loss or 0), "The validation loss is")
        at.validated_step, at.validation_size = at.step, len(scored.labels)
        at.validation_seconds = self.elapsed() - began
        figures = self.best.consider(scored, self.spent(0))
        if self.stage and self.stage.name:
            figures["stage_loss"] = self.batches.loss_without_training(self.stage, examples)
        self.record("validation", **figures)
        return True

    def require_finite(self, finite: bool, subject: str, step: int | None = None) -> None:
        if not finite:
            raise CapskitError(
                f"{subject} not finite at step {step or self.at.step}, so training stopped. The "
                f"last checkpoint in {self.run} is intact. Start again with {option('lr')} below "
                f"{self.state.recipe.lr:g}."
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
        self.state.write(self.run)
        self.saved_at = self.elapsed()
        self.save_seconds = self.saved_at - began
