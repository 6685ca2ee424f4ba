# Each target sets up .venv with the pinned versions first. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN = .venv/bin
READY = .venv/.ready

.PHONY: compare test lint benchmark install

compare: $(READY)
	$(BIN)/meshconv compare --out out $(ARGS)

test: lint
	$(BIN)/pytest -q -n 2 $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmark: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
