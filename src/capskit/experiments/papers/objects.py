"""Geometric capsules beside a convolutional detector, on scenes of digits and on blood cells."""

import math
from collections.abc import Iterator
from typing import Any, cast

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples
from capskit.data.objects.drawing import drawn
from capskit.data.objects.found import Found
from capskit.data.scenes import Scenes
from capskit.experiments.splits import digit_splits, with_test
from capskit.experiments.trial import Experiment, Trial
from capskit.models.geometric.calibration import judged
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.made_scenes import Layout, made_scenes
from capskit.objectives.objects import ObjectsInScenes
from capskit.runs.budget import Budget
from capskit.runs.scoring import score
from capskit.runs.storage import files
from capskit.runs.unseen import prepare_for_scoring

METHOD = (
    "no figures. The method is the generalised Hough transform (Ballard 1981) and the implicit "
    "shape model (Leibe, Leonardis and Schiele 2004), learned end to end"
)
_LAYOUTS = {
    "turned": Layout(objects=1, side=40),
    "scaled": Layout(objects=1, side=72, scales=(0.7, 2)),
    "apart": Layout(objects=3, side=72, gap=22),
    "touching": Layout(objects=3, side=48, gap=12),
    "crowd": Layout(objects=20, side=192, gap=16),
}
_MOST_OBJECTS = 1000  # in the scenes of each layout


def _detectors(trial: Trial) -> Iterator[tuple[str, Detector, Examples]]:
    """Trains each in turn, and gives it with the test split as it takes that."""
    for name in ("geometric", "cnn-detector"):
        trial.train(name, name, {})
        model = cast(Detector, trial.load(name))
        yield name, model, prepare_for_scoring(model, trial.splits["test"], "test")


def _scenes(trial: Trial) -> dict[str, Any]:
    trial, models = trial.on(digit_splits(trial)), {}
    for name, model, crops in _detectors(trial):
        found, others = {}, {}
        for kind, layout in _LAYOUTS.items():
            count = math.ceil(min(len(crops), _MOST_OBJECTS) / layout.objects)
            scenes = made_scenes(crops, model, layout, count)
            scored = score(model, scenes)
            found[kind] = float(ObjectsInScenes(model.task, model).right(scored).double().mean())
            if kind == "turned":
                others["degrees_off"] = _median_degrees_off(model, scored.objects, scenes)
            if kind == "apart":
                counts = [int((it.score >= model.least_score).sum()) for it in scored.objects]
                others["count_right"] = counts.count(layout.objects) / len(counts)
        models[name] = found | others | trial.cost(name)
        if name == "geometric":
            figure = _figure(trial, model, scenes, scored.objects[0])
    measured = (
        "The share in % of the objects that are among the k best found in a scene of k, and of the "
        "scenes of three that are counted rightly. Training images were upright"
    )
    return {"measured": measured, "models": models, "figure": figure}


def _median_degrees_off(model: Detector, objects: tuple[Found, ...], scenes: Scenes) -> float:
    """Over the best object of each scene, where that is right; 180 if it never is."""
    _, _, right, error = judged(model, [each.take(slice(1)) for each in objects], scenes)
    return math.degrees(error[right].abs().median()) if right.any() else 180.0


def _cells(trial: Trial) -> dict[str, Any]:
    if trial.splits["train"].kind != "scene":
        raise CapskitError(f"This recipe needs annotated scenes as its {option('data')}.")
    trial, models = trial.on(with_test(trial.splits, trial.seed)), {}
    for name, model, scenes in _detectors(trial):
        scored = score(model, scenes)
        metrics = model.objective.metrics(scored)[1]
        figures = {key: metrics.get(key) for key in ("mean_ap", "ap50", "count_error")}
        models[name] = {key: each for key, each in figures.items() if each is not None}
        models[name] |= trial.cost(name)
        if name == "geometric":
            figure = _figure(trial, model, cast(Scenes, scenes), scored.objects[0])
    measured = "Average precision, where a hit is near its box's centre (ap50: overlaps its box)"
    return {"measured": measured, "models": models, "figure": figure}


def _figure(trial: Trial, model: Detector, scenes: Scenes, found: Found) -> str:
    """Draws the first scene with its objects."""
    value_range = (0, 1) if scenes.made else model.input.value_range
    objects = model.described(found)
    path = trial.out / "objects.png"
    files.write_picture(path, drawn(scenes.picture(0), objects, model.classes, value_range))
    return str(path)


SCENES = Experiment(
    _scenes,
    "mnist",
    Budget(minutes=10),
    published={"source": METHOD},
    departures="the scenes are our own, made from the test images",
)
CELLS = Experiment(
    _cells,
    None,
    Budget(minutes=5),
    published={"data": "the blood smears of BCCD (Shenggan/BCCD_Dataset)", "source": METHOD},
    departures="many red cells in BCCD have no box, which caps every model's precision",
    marks="always",
)
