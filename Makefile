PYTHON ?= python3
PINS ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU ' && echo cuda || echo cpu)
BIN := .venv/bin
INSTALLED := .venv/installed-$(PINS)

.PHONY: install demo test lint benchmark

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/rec-dist demo

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED) .venv-peers/installed
	$(BIN)/python benchmarks/run.py $(ARGS)

$(INSTALLED): pyproject.toml requirements/base.txt requirements/$(PINS).txt
	$(PYTHON) -m venv .venv
	rm -f .venv/installed-*
	$(BIN)/pip install --quiet -r requirements/base.txt
	$(BIN)/pip uninstall --quiet --quiet --yes fbgemm-gpu fbgemm-gpu-cpu
	$(BIN)/pip install --quiet --no-deps -r requirements/$(PINS).txt --editable .
	touch $@

.venv/installed-dev: $(INSTALLED) requirements/dev.txt
	$(BIN)/pip install --quiet --no-deps -r requirements/dev.txt
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r benchmarks/peers.txt
	touch $@
