# Each target sets up .venv with the pinned versions first. PYTHON must be 3.11 or later.
PYTHON ?= python3
BIN = .venv/bin
READY = .venv/.ready

.PHONY: compare test test-manual lint benchmark install

compare: $(READY)
	$(BIN)/meshconv compare --out out $(ARGS)

test: lint
	$(BIN)/pytest -q -n 2 --ignore tests/manual $(ARGS)

# Runs every code block and example, then the commands from a wheel installed outside the checkout.
test-manual: $(READY)
	$(BIN)/pytest -q -n 2 tests/manual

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
