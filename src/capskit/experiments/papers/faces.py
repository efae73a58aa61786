"""Is a face with its parts moved still a face? No model sees such a one in training."""

from typing import Any

import torch

from capskit.core.errors import CapskitError, option
from capskit.data.datasets import toy_drawings
from capskit.data.examples import as_floats, unlabelled
from capskit.experiments.papers.objects import METHOD
from capskit.experiments.trial import Experiment, Trial
from capskit.inputs.tiles import Group, grid_tile
from capskit.models.geometric.detector import Detector
from capskit.reporting.figures.galleries import gallery
from capskit.runs.budget import Budget

_DATA = "toy-drawings"
_SHOWN = 4


def _run(trial: Trial) -> dict[str, Any]:
    from sklearn.metrics import roc_auc_score

    if trial.source != _DATA:
        raise CapskitError(f"This recipe draws its own images; leave out {option('data')}.")
    count = len(trial.splits["test"])
    images = torch.cat([toy_drawings.faces(count, moved, trial.seed) for moved in (False, True)])
    real = torch.arange(len(images)) < count
    shown = [*range(_SHOWN), *range(count, count + _SHOWN)]
    models, rows = {}, []
    for name in ("geometric", "cnn-detector", "cnn"):
        trial.train(name, name, {})
        model = trial.load(name)
        face = model.classes.index("face")
        if isinstance(model, Detector):  # as in `detect`, it may also say that nothing is there
            least = model.least_score
            scores = torch.cat([model.classes_in(each).scores for each in images])
        else:
            scores, least = trial.score(name, unlabelled(images)).scores, 0
        accepted = ((scores.argmax(1) == face) & (scores[:, face] >= least)).double()
        models[name] = {
            "auc": float(roc_auc_score(real, scores[:, face])),
            "real_accepted": float(accepted[real].mean()),
            "scrambled_accepted": float(accepted[~real].mean()),
            **trial.cost(name),
        }
        captions = [
            f"{'face' if accepted[at] else 'no face'}: {scores[at, face]:.2f}" for at in shown
        ]
        rows.append(Group(name, list(map(grid_tile, as_floats(images[shown]), captions))))
    return {
        "measured": f"How well the score for a face tells {count} real faces from as many "
        "scrambled ones, and the share in % of each that is called a face",
        "models": models,
        "figure": trial.save(gallery(rows, titles_beside=True), "faces.png"),
    }


FACES = Experiment(
    _run,
    _DATA,
    Budget(minutes=2),
    published={"source": METHOD},
    departures="the faces are simple drawings, and not photographs",
)
