import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[1] / "examples"
# What each one measures, and bounds that are far from what guessing gives.
RESULTS = {
    "three_papers": ("accuracy", 0.4, 1),
    "own_loop": ("accuracy", 0.85, 1),
    "own_routing": ("accuracy", 0.85, 1),
    "plugin": ("accuracy", 0.85, 1),
    "deep_stack": ("accuracy", 0.95, 1),
    "signals": ("accuracy", 0.9, 1),
    "segmentation": ("overlap", 0.75, 1),
    "interests": ("recall", 0.7, 1),
    "regression": ("error", 0, 6),
}


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.py")), ids=lambda path: path.stem)
def test_every_example_learns(path):
    name, least, most = RESULTS[path.stem]
    assert least <= runpy.run_path(str(path), run_name="__main__")[name] <= most
