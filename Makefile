PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
GPU_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
KERNEL_SOURCES := CMakeLists.txt $(wildcard src/capskit/kernels/*/*.cpp src/capskit/kernels/*/*.h)

.PHONY: install demo test lint docs speedups sanitize screenshots figures gpu-check release-check

install: $(VENV)/.built

# PyTorch goes first and alone, so that no other package chooses its version.
$(VENV)/.dependencies: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) torch
	$(PIP) scikit-build-core cmake ninja
	touch $@

$(VENV)/.built: $(VENV)/.dependencies $(KERNEL_SOURCES)
	PATH="$(abspath $(BIN)):$$PATH" $(PIP) --no-build-isolation --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@

demo: install
	$(BIN)/capskit train digits --epochs 12 --out runs/demo --overwrite
	$(BIN)/capskit report runs/demo
	$(BIN)/capskit train toy-drawings --model geometric --minutes 1 --out runs/demo-objects --overwrite
	$(BIN)/capskit report runs/demo-objects
	$(BIN)/capskit detect runs/demo-objects docs/images/scene.png --draw runs/demo-objects

# The manual's pictures. Name a folder of IDX files as MNIST=..., or it is downloaded.
MNIST ?= mnist
screenshots: demo runs/screenshots/compact/report.html runs/screenshots/matrix-small/report.html
	$(BIN)/python docs/screenshots.py runs/screenshots
	cp runs/demo-objects/scene-objects.png docs/images/

runs/screenshots/%/report.html: | install
	test -f $(@D)/model.safetensors || $(BIN)/capskit train $(MNIST) --model $* --minutes 3 --out $(@D)
	$(BIN)/capskit report $(@D)

figures: install
	$(BIN)/python docs/figures.py

test: install
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build --strict

speedups: install
	$(BIN)/python benchmarks/speedups.py $(CASES)

# For a machine with an NVIDIA GPU. It builds nothing: GPU_PYTHON needs PyTorch, pytest and capskit.
gpu-check:
	$(GPU_PYTHON) -c "import torch; assert torch.cuda.is_available(), 'PyTorch finds no GPU'"
	$(GPU_PYTHON) -m pytest -q tests/gpu
	$(GPU_PYTHON) -m capskit bench routing matrix --batch-size 64 --compiled --device cuda

release-check: install
	$(BIN)/python tests/release/check.py $(CHECKS)

# Python is not built with the sanitizer, so its runtime is preloaded, and leaks are not ours.
sanitize: install
	$(BIN)/cmake -S . -B build/sanitize -DCAPSKIT_SANITIZE=ON
	$(BIN)/cmake --build build/sanitize --parallel 2
	CAPSKIT_KERNELS=$(abspath build/sanitize) ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	$(BIN)/pytest -q --capture=sys tests/kernels/test_*_kernel.py
