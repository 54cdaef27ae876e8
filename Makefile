SHELL := bash -o pipefail
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin
READY := .venv/.ready
INSTALLED_UV := $(shell command -v uv)
UV := $(or $(INSTALLED_UV),build/uv/bin/uv)
# uv installs in a quarter of pip's time. Unlike pip, it compiles bytecode only on request.
PIP_INSTALL := $(if $(INSTALLED_UV),$(UV) pip install --python .venv,$(BIN)/pip install) --quiet
export UV_COMPILE_BYTECODE ?= 1
# Non-empty if the pip in .venv runs, and does so on PYTHON_VERSION.
VENV_IS_VALID := $(findstring python $(PYTHON_VERSION),$(shell $(BIN)/pip --version 2>/dev/null))
# Options for Snakemake, as in: make ARGS="--config preset=cpu"
ARGS ?=
PRESET ?= cpu
DEVICE ?= cuda
# The tests that `make test` runs, as an expression of pytest markers. Empty selects all.
MARKERS ?= not reruns and not slurm

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: all install venv redraw test test-reruns test-slurm test-gpu lint benchmarks

all: $(READY)
	@$(BIN)/snakemake $(ARGS) --quiet rules host 2>&1 | $(BIN)/python workflow/brief.py

install: $(READY)

redraw: $(READY)
	$(BIN)/predseg redraw results/$(PRESET)

# One worker more than two cores, because the workflow's tests often wait.
test: $(READY)
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder -m "$(MARKERS)"

test-reruns:
	$(MAKE) test MARKERS=reruns

test-slurm: $(READY)
	tests/workflow/with_slurm.sh $(BIN)/pytest -m slurm

test-gpu: $(READY)
	$(BIN)/pytest tests/devices --device $(DEVICE)
	$(BIN)/python -m benchmarks.gpu --device $(DEVICE) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow

benchmarks: $(READY)
	$(PIP_INSTALL) --constraint requirements.txt cvxopt==1.3.3 pyamg==5.4.1 uv==0.14.1
	$(BIN)/python -m benchmarks $(ARGS)

# predseg is installed first, so that an unsupported PYTHON fails on its requires-python.
$(READY): requirements.txt pyproject.toml .python-version $(if $(VENV_IS_VALID),,venv)
	$(PIP_INSTALL) --no-deps --editable .
	$(PIP_INSTALL) --requirement requirements.txt
	touch $@

# PYTHON may be missing, a failing pyenv shim, or without ensurepip. uv then finds or downloads it.
ifeq ($(shell $(PYTHON) -c 'import ensurepip' 2>/dev/null && echo ok),ok)
venv:
	$(PYTHON) -m venv --clear .venv
else
venv: $(UV)
	$(UV) venv --clear --seed --python $(PYTHON) .venv
endif

# In this directory, pyenv's python3 fails if the version in .python-version is not installed.
build/uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/build/uv"
	build/uv/bin/python -m pip install --quiet --upgrade uv
