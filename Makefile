PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-formats test-deploy lint bench

demo: $(VENV)/.installed
	$(BIN)/dask-isc demo --workers 2

test: $(VENV)/.installed-test
	$(BIN)/pytest

# With a newer Python come an anndata and a zarr that write other layouts.
test-formats: $(VENV)/.installed-test
	$(BIN)/pytest tests/test_cells.py tests/test_inputs.py tests/test_rasters.py tests/test_tables.py

# Needs root on Debian, and micromamba. Everything runs in a network of its own that has only loopback.
test-deploy: $(VENV)/.installed-deploy
	tests/deploy/run $(abspath $(BIN))

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
