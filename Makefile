# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := setup.py $(wildcard csrc/*.py csrc/*/*)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist worksteal
SANITIZER = $(shell $(CXX) -print-file-name=libasan.so) $(shell $(CXX) -print-file-name=libstdc++.so)

.PHONY: demo test test-sanitized test-tritons lint benchmark

demo: .venv/installed
	$(BIN)/meshseg demo

test: .venv/tools
	$(PYTEST)

# The CUDA kernels on the simulator, under AddressSanitizer.
test-sanitized: .venv/tools
	LD_PRELOAD="$(SANITIZER)" ASAN_OPTIONS=detect_leaks=0 \
		$(PYTEST) -m "simulated and cuda_source" tests/meshseg_kernels

# The Triton kernels under the oldest and the newest Triton. The interpreter of 3.6 needs numpy 2.3.
test-tritons: .venv/tools
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/triton-oldest "triton==3.6.*" "numpy==2.3.*"
	$(BIN)/pip install -q --no-deps --upgrade --target .venv/triton-newest triton
	for triton in oldest newest; do \
		PYTHONPATH=$(CURDIR)/.venv/triton-$$triton $(PYTEST) -m triton -k "not cpu" tests/meshseg_kernels || exit; \
	done

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/clang-format --dry-run --Werror $(filter-out %.py,$(wildcard csrc/[!_]*/* tests/support/simulator/*))
	$(BIN)/mypy

benchmark: .venv/tools
	$(BIN)/pytest benchmarks -q --tile all --results build/benchmarks.json
	$(BIN)/python -m benchmarks.page build/benchmarks.json build

$(BIN)/pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade pip

.venv/installed: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/tools: pyproject.toml $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install -e ".[test,lint]"
	touch $@ .venv/installed
