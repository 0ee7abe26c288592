# demo, test, lint, bench and wheel set up what they need in $(VENV).
# gpu-check and gpu-sweep download nothing: they use $(PYTHON) as it is.
PYTHON ?= python3
VENV ?= .venv
# That release has no build for later Pythons, which get the newest.
TORCH ?= torch==2.13.0; python_version < '3.15'
DEVICE ?= cuda
OUT ?= results
ARM_CXX ?= aarch64-linux-gnu-g++
ARM_RUN ?= qemu-aarch64 -L /usr/aarch64-linux-gnu

BIN := $(VENV)/bin
# Most installed modules are never imported, so Python compiles them on first use and keeps that.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := $(BIN)/pip install --quiet --no-compile --disable-pip-version-check
SET_UP := $(MAKE) --no-print-directory --jobs=2
NATIVE := $(shell find csrc tests -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')
CARDS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>&1 | grep -x '[0-9.]*')

.PHONY: demo test lint bench wheel test-arm gpu-build gpu-check gpu-sweep environment kernels

demo:
	@GCN_EXT_CUDA=0 $(SET_UP) $(VENV)/has-library
	@$(BIN)/python examples/demo.py

# Idle OpenMP threads would spin on the cores that the other workers need.
test: environment
	OMP_WAIT_POLICY=passive $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: environment
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE)
	$(CXX) -std=c++17 -Icsrc -fsyntax-only tests/native/kernels.cpp
	$(BIN)/mypy

bench: environment
	$(BIN)/pytest benchmarks $(ARGS)

# CUDA is compiled only for the cards here, and for sm_90, whose code the tests read.
environment:
	@GCN_EXT_CUDA_ARCHS="$(or $(GCN_EXT_CUDA_ARCHS),90 $(CARDS))" $(SET_UP) $(VENV)/has-extras

$(VENV)/has-tools: pyproject.toml
	@echo "Creating a Python environment in $(VENV)"
	@$(PYTHON) -m venv $(VENV)
	@$(INSTALL) "setuptools>=70.1" "pybind11>=2.13" ninja
	@touch $@

$(VENV)/has-torch: $(VENV)/has-tools
	@echo "Installing torch, NumPy and SciPy"
	@$(INSTALL) torch "$(TORCH)" numpy scipy
	@touch $@

kernels: $(VENV)/has-tools
	@echo "Compiling the kernels, which takes a few minutes the first time"
	@$(BIN)/python setup.py --quiet build_ext --inplace

$(VENV)/has-extras: EXTRAS = [test,lint]
$(VENV)/has-library $(VENV)/has-extras: $(VENV)/has-torch | kernels
	@echo "Installing gcn-ext$(EXTRAS)"
	@$(INSTALL) --no-build-isolation --editable ".$(EXTRAS)"
	@touch $@

# The wheel is built from the sdist, and no kernel in it may spill registers. It must use the
# libgomp that torch has loaded: a copy of its own would start a second pool of threads.
wheel: export GCN_EXT_CUDA ?= 1
wheel: export NVCC_APPEND_FLAGS += -Xptxas=--warn-on-spills,--warn-on-local-memory-usage,-Werror
wheel: $(VENV)/has-tools
	$(INSTALL) build auditwheel patchelf
	rm -rf build/wheel
	$(BIN)/python -m build --no-isolation --outdir build/wheel
	PATH="$(abspath $(BIN)):$$PATH" auditwheel repair --strip --exclude libgomp.so.1 \
	  --wheel-dir dist build/wheel/*.whl
	cp build/wheel/*.tar.gz dist

ARM_SOURCES := tests/native/kernels.cpp $(wildcard csrc/cpu/*.cpp)
ARM_KERNELS := $(wildcard csrc/cpu/kernels/*.cpp)
ARM_OBJECTS := $(ARM_SOURCES:%.cpp=build/arm/%.o) \
  $(foreach isa,neon portable,$(ARM_KERNELS:%.cpp=build/arm/%.$(isa).o))
ARM_COMPILE = mkdir -p $(@D) && \
  $(ARM_CXX) -std=c++17 -O3 -fopenmp -ffp-contract=off -Wall -Wextra -Icsrc -MMD -MP -c $< -o $@

test-arm: build/arm/kernels
	$(ARM_RUN) $<

build/arm/kernels: $(ARM_OBJECTS)
	$(ARM_CXX) -fopenmp $^ -o $@

build/arm/%.neon.o: %.cpp
	$(ARM_COMPILE) -DGCN_ISA=neon -DGCN_NEON

build/arm/%.portable.o: %.cpp
	$(ARM_COMPILE) -DGCN_ISA=portable

build/arm/%.o: %.cpp
	$(ARM_COMPILE)

-include $(ARM_OBJECTS:.o=.d)

gpu-build:
	GCN_EXT_CUDA=1 GCN_EXT_CUDA_ARCHS="$(or $(GCN_EXT_CUDA_ARCHS),90 $(CARDS))" \
	  $(PYTHON) setup.py --quiet build_ext --inplace

gpu-check:
	$(PYTHON) benchmarks/gpu_check.py --device $(DEVICE) --json "$(OUT)/gpu-check.json" $(GRAPHS) \
	  --steps $(STEPS)

gpu-sweep: gpu-build
	mkdir -p "$(OUT)"
	PYTHONPATH=. $(PYTHON) benchmarks/gpu_sweep.py --device $(DEVICE) --json "$(OUT)/gpu-sweep.json" $(GRAPHS)
