"""The section on what a detector finds, misses and invents in held-out scenes."""

from typing import cast

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from capskit.data.examples import as_floats
from capskit.data.objects.found import Found
from capskit.data.scenes import Scenes
from capskit.inputs.tiles import shown_part
from capskit.models.geometric.detector import Detector
from capskit.objectives.objects import ObjectsInScenes
from capskit.reporting.figures.style import plain
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData
from capskit.runs.scoring import score

_SHOWN, _MOST_CROPS, _LARGEST_SIDE, _MOST_NAMED = 3, 64, 900, 25
_FOUND, _MISSED, _FALSE = "#22c55e", "#ff2d2d", "#ffb020"


def section(report_data: ReportData) -> Section | None:
    """A model of crops is shown on scenes that are made from its kept ones."""
    sample, model = report_data.sample, cast(Detector, report_data.model)
    objective, scenes = ObjectsInScenes(model.task, model), sample.examples
    figures, count = sample.figures, len(sample.scored.labels)
    if not (scenes.classes and (scenes.labels >= 0).any()):
        return None
    if made := not isinstance(scenes, Scenes):
        scenes = model.test_scenes(scenes, _MOST_CROPS)
    scored = score(model, scenes)
    if made or not figures:  # the run has kept none for its whole split
        figures, count = objective.kept_figures(scored), len(scenes)
    shown = range(min(_SHOWN, len(scenes)) if report_data.shows_examples else 0)
    pictures = [_drawn(objective, scenes, at, scored.objects[at]) for at in shown]
    values = {
        "by_class": figures,
        "scenes": count,
        "made": made,
        "pictures": pictures,
        "threshold": model.least_score,
    }
    return Section("found", "Objects found", "found.html", values)


def _drawn(objective: ObjectsInScenes, scenes: Scenes, index: int, everything: Found) -> Figure:
    picture, marks, model = scenes.picture(index), scenes.marks(index), objective.model
    found, matches = objective.reported(everything, marks)
    (height, width), step = picture.shape[1:], max(picture.shape[1:]) // _LARGEST_SIDE + 1
    pixels = as_floats(picture[:, ::step, ::step])
    pixels = shown_part(pixels if scenes.made else model.input.pixels(pixels[None])[0]).clamp(0, 1)
    figure = Figure((5, 5 * min(2, max(0.3, height / width))))
    axes = figure.add_axes((0, 0, 1, 1), frame_on=False, xticks=[], yticks=[])
    axes.imshow(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))

    def frame(label: int, centre: list[float], box: list[float], colour: str, style: str) -> None:
        corner = centre[0] - box[0] / 2, centre[1] - box[1] / 2
        axes.add_patch(
            Rectangle(
                corner, box[0], box[1], fill=False, color=colour, linestyle=style, linewidth=1.5
            )
        )
        if colour != _FOUND and len(marks) + len(matches) <= 2 * _MOST_NAMED:
            axes.text(
                *corner,
                plain(scenes.classes[label], 16),
                color=colour,
                fontsize=8,
                va="bottom",
                clip_on=True,
            )

    for at, (label, *place) in enumerate(marks.tolist()):
        usual = model.sizes.usual_sizes[min(int(label), len(model.classes) - 1)]
        box = [side or usual for side in place[2:]]  # a point has no size
        frame(int(label), place[:2], box, _FOUND if at in matches else _MISSED, "solid")
    for at, match in enumerate(matches.tolist()):
        colour = _FALSE if match < 0 else _FOUND
        frame(
            int(found.label[at]),
            found.centre[at].tolist(),
            found.box[at].tolist(),
            colour,
            "dashed",
        )
    return figure
