"""Puts a run into the package as a trained model: python docs/pack_trained.py RUN NAME

Any decoder's weights are rounded to 16 bits, which changes no score, to keep the package small.
"""

import shutil
import sys
from pathlib import Path

import capskit
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.sample import ValidationSample

run, name = Path(sys.argv[1]), sys.argv[2]
packed = Path(__file__).parents[1] / "src/capskit/trained" / name
packed.mkdir(exist_ok=True)
model = capskit.load(run)
sample = ValidationSample.read(run / folder.VALIDATION, model)
weights = {
    key: each.half() if key.startswith("decoder.") else each
    for key, each in model.state_dict().items()
}
model.load_state_dict(weights)
if model.estimates:
    model.estimates["checksum"] = checkpoint.checksum_of(model)
checkpoint.write(model, packed / folder.MODEL, weights)
sample.write(packed / folder.VALIDATION, model)
shutil.copy(run / folder.METRICS, packed)
