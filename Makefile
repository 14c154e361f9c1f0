PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
# uv finds or fetches the Python that .python-version names, whichever one $(PYTHON) is.
UV := .uv/bin/uv

.PHONY: demo test test-gpu test-canary test-comet test-fairseq2 lint install constraints

demo: $(INSTALLED)
	$(BIN)/simulagents demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test-gpu test-canary: test-%: $(INSTALLED)
	$(BIN)/pytest -m $*

test-comet test-fairseq2: test-%: $(INSTALLED)
	$(BIN)/simulagents install-$*
	$(BIN)/pytest -m $*

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

$(INSTALLED): .python-version setup.cfg constraints.txt | $(UV)
	$(UV) venv --quiet --clear $(VENV)
	$(UV) pip install --quiet --compile-bytecode --python $(VENV) --constraints constraints.txt \
		--editable ".[dev,simulstream]"
	touch $@

# Pins the latest releases, for every platform.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-header --no-annotate \
		--python-version $$(cat .python-version) --extra dev --extra simulstream setup.cfg --output-file constraints.txt
