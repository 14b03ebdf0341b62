PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: study test checks docs results gpu

study: .venv/installed
	$(BIN)/python -m harness.study ablations/encoding.yaml

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

checks: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python -m harness.schema

results: .venv/installed
	$(BIN)/python -m harness.study claims
	$(BIN)/python -m harness.study ablations search --profile quick --seeds 3
	$(BIN)/python -m harness.study benchmarks/results
	$(BIN)/python -m benchmarks.results all

gpu: .venv/installed-dev
	HARNESS_TEST_GPU=1 $(BIN)/python -m pytest tests/trainers/bert/test_graphs.py
	$(BIN)/python -m harness.bench --gpu

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --upgrade pip

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) '.[dev]'
	@# smart-pytorch asks for old type stubs, which would hide NumPy's own types from mypy.
	$(BIN)/pip uninstall --quiet --yes data-science-types
	touch $@ .venv/installed
