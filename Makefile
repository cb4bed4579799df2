# Each target does its own set-up: a virtual environment in .venv, and a Redis server if there is none.

PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11,$(shell \
	$(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -qq && $(SUDO) apt-get install -y -qq --no-install-recommends
BIN := .venv/bin

.PHONY: help demo test test-minimum lint format redis

help:
	@echo "make demo     watch the daemon find clips in a live stream that it makes itself"
	@echo "make test     run the tests (ARGS='tests/store -x' passes options to pytest)"
	@echo "make test-minimum   test the oldest dependency versions that pyproject.toml allows"
	@echo "make lint     ruff, mypy and the import layers"
	@echo "make format   apply ruff's formatting and fixes"

demo: .venv/installed redis
	@$(BIN)/vcdstream demo

test: .venv/installed-dev redis
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

MINIMUM := .cache/minimum-versions
MINIMUM_TESTS := tests/app/test_module_paths.py tests/upgrades/test_backups.py tests/web/test_airings.py

test-minimum: .venv/installed-dev redis
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(MINIMUM)
	$(BIN)/uv pip install --quiet --python $(MINIMUM) --resolution lowest-direct --editable '.[concepts]'
	$(BIN)/uv pip install --quiet --python $(MINIMUM) pytest pytest-timeout
	NUMBA_CACHE_DIR=$(abspath $(MINIMUM))/numba $(MINIMUM)/bin/pytest $(MINIMUM_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

$(BIN)/pip:
	$(if $(PYTHON),,$(error vcdstream needs Python 3.11 or newer: install it, or set PYTHON))
	@if ! $(PYTHON) -c 'import ensurepip' 2>/dev/null && command -v apt-get >/dev/null; then \
		echo "Python's venv module is missing. Installing $(notdir $(PYTHON))-venv with apt."; \
		$(APT_INSTALL) $(notdir $(PYTHON))-venv; \
	fi
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing vcdstream into .venv (a minute or so, once)."
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing vcdstream and its test tools into .venv (a minute or two, once)."
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/installed

redis:
	@if command -v redis-server >/dev/null || command -v valkey-server >/dev/null; then :; \
	elif command -v apt-get >/dev/null; then \
		echo "redis-server is missing. Installing it with apt."; \
		$(APT_INSTALL) redis-server; \
	elif command -v brew >/dev/null; then \
		echo "redis-server is missing. Installing it with Homebrew."; \
		brew install redis; \
	else \
		echo "Install redis-server or valkey-server with your package manager, then run make again." >&2; \
		exit 1; \
	fi
