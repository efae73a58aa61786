"""What a new run decides from its data."""

from pathlib import Path

import numpy as np
import pytest
from samples import TINY, draw_bars

import capskit
from capskit.runs.storage.state import RunState


def corners(shapes):
    """Colour noise with one of two shapes at a random place."""
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    x = rng.integers(0, 120, (120, 1, 1, 3)) + rng.integers(0, 30, (120, 20, 20, 3))
    for image, label in zip(x, labels, strict=True):
        top, left = rng.integers(3, 10, 2)
        image[top : top + 8, left : left + 8] += 100 * shapes[label][..., None]
    return x.astype("u1"), labels


WEDGE = np.tri(8, dtype=int)


@pytest.mark.parametrize(
    ("other", "given", "flips"),
    [(WEDGE[:, ::-1], {}, False), (WEDGE[:, ::-1], {"flip": True}, True), (WEDGE[::-1], {}, True)],
    ids=["mirror images", "asked for", "upside down"],
)
def test_mirroring_is_left_out_where_it_changes_the_class(other, given, flips, caplog):
    caplog.set_level("INFO")
    capskit.train(corners([WEDGE, other]), out="run", epochs=1, set=TINY | given)
    augmentation = RunState.read(Path("run")).spec.recipe.augmentation
    assert (augmentation.flip, augmentation.shift) == (flips, 0.1)
    assert ("flip is left out" in caplog.text) != flips
    assert "augmented: shift=0.1" in caplog.text


def test_small_data_gets_enough_steps_and_keeps_its_last_weights():
    def stop(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        capskit.train(draw_bars(50, 0), out="run", progress=stop)
    state = RunState.read(Path("run"))
    assert (state.spec.budget.epochs, state.spec.recipe.keep) == (1000, "last")


@pytest.mark.parametrize("model", ["compact", "cnn"])
def test_the_minutes_never_choose_the_architecture(model):
    data = np.random.default_rng(0).integers(0, 255, (12, 32, 32, 3), np.uint8), np.arange(12) % 2
    for name, options, widest in [
        ("timed", {"minutes": 60}, 64),
        ("untimed", {}, 64),
        ("wide", {"set": {"wide": True}}, 128),
    ]:
        capskit.train(data, model=model, out=name, epochs=1, **options)
        assert max(capskit.load(name).config.stem.channels) == widest


@pytest.mark.parametrize("seed", range(3))
def test_a_short_run_on_few_texts_learns_the_one_word_that_matters(seed):
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    filler = rng.choice(["the", "a", "plot", "story", "scene", "very", "music"], (300, 15))
    filler[np.arange(300), rng.integers(15, size=300)] = np.array(["dull", "grand"])[labels]
    texts = [" ".join(words) for words in filler]
    data, test = (texts[:200], labels[:200]), (texts[200:], labels[200:])
    assert capskit.train(data, test=test, epochs=6, seed=seed, out="run")["accuracy"] > 0.9


def test_the_network_for_a_table_of_numbers_does_not_grow_with_its_rows():
    x, shapes = np.random.default_rng(0).normal(size=(2500, 4)), []
    for count in (200, 2500):
        capskit.train((x[:count], x[:count, 0] > 0), epochs=1, out=f"run{count}")
        shapes.append([each.shape for each in capskit.load(f"run{count}").parameters()])
    assert shapes[0] == shapes[1]
