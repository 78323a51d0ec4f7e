PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: install test demo lint lock

install: .venv/installed

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/bin/python
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

test: install
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

demo: install
	bash examples/demo.sh

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports --no-logo

# Pin every dependency, for every platform, in constraints.txt. Existing pins are kept where
# pyproject.toml allows them. `make lock LOCK_FLAGS=--upgrade` takes the newest releases instead.
lock: | .venv/bin/python
	.venv/bin/python -m pip install --quiet uv
	.venv/bin/uv pip compile pyproject.toml --extra dev --output-file constraints.txt --quiet \
		--universal --python-version 3.11 --fork-strategy fewest --no-annotate \
		--custom-compile-command "make lock" $(LOCK_FLAGS)
