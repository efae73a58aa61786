"""Records the installed release for the tests beside this file: python tests/released/record.py

Run it once, at the commit that is released. A version that has been recorded is never recorded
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
from samples import TINY, TINY_PARTS, TINY_SCAE, TINY_SEQUENCE

import capskit

EPOCHS = 4
NARROW_MATRIX = {"channels": 4, "primary_types": 2, "conv_types": 3, "batch_size": 16}
# By name: the data, the options of `train`, and the step at which Ctrl-C stops the run, if any.
RUNS = {
    "classes": ("bars.npz", {"set": TINY | {"routing": "attention"}, "balance": True}, None),
    "standardised": (
        "bars.npz",
        {"model": "matrix-small", "set": NARROW_MATRIX | {"standardise": True, "crop": 0.8}},
        6,
    ),
    "several-labels": ("tags.csv", {"set": TINY_SEQUENCE}, None),
    "signals": ("saws.npz", {"set": TINY_SEQUENCE}, 5),
    "framed-signals": ("saws.npz", {"model": "compact", "set": TINY}, None),
    "clusters": ("bars.npz", {"model": "scae", "clusters": 3, "set": TINY_SCAE}, 15),
    "parts": ("bars.npz", {"model": "parts", "set": TINY_PARTS | {"slow_share": 0}}, None),
}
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
        "python": dict(sorted(contract.python_names().items())),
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

    with contextlib.suppress(KeyboardInterrupt):
        capskit.train(data, out=name, epochs=EPOCHS, progress=stop, **options)
    shutil.copytree(name, release / name)
    found = {"data": data, "predictions": capskit.predict(name, data)[:4]}
    found["evaluation"] = capskit.evaluate(name, data)
    found["csv_header"] = contract.output_of(f"predict {name} {data} --poses").splitlines()[0]
    found["resumed"] = capskit.train(data, out=name, resume=True)
    return found


def as_lines(by_section):
    """JSON with a line for each entry of each section."""
    sections = []
    for section, entries in by_section.items():
        lines = [f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items()]
        sections.append(f' "{section}": {{\n' + ",\n".join(lines) + "\n }")
    return "{\n" + ",\n".join(sections) + "\n}\n"


release = TESTS / "golden" / f"release-{capskit.__version__}"
release.mkdir()  # fails if this version has been recorded
(release / "interface.json").write_text(as_lines(record_interface()))
with folder_with_data():
    runs = {name: record_run(name, *how) for name, how in RUNS.items()}
    (release / "runs.json").write_text(as_lines(runs))
    capskit.compare("bars.npz", out="comparison", **COMPARISON)
    shutil.copytree("comparison", release / "comparison", ignore=shutil.ignore_patterns("*.png"))
