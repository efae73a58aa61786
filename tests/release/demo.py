"""The demo, on an installed capskit: python demo.py kernels|reference"""

import json
import subprocess
import sys
import tempfile
from importlib import resources
from pathlib import Path


def capskit(*arguments):
    line = [sys.executable, "-m", "capskit", *arguments, "--json"]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout), done.stderr


slow = sys.argv[1] == "reference"
assert resources.files("capskit").joinpath("py.typed").is_file()
with tempfile.TemporaryDirectory() as folder:
    facts, _ = capskit("info")
    result, messages = capskit(
        "train", "digits", "--epochs", "3", "--out", "run", "--device", "cpu"
    )
    assert bool(facts["instruction_sets"]) != slow
    assert messages.count("without its CPU kernels") == slow
    assert result["accuracy"] > 0.9
    assert 'id="poses"' in Path(folder, capskit("report", "run")[0]["path"]).read_text("utf-8")
print(f"torch {facts['torch']}, {facts['kernels']} kernels: {result['accuracy']:.2%}")
