PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test install

lab: install
	$(BIN)/workbench lab notebooks

test: install
	$(BIN)/python -m pytest $(PYTEST_ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "workbench needs Python 3.11 or newer: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev,dask,examples,tensorboard]'
	touch $@
