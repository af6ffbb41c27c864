PYTHON ?= python3
BIN := .venv/bin
TESTS ?= --numprocesses 3 --dist loadfile

.PHONY: demo test test-slow test-lowest test-newest lint install

demo: .venv/core
	$(BIN)/stream-ad demo

test: .venv/all
	$(BIN)/pytest $(TESTS) -m 'not slow'

test-slow: .venv/all
	$(BIN)/pytest $(TESTS) -m slow

# All tests, with each direct dependency at its floor, and with the newest of all. These need uv.
test-lowest:
	uv venv --quiet --clear --python 3.11 .venv/lowest
	uv pip compile --quiet --python .venv/lowest --resolution lowest-direct --extra neural --extra msk \
		--output-file .venv/lowest/floors.txt pyproject.toml
	uv pip install --quiet --python .venv/lowest --constraint .venv/lowest/floors.txt --editable '.[neural,dev]'
	.venv/lowest/bin/pytest $(TESTS)

test-newest:
	uv venv --quiet --clear --python 3.13 .venv/newest
	uv pip install --quiet --python .venv/newest --editable '.[neural,dev]'
	.venv/newest/bin/pytest $(TESTS)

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
