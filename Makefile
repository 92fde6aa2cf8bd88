PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements.lock
ENV_TESTS := tests/envs/envs

.PHONY: run test lint docs test-latest-gymnasium test-lowest test-wheel lock

run: .venv/.run
	$(BIN)/python benchmarks/run.py --algos ns_dqn,cql,ddpg $(ARGS)

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	rm -rf build/reference
	$(BIN)/python docs/build_reference.py build/reference

# d3rlpy pins Gymnasium 1.0.0, so the latest release goes in a folder of its own.
test-latest-gymnasium: .venv/.dev
	rm -rf .venv/latest
	$(BIN)/python -m pip install --quiet --no-deps --target .venv/latest gymnasium
	PYTHONPATH=$(CURDIR)/.venv/latest $(BIN)/pytest --quiet $(ENV_TESTS)

test-lowest: .venv/.dev
	OMP_NUM_THREADS=1 bash .ci/check-lowest --numprocesses 2 --dist worksteal

test-wheel: .venv/.dev
	bash .ci/check-wheel

lock:
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "$$(grep '^torch==' requirements.lock)" --editable '.[dev]'
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.run
