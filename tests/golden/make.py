"""Adds a golden checkpoint for each model that has none: python tests/golden/make.py

Existing ones are never made again, as they stand for the files that users have.
"""

import contextlib
import json
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from samples import (
    TINY,
    TINY_CONSTELLATION,
    TINY_DETECTOR,
    TINY_PARTS,
    TINY_SCAE,
    TINY_SEQUENCE,
    draw_discs,
    draw_waves,
    passengers,
    ramp,
    reviews,
    shape_crops,
    write_backbone,
    write_bars,
    write_text_backbone,
)

import capskit
from capskit.data.datasets.constellations import generate
from capskit.models.registry import MODELS

SETTINGS = {
    "capsnet": {"channels": 2, "primary_types": 1, "primary_dim": 4, "class_dim": 4}
    | {"decoder_hidden": 4, "decoder_side": 6, "batch_size": 16, "lr": 0.02, "primary_rate": 1},
    "cnn": {"channels": "4,4", "strides": "2,1", "hidden": 8, "batch_size": 16},
    "cnn-clusterer": {"channels": "4,4", "strides": "2,2", "batch_size": 16},
    "cnn-detector": TINY_DETECTOR,
    "compact": TINY,
    "constellation": TINY_CONSTELLATION,
    "geometric": TINY_DETECTOR | {"iterations": 1},
    "paper-cnn": {"channels": 2, "hidden": 4, "batch_size": 16},
    "parts": TINY_PARTS,
    "pretrained": {"primary_types": 2, "primary_dim": 4, "class_dim": 4, "backbone_side": 16},
    "pretrained-text": {"channels": "8", "class_dim": 4},
    "scae": TINY_SCAE,
    "segcaps": {"primary_dim": 1},
    "capsule-unet": {"channels": "4,4,4", "primary_dim": 2},
    "unet": {"channels": "4,4,4"},
    "sequence": TINY_SEQUENCE,
    "table": {"channels": "8", "class_dim": 4},
    "matrix": {"channels": 4, "primary_types": 2, "conv_types": "2,3", "batch_size": 16},
    "matrix-small": {"channels": 4, "primary_types": 2, "conv_types": "3", "batch_size": 16},
}
DATA = {"constellation": {"train": generate(150, 0)}, "sequence": draw_waves(60, 0)}
DATA |= {"pretrained-text": reviews(40), "table": passengers(60)}
BACKBONES = {"pretrained": write_backbone, "pretrained-text": write_text_backbone}
DATA |= dict.fromkeys(["cnn-detector", "geometric"], shape_crops(30))
images, masks = draw_discs(12, 0)
DATA |= dict.fromkeys(
    ["capsule-unet", "segcaps", "unet"], (images[:, :16, :16], masks[:, :16, :16] > 0)
)
RESUMABLE = {"compact"}

listing = HERE / "scores.json"
scores = json.loads(listing.read_text()) if listing.exists() else {}
for name in sorted(MODELS.keys() - scores.keys()):
    with tempfile.TemporaryDirectory() as folder:
        data = DATA[name] if name in DATA else write_bars(Path(folder))
        with contextlib.chdir(folder):  # so that no path of this machine gets into the file
            backbone = BACKBONES[name](Path("tiny")) if name in BACKBONES else None
            capskit.train(
                data, model=name, backbone=backbone, out=HERE / name, epochs=8, set=SETTINGS[name]
            )
    for path in (HERE / name).iterdir():
        if path.name != "model.safetensors" and name not in RESUMABLE:
            path.unlink()
    model = capskit.load(HERE / name)
    scores[name] = model(ramp(model.task.input_shape)).scores.tolist()
listing.write_text(json.dumps(scores, indent=1) + "\n")
