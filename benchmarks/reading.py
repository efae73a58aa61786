"""Times the readers: beside pandas alone, and on ten times the rows, columns and files."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from capskit.cli.main import keep_freed_memory
from capskit.data.readers.reading import Reading
from capskit.data.sources import read_data


def seconds(work: Callable[[], object]) -> float:
    """The best of three runs."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def reading(path: Path) -> float:
    return seconds(lambda: read_data(path, Reading(labels="needed")))


def table(folder: Path, rows: int, columns: int) -> Path:
    values = np.random.default_rng(0).normal(size=(rows, columns)).round(5)
    frame = pd.DataFrame(values).add_prefix("t").assign(label=np.arange(rows) % 3)
    frame.to_csv(path := folder / f"{rows}x{columns}.csv", index=False)
    return path


def images(folder: Path, count: int) -> Path:
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    for index in range(count):
        (path := folder / str(count) / str(index % 10)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path / f"{index}.png")
    return folder / str(count)


def show(what: str, first: float, second: float) -> None:
    print(f"{what}: {first:.2f} s, then {second:.2f} s: {second / first:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        large = table(folder, 100_000, 100)
        show("pandas, then capskit", seconds(lambda: pd.read_csv(large)), ours := reading(large))
        show("10,000 rows, then 100,000", reading(table(folder, 10_000, 100)), ours)
        show("3,000 columns, then 30,000", *(reading(table(folder, 50, n)) for n in (3000, 30_000)))
        show("1,000 files, then 10,000", *(reading(images(folder, n)) for n in (1000, 10_000)))
        keep_freed_memory()
        alone = seconds(lambda: pd.read_csv(large))
        show("pandas, then capskit, with the command line's allocator", alone, reading(large))
