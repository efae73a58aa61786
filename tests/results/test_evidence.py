"""An explanation is faithful if hiding what it marks costs more than hiding as much elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from samples import TINY, TINY_SEQUENCE, reviews

import capskit
from capskit.runs.evidence import evidence_in


def marked(count, *size):
    """Faint noise, with one of two small patterns somewhere in it; and where that is."""
    rng, labels = np.random.default_rng(0), np.arange(count) % 2
    x, places = 0.1 * rng.random((count, *size)), np.zeros((count, *size), bool)
    for one, place, label in zip(x, places, labels, strict=True):
        window = tuple(slice(start, start + 4) for start in rng.integers(1, np.array(size) - 5))
        one[window], place[window] = 0.9 * np.array([[1, 0, 0, 1], [1, 1, 1, 1]])[label], True
    return x.astype(np.float32), labels, places


@pytest.mark.parametrize(
    ("kind", "size", "settings"), [("image", (16, 16), TINY), ("signal", (40,), TINY_SEQUENCE)]
)
@torch.no_grad()
def test_the_marked_places_hold_the_pattern_and_the_score(kind, size, settings):
    x, labels, places = marked(200, *size)
    with torch.enable_grad():
        capskit.train((x, labels), kind=kind, out="run", epochs=15, set=settings)
    model, falls, hits = capskit.load("run"), [], []
    for one, place in zip(model.preprocess(x[:10])["x"], places, strict=False):
        evidence = evidence_in(model, one).flatten()
        count = 2 * int(place.sum())
        order, whole = evidence.argsort(descending=True), model(one[None]).scores[0]
        elsewhere = order[count:][torch.randperm(len(order) - count)[:count]]
        changed = [
            one.flatten().index_fill(0, at, 0.05).view_as(one) for at in (order[:count], elsewhere)
        ]
        falls.append(whole.max() - model(torch.stack(changed)).scores[:, whole.argmax()])
        hits.append(place.flatten()[order[:count]].sum() / place.sum())
    of_marked, of_others = torch.stack(falls).mean(0)
    assert of_marked > 0.2 + max(0, of_others)
    assert np.mean(hits) > 0.7  # by chance, at most 0.2

    results = capskit.predict("run", x[:2], explain="why")
    assert [Path(each["explanation"]).name for each in results] == [
        "0-evidence.png",
        "1-evidence.png",
    ]
    pixels = np.array(Image.open(results[0]["explanation"]).convert("RGB")).astype(int)
    assert (pixels[..., 0] - pixels[..., 2] > 50).sum() > 500


def test_the_deciding_word_is_marked_and_any_sentence_names_a_file(command):
    capskit.train(reviews(80), out="run", epochs=10, set=TINY_SEQUENCE)
    model = capskit.load("run")
    for text in ("a good film no 3", "a bad film no 4"):
        assert evidence_in(model, model.preprocess(text)["x"][0]).argmax() == 1
    status, _, err = command(
        "predict", "run", "--text", "../a $\\bad$ film?\n" * 40, "--explain", "why"
    )
    assert (status, len(list(Path("why").glob("*.png")))) == (0, 1), err


def test_the_deciding_feature_is_marked():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    capskit.train((table, 2 * table["b"]), task="regression", out="run", epochs=10)
    model = capskit.load("run")
    evidence = evidence_in(model, torch.tensor([[1.0, 1.0, 1.0]]))
    assert evidence[1] > 4 * max(evidence[0], evidence[2])
    assert Path(capskit.predict("run", table[:1], explain="why")[0]["explanation"]).is_file()
