PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow lint docs bench

demo: $(VENV)/.has-core
	$(BIN)/pgjax sweep --out demo

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --dist worksteal -m "not slow" $(TESTS)

test-slow: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto --dist worksteal -m slow

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

bench: $(VENV)/.has-bench
	$(BIN)/python benchmarks/sweeps.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".$(if $(filter core,$*),,[$*])"
	touch $@
