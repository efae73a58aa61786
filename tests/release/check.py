"""The slow checks of a release, on the last commit: make release-check [CHECKS="wheel cross"]

Each way to install gets a new environment outside the checkout, and runs the demo there.
"""

import itertools
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PINNED = re.search(r"torch==\S+", (ROOT / "constraints.txt").read_text())[0]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: each for name, each in PROJECT["optional-dependencies"].items() if name != "dev"}
OLDEST_TORCH, *OLDEST_OTHERS = (
    each.replace(">=", "==") for each in itertools.chain(PROJECT["dependencies"], *EXTRAS.values())
)


def run(*line, **options):
    subprocess.run(list(map(str, line)), check=True, **options)


def built(pattern):
    """The source archive, and the wheel that is built from it."""
    if not (WORK / "dist").exists():
        run("git", "clone", "--quiet", ROOT, WORK / "clone")
        run(
            sys.executable,
            "-m",
            "build",
            "--outdir",
            WORK / "dist",
            WORK / "clone",
            stdout=subprocess.DEVNULL,
        )
    return next((WORK / "dist").glob(pattern))


def install(source, torch=PINNED, compiler=True, others=()):
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        run(sys.executable, "-m", "venv", folder)
        python = Path(folder, "bin/python")
        pip = python, "-m", "pip", "install", "--quiet", "--no-compile"
        run(*pip, torch)  # first, so that nothing else chooses its version
        without = {} if compiler else {"CXX": "false"}
        package = source if source.startswith("git+") else built(source)
        # A cached wheel would have been built with, or without, the compiler.
        run(python, "-m", "pip", "cache", "remove", "--quiet", "capskit")
        run(*pip, package, *others, cwd=folder, env={**os.environ, **without})
        run(
            python,
            Path(__file__).with_name("demo.py"),
            "kernels" if compiler else "reference",
            cwd=folder,
        )
        if others:
            run(python, Path(__file__).with_name("dependencies.py"), cwd=folder)


def cross_compile():
    other = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
    if not (compiler := shutil.which(f"{other}-linux-gnu-g++")):
        sys.exit(f"Install the cross compiler: on Debian, g++-{other.replace('_', '-')}-linux-gnu.")
    cmake, folder = Path(sys.executable).with_name("cmake"), WORK / "cross"
    target = "SYSTEM_NAME=Linux", f"SYSTEM_PROCESSOR={other}", f"CXX_COMPILER={compiler}"
    flags = [f"-DCMAKE_{each}" for each in (*target, "BUILD_TYPE=Release", "CXX_FLAGS=-Werror")]
    run(cmake, "-S", ROOT, "-B", folder, *flags, stdout=subprocess.DEVNULL)
    run(cmake, "--build", folder, "--parallel", 2, stdout=subprocess.DEVNULL)
    machine = int.from_bytes((folder / "libcapskit_baseline.so").read_bytes()[18:20], "little")
    assert machine == {"x86_64": 62, "aarch64": 183}[other]  # as ELF numbers them
    print(f"built for {other}")


CHECKS = {
    "wheel": partial(install, "*.whl"),
    "source": partial(install, "*.tar.gz"),
    "git": partial(install, f"git+{ROOT.as_uri()}"),
    "no-compiler": partial(install, "*.tar.gz", compiler=False),
    "oldest": partial(install, "*.whl", OLDEST_TORCH),
    "lower-bounds": partial(install, "*.whl", others=OLDEST_OTHERS),
    "newest": partial(install, "*.whl", "torch"),
    "cross": cross_compile,
}

with tempfile.TemporaryDirectory() as work:
    WORK = Path(work)
    for name in sys.argv[1:] or CHECKS:
        print(f"{name}: ", end="", flush=True)
        CHECKS[name]()
