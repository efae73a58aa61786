"""The one training loop. It knows no model by name."""

import itertools
import logging
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import torch._dynamo  # optimisers import this; that takes seconds, which are no part of a budget
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from capskit.core.errors import CapskitError
from capskit.core.task import Batch
from capskit.data import augment, order
from capskit.data.examples import Examples
from capskit.models.base import Output, Stage
from capskit.runs import folder
from capskit.runs.features import FeatureCache
from capskit.runs.interrupts import deferred_interrupts
from capskit.runs.sample import Sample
from capskit.runs.scoring import Scored, Shortcut, score, scoring_batch
from capskit.runs.state import RunState
from capskit.runs.thresholds import best_thresholds

log = logging.getLogger(__name__)

SAVE_EVERY_SECONDS = 60.0
_SLOW_SAVE_SECONDS, _SAVING_SHARE = 0.3, 0.05
_STEPS_PER_RECORD = 50
_VALIDATION_SHARE = 0.15  # the most of a time budget that one validation may take


class Progress(NamedTuple):
    """What `train` tells its `progress` callback after every step."""

    done: float  # from 0 to 1
    seconds: float
    epoch: int  # from 1
    step: int
    loss: float
    accuracy: float | None  # the best on the validation split so far


class Loop:
    def __init__(
        self,
        state: RunState,
        training: Examples,
        validation: Examples,
        run: Path,
        device: torch.device,
        report: Callable[[Progress], None] | None,
    ) -> None:
        self.state, self.at, self.model = state, state.position, state.checkpoint.model.to(device)
        self.training, self.validation = training, validation
        self.crop = state.checkpoint.preprocessing.crop
        self.run, self.device, self.report = run, device, report
        self.steps_per_epoch = math.ceil(len(training) / state.recipe.batch_size)
        self.started = time.monotonic() - self.at.seconds
        self.step_seconds = self.save_seconds = self.saved_at = 0.0
        self.warned_of_chance = False
        self.shortcut: Shortcut | None = None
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
        with deferred_interrupts() as self.interrupted, torch.random.fork_rng(gpus):
            self.at.finished = False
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
            if self.interrupted():
                log.warning("Stopped and saved in %s. Add --resume to go on.", self.run)
                return
        if self.state.best:
            self.model.load_state_dict(self.state.best)
        self.model.eval()
        if self.model.fit_examples:
            sample = order.shuffled(self.training, self.state.seed, self.model.fit_examples)
            self.model.finish(self.plain_batches(sample))
        if self.model.learns != "classes":
            self.keep_validation(
                score(self.model, self.validation.take(slice(self.at.validation_size)))
            )
        self.state.checkpoint.write(self.run / folder.MODEL)

    def enter(self, stage: int) -> None:
        if stage != self.at.stage:
            self.at.stage, self.at.stage_start, self.state.optimiser = stage, self.at.step, {}

    def train_stage(self, stage: Stage, start: float, end: float) -> None:
        at, optimiser = self.at, stage.optimiser()
        peaks = [group["lr"] for group in optimiser.param_groups]
        optimiser.load_state_dict(optimiser.state_dict() | {"state": self.state.optimiser})
        batches, self.shortcut = self.batches(stage), self.shortcut_of(stage)
        while True:
            if at.step % self.steps_per_epoch == 0 and self.validate() and self.worth_saving():
                self.save()
            if at.step > at.stage_start and (self.interrupted() or self.spent(0) >= end):
                return
            if at.step and self.elapsed() - self.saved_at >= SAVE_EVERY_SECONDS:
                self.save()

            batch, began = next(batches), self.elapsed()
            at.progress = self.spent(0.5)
            through_stage = min(1, (at.progress - start) / (end - start))
            factor = self.state.recipe.rate_factor(through_stage, at.step - at.stage_start)
            for group, peak in zip(optimiser.param_groups, peaks, strict=True):
                group["lr"] = peak * factor
            torch.manual_seed(self.state.seed * 1_000_003 + at.step)  # dropout resumes alike
            # Or a short run's batch norm would still be near the statistics that it began with.
            for module, momentum in self.momenta.items():
                module.momentum = max(momentum, 3 / (at.step + 3))
            self.model.set_progress(at.progress)
            self.model.train().zero_grad()
            loss = stage.loss(batch)
            self.require_finite(math.isfinite(value := loss.item()), "The loss is")
            loss.backward()
            if self.state.recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.state.recipe.clip)
            optimiser.step()

            self.state.optimiser = optimiser.state_dict()["state"]
            self.step_seconds += (self.elapsed() - began - self.step_seconds) / min(at.step + 1, 10)
            self.finish_step(value, peaks[0] * factor)

    def batches(self, stage: Stage) -> Iterator[Batch]:
        """Endless batches, from the current step on."""
        recipe, seed, count = self.state.recipe, self.state.seed, len(self.training)
        features = None
        if stage.features is not None:
            features = self.cache(stage.features, self.training)
            # Rounding depends on the batch, so a run that is to repeat needs fixed ones.
            if self.state.budget.minutes is None:
                for indices in torch.arange(count).split(scoring_batch(self.model)):
                    features(indices)
        first_epoch, done = divmod(self.at.step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            draws = order.epoch_draws(count, augment.DRAWS, seed, epoch)
            # Batches of nearly equal size, as a last one of one or two would upset batch norm.
            chosen = self.order_of(epoch).tensor_split(self.steps_per_epoch)
            for indices in chosen[done if epoch == first_epoch else 0 :]:
                target = self.training.labels[indices]
                if features is None:
                    x = self.training.batch(indices).x
                    x = self.crop(augment.augment(x, draws[indices], recipe.augmentation))
                else:
                    x = features(indices)
                yield Batch(x.to(self.device), target.to(self.device))

    def order_of(self, epoch: int) -> Tensor:
        if self.state.recipe.balance:
            return order.balanced_order(self.training.strata(), self.state.seed, epoch)
        return order.epoch_order(len(self.training), self.state.seed, epoch)

    def cache(self, layers: Callable[[Tensor], Tensor], examples: Examples) -> FeatureCache:
        @torch.no_grad()
        def compute(indices: Tensor) -> Tensor:
            self.model.eval()
            return layers(self.crop(examples.batch(indices).x).to(self.device)).cpu()

        return FeatureCache(compute, len(examples))

    def shortcut_of(self, stage: Stage) -> Shortcut | None:
        if stage.features is None or (head := stage.head) is None:
            return None
        features = self.cache(stage.features, self.validation)

        def from_features(indices: Tensor, target: Tensor | None) -> Output:
            return head(features(indices).to(self.device), target)

        return from_features

    def plain_batches(self, examples: Examples) -> Iterator[Batch]:
        """Training examples once, in order and without augmentation."""
        for x, target in examples.batches(scoring_batch(self.model), self.device):
            yield Batch(self.crop(x), target)

    def finish_step(self, loss: float, rate: float) -> None:
        at = self.at
        at.step += 1
        at.recent_losses.append(loss)
        done = self.spent(0)
        if at.step % _STEPS_PER_RECORD == 0 or at.step % self.steps_per_epoch == 0 or done == 1:
            self.record("train", loss=statistics.fmean(at.recent_losses), lr=rate)
            at.recent_losses.clear()
        if at.step == 1:  # not before: a run that cannot take a step must replace nothing
            self.take_over()
            (self.run / folder.VALIDATION).unlink(missing_ok=True)
        if self.report:
            epoch, best = math.ceil(at.step / self.steps_per_epoch), at.best_accuracy
            self.report(
                Progress(done, self.elapsed(), epoch, at.step, loss, best if best >= 0 else None)
            )

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def spent(self, steps_ahead: float) -> float:
        """The share of the budget that is used. It never falls, though estimates may."""
        validating = self.at.validation_seconds
        if validating is None:  # a forward pass is about a third of a step
            batches = len(self.validation) / self.state.recipe.batch_size
            validating = min(0.4 * batches * self.step_seconds, self.longest_validation())
        # `finish` reads training examples, and then the validation split is scored again.
        fitting = min(self.model.fit_examples, len(self.training)) / len(self.validation)
        reserved = (
            1.2 * validating * (1 + fitting + bool(fitting))
            + 3 * self.save_seconds
            + self.step_seconds
        )
        epochs = (self.at.step + steps_ahead) / self.steps_per_epoch
        return max(self.at.progress, self.state.budget.spent(epochs, self.elapsed(), reserved))

    def longest_validation(self) -> float:
        return _VALIDATION_SHARE * self.state.budget.seconds

    def validate(self) -> bool:
        """Scores the current weights, unless that is done. Tells whether it did."""
        at, began = self.at, self.elapsed()
        if at.validated_step == at.step:
            return False
        # A short run cuts its first validation short; the later ones use the same examples.
        deadline = began + (self.longest_validation() if at.validation_size is None else math.inf)
        examples = self.validation.take(slice(at.validation_size))
        scored = score(
            self.model,
            examples,
            lambda: self.interrupted() or self.elapsed() > deadline,
            self.shortcut,
        )
        if self.interrupted():
            return False
        self.require_finite(math.isfinite(scored.loss or 0), "The validation loss is")
        at.validated_step, at.validation_size = at.step, len(scored.labels)
        at.validation_seconds = self.elapsed() - began
        if self.model.task.several and not self.model.task.answers:
            self.model.thresholds.copy_(best_thresholds(scored.scores, scored.labels))
            scored = scored._replace(guesses=self.model.decide(scored.scores))
        accuracy = scored.accuracy if self.model.learns == "classes" else None
        measures = {name: float(each.double().mean()) for name, each in scored.measures.items()}
        self.record(
            "validation",
            accuracy=accuracy,
            loss=scored.loss,
            examples=len(scored.labels),
            **measures,
        )
        if accuracy is None:  # with no labels to choose by, the last weights count
            self.keep_validation(scored)
            return True
        balanced = self.state.recipe.balance and not self.model.task.several
        accuracy = scored.balanced_accuracy if balanced else accuracy
        if accuracy >= at.best_accuracy:  # of equals, the later has trained for longer
            at.best_accuracy = accuracy
            self.state.best = {name: t.clone() for name, t in self.model.state_dict().items()}
            self.keep_validation(scored)
        self.warn_if_at_chance(scored, balanced)
        return True

    def keep_validation(self, scored: Scored) -> None:
        Sample.of(self.model, scored, self.validation).write(self.run / folder.VALIDATION)

    def warn_if_at_chance(self, scored: Scored, balanced: bool) -> None:
        count, sizes = len(scored.labels), scored.labels.unique(return_counts=True, dim=0)[1]
        chance = 1 / len(sizes) if balanced else int(sizes.max()) / count
        noise = 2 * math.sqrt(chance * (1 - chance) / count)
        stuck = self.spent(0) >= 0.3 and self.at.best_accuracy <= chance + noise < 1
        if stuck and not self.warned_of_chance:
            self.warned_of_chance = True
            log.warning(
                "Validation accuracy is %.1f%%, which on %d examples may be chance (always "
                "giving the commonest answer scores %.1f%%). Check the labels, train for longer, "
                "or try another --lr.",
                *(100 * self.at.best_accuracy, count, 100 * chance),
            )

    def require_finite(self, finite: bool, subject: str) -> None:
        if not finite:
            raise CapskitError(
                f"{subject} not finite at step {self.at.step + 1}, so training stopped. The last "
                f"checkpoint in {self.run} is intact. Start again with an --lr below "
                f"{self.state.recipe.lr:g}."
            )

    def record(self, split: str, **values: object) -> None:
        epoch, seconds = round(self.at.step / self.steps_per_epoch, 4), round(self.elapsed(), 2)
        line = {"split": split, "step": self.at.step, "epoch": epoch, "seconds": seconds, **values}
        self.at.metrics.append(line)
        folder.append_metrics(self.run, line)

    def take_over(self) -> None:
        """Makes the folder's files those of this state."""
        self.save()
        folder.write_metrics(self.run, self.at.metrics)

    def worth_saving(self) -> bool:
        """Short epochs of a large model go unsaved, or saving would take much of the time."""
        allowed = _SAVING_SHARE * (self.elapsed() - self.saved_at)
        return self.save_seconds <= max(_SLOW_SAVE_SECONDS, allowed)

    def save(self) -> None:
        self.at.seconds = began = self.elapsed()
        weights = self.model.state_dict().values()
        self.require_finite(all(t.isfinite().all() for t in weights), "The weights are")
        self.state.write(self.run)
        self.saved_at = self.elapsed()
        self.save_seconds = self.saved_at - began
