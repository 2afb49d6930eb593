PYTHON ?= python3
BIN := .venv/bin
INSTALLER := $(BIN)/python -m pip install
EXTRAS := dev,dask,examples,tensorboard

.PHONY: lab test install

lab: install
	$(BIN)/workbench lab notebooks

# Compiling every installed module takes most of pip's time. The tests compile those that they import, and keep them.
test: INSTALLER += --no-compile
test: export PYTHONDONTWRITEBYTECODE :=
# Two test workers fill two cores, so libraries get one thread each.
test: export OMP_NUM_THREADS := 1
test: export OPENBLAS_NUM_THREADS := 1
test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

install: .venv/installed

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15) and "workbench needs Python 3.11 to 3.14: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALLER) --editable '.[$(EXTRAS)]'
	touch $@
