VENV ?= .venv
PYTHON ?= python3
BIN = $(VENV)/bin
PACKAGES = harness judges analysis jobs

.PHONY: quickstart test lint types

quickstart: $(VENV)/installed
	$(BIN)/familiar run quickstart --out runs/quickstart

test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup

lint: $(VENV)/installed types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folders' installed names, so it reads them through a tree of links.
types: $(VENV)/installed
	mkdir -p build/types/familiar
	ln -sf $(addprefix $(CURDIR)/,$(PACKAGES)) build/types/familiar/
	cd build/types && flock . $(abspath $(BIN))/mypy --config-file $(CURDIR)/pyproject.toml $(addprefix -p familiar.,$(PACKAGES))

$(VENV)/installed:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e ".[dev]"
	touch $@
