PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test faults conformance bench lint format

demo: $(INSTALLED)
	@$(BIN)/reach demo

test: $(INSTALLED)
	$(BIN)/pytest -m "not faults and not conformance"

faults: $(INSTALLED)
	$(BIN)/pytest -m faults

# JSON_SCHEMA_SUITE is the tests/ folder of a checkout of json-schema-org/JSON-Schema-Test-Suite.
conformance: $(INSTALLED)
	JSON_SCHEMA_SUITE="$(JSON_SCHEMA_SUITE)" $(BIN)/pytest -m conformance

# Needs npm and Go, to fetch two of the peers.
bench: $(INSTALLED)
	$(BIN)/pip install --quiet --requirement benchmark/requirements.txt
	$(BIN)/python -m benchmark $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format .

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Agent-Reach needs Python 3.11 or later: make PYTHON=/path/to/python3.11")'
	@echo "Installing Agent-Reach and its dependencies into .venv"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[server,dev]"
	@touch $@
