import numpy as np
import pytest
from samples import (
    TINY,
    TINY_CONSTELLATION,
    TINY_DETECTOR,
    TINY_PARTS,
    TINY_SCAE,
    TINY_SEQUENCE,
    draw_bars,
    draw_waves,
)

import capskit
from capskit.data.datasets.constellations import generate

BARS = draw_bars(90, 0)
COLOURED = BARS[0][..., None] // np.array([1, 2, 3], "u1"), BARS[1]
MATRIX = {"channels": 4, "primary_types": 2, "conv_types": "3,2"}
RUNS = {
    "compact": (COLOURED, TINY),
    "compact stacked": (BARS, TINY | {"hidden_capsules": 5, "decoder": False}),
    "compact 200 classes": (
        (draw_bars(400, 0)[0], np.arange(400) % 200),
        TINY | {"validation": 0.5},
    ),
    "compact several labels": ((BARS[0], np.random.default_rng(0).random((90, 4)) < 0.4), TINY),
    "compact volumes": ((np.repeat(BARS[0][:, None], 6, 1), BARS[1]), TINY),
    "compact signals": (draw_waves(60, 0), TINY),
    "cnn": (draw_bars(60, 0, labels=(0, 1)), {}),
    "matrix-small": (BARS, MATRIX),
    "sequence": (draw_waves(60, 0), TINY_SEQUENCE | {"head": "dense"}),
    "sequence text": (
        ([f"a {['good', 'bad'][n % 2]} film no {n}" for n in range(40)], ["up", "down"] * 20),
        TINY_SEQUENCE,
    ),
    "scae": (COLOURED, TINY_SCAE | {"part_share": 0.75, "object_share": 0.25}),
    "scae everywhere": (BARS, TINY_SCAE | {"mixing": "everywhere", "margin": 1}),
    "parts": (BARS, TINY_PARTS | {"slow_steps": 3}),
    "geometric": (BARS, TINY_DETECTOR),
    "cnn-detector": (COLOURED, TINY_DETECTOR),
    "constellation": ({"train": generate(100, 0)}, TINY_CONSTELLATION),
}


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """Trains each kind of run once. Its name begins with the model's."""
    root = tmp_path_factory.mktemp("reports")

    def find(kind):
        if not (root / kind).exists():
            data, settings = RUNS[kind]
            capskit.train(data, model=kind.split()[0], out=root / kind, epochs=2, set=settings)
        return root / kind

    return find
