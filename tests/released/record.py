"""Records a release for the tests beside this file: python tests/released/record.py NAME

Run it once, at the commit that is released. A release that has been recorded is never recorded
again, because its files stand for those that users have.
"""

import contextlib
import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(TESTS))

from released import contract
from samples import (
    TINY,
    TINY_CONSTELLATION,
    TINY_DETECTOR,
    TINY_PARTS,
    TINY_SCAE,
    TINY_SEQUENCE,
    ramp,
    write_backbone,
    write_text_backbone,
)

import capskit

EPOCHS = 4
NARROW_MATRIX = {"channels": 4, "primary_types": 2, "conv_types": 3, "batch_size": 16}
NARROW_CAPSNET = {"channels": 2, "primary_types": 1, "primary_dim": 4, "class_dim": 4}
NARROW_CAPSNET |= {"decoder_hidden": 4, "decoder_side": 6, "batch_size": 16}
SMALL_HEAD = {"primary_types": 2, "primary_dim": 4, "class_dim": 4, "backbone_side": 16}
BY_MODEL = {
    "capsnet": NARROW_CAPSNET,
    "cnn": {"channels": "4,4", "strides": "2,1", "hidden": 8, "batch_size": 16},
    "cnn-detector": TINY_DETECTOR,
    "compact": TINY,
    "geometric": TINY_DETECTOR,
    "matrix": NARROW_MATRIX | {"conv_types": "2,3"},
    "matrix-small": NARROW_MATRIX,
    "paper-cnn": {"channels": 2, "hidden": 4, "batch_size": 16},
    "parts": TINY_PARTS | {"slow_share": 0},
    "scae": TINY_SCAE,
}
PRICES = {"task": "regression", "label_column": "price", "input_column": "pulse:mass"}
# By name: the data, the options of `train`, and the step at which Ctrl-C stops the run, if any.
RUNS = {
    **{name: ("bars.npz", {"model": name, "set": each}, None) for name, each in BY_MODEL.items()},
    "constellation": ("points", {"set": TINY_CONSTELLATION}, None),
    "pretrained": ("bars.npz", {"backbone": "vision", "set": SMALL_HEAD}, None),
    "pretrained-text": ("reviews.csv", {"backbone": "text", "set": {"channels": "8"}}, None),
    "sequence": ("saws.npz", {"set": TINY_SEQUENCE}, None),
    "several-labels": ("tags.csv", {"set": TINY_SEQUENCE}, None),
    "features": ("measurements.csv", {"set": TINY_SEQUENCE}, None),
    "regression": ("measurements.csv", {"set": TINY_SEQUENCE, **PRICES}, None),
    "audio": ("sounds", {"set": TINY_SEQUENCE}, None),
    "scenes": ("scenes", {"set": TINY_DETECTOR, "epochs": 1}, None),
    "unfinished": ("bars.npz", {"set": TINY}, 6),
    "unfinished-features": ("measurements.csv", {"set": TINY_SEQUENCE}, 6),
}
FOLDS = {"folds": 3, "epochs": 2, "set": TINY_SEQUENCE}
COMPARISON = {"epochs": 1, "seeds": 2, "routing": "dynamic", "set": TINY | {"decoder": False}}


@contextlib.contextmanager
def folder_with_data():
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        contract.write_data()
        yield


def record_interface():
    json_keys = {}
    for lines in contract.JSON_COMMANDS.values():
        with folder_with_data():
            json_keys |= {line: sorted(contract.json_keys(line)) for line in lines}
    info = capskit.info()
    routing_settings = {
        name: [each[0] for each in contract.parameters_of(type(model.config.routing))]
        for name in info["routings"]
        for model in [
            capskit.create_model("compact", input_shape=(1, 8, 8), num_classes=2, routing=name)
        ]
    }
    return {
        "python": contract.documented_names(),
        "flags": contract.flags(),
        "names": {key: info[key] for key in ("data", "routings", "presets")},
        "model_settings": {name: list(each) for name, each in info["models"].items()},
        "routing_settings": routing_settings,
        "json_keys": json_keys,
    }


def record_run(name, data, options, last_step):
    def stop(progress):
        if progress.step == last_step:
            signal.raise_signal(signal.SIGINT)

    found, data = {"data": data}, contract.data_named(data)
    with contextlib.suppress(KeyboardInterrupt):
        capskit.train(data, out=name, progress=stop, **{"epochs": EPOCHS, **options})
    shutil.copytree(name, release / name)
    model = capskit.load(name)
    found["scores_of_ramp"] = model(ramp(model.task.input_shape)).scores.tolist()
    if isinstance(data, str):
        found["predictions"] = capskit.predict(name, data)[:4]
    found["evaluation"] = capskit.evaluate(name, data)
    found["resumed"] = capskit.train(data, out=name, resume=True)
    return found


def record_folds():
    """One cross-validation that is whole, and the same stopped within its second fold."""

    def stop(progress):
        if Path("unfinished-folds/fold-2").exists() and progress.step == 2:
            signal.raise_signal(signal.SIGINT)

    capskit.train("measurements.csv", out="folds", refit=True, **FOLDS)
    with contextlib.suppress(KeyboardInterrupt):
        capskit.train("measurements.csv", out="unfinished-folds", progress=stop, **FOLDS)
    for name in ("folds", "unfinished-folds"):
        shutil.copytree(name, release / name)


def as_lines(by_section):
    """JSON with a line for each entry of each section."""
    sections = []
    for section, entries in by_section.items():
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        sections.append(f' "{section}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(sections) + "\n}\n"


release = TESTS / "golden" / f"release-{sys.argv[1]}"
release.mkdir()  # fails if this release has been recorded
(release / "interface.json").write_text(as_lines(record_interface()))
with folder_with_data():
    write_backbone(Path("vision"))
    write_text_backbone(Path("text"))
    record_folds()
    runs = {name: record_run(name, *how) for name, how in RUNS.items()}
    (release / "runs.json").write_text(as_lines(runs))
    capskit.compare("bars.npz", out="comparison", **COMPARISON)
    shutil.copytree("comparison", release / "comparison", ignore=shutil.ignore_patterns("*.png"))
