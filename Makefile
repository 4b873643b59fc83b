PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test

demo: .venv/installed
	$(BIN)/python examples/demo.py

docs: .venv/installed
	$(BIN)/mkdocs build --quiet

test: docs .venv/escnn/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal --device emulated
	OMP_NUM_THREADS=1 PYTHONPATH=.venv/escnn $(BIN)/python -m pytest -n 2 tests/with_escnn

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

# escnn and its NumPy 1 stand in a folder of their own, so that all else is tested under NumPy 2.
.venv/escnn/installed: escnn-requirements.txt | .venv/installed
	$(BIN)/python -m pip install --no-deps --upgrade --target .venv/escnn --requirement $<
	touch $@
