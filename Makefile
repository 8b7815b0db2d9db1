PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

# The build, the tests and live notebooks share their trained networks.
export MRFNOTES_CACHE ?= $(CURDIR)/_build/cache

.PHONY: book test test-browser lab lint refresh

book: $(READY)
	$(BIN)/mrfnotes build $(CHAPTERS) $(OPTIONS)

test: $(READY)
	$(BIN)/python -m pytest

test-browser: $(READY)
	$(BIN)/python -m pytest tests/browser/test_*.py

lab: $(READY)
	$(BIN)/jupyter lab book/simulation.ipynb $(OPTIONS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

refresh: $(READY)
	$(BIN)/python tests/refresh_chapters.py $(CHAPTERS)

$(READY): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("mrfnotes needs Python 3.11 or newer; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --requirement requirements.txt --editable .
	touch $@
