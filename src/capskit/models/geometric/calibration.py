"""What is fitted after training, on held-out data if there is any.

That is how well an object's parts must agree, the threshold, and which classes have angles.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from capskit.core import angles
from capskit.data.examples import Examples
from capskit.data.objects.found import Found
from capskit.data.scenes import Scenes
from capskit.models.geometric.made_scenes import Layout, made_scenes
from capskit.models.geometric.search import LEVEL_STEP, Search
from capskit.objectives.matching import by_centre

if TYPE_CHECKING:
    from capskit.models.geometric.detector import Detector
    from capskit.models.geometric.geometric import Geometric

_LAYOUT = Layout(objects=16, side=160, gap=20)
_LAYOUT_ON_PHOTOS = Layout(objects=4, side=96, gap=14, scales=(0.8, 1.5))
_FEWEST_SCENES, _MOST_SCENES = 3, 30
_LEAST_CONSISTENCY = 0.6  # the mean cosine of the angles' errors, in a class that has an angle
_FEWEST_JUDGED = 5
_COHERENCE_SCENES, _FEWEST_COHERENT, _LEAST_SURE = 10, 8, 0.3
_LOOSEST = 0.7  # a class that varies more, as handwriting does, would only lose by a limit
_STRICTEST = 0.85  # of the usual coherence, since real scenes are harder than those made from crops


class Judged(NamedTuple):
    """For each object that was found."""

    label: Tensor
    score: Tensor
    right: Tensor
    error: Tensor  # of its angle in radians, if it is right


def _usual_scenes(model: "Detector", examples: Examples) -> Scenes:
    """Scenes stay as they are, and crops are pasted on their own background if training used it."""
    if isinstance(examples, Scenes):
        return examples
    count = min(max(math.ceil(len(examples) / _LAYOUT.objects), _FEWEST_SCENES), _MOST_SCENES)
    return made_scenes(examples, model, _LAYOUT, count, float(model.config.clutter == 1))


def fit_threshold_and_angles(model: "Detector", examples: Examples) -> None:
    """Crops are also pasted on photos, whose other things must stay below the threshold."""
    sets, pieces = [_usual_scenes(model, examples)], []
    if not isinstance(examples, Scenes):
        count = len(model.backgrounds.photos)
        sets.append(made_scenes(examples, model, _LAYOUT_ON_PHOTOS, count, clutter=1))
    for scenes in sets:
        objects = [model.search(scenes.picture(at), scenes.made) for at in range(len(scenes))]
        pieces.append(judged(model, objects, scenes))
    label, score, right, error = map(torch.cat, zip(*pieces, strict=True))
    if not right.any():
        return
    model.threshold.fill_(_best_threshold(score, right))
    for each in label[right].unique():
        errors = error[right & (label == each)]
        if len(errors) >= _FEWEST_JUDGED:  # a symmetric thing is consistent in a higher harmonic
            consistency = angles.waves(errors)[:, : angles.HARMONICS].mean(0).max()
            model.oriented[each] = bool(consistency > _LEAST_CONSISTENCY)


def judged(model: "Detector", objects: Sequence[Found], scenes: Scenes) -> Judged:
    """`objects` has what was found in each of the scenes."""
    pieces = []
    for index, found in enumerate(objects):
        matches = by_centre(found, scenes.marks(index), model.sizes.usual_sizes)
        truth = torch.cat([scenes.angles(index), torch.zeros(1)])[matches]
        error = (found.angle - truth + math.pi) % math.tau - math.pi
        pieces.append(Judged(found.label, found.score, matches >= 0, error))
    return Judged(*map(torch.cat, zip(*pieces, strict=True)))


@torch.no_grad()
def fit_coherence(model: "Geometric", validation: Examples) -> None:
    """For each class, a limit well below the coherence of the objects that are rightly found."""
    model.least_coherence.fill_(-1)
    scenes = _usual_scenes(model, validation)
    search, labels, values = Search(model, scenes.made), [], []
    for index in range(min(len(scenes), _COHERENCE_SCENES)):
        for tile in search.tiles(scenes.picture(index)):
            parse = model.parse(tile.image)
            found = search.merged([search.in_tile(parse.objects, tile)])
            right = by_centre(found, scenes.marks(index), model.sizes.usual_sizes) >= 0
            # Parts agree less at the levels of the pyramid beside an object's own.
            own_level = parse.objects.pose[0, found.number, 3].abs() < math.log(LEVEL_STEP) / 2
            counted = right & own_level.cpu() & (found.score > _LEAST_SURE)
            labels.append(found.label[counted])
            values.append(parse.coherence[0].cpu()[found.number[counted]])
    label, coherence = torch.cat(labels), torch.cat(values)
    for each in label.unique():
        # Many pasted copies of a few crops would make a class seem more uniform than it is.
        crops = len(label) if validation is scenes else int((validation.labels == each).sum())
        if min(crops, len(own := coherence[label == each])) >= _FEWEST_COHERENT:
            low, usual = own.quantile(torch.tensor([0.1, 0.5])).tolist()
            limit = min(usual - 4 * (usual - low), _STRICTEST * usual)
            model.least_coherence[each] = limit if limit >= _LOOSEST * usual else -1


def _best_threshold(score: Tensor, right: Tensor) -> float:
    """The middle of the thresholds whose F1 is all but the best."""
    thresholds = torch.linspace(0.02, 0.95, 94)
    kept = score >= thresholds[:, None]
    f1 = 2 * (kept & right).sum(1) / (kept.sum(1) + right.sum())
    return float(thresholds[f1 >= 0.995 * f1.max()].median())
