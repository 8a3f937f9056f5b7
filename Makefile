PYTHON ?= python3
PINS ?= $(shell nvidia-smi -L 2>/dev/null | grep -q '^GPU ' && echo cuda || echo cpu)
BIN := .venv/bin
INSTALLED := .venv/installed-$(PINS)
# Where Linux allows it, the tests, their servers and the peers get a network namespace with no way out.
OFFLINE := unshare --map-root-user --net sh -c 'ip link set lo up && exec "$$@"' sh
offline = if $(OFFLINE) true 2>/dev/null; then $(OFFLINE) $(1); else $(1); fi
# Many tests wait for Ray or a server, so two files run at once. Idle threads must then sleep, not spin.
PYTEST := env OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10

.PHONY: install demo test test-install lint benchmark benchmark-wide

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/rec-dist demo

test: .venv/installed-dev
	$(call offline,$(PYTEST))

# It needs a package index, so only the commands that it tries are offline.
test-install: export PYTHON := $(PYTHON)
test-install:
	if $(OFFLINE) true 2>/dev/null; then tests/check_install.sh $(OFFLINE); else tests/check_install.sh; fi

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED) .venv-peers/installed
	$(call offline,$(BIN)/python benchmarks/run.py $(ARGS))

benchmark-wide: $(INSTALLED) .venv-peers/installed
	$(call offline,$(BIN)/python benchmarks/wide.py $(ARGS))

$(INSTALLED): pyproject.toml requirements/base.txt requirements/$(PINS).txt
	$(PYTHON) -m venv .venv
	rm -f .venv/installed-*
	$(BIN)/pip install --quiet -r requirements/base.txt
	$(BIN)/pip uninstall --quiet --quiet --yes fbgemm-gpu fbgemm-gpu-cpu
	$(BIN)/pip install --quiet --no-deps -r requirements/$(PINS).txt --editable .
	touch $@

.venv/installed-dev: $(INSTALLED) requirements/dev.txt requirements/cluster.txt requirements/serve.txt
	$(BIN)/pip install --quiet --no-deps -r requirements/dev.txt -r requirements/cluster.txt -r requirements/serve.txt
	touch $@

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r benchmarks/peers.txt
	touch $@
