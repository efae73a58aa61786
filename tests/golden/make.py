"""Adds a golden checkpoint for each model that has none: python tests/golden/make.py

Existing ones are never made again, as they stand for the files that users have.
"""

import json
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import torch
from samples import TINY, write_bars

import capskit
from capskit.models.registry import MODELS

SETTINGS = {
    "capsnet": {"channels": 2, "primary_types": 1, "primary_dim": 4, "class_dim": 4}
    | {"decoder_hidden": 4, "decoder_side": 6, "batch_size": 16, "lr": 0.02, "primary_rate": 1},
    "cnn": {"channels": "4,4", "strides": "2,1", "hidden": 8, "batch_size": 16},
    "compact": TINY,
    "matrix": {"channels": 4, "primary_types": 2, "conv_types": "2,3", "batch_size": 16},
    "matrix-small": {"channels": 4, "primary_types": 2, "conv_types": "3", "batch_size": 16},
}
RESUMABLE = {"compact"}

listing = HERE / "scores.json"
scores = json.loads(listing.read_text()) if listing.exists() else {}
for name in sorted(MODELS.keys() - scores.keys()):
    with tempfile.TemporaryDirectory() as folder:
        capskit.train(
            write_bars(Path(folder)), model=name, out=HERE / name, epochs=8, set=SETTINGS[name]
        )
    for path in (HERE / name).iterdir():
        if path.name != "model.safetensors" and name not in RESUMABLE:
            path.unlink()
    images = torch.linspace(0, 1, 2 * 144).view(2, 1, 12, 12)
    scores[name] = capskit.load(HERE / name)(images).scores.tolist()
listing.write_text(json.dumps(scores, indent=1) + "\n")
