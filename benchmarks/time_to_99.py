"""The time to 99% on MNIST, for capsules and for a CNN: python benchmarks/time_to_99.py [DATA]

The learning rate falls to zero as a budget ends, so each budget is a run of its own. They rise by a
quarter until the validation split reaches 99%, and only that run is scored on the test split.
"""

import sys
import tempfile

import capskit
from capskit.cli.main import keep_freed_memory

BUDGETS = [round(3 * 1.25**step, 1) for step in range(20)]  # seconds
data = sys.argv[1] if len(sys.argv) > 1 else "mnist"

keep_freed_memory()
for model in ("compact", "cnn"):
    for seconds in BUDGETS:
        with tempfile.TemporaryDirectory() as run:
            result = capskit.train(data, model=model, minutes=seconds / 60, no_test=True, out=run)
            if result["accuracy"] >= 0.99:
                tested = capskit.evaluate(run, data)["accuracy"]
                print(f"{model}: {seconds} s, with {tested:.2%} on the test split")
                break
    else:
        print(f"{model}: not within {seconds} s")
