"""The batches that the loop trains on."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from capskit.core.task import Batch
from capskit.data import order
from capskit.data.examples import Examples
from capskit.models.base import Stage
from capskit.runs import processes
from capskit.runs.scoring import Shortcut
from capskit.runs.storage.state import RunState
from capskit.runs.training import costs
from capskit.runs.training.features import FeatureCache

_DEVICE_SHARE = 0.25  # of a GPU's memory, that the training data may take


class Batches:
    def __init__(self, state: RunState, training: Examples, device: torch.device) -> None:
        self.state, self.training, self.device = state, training, device
        self.model, self.input, self.spec = state.model, state.model.input, state.spec
        self.steps_per_epoch = math.ceil(len(training) / self.spec.recipe.batch_size)

    def of_stage(self, stage: Stage) -> Iterator[tuple[Batch, float]]:
        """Endless, from the current step on: this process's part of each batch, and its weight."""
        recipe, count = self.spec.recipe, len(self.training)
        features = stage.features and self._cache(stage.features, self.training)
        # Rounding depends on the batch, so a run that is to repeat needs fixed ones.
        if features and self.spec.budget.minutes is None:
            for indices in torch.arange(count).split(self.model.objective.batch_size):
                features(indices)
        examples = self.training if features else self._near_the_model()
        home = examples.labels.device
        made = None if self.state.targets is None else self.state.targets.to(home)
        first, done = divmod(self.state.position.step, self.steps_per_epoch)
        for epoch in itertools.count(first):
            width = self.input.draws_for(recipe.augmentation)
            draws = order.epoch_draws(count, width, self.spec.seed, epoch).to(home)
            shown = examples.for_epoch(self.spec.seed, epoch)
            # Batches of nearly equal size, as a last one of one or two would upset batch norm.
            chosen = self._order_of(epoch).to(home).tensor_split(self.steps_per_epoch)
            for everyones in chosen[done if epoch == first else 0 :]:
                own = everyones.tensor_split(processes.count())[processes.rank()]
                indices = own if len(own) else everyones[:1]  # every process must take the step
                x, target = (
                    (features(indices), shown.labels[indices]) if features else shown.batch(indices)
                )
                batch = Batch(self._sent(x), self._sent(target if made is None else made[indices]))
                if not features:
                    own_draws = self._sent(draws[indices])
                    batch = self.input.augmented(batch, own_draws, recipe.augmentation)
                yield batch, processes.count() * len(own) / len(everyones)

    @torch.no_grad()
    def make_targets(self, stage: Stage) -> None:
        """They are saved with the run, since they could not be made again from later weights."""
        if (make := stage.targets) is None:
            self.state.targets = None
            return
        self.model.eval()
        examples = self.training
        if self.state.targets is not None:
            examples = dataclasses.replace(examples, labels=self.state.targets)
        self.state.targets = processes.from_first(lambda: make(self._unchanged(examples)).cpu())

    @torch.no_grad()
    def loss_without_training(self, stage: Stage, examples: Examples) -> float:
        """The stage's own loss on one batch of held-out examples."""
        self.model.eval()
        x, target = next(examples.batches(self.model.objective.batch_size, self.device))
        return float(stage.loss(Batch(stage.features(x) if stage.features else x, target)))

    def shortcut(self, stage: Stage, validation: Examples) -> Shortcut | None:
        if stage.features is None or (head := stage.head) is None:
            return None
        features = self._cache(stage.features, validation)
        return lambda indices, target: head(features(indices).to(self.device), target)

    def plain_batches(self, most: int) -> Iterator[Batch]:
        """Some training examples once, without augmentation."""
        return self._unchanged(order.shuffled(self.training, self.spec.seed, most))

    def _unchanged(self, examples: Examples) -> Iterator[Batch]:
        for x, target in examples.batches(self.model.objective.batch_size, self.device):
            yield Batch(self.input.crop(x), target)

    def _near_the_model(self) -> Examples:
        """Sequences stay behind: cutting a batch to its longest would make the GPU wait."""
        examples = self.training
        small = examples.store.nbytes <= _DEVICE_SHARE * costs.available(self.device)
        return examples.to(self.device) if small and self.input.frame else examples

    def _sent(self, values: Tensor) -> Tensor:
        if self.device.type == "cuda" and values.is_cpu:  # only pinned memory is sent unawaited
            return values.pin_memory().to(self.device, non_blocking=True)
        return values.to(self.device)

    def _order_of(self, epoch: int) -> Tensor:
        if self.spec.recipe.balance:
            return order.balanced_order(self.training.strata(), self.spec.seed, epoch)
        return order.epoch_order(len(self.training), self.spec.seed, epoch)

    def _cache(self, layers: Callable[[Tensor], Tensor], examples: Examples) -> FeatureCache:
        @torch.no_grad()
        def compute(indices: Tensor) -> Tensor:
            self.model.eval()
            return layers(self.input.crop(examples.batch(indices).x).to(self.device)).cpu()

        return FeatureCache(compute, len(examples))
