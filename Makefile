PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint doc

demo: .venv/installed
	MPLBACKEND=agg $(BIN)/python examples/plot_1_quick_start.py

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

doc: .venv/installed
	$(BIN)/sphinx-build -W --keep-going doc doc/_build

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
