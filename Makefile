PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

.PHONY: demo test test-comet test-fairseq2 lint install constraints

demo: $(INSTALLED)
	$(BIN)/simulagents demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-comet: $(INSTALLED)
	$(BIN)/simulagents install-comet
	$(BIN)/pytest tests/test_comet.py

# fairseq2 pins older versions of torch and transformers, so it gets an environment of its own.
test-fairseq2:
	$(PYTHON) -m venv $(VENV)-fairseq2
	$(VENV)-fairseq2/bin/pip install --quiet --editable ".[fairseq2]" pytest pytest-timeout hypothesis
	$(VENV)-fairseq2/bin/pytest tests/test_fairseq2.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,simulstream]"
	touch $@

# Pins what is in the environment now. A local version such as +cpu is left to each machine's index.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt
