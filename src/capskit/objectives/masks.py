"""Segmentation: a class for each pixel or voxel."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, ClassVar, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, first_few
from capskit.core.task import Batch, Task
from capskit.data import mask_files, order
from capskit.data.crops import Crops
from capskit.data.examples import UNKNOWN, Examples, Splits
from capskit.data.masked import Masked, Region, region_about, scaled, whole
from capskit.data.readers.reading import Reading
from capskit.inputs.base import Input, Origin
from capskit.inputs.rasters import Raster
from capskit.objectives import tiling
from capskit.objectives.base import NO_FOLDS, Forward, Segmentation, Warn, Wishes
from capskit.objectives.scored import Evaluation, Metrics, Sample, Score, Scored
from capskit.objectives.supervised import Supervised

if TYPE_CHECKING:
    from capskit.models.base import Output

_CONTEXT = 32  # pixels on each side of a block
_MOST_DISTORTED = 100
_SHIFT = (
    3  # pixels, for a second look. An answer depends a little on where a network's strides fall
)


class Masks(Supervised):
    """The `labels` of what it has scored are `(cases, 3, classes)`: counts of labelled pixels that
    truly have a class, that were given it, and both. Its `scores` are empty.
    """

    name, description, marks = "masks", "with masks of {count} classes ({names})", "masks"
    refuses: ClassVar[Mapping[str, str]] = {
        **Supervised.refuses,
        **NO_FOLDS,
        "balance": "Crops always favour the rare classes",
        "shots": "The examples are whole masks",
    }
    report_sections, contest_measure = ("masks",), "case_dice"
    most_validations, validation_share, fewest_validated = 4, 0.03, 4
    meaning_of_right = "of the pixels right"
    effect_of_unknown_labels = "Those pixels count as wrong"

    @classmethod
    def hold_out(cls, examples: Examples, share: float, most: int, seed: int) -> Splits:
        training, validation = order.hold_out(examples, share, most, seed)
        return {"train": training, "validation": validation} if validation else {"train": training}

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        if len(classes := splits["train"].classes) < 2:
            raise CapskitError(f"Every labelled pixel of the masks has the value {classes[0]}.")
        return Task(fitted.shape, classes, cls.name)

    def reading_for_heir(self, reading: Reading) -> Reading:
        return reading

    def to_train_on(self, training: Examples, seed: int) -> Examples:
        return Crops.of(cast(Masked, self.model.input.prepare(training)))

    def costliest(self, training: Examples) -> Batch:
        x = self.model.input.costliest(training)
        return Batch(x, torch.zeros_like(x[:, 0], dtype=torch.long))

    def figures(self, scored: Scored) -> dict[str, float | None]:
        accuracy, metrics = self.metrics(scored)
        return {"accuracy": accuracy, "mean_dice": metrics["mean_dice"]}

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return self.metrics(validation)[1]["mean_dice"] or 0.0

    def doubt_about(self, validation: Scored, training: Sample, balanced: bool) -> str | None:
        true, _, both = validation.labels.sum(0)
        if missed := [it for at, it in enumerate(self.task.classes) if true[at] and not both[at]]:
            return f"In validation, these classes were never found: {first_few(map(repr, missed))}."
        return None

    @property
    def batch_size(self) -> int:
        return 1

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        return examples.relabelled(self.with_unknown_labels(examples, split, warn))

    def found_in(self, prepared: Masked, index: int) -> Tensor:
        """The classes of the pixels in a case's region. A block is seen with its surroundings."""
        case = prepared.case(index)
        centre = [(each.start + each.stop) // 2 for each in case.region]
        size = [each.stop - each.start + 2 * _CONTEXT for each in case.region]
        seen = region_about(centre, size, case.mask.shape)
        found = self._segmented(lambda region: prepared.scaled(index, region), seen)
        pairs = zip(case.region, seen, strict=True)
        return found[tuple(slice(it.start - at.start, it.stop - at.start) for it, at in pairs)]

    @torch.no_grad()
    def _segmented(self, scaled_in: Callable[[Region], Tensor], within: Region) -> Tensor:
        device = next(self.model.parameters()).device

        def scores_in(region: Region) -> Tensor:
            x = scaled_in(region)[None].to(device)
            moved = F.pad(x, (_SHIFT, 0) * len(region), "replicate")
            first, second = (self.model(each).scores[0].float().cpu() for each in (x, moved))
            return first + second[(slice(None), *[slice(_SHIFT, None)] * len(region))]

        return tiling.segmented(scores_in, within, tiling.tile_for(self.task.input_shape))

    def score_batch(self, batch: Examples, forward: Forward) -> Scored:
        case = (batch := cast(Masked, batch)).case(0)
        true, given = batch.classes_in(case.mask[case.region]), self.found_in(batch, 0)
        parts = true[true != UNKNOWN], given[true != UNKNOWN], given[true == given]
        counts = torch.stack([each.bincount(minlength=len(batch.classes)) for each in parts])
        return Scored(torch.empty(1, 0), torch.empty(1, 0), counts[None], classes=batch.classes)

    def decide(self, scores: Tensor) -> Tensor:
        return scores.argmax(1) if scores.shape[1] else scores

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        """Over the pixels of all cases together. A class that is nowhere has no figures."""
        true, given, both = scored.labels.sum(0).double()
        dice, iou = 2 * both / (true + given), both / (true + given - both)
        mean = dice[self.foreground(scored.classes) & (true > 0)].mean()
        by_class = {
            name: {
                it: None if at.isnan() else float(at)
                for it, at in zip(scored.classes, each, strict=True)
            }
            for name, each in (("dice", dice), ("iou", iou))
        }
        return float(both.sum() / true.sum()), {
            "mean_dice": None if mean.isnan() else float(mean),
            **by_class,
        }

    def dice_by_case(self, scored: Scored) -> Tensor:
        """`(cases,)`: the mean over the classes that each has or was given; or else 1."""
        true, given, both = scored.labels[..., self.foreground(scored.classes)].double().unbind(1)
        return (2 * both / (true + given)).nanmean(1).nan_to_num(1)

    def foreground(self, classes: tuple[str, ...]) -> Tensor:
        """Bool `(classes,)`. The value 0 is the background."""
        values = self.model.input.schema.masks.mask_values or range(len(classes))
        return torch.tensor([at >= len(values) or values[at] != 0 for at in range(len(classes))])

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        changed = self.model.input.distorted(order.shuffled(prepared, 0, _MOST_DISTORTED))
        figures = {name: float(self.dice_by_case(score(it)).mean()) for name, it in changed.items()}
        return self.dice_by_case(score(prepared)), figures

    def table_figures(self, scored: Scored) -> Metrics:
        accuracy, metrics = self.metrics(scored)
        return {
            "pixel_accuracy": accuracy,
            "mean_dice": metrics["mean_dice"],
            "dice": metrics["dice"],
        }

    def outputs(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Iterator[tuple[list[Origin], Tensor, "Output"]]:
        raise CapskitError("This model gives a class to every pixel. Use segment, and not predict.")

    def segmentations(self, inputs: Iterable[object], reading: Reading) -> Iterator[Segmentation]:
        fitted = cast(Raster, self.model.input)
        layout = fitted.schema.masks
        if not layout.mask_values:  # the model was made for a loop of the user's own
            layout = dataclasses.replace(layout, mask_values=tuple(range(len(self.task.classes))))
        for name, image, header in fitted.opened(inputs, reading):
            found = self._whole(image, fitted.levels_for(image, name))
            counts = found.flatten().bincount(minlength=len(self.task.classes)).tolist()
            areas = dict(zip(self.task.classes, counts, strict=True))
            yield Segmentation(name, areas, *mask_files.encoded(found.numpy(), layout, header))

    def _whole(self, image: Tensor, levels: Tensor) -> Tensor:
        everywhere = whole(image.shape[1:])
        return self._segmented(
            lambda region: scaled(image[(slice(None), *region)], levels), everywhere
        )

    def worth_keeping(self, scored: Scored, examples: Examples) -> Tensor:
        """The best case, the middle one and the worst, of those that have any objects."""
        ranked = self.dice_by_case(scored).argsort(descending=True, stable=True)
        has_objects = scored.labels[ranked, 0][:, self.foreground(scored.classes)].any(1)
        ranked = ranked[has_objects] if has_objects.any() else ranked
        return ranked[sorted({0, len(ranked) // 2, len(ranked) - 1})]
