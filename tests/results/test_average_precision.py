import contextlib
import io

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import capskit
from capskit.data.objects.found import Found
from capskit.data.scenes import Scenes
from capskit.objectives.scored import Scored


def corner_form(box):
    x, y, width, height = map(float, box)
    return [x - width / 2, y - height / 2, width, height]


@pytest.mark.parametrize("seed", range(3))
def test_ap50_is_that_of_pycocotools(seed, monkeypatch):
    rng, count, classes = np.random.default_rng(seed), 4, ("0", "1")
    marks = np.dstack(
        [
            rng.integers(2, size=(count, 6)),
            rng.uniform(20, 180, (count, 6, 2)),
            np.full((count, 6, 2), 20),
        ]
    )
    guesses = marks.repeat(3, 1) + np.dstack(
        [np.zeros((count, 18)), rng.normal(0, 3, (count, 18, 4))]
    )
    scores, crowd = -np.sort(-rng.random((count, 18))), (100.0, 50.0, 200.0, 100.0)
    guesses = torch.tensor(guesses[:, rng.permutation(18)]).float()

    model = capskit.create_model("cnn-detector", input_shape=(1, 20, 20), num_classes=2)
    scenes = Scenes(
        torch.zeros(count, 1, 2, 2),
        torch.tensor(marks).float(),
        classes,
        "scene",
        pictures=[torch.zeros(1, 2, 2)] * count,
        crowds=[[("0", *crowd)]] * count,
    )
    objective, pieces = model.objective_for(scenes), []
    for at, (boxes, own) in enumerate(zip(guesses, torch.tensor(scores).float(), strict=True)):
        fields = {
            "label": boxes[:, 0].long(),
            "score": own,
            "centre": boxes[:, 1:3],
            "box": boxes[:, 3:],
        }
        found = Found(**dict.fromkeys(Found._fields, own) | fields)
        monkeypatch.setattr(model, "search", lambda *_, found=found: found)
        pieces.append(objective.score_batch(scenes.take(slice(at, at + 1)), None))
    ours = objective.metrics(Scored.joined(pieces))[1]["ap50"]

    def entry(at, label, box, **more):
        return {
            "image_id": at,
            "category_id": int(label),
            "bbox": corner_form(box),
            "area": 400,
            **more,
        }

    truth = [entry(at, it[0], it[1:], iscrowd=0) for at in range(count) for it in marks[at]]
    truth += [entry(at, 0, crowd, iscrowd=1) for at in range(count)]
    detections = [
        entry(at, it[0], it[1:], score=score)
        for at in range(count)
        for it, score in zip(guesses[at], scores[at], strict=True)
    ]
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": at} for at in range(count)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [each | {"id": at + 1} for at, each in enumerate(truth)],
    }
    with contextlib.redirect_stdout(io.StringIO()):
        reference.createIndex()
        evaluation = COCOeval(reference, reference.loadRes(detections), "bbox")
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    assert 0.2 < ours < 0.95
    assert ours == pytest.approx(evaluation.stats[1], abs=1e-6)
