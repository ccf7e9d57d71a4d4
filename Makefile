PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint site reference benchmarks

demo: .venv/installed
	$(BIN)/offpolicy demo

quick: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/installed
	$(BIN)/mkdocs build --strict

reference: .venv/installed
	$(BIN)/python docs/tools/reference.py

benchmarks: .venv/installed
	$(BIN)/python benchmarks/run.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	$(BIN)/python -m compileall -q src
	touch $@
