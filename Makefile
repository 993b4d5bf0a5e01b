# Each target builds .venv from pinned versions when it is missing or out of date.
PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PROMPT ?= Why is the sky blue?
# Where test-intel keeps Intel's software, and what that has compiled.
INTEL_STACK ?= .venv-intel

BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# A file's tests share servers and models, so each file stays in one process.
SIDE_BY_SIDE := --numprocesses auto --maxprocesses 4 --dist loadfile
BUILD_INPUTS := pyproject.toml constraints.txt CMakeLists.txt plugins/cpu/CMakeLists.txt \
	$(shell find plugins/cpu/csrc -type f)

.PHONY: run test test-full test-ptx test-system test-wheel test-oneccl test-intel lint gpu-check wheels

run: .venv/.installed
	$(BIN)/accel run "$(MODEL)" "$(PROMPT)" --device auto --low-bit sym_int4

test: .venv/.installed-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not (full or ptx or system or wheel or oneccl or intel)"

test-full: .venv/.installed-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "not (oneccl or intel)"

test-ptx: .venv/.installed-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) --dist worksteal -m "ptx and not full" tests/ptx

test-system: .venv/.installed-dev
	$(BIN)/python -m pytest $(SIDE_BY_SIDE) -m "system and not (full or oneccl)" tests/cpu tests/xpu

test-wheel: .venv/.installed-dev
	$(BIN)/python -m pytest -m "wheel and not full" tests/install

test-oneccl: .venv/.installed-dev
	$(BIN)/python scripts/install_oneccl.py .venv-oneccl
	$(BIN)/python -m pytest -m oneccl tests/xpu

test-intel: .venv/.installed-dev
	$(BIN)/python scripts/install_intel_stack.py "$(INTEL_STACK)"
	INTEL_STACK="$(INTEL_STACK)" $(BIN)/python -m pytest -m intel tests/intel $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On the machine's own Python and torch: it installs nothing and needs no network.
gpu-check:
	$(PYTHON) scripts/gpu_check.py --output gpu-check.txt $(ARGS)

# What gpu-check needs beside torch and transformers, for a machine with no network.
wheels:
	$(PYTHON) scripts/fetch_wheels.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Accel needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) --editable .
	touch $@

.venv/.installed-dev: $(BUILD_INPUTS) | $(BIN)/python
	$(PIP) --editable ".[dev]"
	$(BIN)/python -m compileall -q accel plugins  # or each test's child processes may compile it anew
	$(BIN)/python -c 'import triton' 2>/dev/null || $(PIP) triton
	touch .venv/.installed $@
