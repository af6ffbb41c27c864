PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint install

demo: .venv/core
	$(BIN)/stream-ad demo

test: .venv/all
	$(BIN)/pytest --numprocesses 3 --dist loadfile

lint: .venv/all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/all

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/all: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[neural,dev]'
	touch $@ .venv/core
