# demo, test, lint and bench set up their own environment in $(VENV).
# gpu-check and gpu-sweep download nothing: they use $(PYTHON) as it is.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch==2.13.0
DEVICE ?= cuda
OUT ?= results

BIN := $(VENV)/bin
READY := $(VENV)/ready
NATIVE := $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

.PHONY: demo test lint bench gpu-build gpu-check gpu-sweep

demo: $(READY)
	$(BIN)/python examples/demo.py

# Idle OpenMP threads would spin on the cores that the other workers need.
test: $(READY)
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/pytest benchmarks $(ARGS)

$(READY): pyproject.toml setup.py $(filter csrc/%,$(NATIVE))
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[test,lint]"
	touch $@

gpu-build:
	GCN_EXT_CUDA=1 $(PYTHON) setup.py --quiet build_ext --inplace

gpu-check:
	$(PYTHON) benchmarks/gpu_check.py --device $(DEVICE) --json "$(OUT)/gpu-check.json" $(GRAPHS)

gpu-sweep: gpu-build
	mkdir -p "$(OUT)"
	PYTHONPATH=. $(PYTHON) benchmarks/gpu_sweep.py --device $(DEVICE) --json "$(OUT)/gpu-sweep.json" $(GRAPHS)
