"""How a trained detector does on test scenes, which are made from the test crops if need be."""

import math

from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples
from capskit.data.scenes import Scenes
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.made_scenes import Layout, made_scenes
from capskit.runs.scoring import score

_LAYOUT = Layout(objects=8, side=112, gap=14, scales=(0.8, 1.4))
_MOST_OBJECTS = 1200


def objects_found(model: Detector, prepared: Examples) -> tuple[Tensor, dict[str, float]]:
    """Bool `(object,)`: which are found. Also the `mean_ap` and the `count_error`."""
    if not isinstance(prepared, Scenes):
        count = math.ceil(min(len(prepared), _MOST_OBJECTS) / _LAYOUT.objects)
        prepared = made_scenes(prepared, model.sizes, _LAYOUT, count)
    objective, scored = model.objective_for(prepared), score(model, prepared)
    metrics = objective.metrics(scored, lambda: None)[1]
    if metrics["mean_ap"] is None:
        raise CapskitError("The test scenes have no marked objects of the training classes.")
    return objective.right(scored), {name: metrics[name] for name in ("mean_ap", "count_error")}
