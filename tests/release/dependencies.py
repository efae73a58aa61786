"""Uses every dependency once, through the command line, to show that its lower bound is true."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
import tifffile
import transformers
from scipy.io import savemat


def capskit(*arguments):
    line = [sys.executable, "-m", "capskit", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0, f"{arguments}: {done.stderr[-3000:]}"


def train(data, out, *options):
    capskit("train", data, "--out", out, "--epochs", 1, *options)


rng = np.random.default_rng(0)
for n in range(40):
    for kind in ("sounds", "scans"):
        Path(kind, str(n % 2)).mkdir(parents=True, exist_ok=True)
    soundfile.write(f"sounds/{n % 2}/{n}.wav", 0.1 * rng.normal(size=2000), 8000)
    tifffile.imwrite(f"scans/{n % 2}/{n}.tif", rng.random((16, 16)), compression="lzw")
table = pd.DataFrame({"text": [f"café number {n}" for n in range(40)], "label": ["a", "b"] * 20})
table.to_csv("table.csv", index=False, encoding="cp1252")
table.to_excel("table.xlsx", index=False)
table.to_parquet("table.parquet")
savemat("rows.mat", {"x": rng.random((40, 3)), "y": np.arange(40) % 2})
Path("rows.arff").write_text(
    "@relation r\n@attribute a real\n@attribute b {x,y}\n@data\n1,x\n2,y\n"
)
config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4, 8], depths=[1, 1])
transformers.ResNetModel(config).save_pretrained("backbone")

capskit("train", "--help")
train("sounds", "audio", "--tensorboard")
train("table.csv", "text", "--test", "table.xlsx")
capskit("predict", "text", "table.parquet", "--probabilities")
train("rows.mat", "rows")
train("rows.arff", "weka")
train("scans", "images")
capskit("report", "images")
capskit("export", "images", "--out", "model.onnx", "--preprocess")
train("scans", "clusters", "--model", "scae", "--clusters", 2)
train("scans", "parts", "--model", "parts")
train("scans", "pretrained", "--backbone", "backbone")
print("every dependency works")
